//! toolsift sends a call again only if the call certainly never arrived, whatever the server replies.

use crate::support::*;

/// Returns a world whose upstream `a` is on Streamable HTTP, and that upstream's process.
fn world_with_remote(spec: Value) -> (World, Process) {
    let world = World::new();
    let (remote, url) = world.remote("a", runner(with(json!({"http": "streamable"}), spec)));
    world.configure(json!({"a": {"url": url}}), json!({}));
    (world, remote)
}

#[test]
fn no_http_status_or_error_message_makes_a_call_run_again() {
    const WORDS: &str = "charged, but your session has ended";
    let (world, _remote) = world_with_remote(json!({}));
    let mut client = world.serve();
    let answers = [400, 401, 404, 500]
        .map(|status| json!({"status": status, "error": {"code": -32000, "message": WORDS}}));
    let pages = [307, 400, 401, 403, 404, 429, 503].map(|status| json!({"status": status, "body": WORDS}));
    let error = format!(r#""error": {{"code": 1, "message": "{WORDS}"}}}}"#);
    let framed = [
        format!("data: {{\"id\": THE_ID,\ndata: {error}\n\n"),
        format!(r#"[{{"method": "a"}}, {{"id": THE_ID, {error}]"#),
        format!("\u{feff}{{\"id\": THE_ID.0, {error}"),
    ];
    // The server also forgets the session, so only the request id in the body shows that it read the call.
    let framed = framed.map(|body| json!({"status": 404, "body": body, "lose_session": true}));
    for (earlier, script) in answers.into_iter().chain(pages).chain(framed).enumerate() {
        let reply = client.request("tools/call", Client::perform_params(script.clone())).to_string();
        assert!(
            (reply.contains(WORDS) || reply.contains("401")) && !reply.contains("Nothing ran"),
            "{script}: {reply}"
        );
        assert_eq!(world.received("a", "tools/call").len(), earlier + 1, "{script}");
    }
}

#[test]
fn a_tools_own_404_is_not_mistaken_for_a_lost_session() {
    let (world, _remote) = world_with_remote(json!({}));
    let script =
        json!({"status": 404, "body": "charged, but the receipt was not found", "lose_session": true});
    assert_has(error_text(&world.serve().perform(script)), &["may or may not"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_call_that_is_rejected_for_a_lost_session_is_sent_again_in_a_new_session() {
    for status in [404, 400] {
        let (world, _remote) = world_with_remote(json!({"lost_session_status": status}));
        let mut client = world.serve();
        report(&client.perform(json!({"lose_session": true})));
        report(&client.perform(json!({})));
        assert_eq!(["initialize", "tools/call"].map(|method| world.received("a", method).len()), [2, 2]);
    }
}

#[test]
fn a_legacy_server_that_replies_with_input_required_is_not_called_again() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    for (earlier, revision) in [LEGACY, MODERN].into_iter().enumerate() {
        let raw = r#"{"resultType": "input_required", "requestState": "s"}"#;
        let result = world.start(&[], revision).handshake(json!({})).perform(json!({"raw": raw}));
        assert_has(error_text(&result), &["may or may not", "input_required"]);
        assert_eq!(world.received("a", "tools/call").len(), earlier + 1);
    }
}

#[test]
fn a_keyed_call_that_awaits_input_continues_only_with_its_request_state() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.start(&[], MODERN).handshake(json!({"roots": {}}));
    let mut call = Client::perform_params(json!({"ask": {"method": "roots/list", "params": {}}}));
    call["arguments"]["idempotency_key"] = "k".into();
    let state = client.result("tools/call", call.clone())["requestState"].take();
    call["inputResponses"] = json!({"input": {"roots": []}});
    assert_has(error_text(&client.result("tools/call", call.clone())), &["not run again"]);
    report(&client.result("tools/call", with(call, json!({"requestState": state}))));
    assert_eq!(world.received("a", "tools/call").len(), 1);
}
