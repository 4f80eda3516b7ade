//! Malformed input from a model. toolsift accepts input that has one possible meaning, and otherwise tells
//! the model what to send.

use super::{tool_requiring, world};
use crate::support::*;

#[test]
fn call_tool_accepts_malformed_input_that_has_one_meaning() {
    let world = world();
    let mut client = world.serve();
    let arguments = json!({"path": "x", "count": 2});
    for sent in [
        json!({"name": "a__read_file", "arguments": arguments.to_string()}),
        json!({"arguments": {"name": "a__read_file", "arguments": arguments}}),
        json!({"arguments": {"name": "a__read_file", "path": "x", "count": 2}}),
        json!({"name": "a__read_file", "path": "x", "count": 2}),
        json!({"tool_name": "read_file", "args": arguments}),
        json!({"name": "a.read_file", "arguments": {"path": "x", "count": "2"}}),
        json!({"name": "mcp__toolsift__a__read_file", "arguments": arguments}),
    ] {
        assert_eq!(report(&client.tool("call_tool", sent.clone()))["arguments"], arguments, "{sent}");
    }
    for sent in [json!({"name": "wipe"}), json!({"name": "wipe", "arguments": null})] {
        assert_eq!(report(&client.tool("call_tool", sent))["arguments"], json!({}));
    }
}

#[test]
fn search_tools_accepts_a_limit_as_a_string() {
    let world = world();
    let mut client = world.serve();
    assert_eq!(
        text(&client.tool("search_tools", json!({"query": "pings", "limit": "1"}))).matches("__ping").count(),
        1
    );
}

#[test]
fn describe_tools_accepts_names_as_one_string() {
    let world = world();
    let mut client = world.serve();
    assert_has(
        text(&client.tool("describe_tools", json!({"names": "wipe, b__deploy"}))),
        &["a__wipe", "team_id"],
    );
}

#[test]
fn call_tool_explains_what_to_send_instead_of_invalid_input() {
    let world = world();
    let mut client = world.serve();
    for (sent, expected) in [
        (json!({"name": "ping"}), &["a__ping, b__ping"][..]),
        (json!({"name": "wipe", "arguments": "{\"disk\": "}), &["not valid JSON"]),
        (json!({"name": "wipe", "arguments": ["c"]}), &["must be a JSON object"]),
        (
            json!({"name": "wipe", "arguments": {"disk": "c"}, "force": true}),
            &["force", "inside \"arguments\""],
        ),
        (json!({"arguments": {"path": "x"}}), &["name is missing"]),
        (json!({"name": "a__raed_file"}), &["Nearest names: a__read_file"]),
        (
            json!({"name": "a__read_file", "arguments": {"count": "many"}}),
            &["\"path\" is a required property", "count: \"many\" is not of type", "path: string"],
        ),
    ] {
        assert_has(error_text(&client.tool("call_tool", sent)), expected);
    }
    assert_eq!(world.received("a", "tools/call").len(), 0);
}

#[test]
fn search_tools_explains_what_to_send_instead_of_invalid_input() {
    let world = world();
    let mut client = world.serve();
    assert_has(error_text(&client.tool("search_tools", json!({"q": "x"}))), &["needs \"query\""]);
    assert_has(
        error_text(&client.tool("search_tools", json!({"query": "x", "limit": 0}))),
        &["from 1 to 50"],
    );
    assert_has(
        error_text(&client.tool("search_tools", json!({"query": "x", "server": "c"}))),
        &["no server \"c\"", "a ("],
    );
}

#[test]
fn the_call_command_exits_with_a_different_code_for_each_kind_of_error() {
    let world = world();
    assert_eq!(
        [
            world.run(&["call", "a__read_file"]).code,
            world.run(&["call", "a__wipe", "{"]).code,
            world.run(&["call", "wipe"]).code
        ],
        [1, 2, 0]
    );
}

#[test]
fn validation_can_be_turned_off() {
    let world = World::new().with_upstream(
        json!({"tools": [tool_requiring("run", "", "path")]}),
        json!({"servers": {"a": {"validate": false}}}),
    );
    assert_eq!(
        report(&world.serve().call("a__run", json!({"count": "2"})))["arguments"],
        json!({"count": "2"})
    );
}
