//! What `install` says is true for its host, and fits on one screen.

use crate::{hosts::write, install::home, support::*};

/// A server with enough tools for toolsift to save tokens. None says whether it writes.
fn large_server(world: &World, name: &str) -> Value {
    let tools: Vec<_> = (0..77).map(|n| tool(&format!("list_{n}"), &"Lists things. ".repeat(20))).collect();
    world.upstream(name, json!({"tools": tools}))
}

#[test]
fn no_saving_is_claimed_for_a_host_that_defers_tools() {
    for (host, defers) in [("codex", true), ("claude-code", true), ("qwen-code", true), ("gemini-cli", false)]
    {
        let world = home();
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
fn a_saving_in_a_host_that_was_never_run_comes_with_its_condition() {
    let world = home();
    let file = world.write("host.json", json!({"mcpServers": {"a": large_server(&world, "a")}}).to_string());
    let output = world.run(&["install", "kiro", "--file", &file]).stdout;
    assert_has(&output, &["% saved). That holds if kiro sends its model every tool."]);
}

#[test]
fn many_servers_and_failures_fit_on_one_screen_that_ends_with_the_next_step() {
    let world = home();
    let working = (0..24).map(|n| (format!("works-{n}"), large_server(&world, &format!("w{n}"))));
    let failing = (0..12).map(|n| (format!("fails-{n}"), json!({"command": format!("missing-{n}")})));
    let mut servers: Value = working.chain(failing).collect();
    servers["works-0"]["env"] = json!({"API_KEY": "sesame"});
    write(&world, ".cursor/mcp.json", &json!({"mcpServers": servers}).to_string());
    let output = world.run(&["install", "cursor"]).stdout;
    assert!(output.lines().count() <= 24, "{output}");
    assert_has(
        &output,
        &["and 18 more", "fails-0 stays", "Also left in cursor", "1848 tools", "toolsift lint --accept"],
    );
    assert!(output.lines().last().unwrap().starts_with("Restart cursor"), "{output}");
}

#[test]
fn the_command_that_install_prints_undoes_it() {
    let world = home();
    let file = world.write("host.json", json!({"mcpServers": {"a": large_server(&world, "a")}}).to_string());
    let output = world.run(&["install", "cline", "--file", &file]).stdout;
    assert_has(&output, &[&format!("`toolsift uninstall cline --file \"{file}\"` undoes this")]);
}

#[test]
fn the_servers_that_a_project_shares_are_named_as_left() {
    let world = home();
    write(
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
