//! `install` carries a host's approvals over to toolsift. A tool that needed approval in the host still needs
//! it, and a tool that the user had approved still runs without asking.

use std::fs;

use super::start_installed_entry_in;
use crate::{
    install::{read_jsonc, world_with_home, write_nested},
    support::*,
};

/// Returns the entry of a server with the write tools `add` and `wipe`, and the read-only tool `count`.
fn database(world: &World) -> Value {
    world.upstream("db", json!({"tools": [tool("add", ""), tool("wipe", ""), read_only(tool("count", ""))]}))
}

/// Calls each tool of the database server from `folder` with the config file `config`, and returns the tools
/// that ran without approval.
fn tools_that_run_unasked(world: &World, config: &str, folder: &str) -> Vec<&'static str> {
    fs::create_dir_all(world.path(folder)).unwrap();
    let runs = |tool: &&str| {
        let before = world.received("db", "tools/call").len();
        let mut call = world.command(&["call", &format!("db__{tool}"), "--config", &world.path(config)]);
        CommandOutput::capture(call.current_dir(world.path(folder)));
        world.received("db", "tools/call").len() > before
    };
    ["add", "wipe", "count"].into_iter().filter(runs).collect()
}

/// Installs toolsift into Claude Code, and returns what `install` printed. `extra` is added to
/// `.claude.json`, and `settings` becomes `settings.json`.
fn install_claude_code(world: &World, extra: Value, settings: Value, options: &[&str]) -> String {
    write_nested(
        world,
        "claude/.claude.json",
        &with(json!({"mcpServers": {"db": database(world)}}), extra).to_string(),
    );
    write_nested(world, "claude/settings.json", &settings.to_string());
    let output = world.run(&[&["install", "claude-code"], options].concat());
    assert_eq!(output.code, 0, "{}", output.stderr);
    output.stdout
}

/// Returns host settings whose `permissions.allow` list is `rules`.
fn allowing(rules: &[&str]) -> Value {
    json!({"permissions": {"allow": rules}})
}

#[test]
fn writes_need_approval_even_if_the_host_allows_call_tool() {
    let world = world_with_home();
    install_claude_code(&world, json!({}), allowing(&["mcp__toolsift__call_tool"]), &[]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["count"]);
}

#[test]
fn no_confirm_lets_writes_run_without_approval_and_warns_about_it() {
    let world = world_with_home();
    let output = install_claude_code(&world, json!({}), json!({}), &["--no-confirm"]);
    assert_has(&output, &["every tool can write unasked"]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["add", "wipe", "count"]);
}

#[test]
fn a_tool_that_the_host_had_approved_runs_without_asking_in_any_folder() {
    let policy = "[[rule]]\ndecision = 'allow'\npriority = 950\nmcpName = 'db'\ntoolName = 'add'\n";
    let one = &["add", "count"][..];
    let both = &["add", "wipe", "count"][..];
    #[rustfmt::skip]
    let cases = [
        ("claude-code", json!({}), json!({}), Some(("claude/settings.json", allowing(&["mcp__db__add"]).to_string())), one),
        ("claude-code", json!({}), json!({}), Some(("claude/settings.json", allowing(&["mcp__db"]).to_string())), both),
        ("cursor", json!({}), json!({}), Some((".cursor/cli-config.json", allowing(&["Mcp(db:a*)"]).to_string())), one),
        ("cursor", json!({}), json!({}), Some((".cursor/permissions.json", json!({"mcpAllowlist": ["db:*"]}).to_string())), both),
        ("gemini-cli", json!({"trust": true}), json!({}), None, both),
        ("gemini-cli", json!({}), json!({"tools": {"allowed": ["mcp_db_add", "mcp_db2_*"]}}), None, one),
        ("gemini-cli", json!({}), json!({}), Some((".gemini/policies/saved.toml", policy.to_owned())), one),
        ("qwen-code", json!({}), allowing(&["mcp__db__add"]), None, one),
        ("windsurf", json!({}), json!({}), Some((".config/devin/config.json", allowing(&["mcp__db__*"]).to_string())), both),
        ("cline", json!({"autoApprove": ["add"]}), json!({}), None, one),
        ("kiro", json!({"autoApprove": ["*"]}), json!({}), None, both),
    ];
    for (host, on_entry, in_file, other_file, expected) in cases {
        let world = world_with_home();
        let servers = json!({"mcpServers": {"db": with(database(&world), on_entry)}});
        let file = world.write("host.json", with(servers, in_file).to_string());
        if let Some((name, text)) = &other_file {
            write_nested(&world, name, text);
        }
        assert_has(&world.run(&["install", host, "--file", &file]).stdout, &["It carried over"]);
        assert_eq!(
            tools_that_run_unasked(&world, "toolsift.json", "any/project"),
            expected,
            "{host} {other_file:?}"
        );
    }
}

