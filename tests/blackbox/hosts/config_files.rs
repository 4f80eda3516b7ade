//! Where each host keeps its config file, and the format in which `install` writes to that file.

use std::fs;

use super::start_installed_entry;
use crate::{
    install::{keys, read_jsonc, world_with_home, write_nested},
    support::*,
};

#[test]
fn each_hosts_file_survives_install_and_is_restored_byte_for_byte() {
    let trae = if cfg!(target_os = "macos") {
        "Library/Application Support/Trae CN/User/mcp.json"
    } else {
        ".config/Trae CN/User/mcp.json"
    };
    #[rustfmt::skip]
    let hosts = [
        ("gemini-cli", ".gemini/settings.json", "mcpServers", json!({}), Some((".gemini/policies/p.toml", "[[rule]]\nmcpName = \"ruled\""))),
        ("qwen-code", ".qwen/settings.json", "mcpServers", json!({"permissions": {"deny": ["mcp__rul*"]}}), None),
        ("qwen-code", ".qwen/settings.json", "mcpServers", json!({"tools": {"exclude": ["run_shell_command", "mcp__ruled"]}}), None),
        ("windsurf", ".codeium/windsurf/mcp_config.json", "mcpServers", json!({}), Some((".config/devin/config.json", "mcp__ruled__run"))),
        ("cline", ".cline/data/settings/cline_mcp_settings.json", "mcpServers", json!({}), Some((".cline/data/settings/global-settings.json", "ruled__run"))),
        ("zed", ".config/zed/settings.json", "context_servers", json!({"agent": {"tool_permissions": {"tools": {"mcp:ruled:run": {}}}}}), None),
        ("opencode", ".config/opencode/opencode.jsonc", "mcp", json!({"permission": {"*": "ask", "rul*": "deny"}}), None),
        ("kiro", ".kiro/settings/mcp.json", "mcpServers", json!({}), Some((".kiro/settings/permissions.yaml", "match: [ruled/*]"))),
        ("lm-studio", ".lmstudio/mcp.json", "mcpServers", json!(null), None),
        ("trae", trae, "mcpServers", json!(null), None),
    ];
    for (host, name, root, rules, rule_file) in hosts {
        let world = world_with_home();
        let mut entry = world.upstream("a", runner(json!({})));
        if host == "opencode" {
            entry = json!({"type": "local", "command": [entry["command"], entry["args"][0]]});
        }
        let servers =
            if rules.is_null() { json!({"free": entry}) } else { json!({"free": entry, "ruled": entry}) };
        let original = format!(
            "// mine\r\n{:#}",
            with(json!({root: servers}), if rules.is_null() { json!({}) } else { rules.clone() })
        );
        let file = write_nested(&world, name, &original);
        if let Some((name, text)) = rule_file {
            write_nested(&world, name, text);
        }
        let output = world.run(&["install", host, "--no-confirm"]);
        assert_has(&(output.stdout + &output.stderr), &["Moved free to"]);
        assert_eq!(
            keys(&read_jsonc(&file)[root]),
            ["ruled", "toolsift"][usize::from(rules.is_null())..],
            "{host}"
        );
        assert!(fs::read_to_string(&file).unwrap().starts_with("// mine\r\n"));
        report(
            &start_installed_entry(&read_jsonc(&file)[root]["toolsift"], &[]).call("free__run", json!({})),
        );
        world.run(&["uninstall", host]);
        assert_eq!(fs::read_to_string(&file).unwrap(), original, "{host}");
    }
}

/// Writes a Codex config that has comments and three servers, each in a different TOML syntax. Returns the
/// world, the file's path and the file's text.
fn world_with_codex() -> (World, String, String) {
    let mut world = world_with_home();
    world.env.push(("MY_KEY", "sesame".into()));
    let entry = world.upstream("a", runner(json!({})));
    let (command, args) = (&entry["command"], &entry["args"]);
    let original = format!(
        "model = 'x'\n\n# about a\n[mcp_servers.a] # header\ncommand = {command} # trailing\nargs = {args}\nenv_vars = ['MY_KEY']\ntool_timeout_sec = 900\n\n\
         [mcp_servers.a.env]\nRAW = '${{as is}} ${{UNSET}}'\n\n[mcp_servers]\nb = {{ command = {command}, args = {args} }}\nc.command = {command}\nc.args = {args}\n\n[tui]\nx = 1\n"
    );
    let file = write_nested(&world, ".codex/config.toml", &original);
    (world, file, original)
}

