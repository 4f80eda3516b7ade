//! `install` changes as little as it can in a host's file, and `uninstall` reverses the changes.

use std::fs::read_to_string;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use super::{keys, read_jsonc, world_with_home};
use crate::support::*;

/// A VS Code config with comments, tabs and a byte order mark. Of its three servers, only `a` can move.
struct VsCode {
    world: World,
    file: String,
    original: String,
    /// The entry of the server `a`.
    entry: Value,
}

impl VsCode {
    fn new() -> Self {
        let world = world_with_home();
        let a = with(
            world.upstream("a", runner(json!({}))),
            json!({"env": {"API_KEY": "sesame", "B": "${env:MY_VARIABLE}"}}),
        );
        let original = format!(
            "\u{feff}{{\r\n\t// mine\r\n\t\"inputs\": [ ],\r\n\t\"servers\": {{\r\n\t\t// about a\r\n\t\t\"a\": {a}, // trailing\r\n\t\t\"asks\": {{\"command\": \"x\", \"args\": [\"${{input:key}}\"]}},\r\n\t\t\"boxed\": {{\"command\": \"x\", \"sandboxEnabled\": true}},\r\n\t}},\r\n}}"
        );
        let file = world.write("host.json", &original);
        #[cfg(unix)]
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        Self { world, file, original, entry: a }
    }

    /// Runs `install` or `uninstall` on the VS Code file, and returns the output.
    fn run(&self, args: &[&str]) -> String {
        self.world.run(&[args, &["vscode", "--file", &self.file]].concat()).stdout
    }
}

#[test]
fn a_dry_run_shows_the_changes_without_secrets_and_writes_nothing() {
    let host = VsCode::new();
    let preview = host.run(&["install", "--dry-run"]);
    assert_has(
        &preview,
        &["asks stays in vscode: only the host can fill in ${input:key}", "boxed stays", "+\t\t\"toolsift\""],
    );
    assert!(!preview.contains("sesame") && read_to_string(&host.file).unwrap() == host.original);
}

#[test]
fn install_keeps_the_formatting_and_comments_of_the_hosts_file() {
    let host = VsCode::new();
    host.run(&["install"]);
    let installed = read_to_string(&host.file).unwrap();
    assert_has(
        &installed,
        &[
            "\u{feff}{\r\n\t// mine\r\n\t\"inputs\": [ ],",
            "// about a",
            "// trailing",
            r#""MY_VARIABLE": "${env:MY_VARIABLE}""#,
        ],
    );
    assert_eq!(keys(&read_jsonc(&host.file)["servers"]), ["asks", "boxed", "toolsift"]);
}

#[test]
#[cfg(unix)]
fn install_keeps_the_mode_of_the_hosts_file_and_makes_the_new_config_private() {
    let host = VsCode::new();
    host.run(&["install"]);
    let mode = |path: &str| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&host.file), mode(&host.world.path("toolsift.json"))], [0o640, 0o600]);
}

#[test]
fn a_second_install_changes_nothing_and_uninstall_restores_the_same_bytes() {
    let host = VsCode::new();
    host.run(&["install"]);
    let installed = read_to_string(&host.file).unwrap();
    assert_has(&host.run(&["install"]), &["Already installed"]);
    assert_eq!(read_to_string(&host.file).unwrap(), installed);
    host.run(&["uninstall"]);
    assert_eq!(read_to_string(&host.file).unwrap(), host.original);
}

#[test]
fn uninstall_keeps_the_edits_made_since_install() {
    let host = VsCode::new();
    host.run(&["install"]);
    host.world
        .write("host.json", read_to_string(&host.file).unwrap().replace("// mine", "\"theme\": \"dark\","));
    host.world.run(&["add", "later", "http://127.0.0.1:1/mcp", "--header", "X-Team: blue"]);
    host.run(&["uninstall"]);
    let after = read_jsonc(&host.file);
    assert_eq!(
        (keys(&after["servers"]), &after["servers"]["a"], &after["theme"]),
        (vec!["asks", "boxed", "a", "later"], &host.entry, &json!("dark"))
    );
}

#[test]
fn the_users_rules_survive_a_second_install_and_an_uninstall() {
    let world = world_with_home();
    let entry = world.upstream("a", runner(json!({})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    let run = |verb| assert_eq!(world.run(&[verb, "cursor", "--file", &file]).code, 0);
    run("install");
    world.configure(json!({"a": entry}), json!({"deny": ["a__wipe"]}));
    let mut host = read_jsonc(&file);
    host["mcpServers"]["b"] = entry;
    world.write("host.json", host.to_string());
    run("install");
    run("uninstall");
    assert_eq!(keys(&read_jsonc(&file)["mcpServers"]), ["b", "a"]);
    assert_eq!(read_jsonc(&world.path("toolsift.json"))["toolsift"]["deny"], json!(["a__wipe"]));
}

/// Installs the server `a` from Cursor and the server `b` from Kiro. Kiro keeps its server `gone`, which does
/// not start. Returns the world, the entry of `a` and the path of Kiro's file.
fn world_with_two_hosts() -> (World, Value, String) {
    let world = world_with_home();
    let entry = world.upstream("a", runner(json!({})));
    let first = world.write("first.json", json!({"mcpServers": {"a": entry}}).to_string());
    let second = json!({"mcpServers": {"b": entry, "gone": {"command": "no-such-program"}}});
    let second = world.write("second.json", second.to_string());
    world.run(&["install", "cursor", "--file", &first]);
    world.run(&["install", "kiro", "--file", &second]);
    (world, entry, second)
}

#[test]
fn commands_point_to_the_config_of_another_installed_host() {
    let (world, ..) = world_with_two_hosts();
    for text in
        [world.run(&["status", "b"]).stderr, world.run(&["remove", "b"]).stderr, world.run(&["list"]).stdout]
    {
        assert_has(&text, &["For kiro, give --config", "kiro.json"]);
    }
}

#[test]
fn uninstall_reports_a_server_whose_name_the_host_already_uses() {
    let (world, entry, second) = world_with_two_hosts();
    world.run(&["add", "--config", &world.path("kiro.json"), "gone", &entry.to_string()]);
    assert_has(&world.run(&["uninstall", "kiro", "--file", &second]).stdout, &["its own server called gone"]);
}
