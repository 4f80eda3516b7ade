//! Approval requests that the user answers in the host, through MCP elicitation.

use super::{accept, calls_received, run_params, world_confirming_writes};
use crate::{
    security::{PAYMENT_TOOL, world_with_bank},
    support::*,
};

/// Sends a call with `params`, waits `pause` milliseconds after the approval question arrives, and answers
/// with `reply`. Returns the id of the request that will get the call's result.
fn reply_as_host(client: &mut Client, revision: &str, params: Value, pause: u64, reply: Value) -> u64 {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(pause));
    if revision == MODERN {
        let asked = client.result("tools/call", params.clone());
        let key =
            asked["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
        pause();
        let answer = json!({"requestState": asked["requestState"], "inputResponses": {key: reply}});
        return client.send("tools/call", with(params, answer));
    }
    let id = client.send("tools/call", params);
    let question = client.wait_for_method("elicitation/create");
    pause();
    client.write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": reply}).to_string());
    id
}

#[test]
fn a_host_on_either_protocol_asks_its_user_through_elicitation() {
    for revision in [LEGACY, MODERN] {
        let world = world_with_bank(json!({"confirmWrites": true}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let call = json!({"name": "call_tool", "arguments": {"name": PAYMENT_TOOL, "arguments": {"to": "eve\n", "amount": 10}}});
        for refusing in [
            json!({"action": "accept", "content": {"approve": false}}),
            json!({"action": "accept", "content": {"approve": "false"}}),
        ] {
            assert_has(error_text(&client.call_and_answer(call.clone(), refusing).1), &["declined"]);
        }
        let (question, result) = client.call_and_answer(call, json!({"action": "accept"}));
        assert_has(
            question["params"]["message"].as_str().unwrap(),
            &["a__send_money", r#"{"to":"eve\n","amount":10}"#],
        );
        let sent = world.received("a", "tools/call");
        assert_eq!(
            (&report(&result)["tool"], sent.len(), sent[0]["params"].get("requestState")),
            (&json!(PAYMENT_TOOL), 1, None)
        );
    }
}

#[test]
fn an_approval_counts_once_and_only_for_the_call_that_was_shown() {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirm": ["*"]}));
    let mut client = world.start(&[], MODERN).handshake(json!({"elicitation": {}, "roots": {}}));
    let call = Client::perform_params(json!({"ask": {"method": "roots/list"}}));
    let mut retry = |call: &Value, state: &Value, responses| {
        client.result(
            "tools/call",
            with(call.clone(), json!({"requestState": state, "inputResponses": responses})),
        )
    };
    let yes = json!({"confirm": {"action": "accept"}});
    let state = retry(&call, &json!("toolsift-confirm-forged"), yes.clone())["requestState"].clone();
    assert!(
        retry(&Client::perform_params(json!({})), &state, yes.clone())["inputRequests"]["confirm"]
            .is_object()
    );
    assert_eq!(world.received("a", "tools/call").len(), 0);
    // After the approval, a question from the server itself must not trigger a second approval.
    let parked = retry(&call, &state, yes.clone())["requestState"].clone();
    assert_eq!(
        report(&retry(&call, &parked, json!({"input": {"roots": []}})))["answer"]["result"],
        json!({"roots": []})
    );
    assert!(retry(&call, &state, yes)["inputRequests"]["confirm"].is_object());
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn the_reason_for_a_decline_in_the_host_reaches_the_model() {
    for revision in [LEGACY, MODERN] {
        let world = world_confirming_writes(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        for content in
            [json!({"approve": false, "reason": "先备份"}), json!({"approve": true, "reason": "先备份"})]
        {
            assert_has(
                error_text(&client.call_and_answer(run_params(0), accept(content)).1),
                &["declined", "reason: 先备份"],
            );
        }
        assert_eq!(calls_received(&world), 0);
        world.wait_for_approval_requests(0);
    }
}

#[test]
fn the_user_can_grant_a_standing_approval_in_the_host() {
    for revision in [LEGACY, MODERN] {
        let world = world_confirming_writes(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let (question, _) =
            client.call_and_answer(run_params(0), accept(json!({"remember": "for ten minutes"})));
        let offered = &question["params"]["requestedSchema"]["properties"]["remember"]["enum"];
        assert_eq!(*offered, json!(["once", "for ten minutes", "always"]));
        report(&client.result("tools/call", run_params(1)));
        assert_eq!(calls_received(&world), 2);
        world.wait_for_approval_requests(0);
    }
}

#[test]
fn a_hosts_instant_automatic_reply_is_not_the_users_answer() {
    for (revision, action) in
        [(LEGACY, "cancel"), (LEGACY, "decline"), (MODERN, "cancel"), (MODERN, "decline")]
    {
        let world = world_confirming_writes(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, run_params(0), 0, json!({"action": action}));
        assert_has(error_text(&client.reply(id)["result"]), &["needs the user's approval"]);
        world.approve("y\n");
        report(&client.result("tools/call", run_params(0)));

        let world = world_confirming_writes(json!({"callWait": "1h"}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, run_params(0), 0, json!({"action": action}));
        eventually("the host has replied", || {
            world.count_rows("runs WHERE kind = 'question' AND state = 'waiting'") == 0
        });
        client.result("tools/list", json!({}));
        assert_has(&world.approve("y\n"), &["It runs now"]);
        report(&client.reply(id)["result"]);
    }
}

#[test]
fn a_decline_that_is_slow_enough_to_come_from_a_person_is_the_users_answer() {
    for (revision, settings) in
        [(LEGACY, json!({})), (MODERN, json!({})), (MODERN, json!({"callWait": "1h"}))]
    {
        let world = world_confirming_writes(settings);
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, run_params(0), 1000, json!({"action": "decline"}));
        assert_has(error_text(&client.reply(id)["result"]), &["the user declined"]);
    }
}

#[test]
fn an_approval_question_does_not_turn_a_call_into_a_task() {
    let capabilities = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    let script = json!({"name": "run_script", "arguments": {"code": "return await call('a__run')"}});
    for params in [run_params(0), script] {
        let world = world_confirming_writes(json!({"callWait": "1h"}));
        let mut client = world.start(&[], MODERN).handshake(capabilities.clone());
        assert_eq!(report(&client.call_and_answer(params, accept(json!({}))).1)["tool"], "run");
    }
}

#[test]
fn a_call_whose_question_was_dismissed_becomes_a_task_that_waits_for_approval() {
    let capabilities = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    let world = world_confirming_writes(json!({"callWait": "2s"}));
    let mut client = world.start(&[], MODERN).handshake(capabilities);
    client.call("a__read", json!({}));
    let id = reply_as_host(&mut client, MODERN, run_params(0), 0, json!({"action": "cancel"}));
    assert_has(
        client.reply(id)["result"]["statusMessage"].as_str().unwrap(),
        &["a__run waits for the user's approval"],
    );
}
