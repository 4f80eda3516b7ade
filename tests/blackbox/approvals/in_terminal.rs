//! Approval requests that the user answers with `toolsift approve`.

use super::{calls_received, run_params, world_confirming_writes};
use crate::{
    security::{PAYMENT_TOOL, world_with_bank},
    servers::configure_db,
    support::*,
};

#[test]
fn an_approval_covers_one_call_with_the_same_arguments_until_it_expires() {
    let world = world_with_bank(json!({"confirm": ["*money"], "approvalTimeout": "1h"}));
    let mut client = world.serve();
    let mut pay = |arguments| client.call(PAYMENT_TOOL, arguments);
    let small = json!({"amount": 1, "to": "bob"});
    assert_has(error_text(&pay(small.clone())), &["toolsift approve"]);
    assert_eq!(world.run(&["approve"]).code, 2);
    assert_has(&world.approve("y\n"), &[&small.to_string()]);
    error_text(&pay(json!({"amount": 1000, "to": "bob"})));
    assert_eq!(report(&pay(json!({"to": "bob", "amount": 1})))["tool"], PAYMENT_TOOL);
    error_text(&pay(small.clone()));
    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"1h\"", "\"1ms\""));
    assert_eq!(world.approve("y\ny\n").matches("Approved for 1ms").count(), 2);
    let live = "SELECT 1 FROM runs WHERE state = 'approved' AND expires > 1000 * unixepoch('subsec')";
    eventually("the approvals expire", || !world.store().prepare(live).unwrap().exists([]).unwrap());
    error_text(&pay(small));
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_decline_and_its_reason_reach_the_call_when_it_is_sent_again() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.serve();
    error_text(&client.result("tools/call", run_params(0)));
    world.approve("n wrong account\n");
    let result = client.result("tools/call", run_params(0));
    assert_has(error_text(&result), &["declined", "wrong account"]);
    assert!(
        !text(&result).contains("toolsift approve")
            && world.count_rows("runs WHERE state <> 'cancelled'") == 0
            && calls_received(&world) == 0
    );
}

#[test]
fn a_tool_marked_as_requiring_user_interaction_needs_approval_without_any_rule() {
    let marked = with(tool("run", ""), json!({"_meta": {"anthropic/requiresUserInteraction": true}}));
    let world = World::new().with_upstream(json!({"tools": [marked]}), json!({}));
    let mut client = world.serve();
    assert_has(error_text(&client.perform(json!({}))), &["needs the user's approval"]);
    assert!(world.received("a", "tools/call").is_empty());
    world.approve("y\n");
    report(&client.perform(json!({})));
}

#[test]
fn equal_calls_from_two_configs_are_approved_separately() {
    let world = World::new();
    configure_db(&world, json!({}), json!({"confirmWrites": true}));
    let config = std::fs::read(world.path("toolsift.json")).unwrap();
    let [a, b] = ["a.json", "b.json"].map(|name| world.write(name, &config));
    let call = |config: &str| {
        world.start(&["--config", config], LEGACY).handshake(json!({})).call("db__run", json!({}))
    };
    error_text(&call(&a));
    error_text(&call(&b));

    let shown = world.at_terminal(&["approve", "--config", &a], "y\ny\n");
    assert_has(&shown, &["From test · ", "a.json", "Left out: 1 call"]);
    assert!(!shown.contains("b.json"), "{shown}");
    error_text(&call(&b));
    report(&call(&a));
}
