//! The findings of `lint`.

use crate::support::*;

#[test]
fn lint_finds_each_kind_of_flaw_and_suggests_an_override_that_fixes_it() {
    let wide: Value = (0..100).map(|n| (format!("option_{n}"), json!({"type": "string"}))).collect();
    let tools = json!([
        tool("read_file", "Reads the contents of a file"),
        tool("read_a_file", "Reads the contents of a file"),
        tool("frob", ""),
        tool("essay", &"Sings a long and winding ballad. ".repeat(50)),
        with(
            tool("wide", "Configures a printer"),
            json!({"inputSchema": {"type": "object", "properties": wide}})
        ),
        tool("fine", "Gives tomorrow's weather for a city"),
    ]);
    let mut world = World::with_model().with_upstream(json!({"tools": tools}), json!({}));
    let lint = |world: &World| {
        world
            .run(&["lint", "--json"])
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    let findings = lint(&world);
    let expected = json!([
        ["alike", ["a__read_file", "a__read_a_file"]],
        ["empty-description", ["a__frob"]],
        ["bloated-description", ["a__essay"]],
        ["costly-schema", ["a__wide"]],
        [
            "no-phrasings",
            tools
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| format!("a__{}", tool["name"].as_str().unwrap()))
                .collect::<Value>()
        ],
        ["no-annotations", ["a__read_file", "a__read_a_file"]],
        ["whole-results", []]
    ]);
    assert_eq!(
        findings.iter().map(|finding| json!([finding["kind"], finding["tools"]])).collect::<Value>(),
        expected
    );
    for finding in findings[1..4].iter().chain(&findings[5..]) {
        world = world.with_upstream(json!({"tools": tools}), finding["override"].clone());
        assert_eq!(lint(&world).len(), 6);
    }
}
