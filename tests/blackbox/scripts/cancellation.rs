//! Cancelling a script that is running.

use super::{calls_of, run_script, world_with_scripts};
use crate::support::*;

#[test]
fn a_cancelled_script_makes_no_write_that_its_reply_leaves_out() {
    let world = world_with_scripts(json!({"callWait": "200ms"}));
    let mut client = world.serve();
    let id =
        result_id(&run_script(&mut client, "for (let n = 0; ; n++) await call('run', {n, do: {sleep: 50}})"));
    eventually("the script is writing", || calls_of(&world, "run").len() > 2);
    let reply = client.tool("read_result", json!({"id": id, "cancel": true}));
    let reported: usize = error_text(&reply)
        .split(" (")
        .filter_map(|rest| rest.split_once("):")?.0.parse::<usize>().ok())
        .sum();
    eventually("the script has stopped", || world.count_rows("runs WHERE state = 'running'") == 0);
    assert!((0..=1).contains(&(reported as i64 - calls_of(&world, "run").len() as i64)), "{reply}");
}

#[test]
fn cancelling_the_request_that_carried_an_approval_stops_the_script() {
    let world = world_with_scripts(json!({}));
    let mut client = world.start(&[], MODERN).handshake(json!({"elicitation": {}}));
    let code = "await call('ask'); await call('run', {n: 1, do: {until: 'never'}})";
    let params = json!({"name": "run_script", "arguments": {"code": code}});
    let asked = client.result("tools/call", params.clone());
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answer =
        json!({"inputResponses": {key: {"action": "accept"}}, "requestState": asked["requestState"]});
    let request = client.send("tools/call", with(params, answer));
    eventually("the script continues", || calls_of(&world, "run") == ["1"]);
    client.notify("notifications/cancelled", json!({"requestId": request}));
    eventually("the server is told", || world.received("a", "notifications/cancelled").len() == 1);
}
