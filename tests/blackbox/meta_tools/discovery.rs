//! How a model finds tools and their schemas through `search_tools` and `describe_tools`.

use super::world;
use crate::support::*;

#[test]
fn a_client_that_lists_tools_only_once_can_reach_every_tool() {
    let world = world();
    let mut client = world.serve();
    assert_eq!(client.listed_tools(), ["search_tools", "describe_tools", "call_tool", "call_read_only_tool"]);
    assert_has(&client.search(""), &["- a (4 tools)", "- b (4 tools)"]);
    assert_has(
        text(&client.tool("search_tools", json!({"query": "", "server": "B"}))),
        &["b__deploy(team_id, …)", "b__list_teams", "b__ping"],
    );
    assert_eq!(report(&client.call("b__ping", json!({})))["tool"], "ping");
}

#[test]
fn the_description_of_search_tools_summarizes_each_server() {
    let described = world().serve().result("tools/list", json!({}))["tools"][0]["description"].to_string();
    assert_has(&described, &["a (read, file, wipe", "b (teams, deploy"]);
}

#[test]
fn the_tool_list_stays_small_however_many_servers_there_are() {
    let world = World::new();
    for count in [12, 70, 2000] {
        let server = |n| {
            (
                format!("server-{n}"),
                json!({"description": "管理 \"things\" ".repeat(40), "tools": [tool("run", "")]}),
            )
        };
        let catalog = world
            .write("catalog.json", json!({"servers": (0..count).map(server).collect::<Value>()}).to_string());
        let list = world
            .start(&["--catalog", &catalog], MODERN)
            .handshake(json!({}))
            .result("tools/list", json!({}))
            .to_string();
        assert!(list.len() <= 4096 && list.contains("server-11"), "{} bytes for {count} servers", list.len());
    }
}

#[test]
fn a_tool_that_the_query_names_ranks_first() {
    let world = world();
    let mut client = world.serve();
    let names = ["b__ping", "a__wipe", "b__list_teams", "a__addPerson", "b__deploy", "a__read_file"];
    assert_eq!(client.found_tools(&names.join(" "))[..6], names);
    assert_eq!(client.found_tools("wipe, list_teams, addPerson")[..3], names[1..4]);
    assert_eq!(client.found_tools("add person")[0], "a__addPerson");
}

#[test]
fn a_search_reply_stays_within_its_size_limit_and_points_to_describe_tools() {
    let world = World::new();
    for parameters in [20, 600] {
        let property = |n| {
            (
                format!("parameter_{n}"),
                json!({"type": "string", "description": "A \"long\" explanation. ".repeat(8)}),
            )
        };
        let schema = json!({"type": "object", "properties": (0..parameters).map(property).collect::<Value>(), "required": ["parameter_19"]});
        let tools: Vec<_> = (0..15)
            .map(|n| {
                with(
                    tool(&format!("report_{n}"), &"Builds a report of many words ".repeat(30)),
                    json!({"inputSchema": schema}),
                )
            })
            .collect();
        let catalog = world.write("catalog.json", json!({"servers": {"a": {"tools": tools}}}).to_string());
        let mut client = world.start(&["--catalog", &catalog], LEGACY).handshake(json!({}));
        assert_eq!(client.found_tools("report").len(), 10);
        assert!(client.last_line.len() <= 5120, "{} bytes", client.last_line.len());
        assert_has(&client.last_line, &["describe_tools", "parameter_19"]);
        assert_has(
            text(&client.tool("describe_tools", json!({"names": ["a__report_3"]}))),
            &[&schema.to_string()],
        );
    }
}

#[test]
fn a_recursive_schema_is_shown_in_full_and_enforced() {
    let schema = json!({
        "type": "object", "properties": {"root": {"$ref": "#/$defs/Node"}},
        "$defs": {"Node": {"type": "object", "properties": {"leaf": {"$ref": "#/definitions/Leaf"}, "next": {"$ref": "#/$defs/Node"}}}},
        "definitions": {"Leaf": {"enum": ["oak", "ash"]}},
    });
    let world = World::new().with_upstream(
        json!({"tools": [with(tool("plant", "Plants a tree"), json!({"inputSchema": schema}))]}),
        json!({}),
    );
    let mut client = world.serve();
    assert_has(
        &client.search("plant a tree"),
        &["root?: Node", "next?: Node", "type Leaf = \"oak\" | \"ash\""],
    );
    assert_has(text(&client.tool("describe_tools", json!({"names": ["plant"]}))), &[&schema.to_string()]);
    assert_has(
        error_text(&client.call("plant", json!({"root": {"next": {"leaf": "elm"}}}))),
        &["root.next.leaf"],
    );
}

#[test]
fn a_search_offers_the_tool_that_returns_a_required_id() {
    assert_has(&world().serve().search("deploy"), &["To get team_id for b__deploy:\n- b__list_teams("]);
}
