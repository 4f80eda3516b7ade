//! How pins, `allow`, `deny` and overrides change the catalog.

use crate::support::*;

fn world_with_rules() -> World {
    let world = World::new();
    let tools = ["read", "write", "delete_all", "drop/it", "other"].map(|name| tool(name, "Original"));
    let settings = json!({
        "pin": ["a__read", "a__delete_all"], "allow": ["a__*", "b__raed"], "deny": ["*__delete_*", "a__drop*"],
        "tools": {"a__read": {"description": "Better"}}, "servers": {"a": {"prefix": "x"}},
    });
    let entry = with(world.upstream("a", json!({"tools": tools})), json!({"excludeTools": ["other"]}));
    world.configure(json!({"a": entry, "b": world.upstream("b", json!({"tools": tools}))}), settings);
    world
}

#[test]
fn a_permitted_pin_is_listed_with_its_prefix_and_overridden_description() {
    let world = world_with_rules();
    let pinned = world.serve().result("tools/list", json!({}))["tools"].as_array().unwrap()[4..].to_vec();
    assert_eq!(pinned, [tool("x__read", "Better")]);
}

#[test]
fn only_permitted_tools_are_listed() {
    let world = world_with_rules();
    assert_eq!(
        world.start(&["--mode", "all"], LEGACY).handshake(json!({})).listed_tools(),
        ["x__read", "x__write"]
    );
}

#[test]
fn status_suggests_a_fix_for_a_rule_that_matches_no_tool() {
    let world = world_with_rules();
    assert_has(
        &world.run(&["status"]).stdout,
        &["\"b__raed\" in allow matches no tool; did you mean \"b__read\"?"],
    );
}

#[test]
fn a_saved_catalog_has_the_rules_applied_and_can_be_searched() {
    let world = world_with_rules();
    let saved = world.run(&["catalog"]);
    assert_eq!(
        saved.json(),
        json!({"servers": {"a": {"tools": [tool("read", "Better"), tool("write", "Original")]}, "b": {"tools": []}}})
    );
    let found = world
        .run(&["search", "better", "--json", "--catalog", &world.write("saved.json", saved.stdout)])
        .json();
    assert_eq!(
        [&found["tools"][0]["name"], &found["tools"][0]["server"], &found["tools"][0]["tool"]],
        ["a__read", "a", "read"]
    );
}
