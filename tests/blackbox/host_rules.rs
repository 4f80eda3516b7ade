//! A server stays in its host while a rule that toolsift cannot translate may be about it.

use crate::{
    hosts::write,
    install::{home, keys, parsed},
    support::*,
};

/// The servers that are left in the host's `file` after `install`, when `rule_file` holds `rules`.
fn left_by(host: &str, file: &str, rule_file: &str, rules: &str) -> Vec<String> {
    let world = home();
    let entry = world.upstream("a", runner(json!({})));
    let file = write(&world, file, &json!({"mcpServers": {"db": entry, "wiki": entry}}).to_string());
    write(&world, rule_file, rules);
    world.run(&["install", host, "--file", &file]);
    keys(&parsed(&file)["mcpServers"])
        .into_iter()
        .filter(|name| *name != "toolsift")
        .map(str::to_owned)
        .collect()
}

fn left_in_cursor(rule_file: &str, rules: Value) -> Vec<String> {
    left_by("cursor", ".cursor/mcp.json", rule_file, &rules.to_string())
}

#[test]
fn a_deny_rule_of_cursors_keeps_the_servers_that_it_may_cover() {
    for (rule, left) in [
        ("Mcp(db:delete_all)", &["db"][..]),
        ("Mcp(d*:delete_all)", &["db"]),
        ("Mcp(*:delete_all)", &["db", "wiki"]),
        ("Shell(rm)", &[]),
    ] {
        assert_eq!(
            left_in_cursor(".cursor/cli-config.json", json!({"permissions": {"deny": [rule]}})),
            left,
            "{rule}"
        );
    }
}

#[test]
fn a_hook_of_cursors_keeps_the_server_that_it_names_or_else_all_that_it_watches() {
    for (hooks, left) in [
        (json!({"beforeMCPExecution": [{"command": "./guard.sh db"}]}), &["db"][..]),
        (json!({"beforeMCPExecution": [{"command": "./guard.sh"}]}), &["db", "wiki"]),
        (json!({"preToolUse": [{"command": "./guard.sh", "matcher": "MCP:delete_all"}]}), &["db", "wiki"]),
        (json!({"beforeMCPExecution": [{"command": "/home/me/db/guard.sh"}]}), &["db", "wiki"]),
        (json!({"afterFileEdit": [{"command": "./format.sh"}]}), &[]),
    ] {
        assert_eq!(
            left_in_cursor(".cursor/hooks.json", json!({"version": 1, "hooks": hooks})),
            left,
            "{hooks}"
        );
    }
}

#[test]
fn the_users_rules_hold_for_a_projects_file() {
    let rules = json!({"permissions": {"deny": ["Mcp(db:*)"]}}).to_string();
    assert_eq!(left_by("cursor", "work/.cursor/mcp.json", ".cursor/cli-config.json", &rules), ["db"]);
    let rules = json!({"tools": {"exclude": ["mcp_db_wipe"]}}).to_string();
    assert_eq!(left_by("gemini-cli", "work/.gemini/settings.json", ".gemini/settings.json", &rules), ["db"]);
}

#[test]
fn a_file_of_rules_that_cannot_be_parsed_is_still_searched() {
    let broken = "\u{feff}{\"permissions\": {\"deny\": [\"Mcp(db:wipe)\"";
    assert_eq!(left_by("cursor", ".cursor/mcp.json", ".cursor/cli-config.json", broken), ["db"]);
}

#[test]
fn a_rule_that_only_allows_keeps_no_server() {
    assert!(
        left_in_cursor(".cursor/cli-config.json", json!({"permissions": {"allow": ["Mcp(db:*)"]}}))
            .is_empty()
    );
    let policies =
        "[[rule]]\nmcpName = 'db'\ndecision = 'allow'\n[[rule]]\nmcpName = 'wiki'\ndecision = 'deny'\n";
    assert_eq!(
        left_by("gemini-cli", ".gemini/settings.json", ".gemini/policies/saved.toml", policies),
        ["wiki"]
    );
}

#[test]
fn the_rules_in_opencodes_project_file_hold() {
    let world = home();
    let entry = world.upstream("a", runner(json!({})));
    write(
        &world,
        ".config/opencode/opencode.json",
        &json!({"mcp": {"db": entry, "wiki": entry}}).to_string(),
    );
    world.write("opencode.json", r#"{"permission": {"db_wipe": "deny"}}"#);
    assert_has(&world.run(&["install", "opencode"]).stdout, &["db stays", "Moved wiki"]);
}
