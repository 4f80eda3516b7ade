//! How `install` sets up the daemon, and puts toolsift's skill in place.

use std::{fs, path::Path};

use super::{read_jsonc, world_with_home, write_nested};
use crate::support::*;

/// Writes Claude Code's file, with a time server, which keeps no state, and two servers that may keep some.
pub fn claude_code(world: &World) -> String {
    let server = |name, tools: &[&str]| {
        world.upstream(name, json!({"tools": tools.iter().map(|name| tool(name, "")).collect::<Vec<_>>()}))
    };
    let servers = json!({
        "clock": server("clock", &["get_current_time", "convert_time"]),
        "thinking": server("thinking", &["sequentialthinking"]),
        "unknown": server("unknown", &["run"]),
    });
    write_nested(world, "claude/.claude.json", &json!({"mcpServers": servers}).to_string())
}

#[test]
fn install_turns_the_daemon_on_and_shares_only_the_stateless_servers() {
    let world = world_with_home();
    let file = claude_code(&world);
    assert_has(&world.run(&["install", "claude-code"]).stdout, &["servers that keep no state: clock."]);
    let settings = read_jsonc(&world.path("toolsift.json"))["toolsift"].take();
    assert_eq!(settings["daemon"], true);
    assert_eq!(settings["servers"], json!({"clock": {"instances": "shared", "idleTimeout": "15m"}}));
    assert!(world.daemons().is_empty());

    // The edit makes `uninstall` judge the config by its content.
    world.run(&["search", "time"]);
    fs::write(&file, fs::read_to_string(&file).unwrap() + "\n").unwrap();
    assert_eq!(world.run(&["uninstall", "claude-code"]).code, 0);
    assert!(!Path::new(&world.path("toolsift.json")).exists() && world.daemons().is_empty());
}

#[test]
fn install_keeps_what_the_user_has_set() {
    let world = world_with_home();
    claude_code(&world);
    let settings = json!({"daemon": false, "servers": {"c*": {"instances": "per-client"}}});
    world.configure(json!({}), settings);
    world.run(&["install", "claude-code", "--config", &world.path("toolsift.json")]);
    let settings = read_jsonc(&world.path("toolsift.json"))["toolsift"].take();
    assert_eq!(settings["daemon"], false);
    assert_eq!(settings["servers"]["clock"], json!({"idleTimeout": "15m"}));
}

#[test]
fn the_skill_is_written_only_on_request_and_an_edited_one_is_left_alone() {
    let world = world_with_home();
    claude_code(&world);
    let skill = world.path("claude/skills/toolsift/SKILL.md");
    world.run(&["install", "claude-code"]);
    assert!(!Path::new(&skill).exists());
    assert_eq!(world.run(&["install", "claude-code", "--skill"]).code, 0);
    assert!(fs::read_to_string(&skill).unwrap().starts_with("---\nname: toolsift\n"));
    world.run(&["uninstall", "claude-code"]);
    assert!(!Path::new(&skill).exists());

    assert_eq!(world.run(&["install", "--skill", "--config", "mine.json"]).code, 0);
    let shared = world.path(".agents/skills/toolsift/SKILL.md");
    let text = fs::read_to_string(&shared).unwrap();
    assert_has(&text, &["--config", "mine.json"]);
    let edited = text.replace("## State", "## My notes");
    fs::write(&shared, &edited).unwrap();
    assert_eq!(world.run(&["install", "--skill"]).code, 2);
    assert_eq!(fs::read_to_string(&shared).unwrap(), edited);
}

#[test]
fn a_shared_server_can_be_deleted_from_the_config_by_hand() {
    let world = world_with_home();
    claude_code(&world);
    world.run(&["install", "claude-code"]);
    let mut config = read_jsonc(&world.path("toolsift.json"));
    config["mcpServers"].as_object_mut().unwrap().remove("clock");
    world.write("toolsift.json", config.to_string());
    assert_eq!(world.run(&["list"]).code, 0);
}

#[test]
fn the_skill_names_the_config_of_a_projects_servers() {
    let world = world_with_home();
    let project = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}});
    write_nested(&world, "claude/.claude.json", &json!({"projects": {world.path(""): project}}).to_string());
    assert_eq!(world.run(&["install", "claude-code", "--skill"]).code, 0);
    let skill = fs::read_to_string(world.path("claude/skills/toolsift/SKILL.md")).unwrap();
    let listed: Vec<_> = skill
        .lines()
        .filter(|line| line.contains("`, only in `") || line.ends_with("in any folder"))
        .collect();
    let [line] = listed[..] else { panic!("{skill}") };
    assert_has(&world.run(&["list", "--config", line.split('`').nth(1).unwrap()]).stdout, &["a__run"]);
}
