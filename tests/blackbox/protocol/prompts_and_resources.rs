//! Prompts, resources, completions and instructions, when several servers offer them.

use super::spec_with_resources;
use crate::support::*;

/// Returns a world with the upstreams `a` and `b`. Running `status` starts each once and stores its lists.
fn world_with_two_servers() -> World {
    let world = World::new();
    world.configure(
        json!({"a": world.upstream("a", spec_with_resources("first")), "b": world.upstream("b", spec_with_resources("second"))}),
        json!({}),
    );
    world.run(&["status"]);
    world
}

#[test]
fn lists_are_merged_from_the_store_without_starting_servers() {
    let world = world_with_two_servers();
    let mut client = world.serve();
    assert_eq!(
        client.result("prompts/list", json!({}))["prompts"],
        json!([{"name": "a__plan", "new": 1}, {"name": "b__plan", "new": 1}])
    );
    let uris: Vec<_> = client.result("resources/list", json!({}))["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|r| r["uri"].clone())
        .collect();
    assert_eq!(uris, ["doc://same", "doc://first", "toolsift://b/doc://same", "doc://second"]);
    assert_eq!(
        client.result("resources/templates/list", json!({}))["resourceTemplates"][1]["uriTemplate"],
        "second://item/{id}"
    );
    // Each server has been started only once, by `status`.
    let starts = |name| world.received(name, "started").len();
    assert_eq!([starts("a"), starts("b")], [1, 1]);
}

#[test]
fn a_prompt_and_its_completions_reach_only_their_own_server() {
    let world = world_with_two_servers();
    let mut client = world.serve();
    let starts = |name| world.received(name, "started").len();
    assert_eq!(
        client.result("prompts/get", json!({"name": "b__plan", "arguments": {"x": "1"}}))["asked"]["name"],
        "plan"
    );
    let completed = client.result(
        "completion/complete",
        json!({"ref": {"type": "ref/prompt", "name": "b__plan"}, "argument": {"name": "x", "value": ""}}),
    );
    assert_eq!(completed["completion"]["values"][0], r#"{"type":"ref/prompt","name":"plan"}"#);
    assert_eq!(starts("a"), 1);
}

#[test]
fn a_resource_is_read_from_its_own_server() {
    let world = world_with_two_servers();
    let mut client = world.serve();
    // A URI that no server lists is tried first on the server that was called last.
    client.call("b__run", json!({}));
    for (uri, server) in [
        ("doc://same", "first"),
        ("toolsift://b/doc://same", "second"),
        ("second://item/7", "second"),
        ("link://from-a-result", "second"),
    ] {
        assert_eq!(
            client.result("resources/read", json!({"uri": uri}))["contents"][0]["text"],
            server,
            "{uri}"
        );
    }
}

#[test]
fn an_unknown_resource_or_prompt_is_a_protocol_error() {
    let world = world_with_two_servers();
    let mut client = world.serve();
    client.call("b__run", json!({}));
    assert_eq!(client.request("resources/read", json!({"uri": "doc://missing"}))["error"]["code"], -32002);
    assert_eq!(client.request("prompts/get", json!({"name": "plan"}))["error"]["code"], -32602);
}

#[test]
fn a_servers_instructions_are_shown_only_with_its_own_tools() {
    let world = World::new();
    let server = |name, topic, rule| {
        world.upstream(name, json!({"tools": [tool("run", topic)], "instructions": rule}))
    };
    world.configure(json!({"a": server("a", "Feeds penguins", "Bring fish."), "b": server("b", "Launches rockets", "Count down.")}), json!({}));
    let mut client = world.serve();
    let reply = client.search("penguins");
    assert!(
        reply.contains("Instructions from server a: Bring fish.") && !reply.contains("Count down"),
        "{reply}"
    );
    assert_has(text(&client.tool("describe_tools", json!({"names": ["b__run"]}))), &["Count down."]);
    let greeting = world.start(&["--mode", "all"], LEGACY).handshake(json!({})).handshake_result;
    assert_eq!(greeting["instructions"], "Server a:\nBring fish.\n\nServer b:\nCount down.");
}
