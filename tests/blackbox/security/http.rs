//! Who may connect to toolsift over HTTP.

use super::post_status;
use crate::support::*;

/// Returns a world with two access tokens and a remote upstream whose entry sets a header, and that
/// upstream's process.
fn world_with_tokens() -> (World, Process) {
    let world = World::new();
    let (remote, upstream) = world.remote("a", runner(json!({"http": "streamable"})));
    let tokens =
        json!({"http": {"tokens": {"ann": {"token": "anns-token"}, "bob": {"token": "bobs-token"}}}});
    world.configure(json!({"a": {"url": upstream, "headers": {"X-Team": "blue"}}}), tokens);
    (world, remote)
}

#[test]
fn a_foreign_origin_or_host_header_is_refused() {
    let world = World::new()
        .with_upstream(runner(json!({})), json!({"http": {"allowedOrigins": ["https://app.example"]}}));
    let (_proxy, url) = world.serve_http(&[]);
    for (header, value, expected) in [
        ("origin", "https://evil.example", 403),
        ("origin", "http://localhost.evil.example", 403),
        ("origin", "null", 403),
        ("host", "evil.example", 403),
        ("origin", "http://localhost:3000", 200),
        ("origin", "https://app.example", 200),
    ] {
        assert_eq!(post_status(&url, &[(header, value)], &initialize()), expected, "{value}");
    }
}

#[test]
fn listening_beyond_loopback_needs_authentication() {
    let world = World::new()
        .with_upstream(runner(json!({})), json!({"http": {"allowedOrigins": ["https://app.example"]}}));
    let public = world.run(&["serve", "--http", "0.0.0.0:0"]);
    assert!(public.code == 2 && public.stderr.contains("needs authentication"), "{}", public.stderr);
}

#[test]
fn a_missing_or_wrong_token_is_refused() {
    let (world, _remote) = world_with_tokens();
    let (_proxy, url) = world.serve_http(&[]);
    assert_eq!(
        [
            post_status(&url, &[], &initialize()),
            post_status(&url, &[("authorization", "Bearer anns")], &initialize())
        ],
        [401, 401]
    );
}

#[test]
fn a_clients_token_is_never_sent_upstream() {
    let (world, _remote) = world_with_tokens();
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, LEGACY).with_token("anns-token").handshake(json!({}));
    ann.perform(json!({}));
    let sent = &world.received("a", "tools/call")[0];
    assert!(sent["headers"]["x-team"] == "blue" && !sent.to_string().contains("anns-token"));
}

#[test]
fn a_session_works_only_with_its_own_token_until_it_is_deleted() {
    let (world, _remote) = world_with_tokens();
    let (_proxy, url) = world.serve_http(&[]);
    let ann = Client::over_http(&url, LEGACY).with_token("anns-token").handshake(json!({}));
    let session = ann.session.get().unwrap();
    let ping = json!({"jsonrpc": "2.0", "id": 9, "method": "ping"});
    let ping_as = |token| post_status(&url, &[("authorization", token), ("mcp-session-id", session)], &ping);
    assert_eq!([ping_as("Bearer bobs-token"), ping_as("Bearer anns-token")], [404, 200]);
    http().delete(&url).bearer_auth("anns-token").header("mcp-session-id", session).send().unwrap();
    assert_eq!(ping_as("Bearer anns-token"), 404);
}
