//! Calls that stay open until their approval request is answered, as the `callWait` setting allows.

use super::{calls_received, run_params, world_confirming_writes};
use crate::support::*;

#[test]
fn a_call_waits_for_its_approval_and_then_runs() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", run_params(7));
    world.wait_for_approval_requests(1);
    assert_has(&world.approve("y\n"), &["It runs now"]);
    assert_eq!(report(&client.reply(id)["result"])["arguments"]["n"], 7);
    assert_eq!(calls_received(&world), 1);
}

#[test]
fn one_approval_runs_only_one_of_two_equal_calls() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let twins = [(); 2].map(|()| client.send("tools/call", run_params(7)));
    world.wait_for_approval_requests(2);
    assert_has(&world.approve("y\nn: not twice\n"), &["2 equal calls are waiting"]);
    assert_has(&json!(twins.map(|id| client.reply(id))).to_string(), &["not twice"]);
    assert_eq!(calls_received(&world), 1);
}

#[test]
fn reading_a_waiting_job_says_that_it_waits_for_approval() {
    let world = world_confirming_writes(json!({"callWait": "500ms"}));
    let mut client = world.serve();
    let first = result_id(&client.result("tools/call", run_params(1)));
    world.wait_for_approval_requests(1);
    assert_has(
        text(&client.tool("read_result", json!({"id": first}))),
        &["waits for the user's approval", "Do not send it again"],
    );
}

#[test]
fn progress_notifications_say_which_call_waits_and_where_to_answer() {
    let script = json!({"name": "run_script", "arguments": {"code": "await call('a__run')"}});
    for params in [run_params(0), script] {
        let world = world_confirming_writes(json!({"callWait": "1h"}));
        let mut client = world.serve();
        client.send("tools/call", with(params, json!({"_meta": {"progressToken": "p"}})));
        let [first, second] =
            [(); 2].map(|()| client.wait_for_method("notifications/progress")["params"].take());
        assert_has(
            first["message"].as_str().unwrap(),
            &["a__run", "approval", "toolsift ui", "toolsift approve"],
        );
        assert!(first["progressToken"] == "p" && first["progress"].as_f64() < second["progress"].as_f64());
    }
}

#[test]
fn a_call_that_nobody_answers_times_out() {
    let world = world_confirming_writes(json!({"callWait": "1h", "approvalTimeout": "300ms"}));
    assert_has(error_text(&world.serve().result("tools/call", run_params(0))), &["nobody approved"]);
    let mut silent = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    assert_has(error_text(&silent.result("tools/call", run_params(0))), &["nobody approved"]);
    assert_has(&world.run(&["call", "a__run"]).stdout, &["toolsift approve"]);
}
