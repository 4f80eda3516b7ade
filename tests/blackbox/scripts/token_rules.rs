//! A script's calls are subject to the rules of the access token that sent the script.

use super::{run_script, world_with_scripts};
use crate::support::*;

/// Runs `check` with two clients: the first has a read-only token, and the second may make six requests an
/// hour.
fn with_two_clients(check: impl FnOnce(Client, Client)) {
    let tokens =
        json!({"ann": {"token": "anns", "readOnly": true}, "bob": {"token": "bobs", "rateLimit": "6/h"}});
    let world = world_with_scripts(json!({"http": {"tokens": tokens}}));
    let (_proxy, url) = world.serve_http(&[]);
    let [ann, bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).with_token(token).handshake(json!({})));
    check(ann, bob);
}

#[test]
fn a_read_only_tokens_script_cannot_write() {
    with_two_clients(|mut ann, _| {
        assert_has(error_text(&run_script(&mut ann, "await call('run')")), &["read-only"]);
    });
}

#[test]
fn a_learned_result_shape_is_shown_only_to_the_token_that_saw_the_result() {
    with_two_clients(|mut ann, mut bob| {
        ann.call("read", json!({"do": reply_step(text_result(r#"[{"title": "secret", "size": 1}]"#))}));
        eventually("the shape is shown", || {
            ann.search("read a note").contains("returns: {title: string, size: number}[]")
        });
        assert_has(text(&ann.tool("describe_tools", json!({"names": ["a__read"]}))), &["returns: {title"]);
        assert!(!bob.search("read a note").contains("returns"));
    });
}

#[test]
fn a_scripts_calls_share_the_rate_limit_with_the_tokens_other_requests() {
    with_two_clients(|_, mut bob| {
        bob.search("read a note");
        assert_has(
            error_text(&run_script(&mut bob, "for (let n = 0; n < 9; n++) await call('run', {n})")),
            &["rate limit", "completed (3)"],
        );
    });
}
