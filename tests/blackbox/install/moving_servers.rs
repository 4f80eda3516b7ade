//! Which servers `install` moves, and which toolsift config receives them.

use std::fs;

use super::{keys, read_jsonc, world_with_home, write_nested};
use crate::support::*;

#[test]
fn install_without_a_host_lists_the_hosts_that_it_finds() {
    let world = world_with_home();
    write_nested(&world, "claude/.claude.json", &json!({"mcpServers": {"a": {"command": "x"}}}).to_string());
    assert_has(&world.run(&["install"]).stdout, &["claude-code  not installed"]);
}

#[test]
fn each_host_gets_its_own_config() {
    let world = world_with_home();
    let server = |name| world.upstream(name, runner(json!({})));
    write_nested(&world, "claude/.claude.json", &json!({"mcpServers": {"a": server("a")}}).to_string());
    world.run(&["install", "claude-code", "--no-confirm"]);
    let other = world.write("other.json", json!({"mcpServers": {"d": server("d")}}).to_string());
    world.run(&["install", "cursor", "--file", &other]);
    assert_eq!(keys(&read_jsonc(&world.path("cursor.json"))["mcpServers"]), ["d"]);
}

#[test]
fn a_server_that_does_not_start_in_the_hosts_environment_stays_in_the_host() {
    let mut world = world_with_home();
    world.env.push(("ONLY_IN_TERMINAL", "1".into()));
    let (_remote, url) = world.remote("r", runner(json!({"http": "json", "authorization": "Bearer other"})));
    let good = world.upstream("a", runner(json!({})));
    let needy = with(good.clone(), json!({"env": {"A": "${ONLY_IN_TERMINAL}"}}));
    let servers = json!({"good": good, "needy": needy, "dies": world.upstream("d", json!({"die_saying": "no licence"})), "private": {"url": url}});
    let file = world.write("host.json", json!({"mcpServers": servers}).to_string());
    let output = world.run(&["install", "claude-desktop", "--file", &file]).stdout;
    assert_has(
        &output,
        &[
            "ONLY_IN_TERMINAL is not set",
            "no licence",
            &format!("toolsift login private --config \"{file}\""),
        ],
    );
    assert_has(&output, &["Tokens in every request: 20 without toolsift", "save none"]);
    assert_eq!(keys(&read_jsonc(&file)["mcpServers"]), ["needy", "dies", "private", "toolsift"]);
}

#[test]
fn a_file_that_the_host_changes_while_install_tests_the_servers_is_left_alone() {
    let world = world_with_home();
    // The upstream writes its log into the host's file, which imitates a host that saves its config.
    let entry = world.upstream("a", runner(json!({"log": world.path("host.json")})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    assert_has(&world.run(&["install", "cursor", "--file", &file]).stderr, &["changed meanwhile"]);
    assert!(!fs::read_to_string(&file).unwrap().contains("serve\""));
    assert!(!fs::exists(world.path("toolsift.json")).unwrap());
}

#[test]
#[ignore = "needs Node.js, npm's registry, and `npm install` in tests/interop"]
fn journey_from_install_to_a_real_servers_answer_through_the_official_client() {
    let world = World::with_model();
    let note = write_nested(&world, "my notes/note.txt", "你好");
    let server = json!({"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", world.path("my notes")]});
    let file = world.write("host.json", json!({"mcpServers": {"filesystem": server}}).to_string());
    assert_has(
        &world.run(&["install", "claude-desktop", "--file", &file]).stdout,
        &["Moved filesystem", "Tokens in every request"],
    );
    let client = CommandOutput::capture(std::process::Command::new("node").args([
        &repository("tests/interop/client.js"),
        "1",
        &file,
        &note,
    ]));
    assert_has(client.json()["found"].as_str().unwrap(), &["filesystem__read_text_file"]);
    assert_eq!(client.json()["called"]["content"], "你好");
}
