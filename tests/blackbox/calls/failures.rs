//! What the client gets when a server answers a call with an error, or does not answer in time.

use crate::support::*;

#[test]
fn a_protocol_error_reaches_a_direct_caller_as_an_error_and_the_model_as_text() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    let error = json!({"code": 7, "message": "no", "data": {"why": 1}});
    assert_eq!(
        client.request("tools/call", json!({"name": "a__run", "arguments": {"do": {"error": error}}}))["error"],
        error
    );
    assert_has(error_text(&client.perform(json!({"error": error}))), &["error 7: no", r#"{"why":1}"#]);
    let other_hop =
        json!({"name": "a__run", "arguments": {"do": {"error": {"code": -32020, "message": "header"}}}});
    assert_eq!(client.request("tools/call", other_hop)["error"]["code"], -32603);
    assert_eq!(client.request("tools/call", json!({"name": "a__nope"}))["error"]["code"], -32602);
}

#[test]
fn a_tools_timeout_overrides_its_servers_timeout() {
    let tools = [tool("run", ""), tool("slow", "")];
    let world = World::new().with_upstream(
        json!({"tools": tools}),
        with(
            json!({"servers": {"a": {"timeout": "500ms"}}}),
            json!({"tools": {"a__slow": {"timeout": "1m"}}}),
        ),
    );
    let mut client = world.serve();
    assert_has(error_text(&client.perform(json!({"sleep": 60_000}))), &["timeout of 500ms"]);
    eventually("the cancellation arrives", || !world.received("a", "notifications/cancelled").is_empty());
    assert_eq!(report(&client.call("a__slow", json!({"do": {"sleep": 1200}})))["tool"], "slow");
}

#[test]
fn progress_keeps_a_call_from_timing_out_until_it_is_cancelled() {
    let world = World::new().with_upstream(runner(json!({})), json!({"servers": {"a": {"timeout": "2s"}}}));
    let mut client = world.serve();
    let id = client.send(
        "tools/call",
        with(
            Client::perform_params(json!({"progress": 1000, "pause": 100})),
            json!({"_meta": {"progressToken": 1}}),
        ),
    );
    client.wait_for(|frame| frame["params"]["progress"] == 30);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("the cancellation arrives", || !world.received("a", "notifications/cancelled").is_empty());
    assert_eq!(
        world.received("a", "notifications/cancelled")[0]["params"]["requestId"],
        world.received("a", "tools/call")[0]["id"]
    );
    client.result("ping", json!({}));
    assert!(client.backlog.iter().all(|frame| frame["id"].is_null()));
}
