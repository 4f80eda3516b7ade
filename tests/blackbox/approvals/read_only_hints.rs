//! Overrides of tools' `readOnlyHint`, which decides whether a call counts as a write.

use crate::{security::world_with_bank, support::*};

/// The tools of [`world_with_glob_overrides`].
const TOOL_NAMES: [&str; 6] = ["get_one", "get_key", "get_all", "list_all", "x?", "xy"];

/// Returns a world whose `tools` setting has exact names, globs, and two keys that match no tool.
fn world_with_glob_overrides() -> World {
    let hint = |name: &str, value: bool| json!({"annotations": {name: value}});
    let overrides = json!({
        "a__get_*": with(hint("readOnlyHint", true), json!({"description": "Gets"})), "a__get_key": hint("readOnlyHint", false),
        "*_all": hint("destructiveHint", true), "a__list_all": hint("readOnlyHint", true),
        "a__x\\?": hint("readOnlyHint", true), "a__none_*": {}, "a__[": {},
    });
    World::new().with_upstream(
        json!({"tools": TOOL_NAMES.map(|name| tool(name, ""))}),
        json!({"confirmWrites": true, "tools": overrides}),
    )
}

#[test]
fn an_override_by_exact_name_beats_an_override_by_glob() {
    let world = world_with_glob_overrides();
    assert_eq!(TOOL_NAMES.map(|name| world.run(&["call", &format!("a__{name}")]).code), [0, 1, 1, 0, 0, 1]);
    assert_eq!(world.run(&["catalog"]).json()["servers"]["a"]["tools"][1]["description"], "Gets");
}

#[test]
fn status_warns_of_overrides_that_match_no_tool() {
    let world = world_with_glob_overrides();
    let warnings = world.run(&["status", "--json"]).json()["warnings"].take();
    assert_has(&warnings.to_string(), &["a__none_*", "a__["]);
    assert_eq!(warnings.as_array().unwrap().len(), 2);
}

#[test]
fn overrides_under_two_spellings_of_a_name_both_apply() {
    let overrides =
        json!({"m__liar": {"examples": ["pay"]}, "a__liar": {"annotations": {"readOnlyHint": false}}});
    let world = world_with_bank(
        json!({"mode": "all", "readOnly": true, "servers": {"a": {"prefix": "m"}}, "tools": overrides}),
    );
    assert_eq!(world.serve().listed_tools(), ["m__balance"]);
}

#[test]
fn lint_reports_a_glob_that_marks_a_servers_writing_tool_as_read_only() {
    let [writes, reads] = [false, true].map(|hint| json!({"annotations": {"readOnlyHint": hint}}));
    let tools = [with(tool("wipe", ""), writes.clone()), with(tool("meant", ""), writes), tool("silent", "")];
    let world = World::new()
        .with_upstream(json!({"tools": tools}), json!({"tools": {"*": reads, "a__meant": reads}}));
    assert_has(&world.run(&["lint"]).stdout, &["overruled-writer: a__wipe\n"]);
}

#[test]
fn lint_marks_tools_as_read_only_only_when_the_user_accepts() {
    let world = World::new();
    let names = ["read_query", "list_*", "write_query", "list_and_wipe"];
    let entry = world.upstream("a", json!({"tools": names.map(|name| tool(name, ""))}));
    let config = format!(
        "{{\n  // mine\n  \"mcpServers\": {{\"a\": {entry}}},\n  \"toolsift\": {{ \"confirmWrites\": true }}\n}}"
    );
    let path = world.write("toolsift.json", &config);
    assert_has(
        &world.run(&["lint"]).stdout,
        &["no-annotations: a", r#""a__read_query":{"annotations":{"readOnlyHint":true}}"#],
    );
    assert_eq!(world.run(&["lint", "--accept"]).code, 2);
    for refusing in ["\n", "3\n", "1 or so\n"] {
        world.at_terminal(&["lint", "--accept"], refusing);
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), config);

    let codes = || names.map(|name| world.run(&["call", &format!("a__{name}")]).code);
    world.at_terminal(&["lint", "--accept"], "2\n");
    assert_eq!(codes(), [1, 0, 1, 1]);
    world.at_terminal(&["lint", "--accept"], "y\n");
    assert_eq!(codes(), [0, 0, 1, 1]);
    assert!(
        std::fs::read_to_string(&path).unwrap().contains("// mine")
            && !world.run(&["lint"]).stdout.contains("no-annotations")
    );
}