#[test]
fn in_codex_a_tools_approval_mode_overrides_its_servers() {
    let world = world_with_home();
    let entry = database(&world);
    let servers = format!(
        "[mcp_servers.db]\ncommand = {}\nargs = {}\ndefault_tools_approval_mode = 'approve'\ntools.wipe.approval_mode = 'auto'\n",
        entry["command"], entry["args"]
    );
    write_nested(&world, ".codex/config.toml", &servers);
    world.run(&["install", "codex"]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["add", "count"]);
}

#[test]
fn the_installed_entry_runs_an_approved_write_from_a_script() {
    let world = world_with_home();
    install_claude_code(&world, json!({}), allowing(&["mcp__db__add"]), &[]);
    let entry = &read_jsonc(&world.path("claude/.claude.json"))["mcpServers"]["toolsift"];
    let mut client = start_installed_entry_in(&world.path("claude"), entry, &[]);
    assert_eq!(text(&client.tool("run_script", json!({"code": "await call('db__add', {}); return 1"}))), "1");
}

#[test]
fn a_projects_approval_applies_only_in_that_project_and_only_if_it_is_trusted() {
    let world = world_with_home();
    for project in ["own", "cloned"] {
        write_nested(
            &world,
            &format!("{project}/.claude/settings.local.json"),
            &allowing(&["mcp__db__add"]).to_string(),
        );
    }
    let projects = json!({
        world.path("own"): {"hasTrustDialogAccepted": true},
        world.path("cloned"): {"hasTrustDialogAccepted": false},
    });
    install_claude_code(&world, json!({"projects": projects}), json!({}), &[]);
    let unasked =
        ["own", "cloned", "other"].map(|folder| tools_that_run_unasked(&world, "toolsift.json", folder));
    assert_eq!(unasked, [&["add", "count"][..], &["count"], &["count"]]);
}

#[test]
fn an_ask_rule_overrides_an_allow_rule() {
    let world = world_with_home();
    let settings = json!({"permissions": {"allow": ["mcp__db"], "ask": ["mcp__db__wipe"]}});
    install_claude_code(&world, json!({}), settings, &[]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["add", "count"]);
}

