//! Getting in and out of a host, and editing the config.

use std::fs::read_to_string;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

pub fn home() -> World {
    let mut world = World::new();
    world.env.extend([
        ("HOME", world.path("")),
        ("USERPROFILE", world.path("")),
        ("CLAUDE_CONFIG_DIR", world.path("claude")),
    ]);
    // No test may find the developer's own files.
    let moved = [
        "CODEX_HOME",
        "CURSOR_CONFIG_DIR",
        "GEMINI_CLI_HOME",
        "QWEN_HOME",
        "KIRO_HOME",
        "CLINE_DIR",
        "CLINE_DATA_DIR",
        "CLINE_MCP_SETTINGS_PATH",
    ];
    world.env.extend(["XDG_CONFIG_HOME", "APPDATA"].map(|name| (name, world.path(".config"))));
    world.env.extend(moved.map(|name| (name, String::new())));
    world
}

pub fn parsed(path: &str) -> Value {
    let text = read_to_string(path).unwrap();
    jsonc_parser::parse_to_ast(text.trim_start_matches('\u{feff}'), &Default::default(), &Default::default())
        .unwrap()
        .value
        .unwrap()
        .into()
}

pub fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn p4_p5_the_written_command_works_in_a_bare_environment() {
    let mut world = home();
    std::fs::create_dir(world.path("my tools")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(upstream_program(), world.path("my tools/launcher")).unwrap();
    #[cfg(windows)]
    world.write("my tools/launcher.cmd", format!("@\"{}\" %*\r\n", upstream_program().display()));
    let by_name = with(world.upstream("a", runner(json!({}))), json!({"command": "launcher"}));
    let by_path =
        with(world.upstream("b", runner(json!({}))), json!({"command": world.path("my tools/launcher")}));
    let file = world.write("host.json", json!({"mcpServers": {"a": by_name, "b": by_path}}).to_string());
    assert_has(
        &world.run(&["status", "--config", &file]).stdout,
        &["a failed: command \"launcher\" was not found", "PATH is"],
    );

    world.env.extend([
        ("PATH", world.path("my tools") + if cfg!(unix) { ":/usr/bin:/bin" } else { "" }),
        ("HF_ENDPOINT", "http://127.0.0.1:1".into()),
    ]);
    assert_has(
        &world.run(&["install", "claude-desktop", "--no-confirm", "--file", &file]).stdout,
        &["Moved a, b", "Tokens in every request"],
    );
    let entry = &parsed(&file)["mcpServers"]["toolsift"];
    assert_eq!(entry["env"]["HF_ENDPOINT"], "http://127.0.0.1:1");
    let mut client = crate::hosts::start(entry, &[]);
    for name in client.found("script") {
        report(&client.call(&name, json!({})));
    }
    assert_eq!(["a", "b"].map(|name| world.received(name, "tools/call").len()), [1, 1]);
}

#[test]
fn uninstall_gives_back_the_same_bytes_or_keeps_later_edits() {
    let world = home();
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
    let run = |args: &[&str]| world.run(&[args, &["vscode", "--file", &file]].concat()).stdout;
    let preview = run(&["install", "--dry-run"]);
    assert_has(
        &preview,
        &["asks stays in vscode: only the host can fill in ${input:key}", "boxed stays", "+\t\t\"toolsift\""],
    );
    assert!(!preview.contains("sesame") && read_to_string(&file).unwrap() == original);

    run(&["install"]);
    let installed = read_to_string(&file).unwrap();
    assert_has(
        &installed,
        &[
            "\u{feff}{\r\n\t// mine\r\n\t\"inputs\": [ ],",
            "// about a",
            "// trailing",
            r#""MY_VARIABLE": "${env:MY_VARIABLE}""#,
        ],
    );
    assert_eq!(keys(&parsed(&file)["servers"]), ["asks", "boxed", "toolsift"]);
    #[cfg(unix)]
    let mode = |path: &str| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    #[cfg(unix)]
    assert_eq!([mode(&file), mode(&world.path("toolsift.json"))], [0o640, 0o600]);
    assert_has(&run(&["install"]), &["Already installed"]);
    assert_eq!(read_to_string(&file).unwrap(), installed);
    run(&["uninstall"]);
    assert_eq!(read_to_string(&file).unwrap(), original);

    run(&["install"]);
    world.write("host.json", read_to_string(&file).unwrap().replace("// mine", "\"theme\": \"dark\","));
    world.run(&["add", "later", "http://127.0.0.1:1/mcp", "--header", "X-Team: blue"]);
    run(&["uninstall"]);
    let after = parsed(&file);
    assert_eq!(
        (keys(&after["servers"]), &after["servers"]["a"], &after["theme"]),
        (vec!["asks", "boxed", "a", "later"], &a, &json!("dark"))
    );
}

#[test]
fn the_hosts_rules_move_with_its_servers_and_hosts_stay_apart() {
    let world = home();
    let server = |name| {
        world.upstream(name, json!({"tools": [tool("read", ""), tool("wipe.all", ""), tool("send", "")]}))
    };
    std::fs::create_dir(world.path("claude")).unwrap();
    let settings = json!({
        "permissions": {"deny": ["Bash(rm:*)", "mcp__my_disk__wipe_all", "mcp__off"], "ask": ["mcp__my_disk__se*"]},
        "hooks": {"PreToolUse": [{"matcher": "mcp__hooked__.*"}]},
    });
    world.write("claude/settings.json", settings.to_string());
    world.write(
        "claude/.claude.json",
        json!({"mcpServers": {"my disk": server("a"), "off": server("b"), "hooked": server("c")}})
            .to_string(),
    );
    assert_has(&world.run(&["install"]).stdout, &["claude-code  not installed"]);
    assert_has(
        &world.run(&["install", "claude-code", "--no-confirm"]).stdout,
        &["hooked stays in claude-code: a hook", "Moved my disk, off"],
    );
    for name in ["my disk__wipe.all", "my disk__send", "off__read", "my disk__read"] {
        world.run(&["call", name]);
    }
    assert_eq!(
        world.audit(&[]).iter().map(|entry| entry["outcome"].clone()).collect::<Value>(),
        json!(["denied", "unconfirmed", "denied", "ok"])
    );

    let other = world.write("other.json", json!({"mcpServers": {"d": server("d")}}).to_string());
    world.run(&["install", "cursor", "--file", &other]);
    assert_eq!(keys(&parsed(&world.path("cursor.json"))["mcpServers"]), ["d"]);
}

#[test]
fn add_and_remove_edit_the_file_and_never_break_it() {
    let world = World::new();
    let add = |args: &[&str]| world.run(&[&["add", "--no-check"], args].concat()).code;
    assert_eq!(add(&["git", "-e", "A=1=2", "--", "uvx", "mcp-server-git", "--repository", "."]), 0);
    let path = world.path("toolsift.json");
    assert_eq!(
        parsed(&path),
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

#[test]
fn g6_a_server_that_the_hosts_lists_block_stays_in_the_host() {
    let by_name = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"serverName": name})));
    for (place, settings, outcome) in [
        (
            "settings.json",
            json!({"deniedMcpServers": [{"serverCommand": ["cat", "-u"]}]}),
            "local stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"deniedMcpServers": [{"serverUrl": "http://127.0.0.1:*/*"}]}),
            "remote stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.d/10-mcp.json",
            json!({"deniedMcpServers": by_name(&["local"])}),
            "local stays in claude-code: the host's deniedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"allowedMcpServers": by_name(&["a", "toolsift"])}),
            "remote stays in claude-code: the host's allowedMcpServers",
        ),
        (
            "managed-settings.json",
            json!({"allowedMcpServers": by_name(&["a"])}),
            "would not let toolsift start",
        ),
    ] {
        let mut world = home();
        world.env.push(("CLAUDE_CODE_MANAGED_SETTINGS_PATH", world.path("claude")));
        std::fs::create_dir_all(world.path("claude/managed-settings.d")).unwrap();
        world.write(&format!("claude/{place}"), settings.to_string());
        let (_remote, url) = world.remote("remote", runner(json!({"http": "json"})));
        let (name, _) = outcome.split_once(" stays").unwrap_or(("local", ""));
        let blocked = if name == "local" {
            json!({"command": "cat", "args": ["-u"]})
        } else {
            json!({"type": "http", "url": url})
        };
        let servers = json!({"a": world.upstream("a", runner(json!({}))), name: blocked});
        let file = world.write("claude/.claude.json", json!({"mcpServers": servers}).to_string());
        let output = world.run(&["install", "claude-code"]);
        assert_has(&(output.stdout + &output.stderr), &[outcome]);
        let left = if outcome.contains(" stays") { [name, "toolsift"] } else { ["a", name] };
        assert_eq!(keys(&parsed(&file)["mcpServers"]), left);
    }
}

#[test]
fn a_proxys_password_is_not_written_to_the_hosts_file() {
    for (host, reference) in [("claude-desktop", Value::Null), ("cursor", json!("${env:HTTPS_PROXY}"))] {
        let mut world = home();
        world.env.extend([
            ("HTTPS_PROXY", "http://alice:swordfish@127.0.0.1:9".into()),
            ("HTTP_PROXY", "http://127.0.0.1:9".into()),
        ]);
        let file = world.write(
            "host.json",
            json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string(),
        );
        let installed = world.run(&["install", host, "--file", &file]);
        assert_has(&installed.stdout, &["Moved a", "HTTPS_PROXY holds a password"]);
        assert!(!read_to_string(&file).unwrap().contains("swordfish"));
        let env = &parsed(&file)["mcpServers"]["toolsift"]["env"];
        assert_eq!((&env["HTTPS_PROXY"], &env["HTTP_PROXY"]), (&reference, &json!("http://127.0.0.1:9")));
    }
}
