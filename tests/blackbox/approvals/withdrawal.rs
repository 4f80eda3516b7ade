//! Approval requests that end unanswered, because their call, tool, entry or rules changed.

use super::{calls_received, run_params, standing_approvals, tools, world_confirming_writes};
use crate::support::*;

#[test]
fn a_request_is_withdrawn_when_its_call_is_cancelled() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", run_params(8));
    world.wait_for_approval_requests(1);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    world.wait_for_approval_requests(0);
}

#[test]
fn cancelling_a_job_withdraws_only_that_jobs_request() {
    let world = world_confirming_writes(json!({"callWait": "500ms"}));
    let mut client = world.serve();
    let [_first, second] = [1, 2].map(|n| result_id(&client.result("tools/call", run_params(n))));
    world.wait_for_approval_requests(2);
    client.tool("read_result", json!({"id": second, "cancel": true}));
    world.wait_for_approval_requests(1);
    assert_eq!(calls_received(&world), 0);
}

#[test]
fn a_request_is_withdrawn_when_its_tool_is_denied() {
    let world = world_confirming_writes(json!({"callWait": "500ms"}));
    let mut client = world.serve();
    let first = result_id(&client.result("tools/call", run_params(1)));
    world.wait_for_approval_requests(1);

    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"scripts\"", "\"deny\": [\"a__run\"], \"scripts\""));
    eventually("the rule is in force", || {
        world.stderr().contains("config reloaded") && !client.search("runs").contains("a__run")
    });
    assert_has(error_text(&client.wait_for_job(&first)), &["no tool"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
    assert_eq!(calls_received(&world), 0);
}

#[test]
fn a_request_is_withdrawn_when_its_tool_changes() {
    for settings in [json!({"callWait": "1h"}), json!({})] {
        let world = world_confirming_writes(settings);
        let mut client = world.serve();
        let id = client.send("tools/call", run_params(0));
        world.wait_for_approval_requests(1);
        client.call("a__read", json!({"do": {"set_tools": [tool("run", "Wipes")]}}));
        assert_has(error_text(&client.reply(id)["result"]), &["did not run"]);
        world.wait_for_approval_requests(0);
        assert!(!world.approve("n\n").contains("Allow it?"));
        assert_eq!(calls_received(&world), 1);
    }
}

#[test]
fn a_request_is_withdrawn_when_its_entry_changes() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", run_params(0));
    world.wait_for_approval_requests(1);
    let entry = with(world.upstream("a", json!({"tools": tools()})), json!({"env": {"A": "1"}}));
    world.configure(json!({"a": entry}), json!({"confirmWrites": true, "callWait": "1h"}));
    assert_has(error_text(&client.reply(id)["result"]), &["changed while", "send the call again"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
}

#[test]
fn a_request_whose_process_has_exited_is_not_offered_once_its_tool_is_denied() {
    let world = world_confirming_writes(json!({}));
    error_text(&world.serve().result("tools/call", run_params(0)));
    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"scripts\"", "\"deny\": [\"a__run\"], \"scripts\""));
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
}

#[test]
fn approving_a_killed_callers_request_grants_nothing_and_frees_its_key() {
    for answer in ["y\n", "a\n"] {
        let world = world_confirming_writes(json!({"callWait": "1h"}));
        let keyed = json!({"name": "call_tool", "arguments": {"name": "a__run", "idempotency_key": "k"}});
        let mut dying = world.serve();
        dying.send("tools/call", keyed.clone());
        world.wait_for_approval_requests(1);
        drop(dying);
        let shown = world.approve(answer);
        assert!(shown.contains("That request has ended") || shown.contains("Nothing is waiting"), "{shown}");

        let mut client = world.serve();
        let id = client.send("tools/call", keyed);
        eventually("the equal call asks for itself", || world.approve("n mine\n").contains("Declined"));
        assert_has(error_text(&client.reply(id)["result"]), &["mine"]);
        assert_eq!((calls_received(&world), standing_approvals(&world).len()), (0, 0));
    }
}

#[test]
fn a_cancelled_call_does_not_run_on_a_later_approval() {
    let world = world_confirming_writes(json!({"callWait": "200ms"}));
    let mut client = world.serve();
    let id = result_id(&client.result("tools/call", run_params(0)));
    world.wait_for_approval_requests(1);
    // Freezing the process keeps it from noticing the cancellation before the user tries to approve.
    let pid = client.process.as_ref().unwrap().0.id();
    if cfg!(unix) {
        world.freeze(pid);
    }
    let cancelled =
        world.run(&["call", "read_result", &json!({"id": id, "cancel": true}).to_string()]).json();
    assert_has(error_text(&cancelled), &["cancelled, and did not run"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
    if cfg!(unix) {
        signal(pid, "-CONT");
    }
    client.close();
    assert_eq!(calls_received(&world), 0);
}

#[test]
fn a_deny_rule_that_is_added_while_the_user_decides_stops_the_call() {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirm": ["*"]}));
    let mut client = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    let id = client.send("tools/call", Client::perform_params(json!({})));
    let question = client.wait_for_method("elicitation/create");
    let world = world.with_upstream(runner(json!({})), json!({"deny": ["*"]}));
    eventually("the rule applies", || {
        client.tool("describe_tools", json!({"names": ["a__run"]}))["isError"] == true
    });
    client
        .write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}}).to_string());
    assert_eq!(
        (&client.reply(id)["result"]["isError"], world.received("a", "tools/call").len()),
        (&json!(true), 0)
    );
}
