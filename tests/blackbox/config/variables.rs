//! The environment and the working folder that an entry sets for its server.

use std::path::PathBuf;

use crate::support::*;

/// Returns a world with three entries, and the working folder of `a`. The entry `a` uses variables, `b` needs
/// a variable that is not set, and `c` is disabled.
fn world_with_variables() -> (World, PathBuf) {
    let mut world = World::new();
    world.env.push(("GREETING", "hi".into()));
    let folder = dunce::canonicalize(repository("docs")).unwrap();
    let runs = |name, extra| with(world.upstream(name, runner(json!({}))), extra);
    let servers = json!({
        "a": runs("a", json!({"cwd": folder, "env": {"A": "${GREETING} ${env:GREETING} ${NOT_SET:-there} $5"}})),
        "b": runs("b", json!({"env": {"A": "${NOT_SET}"}})),
        "c": runs("c", json!({"disabled": true})),
    });
    world.configure(servers, json!({}));
    (world, folder)
}

#[test]
fn a_server_starts_with_expanded_variables_in_its_working_folder() {
    let (world, folder) = world_with_variables();
    let seen = report(&world.run(&["call", "a__run", r#"{"do": {"env": true}}"#]).json());
    assert_eq!((&seen["env"]["A"], &seen["cwd"]), (&json!("hi hi there $5"), &json!(folder)));
}

#[test]
fn a_disabled_entry_or_one_with_an_unset_variable_does_not_start() {
    let (world, _) = world_with_variables();
    let status = world.run(&["status", "--json"]);
    let servers = &status.json()["servers"];
    assert_eq!(
        [&servers[0]["state"], &servers[1]["error"], &servers[2]["state"]],
        ["ready", "the environment variable NOT_SET is not set", "disabled"]
    );
    assert_eq!((status.code, world.received("c", "started").len()), (1, 0));
}

#[test]
fn the_values_of_an_env_file_reach_the_server_as_written() {
    let mut world = World::new();
    world.env.push(("MY_NAME", "ann".into()));
    let values =
        ["pa$sword1", r#"{"a":"b"}"#, r"C:\Users\me", "Team notes", "it's", "a#b=c", "$MY_NAME", "密码"];
    let lines: String = values.iter().enumerate().map(|(n, value)| format!("V{n}={value}\r\n")).collect();
    let file = world.write("my.env", format!("\u{feff}{lines}# a comment\r\nWHO=${{MY_NAME}} and ${{V3}}"));
    world.configure(
        json!({"a": with(world.upstream("a", runner(json!({}))), json!({"envFile": file}))}),
        json!({}),
    );
    let env = &report(&world.serve().perform(json!({"env": true})))["env"];
    assert_eq!(Vec::from_iter((0..values.len()).map(|n| env[format!("V{n}")].clone())), values);
    assert_eq!(env["WHO"], "ann and Team notes");
}

#[test]
fn a_vs_code_entry_expands_a_tilde_and_appends_to_the_path() {
    let mut world = World::new();
    world.env.extend(["HOME", "USERPROFILE"].map(|name| (name, world.path(""))));
    let entry =
        with(world.upstream("a", runner(json!({}))), json!({"args": ["~/a.spec"], "env": {"PATH": "more"}}));
    let file = world.write("mcp.json", json!({"servers": {"a": entry}}).to_string());
    let seen = report(&world.run(&["call", "--config", &file, "a__run", r#"{"do": {"env": true}}"#]).json());
    let folders: Vec<_> = std::env::split_paths(seen["env"]["PATH"].as_str().unwrap()).collect();
    assert!(folders.len() > 1 && folders.last().unwrap() == "more", "{folders:?}");
}
