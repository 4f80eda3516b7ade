//! Edits to the config while toolsift runs.

use crate::support::*;

#[test]
fn edits_take_effect_without_disturbing_other_servers() {
    let world = World::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| world.upstream(name, runner(json!({}))));
    world.configure(json!({"a": a, "b": b}), json!({"mode": "all"}));
    let mut client = world.serve();
    assert_eq!(client.listed_tools(), ["a__run", "b__run"]);
    let pid = report(&client.tool("a__run", json!({})))["pid"].clone();
    let slow = client.send("tools/call", json!({"name": "b__run", "arguments": {"do": {"sleep": 1500}}}));
    eventually("b is called", || !world.received("b", "tools/call").is_empty());

    world.configure(json!({"a": a, "c": c}), json!({"mode": "all"}));
    client.wait_for_method("notifications/tools/list_changed");
    eventually("c replaces b", || client.listed_tools() == ["a__run", "c__run"]);
    assert_eq!(report(&client.reply(slow)["result"])["tool"], "run");
    eventually("b stops", || world.count_running("b") == 0);

    world.write("toolsift.json", "{\"mcpServers\": {");
    eventually("the broken edit is reported", || world.stderr().contains("keeping the last good config"));
    assert_eq!(report(&client.tool("a__run", json!({})))["pid"], pid);

    world.configure(json!({"a": with(a, json!({"env": {"NEW": "1"}}))}), json!({"mode": "all"}));
    eventually("a restarts with its new entry", || {
        report(&client.tool("a__run", json!({"do": {"env": true}})))["env"]["NEW"] == "1"
    });
}
