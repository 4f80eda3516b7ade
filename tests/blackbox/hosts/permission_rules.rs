//! What `install` does with a host's permission rules and hooks. toolsift translates the rules that it
//! understands. If any other rule may apply to a server, the server stays in the host.

use crate::{
    install::{keys, read_jsonc, world_with_home, write_nested},
    support::*,
};

/// Writes the servers `db` and `wiki` to the host's `file` and `rules` to `rule_file`, and runs `install`.
/// Returns the servers that stay in the host.
fn servers_left_after_install(host: &str, file: &str, rule_file: &str, rules: &str) -> Vec<String> {
    let world = world_with_home();
    let entry = world.upstream("a", runner(json!({})));
    let file = write_nested(&world, file, &json!({"mcpServers": {"db": entry, "wiki": entry}}).to_string());
    write_nested(&world, rule_file, rules);
    world.run(&["install", host, "--file", &file]);
    keys(&read_jsonc(&file)["mcpServers"])
        .into_iter()
        .filter(|name| *name != "toolsift")
        .map(str::to_owned)
        .collect()
}

fn left_in_cursor(rule_file: &str, rules: Value) -> Vec<String> {
    servers_left_after_install("cursor", ".cursor/mcp.json", rule_file, &rules.to_string())
}

#[test]
fn claude_codes_deny_and_ask_rules_move_with_its_servers() {
    let world = world_with_home();
    let server = |name| {
        world.upstream(name, json!({"tools": [tool("read", ""), tool("wipe.all", ""), tool("send", "")]}))
    };
    std::fs::create_dir(world.path("claude")).unwrap();
    let settings = json!({
        "permissions": {"deny": ["Bash(rm:*)", "mcp__my_disk__wipe_all", "mcp__off"], "ask": ["mcp__my_disk__se*"]},
        "hooks": {"PreToolUse": [{"matcher": "mcp__hooked__.*"}]},
    });
    world.write("claude/settings.json", settings.to_string());
    world.write(
        "claude/.claude.json",
        json!({"mcpServers": {"my disk": server("a"), "off": server("b"), "hooked": server("c")}})
            .to_string(),
    );
    assert_has(
        &world.run(&["install", "claude-code", "--no-confirm"]).stdout,
        &["hooked stays in claude-code: a hook", "Moved my disk, off"],
    );
    for name in ["my disk__wipe.all", "my disk__send", "off__read", "my disk__read"] {
        world.run(&["call", name]);
    }
    assert_eq!(
        world.audit(&[]).iter().map(|entry| entry["outcome"].clone()).collect::<Value>(),
        json!(["denied", "unconfirmed", "denied", "ok"])
    );
}

#[test]
fn a_server_that_claude_code_blocks_stays_in_the_host() {
    let by_name = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"serverName": name})));
    for (place, settings, outcome) in [
        (
            "settings.json",
            json!({"deniedMcpServers": [{"serverCommand": ["cat", "-u"]}]}),
            "local stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"deniedMcpServers": [{"serverUrl": "http://127.0.0.1:*/*"}]}),
            "remote stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.d/10-mcp.json",
            json!({"deniedMcpServers": by_name(&["local"])}),
            "local stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"allowedMcpServers": by_name(&["a", "toolsift"])}),
            "remote stays in claude-code: the host's allowedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"allowedMcpServers": by_name(&["a"])}),
            "would not let toolsift start",
        ),
    ] {
        let mut world = world_with_home();
        world.env.push(("CLAUDE_CODE_MANAGED_SETTINGS_PATH", world.path("claude")));
        std::fs::create_dir_all(world.path("claude/managed-settings.d")).unwrap();
        world.write(&format!("claude/{place}"), settings.to_string());
        let (_remote, url) = world.remote("remote", runner(json!({"http": "json"})));
        let (name, _) = outcome.split_once(" stays").unwrap_or(("local", ""));
        let blocked = if name == "local" {
            json!({"command": "cat", "args": ["-u"]})
        } else {
            json!({"type": "http", "url": url})
        };
        let servers = json!({"a": world.upstream("a", runner(json!({}))), name: blocked});
        let file = world.write("claude/.claude.json", json!({"mcpServers": servers}).to_string());
        let output = world.run(&["install", "claude-code"]);
        assert_has(&(output.stdout + &output.stderr), &[outcome]);
        let left = if outcome.contains(" stays") { [name, "toolsift"] } else { ["a", name] };
        assert_eq!(keys(&read_jsonc(&file)["mcpServers"]), left);
    }
}

#[test]
fn a_cursor_deny_rule_keeps_the_servers_that_it_may_cover_in_the_host() {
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
fn a_cursor_hook_keeps_the_server_that_it_names_or_else_every_server_in_the_host() {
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
fn user_level_rules_apply_to_a_projects_servers() {
    let rules = json!({"permissions": {"deny": ["Mcp(db:*)"]}}).to_string();
    assert_eq!(
        servers_left_after_install("cursor", "work/.cursor/mcp.json", ".cursor/cli-config.json", &rules),
        ["db"]
    );
    let rules = json!({"tools": {"exclude": ["mcp_db_wipe"]}}).to_string();
    assert_eq!(
        servers_left_after_install(
            "gemini-cli",
            "work/.gemini/settings.json",
            ".gemini/settings.json",
            &rules
        ),
        ["db"]
    );
}

#[test]
fn a_rule_file_that_cannot_be_parsed_is_still_searched_for_server_names() {
    let broken = "\u{feff}{\"permissions\": {\"deny\": [\"Mcp(db:wipe)\"";
    assert_eq!(
        servers_left_after_install("cursor", ".cursor/mcp.json", ".cursor/cli-config.json", broken),
        ["db"]
    );
}

#[test]
fn an_allow_rule_keeps_no_server_in_the_host() {
    assert!(
        left_in_cursor(".cursor/cli-config.json", json!({"permissions": {"allow": ["Mcp(db:*)"]}}))
            .is_empty()
    );
    let policies =
        "[[rule]]\nmcpName = 'db'\ndecision = 'allow'\n[[rule]]\nmcpName = 'wiki'\ndecision = 'deny'\n";
    assert_eq!(
        servers_left_after_install(
            "gemini-cli",
            ".gemini/settings.json",
            ".gemini/policies/saved.toml",
            policies
        ),
        ["wiki"]
    );
}

#[test]
fn the_rules_in_opencodes_project_file_apply() {
    let world = world_with_home();
    let entry = world.upstream("a", runner(json!({})));
    write_nested(
        &world,
        ".config/opencode/opencode.json",
        &json!({"mcp": {"db": entry, "wiki": entry}}).to_string(),
    );
    world.write("opencode.json", r#"{"permission": {"db_wipe": "deny"}}"#);
    assert_has(&world.run(&["install", "opencode"]).stdout, &["db stays", "Moved wiki"]);
}

#[test]
fn a_hook_that_matches_every_server_keeps_them_all_in_the_host() {
    let world = world_with_home();
    let hooks = json!({"BeforeTool": [{"matcher": "mcp_.*_write.*"}]});
    let file = world
        .write("host.json", json!({"mcpServers": {"files": {"command": "x"}}, "hooks": hooks}).to_string());
    assert_has(
        &world.run(&["install", "gemini-cli", "--file", &file]).stdout,
        &["files stays in gemini-cli: rules in \"hooks\""],
    );
}
