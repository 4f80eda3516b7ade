//! The summary that `install` prints is true for the host, and fits on one screen.

use super::{world_with_home, write_nested};
use crate::support::*;

/// Returns the entry of a server with enough tools for toolsift to save tokens. No tool has a read-only
/// annotation.
fn large_server(world: &World, name: &str) -> Value {
    let tools: Vec<_> = (0..77).map(|n| tool(&format!("list_{n}"), &"Lists things. ".repeat(20))).collect();
    world.upstream(name, json!({"tools": tools}))
}

#[test]
fn no_token_saving_is_claimed_for_a_host_that_defers_tools() {
    for (host, defers) in [("codex", true), ("claude-code", true), ("qwen-code", true), ("gemini-cli", false)]
    {
        let world = world_with_home();
        let entry = large_server(&world, "a");
        let servers = match host {
            "codex" => format!("[mcp_servers.a]\ncommand = {}\nargs = {}\n", entry["command"], entry["args"]),
            _ => json!({"mcpServers": {"a": entry}}).to_string(),
        };
        let file = world.write("host-file", servers);
        for command in [&["install", host, "--file", &file][..], &["status"], &["stats"]] {
            let output = world.run(command).stdout;
            assert_eq!(output.contains("% saved"), !defers, "{output}");
            assert_eq!(output.contains(&format!("{host} already defers tools")), defers, "{output}");
        }
    }
}

#[test]
fn the_token_saving_for_an_untested_host_is_stated_with_its_condition() {
    let world = world_with_home();
    let file = world.write("host.json", json!({"mcpServers": {"a": large_server(&world, "a")}}).to_string());
    let output = world.run(&["install", "kiro", "--file", &file]).stdout;
    assert_has(&output, &["% saved). That holds if kiro sends its model every tool."]);
}

#[test]
fn many_servers_and_failures_fit_on_one_screen_that_ends_with_the_next_step() {
    let world = world_with_home();
    let working = (0..24).map(|n| (format!("works-{n}"), large_server(&world, &format!("w{n}"))));
    let failing = (0..12).map(|n| (format!("fails-{n}"), json!({"command": format!("missing-{n}")})));
    let mut servers: Value = working.chain(failing).collect();
    servers["works-0"]["env"] = json!({"API_KEY": "sesame"});
    write_nested(&world, ".cursor/mcp.json", &json!({"mcpServers": servers}).to_string());
    let output = world.run(&["install", "cursor"]).stdout;
    assert!(output.lines().count() <= 24, "{output}");
    assert_has(
        &output,
        &["and 18 more", "fails-0 stays", "Also left in cursor", "1848 tools", "toolsift lint --accept"],
    );
    assert!(output.lines().last().unwrap().starts_with("Restart cursor"), "{output}");
}

#[test]
fn the_summary_shows_the_command_that_undoes_the_install() {
    let world = world_with_home();
    let file = world.write("host.json", json!({"mcpServers": {"a": large_server(&world, "a")}}).to_string());
    let output = world.run(&["install", "cline", "--file", &file]).stdout;
    assert_has(&output, &[&format!("`toolsift uninstall cline --file \"{file}\"` undoes this")]);
}

#[test]
fn the_summary_names_the_servers_left_in_a_projects_shared_file() {
    let world = world_with_home();
    write_nested(
        &world,
        "claude/.claude.json",
        &json!({"mcpServers": {"a": large_server(&world, "a")}}).to_string(),
    );
    world.write(".mcp.json", r#"{"mcpServers": {"teams": {"command": "x"}}}"#);
    assert_has(
        &world.run(&["install", "claude-code"]).stdout,
        &["Left in .mcp.json, which the project shares: teams."],
    );
}
