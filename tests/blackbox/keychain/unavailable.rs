//! What toolsift does on a machine without a keychain.

use std::fs;

use super::{KEY, entry_with_key, set_secret};
use crate::{
    install::{read_jsonc, world_with_home},
    support::*,
};

#[test]
fn the_secret_commands_report_that_there_is_no_keychain() {
    let world = world_with_home();
    for output in
        [set_secret(&world, "a", KEY), world.run(&["secret", "list"]), world.run(&["secret", "remove", "a"])]
    {
        assert_eq!(output.code, 1);
        assert_has(&output.stderr, &["there is no keychain here"]);
    }
}

#[test]
fn install_with_the_keychain_flag_changes_nothing() {
    let world = world_with_home();
    let original = json!({"mcpServers": {"a": entry_with_key(&world, "a", KEY)}}).to_string();
    let file = world.write("host.json", &original);
    assert_has(
        &world.run(&["install", "cursor", "--file", &file, "--keychain"]).stderr,
        &["there is no keychain here"],
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
}

#[test]
fn install_without_the_keychain_flag_leaves_keys_in_plain_text() {
    let world = world_with_home();
    let original = json!({"mcpServers": {"a": entry_with_key(&world, "a", KEY)}}).to_string();
    let file = world.write("host.json", &original);
    assert_has(
        &world.run(&["install", "cursor", "--file", &file]).stdout,
        &["Left 1 key in plain text: there is no keychain"],
    );
    assert_eq!(read_jsonc(&world.path("toolsift.json"))["mcpServers"]["a"]["env"]["API_KEY"], KEY);
}

#[test]
fn only_the_server_that_needs_the_keychain_fails() {
    let world = World::new();
    world.configure(
        json!({"a": entry_with_key(&world, "a", "${keychain:a}"), "b": entry_with_key(&world, "b", KEY)}),
        json!({}),
    );
    let servers = world.run(&["status", "--json"]).json()["servers"].take();
    assert_has(servers[0]["error"].as_str().unwrap(), &["there is no keychain here"]);
    assert_eq!(servers[1]["state"], "ready");
}
