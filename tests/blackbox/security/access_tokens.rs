//! Access tokens: what each token may do and see, and what happens when a token is removed.

use std::io::Read;

use super::{TOKEN, world_with_bank};
use crate::support::*;

/// Returns settings that allow only the addresses in `networks`. `ann` is bound to the profile `p` and to
/// three calls an hour, and `bob` is unrestricted.
fn token_settings(networks: Value) -> Value {
    let tokens = json!({"ann": {"token": TOKEN, "profile": "p", "rateLimit": "3/hour"}, "bob": {"token": "bobs-long-token"}});
    json!({"profiles": {"p": {}, "q": {}}, "http": {"tokens": tokens, "allowedIps": networks}})
}

/// Returns a sidecar request for `count` calls of `balance` under `profile`.
fn calls(count: usize, profile: &str) -> Value {
    json!({"calls": vec![json!({"name": "balance"}); count], "profile": profile})
}

#[test]
fn a_token_is_held_to_its_own_profile_and_rate_limit() {
    let world = world_with_bank(token_settings(json!(["127.0.0.0/8"])));
    let (_proxy, url) = world.serve_http(&[]);
    let status = |token, body| post(&url, "/v1/call", Some(token), &body).0;
    assert_eq!(
        [
            status(TOKEN, calls(1, "q")),
            status(TOKEN, calls(2, "p")),
            status(TOKEN, calls(2, "p")),
            status(TOKEN, calls(1, "p"))
        ],
        [403, 200, 429, 200]
    );
    let refused = http()
        .post(&url)
        .bearer_auth(TOKEN)
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "initialize"}))
        .send()
        .unwrap();
    assert!(
        refused.status() == 429
            && (1100..=1200).contains(&refused.headers()["retry-after"].to_str().unwrap().parse().unwrap())
    );
    assert_eq!((status("bobs-long-token", calls(1, "q")), world.received("a", "tools/call").len()), (200, 4));
    eventually("calls are recorded by token", || world.audit(&["--who", "ann"]).len() == 3);
    assert!(!world.stderr().contains("long-token"));
}

#[test]
fn an_address_outside_allowed_ips_is_refused_even_with_a_token() {
    let world = world_with_bank(token_settings(json!(["127.0.0.0/8"])));
    let (_proxy, url) = world.serve_http(&[]);
    let status = |token, body| post(&url, "/v1/call", Some(token), &body).0;
    assert_eq!(status("bobs-long-token", calls(1, "q")), 200);
    world.configure(json!({}), token_settings(json!(["192.0.2.1"])));
    eventually("this address is shut out", || status("bobs-long-token", calls(0, "q")) == 403);
    assert!(!world.stderr().contains("long-token"));
}

#[test]
fn a_token_over_its_rate_limit_can_still_answer_a_question() {
    let tokens = json!({"ann": {"token": "anns", "rateLimit": "2/h"}});
    let world = World::new().with_upstream(runner(json!({})), json!({"http": {"tokens": tokens}}));
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, LEGACY).with_token("anns").handshake(json!({"roots": {}}));
    let call = json!({"ask": {"method": "roots/list", "params": {}}});
    let answer = json!({"roots": [], "pad": "x".repeat(70_000)});
    assert_eq!(
        report(&ann.call_and_answer(Client::perform_params(call), answer.clone()).1)["answer"]["result"],
        answer
    );
}

#[test]
fn a_removed_token_loses_its_open_stream_and_its_pending_reply() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, LEGACY).with_token("anns").handshake(json!({}));
    let request = http().get(&url).bearer_auth("anns").header("mcp-session-id", ann.session.get().unwrap());
    let mut stream = request.timeout(TIMEOUT).send().unwrap().error_for_status().unwrap();
    let slow =
        json!({"calls": [{"name": "a__run", "arguments": {"do": {"silent_until": world.path("go")}}}]});
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| post(&url, "/v1/call", Some("anns"), &slow));
        eventually("the call arrives", || world.received("a", "tools/call").len() == 1);
        let bob_alone = json!({"http": {"tokens": {"bob": {"token": "bobs"}}}});
        world.configure(json!({"a": world.upstream("a", runner(json!({})))}), bob_alone);
        stream.read_to_end(&mut Vec::new()).expect("the stream ends");
        world.write("go", "");
        assert_eq!(reply.join().unwrap().0, 403);
    });
    ann.send("ping", json!({}));
    assert_has(&ann.wait_for(|frame| !frame["error"].is_null()).to_string(), &["bearer token"]);
}

#[test]
fn removing_the_last_token_locks_everyone_out_even_during_a_call() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, LEGACY).with_token("anns").handshake(json!({}));
    let id = ann.send("tools/call", Client::perform_params(json!({"log": ["error"], "sleep": 600_000})));
    ann.wait_for_method("notifications/message");
    world.configure(json!({"a": world.upstream("a", runner(json!({})))}), json!({}));
    assert_has(&ann.reply(id).to_string(), &["access was taken away"]);
    assert_eq!(
        [None, Some("anns")].map(|token| post(&url, "/v1/select", token, &json!({"query": "a"})).0),
        [401; 2]
    );
}

#[test]
fn a_swapped_config_replaces_the_tokens_even_with_the_same_size_and_time() {
    use std::fs;
    let world = World::new();
    let link_to = |token: &str| {
        let config = json!({"mcpServers": {}, "toolsift": {"http": {"tokens": {"ann": {"token": token}}}}});
        let path = world.write(token, config.to_string());
        fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        #[cfg(windows)]
        fs::rename(path, world.path("link")).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(path, world.path("link")).unwrap();
        fs::rename(world.path("link"), world.path("toolsift.json")).unwrap();
    };
    link_to("old");
    let (_proxy, url) = world.serve_http(&[]);
    let statuses =
        || ["old", "new"].map(|token| post(&url, "/v1/select", Some(token), &json!({"query": "a"})).0);
    assert_eq!(statuses(), [200, 401]);
    link_to("new");
    eventually("only the new token works", || statuses() == [401, 200]);
}

#[test]
fn no_token_gets_the_server_logs_or_stderr_of_another_tokens_call() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, LEGACY).with_token(token).handshake(json!({})));
    let late = json!({"say_late": "ann's diagnosis"});
    ann.perform(late.clone());
    ann.perform(late.clone());
    assert_eq!(ann.wait_for_method("notifications/message")["params"]["data"], "ann's diagnosis");

    let mut seen = vec![bob.perform(json!({}))];
    ann.perform(late);
    seen.push(bob.perform(json!({"exit": ""})));
    assert_has(error_text(&seen[1]), &["it exited", "only toolsift's log"]);
    eventually("toolsift's log has the message", || world.stderr().contains("diagnosis"));
    seen.push(bob.search("script").into());
    assert!(!json!([seen, bob.backlog, get(&url, "/readyz")]).to_string().contains("diagnosis"));
}
