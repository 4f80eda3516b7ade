//! MCP Apps: tools that come with a page for the host to show.

use crate::support::*;

/// Returns a tool whose page is `ui://chart`.
fn chart_tool() -> Value {
    with(tool("chart", "Draws a chart"), json!({"_meta": {"ui": {"resourceUri": "ui://chart"}}}))
}

/// Returns a world with the pinned app `a__chart`, and the tool `a__redraw` that only the app may call.
fn world_with_app() -> World {
    let private =
        with(tool("redraw", "Draws the chart again"), json!({"_meta": {"ui": {"visibility": ["app"]}}}));
    World::new().with_upstream(
        json!({"tools": [chart_tool(), private], "instructions": "<html>"}),
        json!({"pin": ["a__chart"]}),
    )
}

/// Returns a world with two pinned apps whose pages have the same URI.
fn world_with_two_apps() -> World {
    let world = World::new();
    let app = with(tool("chart", ""), json!({"_meta": {"ui": {"resourceUri": "ui://chart"}}}));
    let server =
        |name| world.upstream(name, json!({"tools": [app], "instructions": format!("page of {name}")}));
    world.configure(json!({"a": server("a"), "b": server("b")}), json!({"pin": ["*__chart"]}));
    world
}

#[test]
fn a_pinned_app_is_listed_with_its_page_and_its_private_tools() {
    let world = world_with_app();
    let mut client = world.serve();
    assert_eq!(client.listed_tools()[4..], ["a__chart", "a__redraw"]);
    assert_eq!(client.result("tools/list", json!({}))["tools"][4]["_meta"], chart_tool()["_meta"]);
    assert_eq!(
        client.result("resources/read", json!({"uri": "ui://chart"}))["contents"][0]["text"],
        "<html>"
    );
}

#[test]
fn only_the_app_can_use_its_private_tools() {
    let world = world_with_app();
    let mut client = world.serve();
    assert_eq!(client.found_tools("draws chart again"), ["a__chart"]);
    error_text(&client.call("a__redraw", json!({})));
    // An app does not know toolsift's prefixes, so it calls tools by their original names.
    for name in ["a__redraw", "redraw", "chart"] {
        assert_eq!(report(&client.tool(name, json!({})))["tool"], name.trim_start_matches("a__"));
    }
}

#[test]
fn meta_tools_are_hidden_from_apps() {
    let world = world_with_two_apps();
    let mut client = world.serve();
    let listed = client.result("tools/list", json!({}));
    let meta_tools = &listed["tools"].as_array().unwrap()[..4];
    assert!(meta_tools.iter().all(|tool| tool["_meta"]["ui"]["visibility"] == json!(["model"])));
}

#[test]
fn two_apps_with_the_same_uri_each_get_their_own_page() {
    let world = world_with_two_apps();
    let mut client = world.serve();
    let listed = client.result("tools/list", json!({}));
    let apps = &listed["tools"].as_array().unwrap()[4..];
    let mut page = |app: &Value| {
        let uri = &app["_meta"]["ui"]["resourceUri"];
        let content = client.result("resources/read", json!({"uri": uri}))["contents"][0].clone();
        assert!(content["uri"] == *uri && uri.as_str().unwrap().starts_with("ui://"), "{content}");
        content["text"].clone()
    };
    assert_eq!([page(&apps[0]), page(&apps[1])], ["page of a", "page of b"]);
}
