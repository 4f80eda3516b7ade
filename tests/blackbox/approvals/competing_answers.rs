//! Which answer counts when both the host and a terminal can answer an approval request.

use super::{accept, calls_received, run_params, standing_approvals, world_confirming_writes};
use crate::support::*;

#[test]
fn a_decline_in_the_terminal_beats_a_later_approval_in_the_host() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.start(&[], MODERN).handshake(json!({"elicitation": {}}));
    let state = client.result("tools/call", run_params(0))["requestState"].take();
    world.approve("n never\n");
    let retry =
        json!({"requestState": state, "inputResponses": {"confirm": accept(json!({"remember": "always"}))}});
    assert_has(error_text(&client.result("tools/call", with(run_params(0), retry))), &["never"]);
    assert_eq!((calls_received(&world), standing_approvals(&world).len()), (0, 0));
}

#[test]
fn a_decline_in_the_host_beats_a_standing_approval_that_was_granted_meanwhile() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.start(&[], MODERN).handshake(json!({"elicitation": {}}));
    let state = client.result("tools/call", run_params(0))["requestState"].take();
    report(&client.call_and_answer(run_params(1), accept(json!({"remember": "always"}))).1);
    let retry =
        json!({"requestState": state, "inputResponses": {"confirm": accept(json!({"approve": false}))}});
    assert_has(error_text(&client.result("tools/call", with(run_params(0), retry))), &["declined"]);
    assert_eq!(calls_received(&world), 1);
}

#[test]
fn an_approval_in_the_terminal_cancels_the_hosts_open_question() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    let id = client.send("tools/call", run_params(0));
    let question = client.wait_for_method("elicitation/create");
    world.approve("y\n");
    report(&client.reply(id)["result"]);
    assert_eq!(client.wait_for_method("notifications/cancelled")["params"]["requestId"], question["id"]);
}

#[test]
fn a_modern_host_gets_the_result_of_a_call_that_was_approved_in_the_terminal() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.start(&[], MODERN).handshake(json!({"elicitation": {}}));
    let asked = client.result("tools/call", run_params(0));
    world.approve("y\n");
    eventually("the call runs", || calls_received(&world) == 1);
    let dismissed: Value = asked["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(|key| (key, json!({"action": "cancel"})))
        .collect();
    report(&client.result(
        "tools/call",
        with(run_params(0), json!({"requestState": asked["requestState"], "inputResponses": dismissed})),
    ));
    report(&client.call_and_answer(run_params(1), accept(json!({}))).1);
    assert_eq!(calls_received(&world), 2);
}
