//! `install` moves a host's keys into the keychain, and `uninstall` writes them back.

use std::{fs, path::Path};

use super::{BUS, Desktop, KEY, entry_with_key, key_seen_by, set_secret};
use crate::{
    hosts::start_installed_entry,
    install::{read_jsonc, write_nested},
    support::*,
};

/// Returns the paths of the files under `folder` that contain `key`.
fn files_with(folder: &Path, key: &str) -> Vec<String> {
    let search = |path: &Path| match path.is_dir() {
        true => files_with(path, key),
        false if String::from_utf8_lossy(&fs::read(path).unwrap()).contains(key) => {
            vec![path.display().to_string()]
        }
        false => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| search(&entry.unwrap().path())).collect()
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_moved_key_is_in_no_file_until_uninstall_restores_the_same_bytes() {
    for host in ["claude-desktop", "cursor", "codex"] {
        let desktop = Desktop::new();
        let world = &desktop.world;
        let entry = entry_with_key(world, "a", KEY);
        let original = match host {
            "codex" => format!(
                "[mcp_servers.a]\ncommand = {}\nargs = {}\nenv.API_KEY = '{KEY}'\n",
                entry["command"], entry["args"]
            ),
            _ => json!({"mcpServers": {"a": entry}}).to_string(),
        };
        let file = world.write("host-file", &original);
        let output = world.at_terminal(&["install", host, "--file", &file, "--no-confirm"], "y\n");
        assert_has(&output, &["Moved 1 key to the keychain: a.API_KEY."]);
        assert_eq!(files_with(world.path("").as_ref(), KEY), Vec::<String>::new());

        let own = match host {
            "codex" => json!(fs::read_to_string(&file).unwrap().parse::<toml::Table>().unwrap())["mcp_servers"]["toolsift"].take(),
            _ => read_jsonc(&file)["mcpServers"]["toolsift"].take(),
        };
        // Cursor passes all of its variables to toolsift. Codex passes only the variables that the entry
        // lists.
        let is_passed =
            host == "cursor" || own["env_vars"].as_array().is_some_and(|names| names.contains(&BUS.into()));
        let passed = is_passed.then_some((BUS, desktop.address.as_str()));
        assert_eq!(key_seen_by(&mut start_installed_entry(&own, passed.as_slice())), KEY, "{host}");
        world.run(&["uninstall", host, "--file", &file]);
        assert_eq!(fs::read_to_string(&file).unwrap(), original);
    }
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn keys_move_only_on_request_and_are_then_removed_from_the_earlier_backup_too() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let original = json!({"mcpServers": {"a": entry_with_key(world, "a", KEY)}}).to_string();
    let file = write_nested(world, ".cursor/mcp.json", &original);
    set_secret(world, "a.API_KEY", "another's");
    assert_has(&world.run(&["install", "cursor"]).stdout, &["toolsift install cursor --keychain"]);
    assert_eq!(world.run(&["secret", "list"]).stdout, "a.API_KEY\n");
    world.run(&["install", "cursor", "--keychain"]);
    assert_eq!(world.run(&["secret", "list"]).stdout, "a.API_KEY\na.API_KEY-2\n");
    assert_eq!(files_with(world.path("").as_ref(), KEY), Vec::<String>::new());
    world.run(&["uninstall", "cursor"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn uninstall_writes_back_a_changed_key_but_never_a_key_that_the_host_did_not_have() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with(entry_with_key(world, "a", KEY), json!({"env": {"API_KEY": KEY, "USER": KEY}}));
    let file = write_nested(world, ".cursor/mcp.json", &json!({"mcpServers": {"a": entry}}).to_string());
    world.run(&["install", "cursor", "--keychain"]);
    set_secret(world, "a.API_KEY", "ro\"tated");
    set_secret(world, "own", "mine alone");
    world.run(&["add", "--no-check", "b", &entry_with_key(world, "b", "${keychain:own}").to_string()]);
    assert_has(&world.run(&["uninstall", "cursor"]).stdout, &["cursor cannot read the keychain"]);
    let servers = read_jsonc(&file)["mcpServers"].take();
    assert_eq!(servers["a"]["env"], json!({"API_KEY": "ro\"tated", "USER": KEY}));
    assert_eq!(servers["b"]["env"]["API_KEY"], "${keychain:own}");
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn uninstall_changes_nothing_while_the_keys_cannot_be_read() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let file = write_nested(
        world,
        ".cursor/mcp.json",
        &json!({"mcpServers": {"a": entry_with_key(world, "a", KEY)}}).to_string(),
    );
    world.run(&["install", "cursor", "--keychain"]);
    let installed = fs::read_to_string(&file).unwrap();
    let output = CommandOutput::capture(
        world.command(&["uninstall", "cursor"]).env(BUS, format!("{}-gone", desktop.address)),
    );
    assert_has(&output.stderr, &["cannot fetch the keys"]);
    world.run(&["secret", "remove", "a.API_KEY"]);
    assert_has(&world.run(&["uninstall", "cursor"]).stderr, &["toolsift secret set a.API_KEY"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), installed);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_preview_of_uninstall_shows_no_key() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = with(entry_with_key(world, "a", ""), json!({"env": {"GH": "ghp_0123456789abcdefghij"}}));
    write_nested(world, ".cursor/mcp.json", &json!({"mcpServers": {"a": entry}}).to_string());
    world.run(&["install", "cursor", "--keychain"]);
    set_secret(world, "a.GH", "open-sesame");
    assert_has(&world.run(&["uninstall", "cursor", "--dry-run"]).stdout, &[r#""GH":"***""#]);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn an_approval_and_a_literal_dollar_sign_survive_the_move_of_a_key() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = entry_with_key(world, "a", KEY);
    let original = format!(
        "[mcp_servers.a]\ncommand = {}\nargs = {}\ndefault_tools_approval_mode = 'approve'\nenv = {{ API_KEY = '{KEY}', FORMAT = '${{x}}' }}\n",
        entry["command"], entry["args"]
    );
    let file = write_nested(world, ".codex/config.toml", &original);
    world.run(&["install", "codex"]);
    assert_has(&world.run(&["install", "codex", "--keychain"]).stdout, &["Moved 1 key"]);
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
    write_nested(world, ".codex/config.toml", &(fs::read_to_string(&file).unwrap() + "# edited\n"));
    world.run(&["uninstall", "codex"]);
    assert_eq!(fs::read_to_string(&file).unwrap().parse::<toml::Table>(), original.parse());
}
