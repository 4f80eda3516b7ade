//! `enrich --command` with the preset of an agent, which a script stands in for.

use std::fs;

use super::{agent_has_run, install_agent, world};
use crate::{install::world_with_home, support::*};

fn world_with(program: &str) -> World {
    let mut world = world();
    install_agent(&mut world, program);
    world
}

#[test]
fn an_agent_runs_with_its_tools_off_in_a_folder_that_is_then_removed() {
    for name in ["claude-code", "claude"] {
        let world = world_with("claude");
        let output = world.run(&["enrich", "--command", name, "--model", "haiku", "--yes"]);
        assert_has(&output.stdout, &["1 request to Anthropic", "Stored phrasings for 3 of 3 tools."]);
        let ran = fs::read_to_string(world.path("ran")).unwrap();
        assert_has(&ran, &["--tools=", "--strict-mcp-config", "--model=haiku"]);
        let folder = ran.lines().last().unwrap().trim();
        assert!(folder.contains("agent-") && !fs::exists(folder).unwrap(), "{folder}");
    }
}

#[test]
fn a_command_line_finds_its_program_on_the_path_and_is_announced_as_unconfined() {
    let world = world_with("claude");
    let output = world.run(&["enrich", "--command", "claude -p \"two words\"", "--yes"]);
    assert_has(&output.stdout, &["whose own tools toolsift does not turn off", "3 of 3 tools"]);
    assert_has(&fs::read_to_string(world.path("ran")).unwrap(), &["-p", "two words"]);
}

#[test]
fn without_a_terminal_nothing_is_sent_unless_yes_is_given() {
    let world = world_with("claude");
    let output = world.run(&["enrich", "--command", "claude-code"]);
    assert_eq!((output.code, agent_has_run(&world)), (2, false));
    assert_has(&output.stderr, &["nothing was sent", "--yes"]);
}

#[test]
fn on_a_terminal_only_a_yes_sends() {
    let world = world_with("claude");
    let args = ["enrich", "--command", "claude-code"];
    let (_keyboard, screen) = terminal("\n");
    let declined = CommandOutput::capture(world.command(&args).stdin(screen));
    assert_eq!((declined.code, agent_has_run(&world)), (1, false));
    assert_has(&world.at_terminal(&args, "y\n"), &["Send them?", "3 of 3 tools"]);
}

#[test]
fn codex_gets_no_prompt_if_its_tools_cannot_be_listed() {
    let world = world_with("codex");
    let output = world.run(&["enrich", "--command", "codex", "--yes"]);
    assert_has(&output.stderr, &["cannot turn off the tools of codex", "unknown format"]);
    assert!(fs::read_to_string(world.path("ran")).unwrap().starts_with("features list"));
}

#[test]
fn a_missing_agent_or_model_is_explained() {
    let world = world_with("gemini");
    assert_has(&world.run(&["enrich", "--command", "codex"]).stderr, &["`codex` is not on the PATH"]);
    assert_has(&world.run(&["enrich"]).stderr, &["--command gemini-cli;", "--url"]);
    assert_has(
        &world.run(&["enrich", "--command", "llm", "--model", "x"]).stderr,
        &["name the model in --command"],
    );
}

/// Runs `install cursor` for one server with these tools, where the user would answer yes to any question.
fn install(world: &World, tools: &[&str]) -> String {
    let tools: Vec<_> = tools.iter().map(|name| tool(name, "")).collect();
    let servers = json!({"mcpServers": {"a": world.upstream("a", json!({"tools": tools}))}});
    let file = world.write("host.json", servers.to_string());
    world.at_terminal(&["install", "cursor", "--file", &file], "y\ny\n")
}

#[test]
fn install_offers_an_installed_agent_and_does_not_run_it() {
    let mut world = world_with_home();
    install_agent(&mut world, "gemini");
    let output = install(&world, &["ship", "feed"]);
    assert_has(&output, &["2 tools", "descriptions and parameters to Google"]);
    assert!(!agent_has_run(&world));

    let (_, config) = output.split_once("toolsift enrich --command gemini-cli --config \"").unwrap();
    let config = config.split('"').next().unwrap();
    let enriched = world.run(&["enrich", "--command", "gemini-cli", "--config", config, "--yes"]);
    assert_has(&enriched.stdout, &["2 of 2 tools"]);
}

#[test]
fn install_offers_nothing_for_tools_that_the_phrasebook_covers() {
    let mut world = world_with_home();
    install_agent(&mut world, "gemini");
    assert!(!install(&world, &["get_current_time", "convert_time"]).contains("toolsift enrich"));
}
