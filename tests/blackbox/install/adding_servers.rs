//! The commands `add`, `remove` and `list`, and `status` for a single server.

use std::fs::read_to_string;

use super::{keys, read_jsonc, world_with_home};
use crate::support::*;

#[test]
fn add_and_remove_edit_the_config_without_breaking_it() {
    let world = World::new();
    let add = |args: &[&str]| world.run(&[&["add", "--no-check"], args].concat()).code;
    assert_eq!(add(&["git", "-e", "A=1=2", "--", "uvx", "mcp-server-git", "--repository", "."]), 0);
    let path = world.path("toolsift.json");
    assert_eq!(
        read_jsonc(&path),
        json!({"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git", "--repository", "."], "env": {"A": "1=2"}}}})
    );
    let before = format!("// mine\n{}", read_to_string(&path).unwrap());
    world.write("toolsift.json", &before);
    assert_eq!(
        [
            add(&["git", "x"]),
            add(&["bad", "ftp://x"]),
            world.run(&["remove", "gti"]).code,
            add(&["docs", "https://example.com/mcp"])
        ],
        [2, 2, 2, 0]
    );
    assert_eq!((world.run(&["remove", "docs"]).code, read_to_string(&path).unwrap()), (0, before));
}

/// Returns a world in which the server `a` is installed from Cursor, and an entry for a second server, `b`.
fn world_with_cursor() -> (World, Value) {
    let world = world_with_home();
    let [a, b] = ["a", "b"].map(|name| world.upstream(name, runner(json!({}))));
    let file = world.write("host.json", json!({"mcpServers": {"a": a}}).to_string());
    world.run(&["install", "cursor", "--file", &file]);
    (world, b)
}

#[test]
fn add_starts_the_server_to_check_it_and_accepts_pasted_snippets() {
    let (world, b) = world_with_cursor();
    let add = |args: &[&str]| world.run(&[&["add"], args].concat());
    assert_has(
        &add(&["b", "no-such-program"]).stdout,
        &["which cursor uses", "b does not work yet", "not found"],
    );
    assert_eq!([add(&["b", &b.to_string()]).code, add(&["c", r#"{"url": "ftp://h"}"#]).code], [2, 2]);
    for snippet in [
        json!({"mcpServers": {"b": b}}).to_string(),
        format!("\"b\": {b},"),
        format!("```json\n{{\"b\": {b}}}\n```"),
    ] {
        assert_has(&add(&["--replace", &snippet]).stdout, &["b: 1 tools"]);
    }
}

#[test]
fn list_starts_no_server_and_status_starts_only_the_named_server() {
    let (world, b) = world_with_cursor();
    world.run(&["add", "b", &b.to_string()]);
    let starts = || ["a", "b"].map(|name| world.received(name, "started").len());
    let [starts_of_a, starts_of_b] = starts();
    assert_has(&world.run(&["list"]).stdout, &["a (1)\n  a__run  Runs a script", "b__run"]);
    assert_eq!(world.run(&["status", "b", "--json"]).json()["tools"], 1);
    assert_eq!(starts(), [starts_of_a, starts_of_b + 1]);
}

#[test]
fn status_for_a_named_server_waits_for_its_whole_start_timeout() {
    let world = World::new();
    let check = |delay: u64, timeout: &str| {
        let entry = world.upstream("a", runner(json!({"start_delay_ms": delay})));
        world.configure(json!({"a": entry}), json!({"servers": {"a": {"startTimeout": timeout}}}));
        world.run(&["status", "a", "--json"]).json()
    };
    assert_has(&check(600_000, "1s").to_string(), &["startTimeout of 1s"]);
    // After a failure, `status` without a server's name waits only 18 s, so this delay is longer than that.
    assert_eq!(check(19_000, "3m")["tools"], 1);
}

#[test]
fn add_keeps_the_format_of_a_plugins_file() {
    let world = World::new();
    let file = world.write(".mcp.json", json!({"a": {"command": "x"}}).to_string());
    assert_eq!(world.run(&["add", "--config", &file, "--no-check", "b", "y"]).code, 0);
    assert_eq!(keys(&read_jsonc(&file)), ["a", "b"]);
}

#[test]
fn add_converts_a_snippet_to_the_files_format_without_dropping_anything() {
    let world = world_with_home();
    let file = world.write("opencode.json", r#"{"mcp": {"a": {"type": "local", "command": ["a"]}}}"#);
    let add = |args: &[&str]| world.run(&[&["add", "--no-check", "--config", &file], args].concat());
    let snippet =
        json!({"mcpServers": {"b": {"command": "b", "args": ["x"], "env": {"KEY": "YOURS", "K2": "2"}}}});
    let with_rules = with(snippet.clone(), json!({"excludeTools": ["b__wipe"]}));
    assert_has(&add(&[&with_rules.to_string()]).stderr, &["excludeTools", "would drop"]);
    assert_eq!(add(&["--env", "KEY=real", &snippet.to_string()]).code, 0);
    let expected = json!({"type": "local", "command": ["b", "x"], "environment": {"KEY": "real", "K2": "2"}});
    assert_eq!(read_jsonc(&file)["mcp"]["b"], expected);
    add(&["--replace", "b", r#"{"command": "b", "excludeTools": ["wipe"]}"#]);
    add(&["--replace", "b", "newer"]);
    assert_eq!(
        read_jsonc(&file)["mcp"]["b"],
        json!({"type": "local", "command": ["newer"], "excludeTools": ["wipe"]})
    );
}