#[test]
fn approvals_that_an_administrator_has_disabled_are_not_carried_over() {
    let world = world_with_home();
    write_nested(&world, "claude/managed-settings.json", r#"{"allowManagedPermissionRulesOnly": true}"#);
    install_claude_code(&world, json!({}), allowing(&["mcp__db"]), &[]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["count"]);
}

#[test]
fn one_hosts_approval_does_not_apply_in_another_host() {
    let world = world_with_home();
    install_claude_code(&world, json!({}), allowing(&["mcp__db"]), &[]);
    write_nested(&world, ".cursor/mcp.json", &json!({"mcpServers": {"db": database(&world)}}).to_string());
    world.run(&["install", "cursor"]);
    assert_eq!(tools_that_run_unasked(&world, "cursor.json", ""), ["count"]);
}

#[test]
fn a_carried_approval_ends_when_it_is_revoked_or_its_entry_or_tool_changes() {
    let revoke = |world: &World| drop(world.run(&["approvals", "--revoke", "db__add"]));
    let change_entry = |world: &World| {
        let entry = with(database(world), json!({"env": {"DATABASE": "production"}}));
        world.configure(json!({"db": entry}), json!({"confirmWrites": true}));
    };
    let change_tool =
        |world: &World| drop(world.upstream("db", json!({"tools": [tool("add", "Deletes all")]})));
    for end in [&revoke as &dyn Fn(&World), &change_entry, &change_tool] {
        let world = world_with_home();
        install_claude_code(&world, json!({}), allowing(&["mcp__db__add"]), &[]);
        end(&world);
        assert!(!tools_that_run_unasked(&world, "toolsift.json", "work").contains(&"add"));
    }
}

#[test]
fn uninstall_revokes_the_carried_approvals() {
    let world = world_with_home();
    install_claude_code(&world, json!({}), allowing(&["mcp__db"]), &[]);
    assert_has(&world.run(&["approvals"]).stdout, &["db__add", "db__wipe", "claude-code"]);
    world.run(&["uninstall", "claude-code"]);
    install_claude_code(&world, json!({}), json!({}), &[]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["count"]);
}

#[test]
fn toolsift_asks_only_where_the_host_did() {
    let confirms = |host: &str, root: &str, settings: Value| {
        let world = world_with_home();
        let file =
            world.write("host.json", with(json!({root: {"db": database(&world)}}), settings).to_string());
        assert_has(&world.run(&["install", host, "--file", &file]).stdout, &["Moved db"]);
        read_jsonc(&world.path("toolsift.json"))["toolsift"]["confirmWrites"] == true
    };
    assert!(confirms("claude-desktop", "mcpServers", json!({})));
    assert!(!confirms("qwen-code", "mcpServers", json!({"tools": {"approvalMode": "yolo"}})));
    assert!(!confirms("opencode", "mcp", json!({"permission": {"bash": "ask"}})));
    assert!(confirms("opencode", "mcp", json!({"permission": {"*": "ask"}})));
}

#[test]
fn install_prints_the_rule_that_lets_an_unattended_job_run_again() {
    let world = world_with_home();
    let output = install_claude_code(&world, json!({}), allowing(&["mcp__db"]), &[]);
    assert_has(&output, &["settings.json:\n    \"permissions\": { \"allow\": [\"mcp__toolsift\"] }\n"]);
    assert_eq!(read_jsonc(&world.path("claude/settings.json")), allowing(&["mcp__db"]));
}

#[test]
fn an_approval_for_the_home_folder_does_not_apply_in_other_folders() {
    let mut world = world_with_home();
    world.env.push(("CLAUDE_CONFIG_DIR", String::new()));
    write_nested(&world, ".claude/settings.local.json", &allowing(&["mcp__db__add"]).to_string());
    let projects = json!({world.path(""): {"hasTrustDialogAccepted": true}});
    world.write(
        ".claude.json",
        json!({"mcpServers": {"db": database(&world)}, "projects": projects}).to_string(),
    );
    world.run(&["install", "claude-code"]);
    let unasked = ["", "other"].map(|folder| tools_that_run_unasked(&world, "toolsift.json", folder));
    assert_eq!(unasked, [&["add", "count"][..], &["count"]]);
}

#[test]
fn a_new_config_inherits_no_approval_from_a_deleted_config() {
    let world = world_with_home();
    install_claude_code(&world, json!({}), allowing(&["mcp__db"]), &[]);
    fs::remove_file(world.path("toolsift.json")).unwrap();
    install_claude_code(&world, json!({}), json!({}), &[]);
    assert_eq!(tools_that_run_unasked(&world, "toolsift.json", "work"), ["count"]);
}

#[test]
fn a_bypass_mode_counts_only_if_no_other_settings_file_overrides_it() {
    let bypass = json!({"permissions": {"defaultMode": "bypassPermissions"}});
    for (file, permissions, asks) in [
        ("claude/managed-settings.json", json!({}), false),
        ("claude/managed-settings.json", json!({"disableBypassPermissionsMode": "disable"}), true),
        (".claude/settings.local.json", json!({"defaultMode": "default"}), true),
    ] {
        let world = world_with_home();
        write_nested(&world, file, &json!({"permissions": permissions}).to_string());
        let output = install_claude_code(&world, json!({}), bypass.clone(), &[]);
        assert_eq!(output.contains("is set to ask about no tool"), !asks);
        assert_eq!(
            tools_that_run_unasked(&world, "toolsift.json", "work") == ["count"],
            asks,
            "{permissions}"
        );
    }
}