fn read_toml(path: &str) -> Value {
    serde_json::to_value(fs::read_to_string(path).unwrap().parse::<toml::Table>().unwrap()).unwrap()
}

#[test]
fn codexs_toml_keeps_its_comments_and_is_restored_byte_for_byte() {
    let (world, file, original) = world_with_codex();
    let output = world.run(&["install", "codex", "--no-confirm"]);
    assert_has(&(output.stdout + &output.stderr), &["Moved a, b, c"]);
    assert_has(&fs::read_to_string(&file).unwrap(), &["# about a", "# header", "# trailing", "[tui]\nx = 1"]);
    world.run(&["uninstall", "codex"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
}

#[test]
fn codex_passes_each_server_only_the_variables_that_it_named() {
    let (world, file, _) = world_with_codex();
    let output = world.run(&["install", "codex", "--no-confirm"]);
    assert_eq!(output.code, 0, "{}", output.stderr);
    let own = &read_toml(&file)["mcp_servers"]["toolsift"];
    assert_eq!(
        json!([own["env_vars"], own["omit_tools_from"], own["tool_timeout_sec"]]),
        json!([["MY_KEY"], ["deferred"], 900])
    );
    let mut client = start_installed_entry(own, &[("MY_KEY", "sesame")]);
    let [a, b] = ["a__run", "b__run"]
        .map(|name| report(&client.call(name, json!({"do": {"env": true}})))["env"].take());
    assert_eq!(json!([a["MY_KEY"], a["RAW"], b["MY_KEY"]]), json!(["sesame", "${as is} ${UNSET}", null]));
}

#[test]
fn uninstall_restores_codexs_servers_after_the_file_was_edited() {
    let (world, file, _) = world_with_codex();
    let before = read_toml(&file);
    world.run(&["install", "codex"]);
    world.write(".codex/config.toml", fs::read_to_string(&file).unwrap() + "# later\n");
    world.run(&["uninstall", "codex"]);
    assert_eq!(read_toml(&file), before);
}

#[test]
fn claude_codes_user_and_project_servers_move_separately_with_their_settings() {
    let world = world_with_home();
    let other = World::new();
    let server = |name| world.upstream(name, runner(json!({})));
    let project =
        json!({"mcpServers": {"local": with(server("b"), json!({"timeout": 500})), "db": server("c")}});
    let original = json!({"mcpServers": {"user": with(server("a"), json!({"env": {"K": "${USERS_KEY:-}"}})), "peer": server("d"), "db": server("c")}, "projects": {other.path(""): project}});
    let file = write_nested(&world, "claude/.claude.json", &original.to_string());
    assert_has(
        &world.run(&["install", "claude-code", "--no-confirm"]).stdout,
        &["db stays", "Moved user, peer to", "Moved local to"],
    );
    let after = read_jsonc(&file);
    let variables = [("SSH_AUTH_SOCK", "agent"), ("USERS_KEY", "sesame")];
    let mut user = start_installed_entry(&after["mcpServers"]["toolsift"], &variables);
    let env = &report(&user.call("peer__run", json!({"do": {"env": true}})))["env"];
    assert_eq!(json!([env["SSH_AUTH_SOCK"], env["USERS_KEY"]]), json!(["agent", null]));
    assert_has(error_text(&user.call("local__run", json!({}))), &["There is no tool"]);
    let mut local =
        start_installed_entry(&after["projects"][other.path("")]["mcpServers"]["toolsift-project"], &[]);
    assert_has(
        error_text(&local.call("local__run", json!({"do": {"sleep": 60_000}}))),
        &["timeout of 500ms"],
    );
    world.run(&["uninstall", "claude-code"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original.to_string());
}

#[test]
fn only_a_new_toolsift_config_gets_the_settings_that_suit_its_host() {
    let settings = |host, own: Option<&str>| {
        let world = world_with_home();
        let entry = world.upstream("a", runner(json!({})));
        let file = match host {
            "codex" => world.write(
                "host.toml",
                format!("[mcp_servers.a]\ncommand = {}\nargs = {}\n", entry["command"], entry["args"]),
            ),
            _ => world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string()),
        };
        if let Some(text) = own {
            world.write("own.json", text);
        }
        world.run(&["install", host, "--file", &file, "--config", &world.path("own.json")]);
        let config = read_jsonc(&world.path("own.json"));
        assert!(config["mcpServers"]["a"].is_object());
        json!(["maxResultBytes", "scripts", "callWait"].map(|key| &config["toolsift"][key]))
    };
    assert_eq!(settings("claude-desktop", None), json!([20_000, true, "45s"]));
    assert_eq!(settings("claude-code", None), json!([20_000, true, "5m"]));
    assert_eq!(settings("cline", None), json!([7_000, true, "45s"]));
    assert_eq!(settings("codex", None), json!([20_000, null, "45s"]));
    assert_eq!(settings("claude-desktop", Some(r#"{"mcpServers": {}}"#)), json!([null, null, null]));
}

#[test]
fn install_edits_the_file_of_the_packaged_claude_desktop() {
    let mut world = world_with_home();
    world.env.push(("LOCALAPPDATA", world.path("")));
    let config = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string();
    let file = write_nested(
        &world,
        "Packages/Claude_x1/LocalCache/Roaming/Claude/claude_desktop_config.json",
        &config,
    );
    world.run(&["install", "claude-desktop"]);
    assert_eq!(keys(&read_jsonc(&file)["mcpServers"]), ["toolsift"]);
}

#[test]
fn opencode_2_gets_a_timeout_in_its_own_format() {
    for (root, timeout) in [("/mcp", json!(900_000)), ("/mcp/servers", json!({"execution": 900_000}))] {
        let world = world_with_home();
        let entry = world.upstream("a", runner(json!({})));
        let servers = json!({"a": {"type": "local", "command": [entry["command"], entry["args"][0]], "timeout": timeout}});
        let whole =
            if root == "/mcp" { json!({"mcp": servers}) } else { json!({"mcp": {"servers": servers}}) };
        let file = world.write("host.json", whole.to_string());
        world.run(&["install", "opencode", "--file", &file]);
        assert_eq!(read_jsonc(&file).pointer(root).unwrap()["toolsift"]["timeout"], timeout);
        assert_eq!(read_jsonc(&world.path("toolsift.json"))["toolsift"]["servers"]["a"]["timeout"], "15m");
    }
}

#[test]
fn windsurfs_new_file_is_preferred_but_an_install_in_the_old_file_is_still_undone() {
    let world = world_with_home();
    let original = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string();
    let old = write_nested(&world, ".codeium/windsurf/mcp_config.json", &original);
    world.run(&["install", "windsurf"]);
    let new = write_nested(&world, ".config/devin/mcp_config.json", &original);
    world.run(&["uninstall", "windsurf"]);
    assert_eq!(fs::read_to_string(&old).unwrap(), original);
    world.run(&["install", "windsurf"]);
    assert_eq!(
        [keys(&read_jsonc(&old)["mcpServers"]), keys(&read_jsonc(&new)["mcpServers"])],
        [["a"], ["toolsift"]]
    );
}

#[test]
fn zeds_entry_has_only_the_keys_that_zed_reads() {
    let world = world_with_home();
    let servers = json!({"context_servers": {"a": world.upstream("a", runner(json!({})))}});
    let file = world.write("host.json", servers.to_string());
    world.run(&["install", "zed", "--file", &file]);
    assert_eq!(keys(&read_jsonc(&file)["context_servers"]["toolsift"]), ["command", "args", "env"]);
}
