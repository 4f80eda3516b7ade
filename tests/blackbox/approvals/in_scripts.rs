//! Approvals that cover the calls of one script.

use super::{accept, calls_received, standing_approvals, world_confirming_writes};
use crate::support::*;

const THIRTY_WRITES: &str =
    "await Promise.all([...Array(30).keys()].map(n => call('a__run', {n}))); return 'done'";

fn thirty_writes_params() -> Value {
    json!({"name": "run_script", "arguments": {"code": THIRTY_WRITES}})
}

#[test]
fn one_approval_in_the_host_covers_thirty_writes() {
    let script = thirty_writes_params();
    for revision in [LEGACY, MODERN] {
        let world = world_confirming_writes(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let (_, result) =
            client.call_and_answer(script.clone(), accept(json!({"remember": "for this script"})));
        assert_eq!(
            (text(&result), calls_received(&world), standing_approvals(&world).len()),
            ("done", 30, 0)
        );
        assert!(client.backlog.iter().all(|frame| frame["method"] != "elicitation/create"));
    }
}

#[test]
fn one_approval_in_the_terminal_covers_thirty_writes() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", thirty_writes_params());
    world.wait_for_approval_requests(16);
    let shown = world.approve("s\n");
    assert!(shown.matches("Allow it?").count() == 1 && shown.contains(THIRTY_WRITES), "{shown}");
    assert_eq!((text(&client.reply(id)["result"]), calls_received(&world)), ("done", 30));
}

#[test]
fn one_decline_stops_the_script_and_withdraws_its_other_requests() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", thirty_writes_params());
    world.wait_for_approval_requests(16);
    assert_eq!(world.approve("n no way\n").matches("Allow it?").count(), 1);
    assert_has(
        error_text(&client.reply(id)["result"]),
        &["no way", "did not run (16)", "Only if the user asks"],
    );
    world.wait_for_approval_requests(0);
}

#[test]
fn an_approval_covers_only_the_tools_that_the_scripts_code_names() {
    let tools = ["one", "two", "three", "four", "unnamed"].map(|name| tool(name, ""));
    let world = World::new().with_upstream(
        json!({"tools": tools}),
        json!({"confirmWrites": true, "scripts": true, "callWait": "1h"}),
    );
    let code = "await call('one'); await call(\"a__two\"); for (const name of ['a__three', `a__four`]) await call(name); await call('un' + 'named')";
    let mut client = world.serve();
    let id = client.send("tools/call", json!({"name": "run_script", "arguments": {"code": code}}));
    world.wait_for_approval_requests(1);
    assert_has(&world.approve("s\n"), &["in this script of a__one, a__two, a__three, a__four\n"]);
    eventually("the named tools have run", || calls_received(&world) == 4);
    world.wait_for_approval_requests(1);
    world.approve("n\n");
    assert_has(error_text(&client.reply(id)["result"]), &["a__unnamed did not run"]);
    assert!(standing_approvals(&world).is_empty());
}

#[test]
fn an_approval_does_not_cover_other_code_under_the_same_key() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.serve();
    let mut send = |code: &str| client.tool("run_script", json!({"code": code, "idempotency_key": "k"}));
    error_text(&send(THIRTY_WRITES));
    world.approve("s\n");
    assert_eq!(standing_approvals(&world)[0]["script"], "k");
    assert_has(error_text(&send("await call('a__run', {n: 'else'})")), &["approval"]);
    assert_eq!((text(&send(THIRTY_WRITES)), calls_received(&world)), ("done", 30));
}

#[test]
fn an_approval_ends_when_the_script_returns() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let code = "try { await call('a__run', {n: 1}) } catch {}; await call('a__run', {n: 2}); return 'done'";
    let script = json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": "k"}});
    let id = client.send("tools/call", script.clone());
    for answer in ["n\n", "s\n"] {
        eventually("a call is answered", || world.approve(answer).contains("Allow it?"));
    }
    assert_has(&texts(&client.reply(id)["result"]), &["done", "did not run (1)", "Only if the user asks"]);
    assert!(standing_approvals(&world).is_empty());
    client.send("tools/call", script);
    world.wait_for_approval_requests(1);
    assert_eq!(calls_received(&world), 1);
}

#[test]
fn an_approval_ends_when_the_scripts_process_is_killed() {
    let world = world_confirming_writes(json!({"callWait": "1h"}));
    let code = "await call('a__run', {at: Date.now(), do: {until: 'never'}})";
    let script = json!({"name": "run_script", "arguments": {"code": code}});
    let mut killed = world.serve();
    killed.send("tools/call", script.clone());
    world.wait_for_approval_requests(1);
    world.approve("s\n");
    eventually("the call runs", || calls_received(&world) == 1);
    drop(killed);
    let mut client = world.serve();
    client.send("tools/call", script);
    world.wait_for_approval_requests(1);
    eventually("the approval is no longer listed", || standing_approvals(&world).is_empty());
    assert_eq!(calls_received(&world), 1);
}
