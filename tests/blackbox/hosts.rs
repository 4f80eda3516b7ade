//! What `install` promises in every host, and the daily chores after it.

use std::{fs, path::Path};

use crate::{
    install::{home, keys, parsed},
    support::*,
};

/// Writes a file of the world, with the folders that lead to it.
pub fn write(world: &World, name: &str, text: &str) -> String {
    fs::create_dir_all(Path::new(&world.path(name)).parent().unwrap()).unwrap();
    world.write(name, text)
}

/// A client of the installed `entry`, which gets these variables and no others from its host.
pub fn start(entry: &Value, variables: &[(&str, &str)]) -> Client {
    start_in(".", entry, variables)
}

pub fn start_in(folder: &str, entry: &Value, variables: &[(&str, &str)]) -> Client {
    let words = entry["command"].as_array().cloned().unwrap_or(vec![entry["command"].clone()]);
    let mut words =
        words.iter().chain(entry["args"].as_array().into_iter().flatten()).map(|word| word.as_str().unwrap());
    let mut command = std::process::Command::new(words.next().unwrap());
    let env = entry.get("env").unwrap_or(&entry["environment"]).as_object().unwrap();
    command.current_dir(folder);
    command.args(words).env_clear().envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    command
        .envs(variables.iter().copied())
        .env("HF_HUB_OFFLINE", "1")
        // No test opens a browser on the desktop of whoever runs it.
        .env("CI", "1")
        .envs(std::env::var("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)));
    let pipe = std::process::Stdio::piped;
    Client::over_stdio(
        command.stdin(pipe()).stdout(pipe()).stderr(std::process::Stdio::null()).spawn().unwrap(),
        LEGACY,
    )
    .greet(json!({}))
}

#[test]
fn each_host_is_found_keeps_its_comments_and_rules_and_is_undone_byte_for_byte() {
    let trae = if cfg!(target_os = "macos") {
        "Library/Application Support/Trae CN/User/mcp.json"
    } else {
        ".config/Trae CN/User/mcp.json"
    };
    #[rustfmt::skip]
    let hosts = [
        ("gemini-cli", ".gemini/settings.json", "mcpServers", json!({}), Some((".gemini/policies/p.toml", "[[rule]]\nmcpName = \"ruled\""))),
        ("qwen-code", ".qwen/settings.json", "mcpServers", json!({"permissions": {"deny": ["mcp__rul*"]}}), None),
        ("qwen-code", ".qwen/settings.json", "mcpServers", json!({"tools": {"exclude": ["run_shell_command", "mcp__ruled"]}}), None),
        ("windsurf", ".codeium/windsurf/mcp_config.json", "mcpServers", json!({}), Some((".config/devin/config.json", "mcp__ruled__run"))),
        ("cline", ".cline/data/settings/cline_mcp_settings.json", "mcpServers", json!({}), Some((".cline/data/settings/global-settings.json", "ruled__run"))),
        ("zed", ".config/zed/settings.json", "context_servers", json!({"agent": {"tool_permissions": {"tools": {"mcp:ruled:run": {}}}}}), None),
        ("opencode", ".config/opencode/opencode.jsonc", "mcp", json!({"permission": {"*": "ask", "rul*": "deny"}}), None),
        ("kiro", ".kiro/settings/mcp.json", "mcpServers", json!({}), Some((".kiro/settings/permissions.yaml", "match: [ruled/*]"))),
        ("lm-studio", ".lmstudio/mcp.json", "mcpServers", json!(null), None),
        ("trae", trae, "mcpServers", json!(null), None),
    ];
    for (host, name, root, rules, rule_file) in hosts {
        let world = home();
        let mut entry = world.upstream("a", runner(json!({})));
        if host == "opencode" {
            entry = json!({"type": "local", "command": [entry["command"], entry["args"][0]]});
        }
        let servers =
            if rules.is_null() { json!({"free": entry}) } else { json!({"free": entry, "ruled": entry}) };
        let original = format!(
            "// mine\r\n{:#}",
            with(json!({root: servers}), if rules.is_null() { json!({}) } else { rules.clone() })
        );
        let file = write(&world, name, &original);
        rule_file.iter().for_each(|(name, text)| drop(write(&world, name, text)));
        let output = world.run(&["install", host, "--no-confirm"]);
        assert_has(&(output.stdout + &output.stderr), &["Moved free to"]);
        assert_eq!(
            keys(&parsed(&file)[root]),
            ["ruled", "toolsift"][usize::from(rules.is_null())..],
            "{host}"
        );
        assert!(fs::read_to_string(&file).unwrap().starts_with("// mine\r\n"));
        report(&start(&parsed(&file)[root]["toolsift"], &[]).call("free__run", json!({})));
        world.run(&["uninstall", host]);
        assert_eq!(fs::read_to_string(&file).unwrap(), original, "{host}");
    }
}

#[test]
fn codex_keeps_its_toml_and_passes_on_the_variables_that_its_servers_name() {
    let mut world = home();
    world.env.push(("MY_KEY", "sesame".into()));
    let entry = world.upstream("a", runner(json!({})));
    let (command, args) = (&entry["command"], &entry["args"]);
    let original = format!(
        "model = 'x'\n\n# about a\n[mcp_servers.a] # header\ncommand = {command} # trailing\nargs = {args}\nenv_vars = ['MY_KEY']\ntool_timeout_sec = 900\n\n\
         [mcp_servers.a.env]\nRAW = '${{as is}} ${{UNSET}}'\n\n[mcp_servers]\nb = {{ command = {command}, args = {args} }}\nc.command = {command}\nc.args = {args}\n\n[tui]\nx = 1\n"
    );
    let file = write(&world, ".codex/config.toml", &original);
    let read =
        || serde_json::to_value(fs::read_to_string(&file).unwrap().parse::<toml::Table>().unwrap()).unwrap();
    let before = read();
    let output = world.run(&["install", "codex", "--no-confirm"]);
    assert_has(&(output.stdout + &output.stderr), &["Moved a, b, c"]);
    assert_has(&fs::read_to_string(&file).unwrap(), &["# about a", "# header", "# trailing", "[tui]\nx = 1"]);
    let own = &read()["mcp_servers"]["toolsift"];
    assert_eq!(
        json!([own["env_vars"], own["omit_tools_from"], own["tool_timeout_sec"]]),
        json!([["MY_KEY"], ["deferred"], 900])
    );
    let mut client = start(own, &[("MY_KEY", "sesame")]);
    let [a, b] = ["a__run", "b__run"]
        .map(|name| report(&client.call(name, json!({"do": {"env": true}})))["env"].take());
    assert_eq!(json!([a["MY_KEY"], a["RAW"], b["MY_KEY"]]), json!(["sesame", "${as is} ${UNSET}", null]));
    world.run(&["uninstall", "codex"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original);

    world.run(&["install", "codex"]);
    world.write(".codex/config.toml", fs::read_to_string(&file).unwrap() + "# later\n");
    world.run(&["uninstall", "codex"]);
    assert_eq!(read(), before);
}

#[test]
fn c5_c6_a_projects_servers_move_for_it_alone_with_their_variables_and_timeout() {
    let (world, other) = (home(), World::new());
    let server = |name| world.upstream(name, runner(json!({})));
    let project =
        json!({"mcpServers": {"local": with(server("b"), json!({"timeout": 500})), "db": server("c")}});
    let original = json!({"mcpServers": {"user": with(server("a"), json!({"env": {"K": "${USERS_KEY:-}"}})), "peer": server("d"), "db": server("c")}, "projects": {other.path(""): project}});
    let file = write(&world, "claude/.claude.json", &original.to_string());
    assert_has(
        &world.run(&["install", "claude-code", "--no-confirm"]).stdout,
        &["db stays", "Moved user, peer to", "Moved local to"],
    );
    let (after, variables) = (parsed(&file), [("SSH_AUTH_SOCK", "agent"), ("USERS_KEY", "sesame")]);
    let mut user = start(&after["mcpServers"]["toolsift"], &variables);
    let env = &report(&user.call("peer__run", json!({"do": {"env": true}})))["env"];
    assert_eq!(json!([env["SSH_AUTH_SOCK"], env["USERS_KEY"]]), json!(["agent", null]));
    assert_has(refusal(&user.call("local__run", json!({}))), &["There is no tool"]);
    let mut local = start(&after["projects"][other.path("")]["mcpServers"]["toolsift-project"], &[]);
    assert_has(refusal(&local.call("local__run", json!({"do": {"sleep": 60_000}}))), &["timeout of 500ms"]);
    world.run(&["uninstall", "claude-code"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), original.to_string());
}

#[test]
fn o3_a_server_that_does_not_start_in_the_hosts_environment_stays() {
    let mut world = home();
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
    assert_eq!(keys(&parsed(&file)["mcpServers"]), ["needy", "dies", "private", "toolsift"]);
}

#[test]
fn a_new_config_has_what_suits_its_host_and_an_existing_one_is_left() {
    let settings = |host, own: Option<&str>| {
        let world = home();
        let entry = world.upstream("a", runner(json!({})));
        let file = match host {
            "codex" => world.write(
                "host.toml",
                format!("[mcp_servers.a]\ncommand = {}\nargs = {}\n", entry["command"], entry["args"]),
            ),
            _ => world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string()),
        };
        own.map(|text| world.write("own.json", text));
        world.run(&["install", host, "--file", &file, "--config", &world.path("own.json")]);
        let config = parsed(&world.path("own.json"));
        assert!(config["mcpServers"]["a"].is_object());
        json!(["maxResultBytes", "scripts", "callWait"].map(|key| &config["toolsift"][key]))
    };
    assert_eq!(settings("claude-desktop", None), json!([20_000, true, "45s"]));
    assert_eq!(settings("claude-code", None), json!([20_000, true, "5m"]));
    assert_eq!(settings("cline", None), json!([7_000, true, "45s"]));
    assert_eq!(settings("codex", None), json!([20_000, null, "45s"]));
    assert_eq!(settings("claude-desktop", Some(r#"{"mcpServers": {}}"#)), json!([null, null, null]));
}

#[test]
fn w4_the_packaged_claude_desktops_file_is_the_one_that_is_edited() {
    let mut world = home();
    world.env.push(("LOCALAPPDATA", world.path("")));
    let config = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string();
    let file =
        write(&world, "Packages/Claude_x1/LocalCache/Roaming/Claude/claude_desktop_config.json", &config);
    world.run(&["install", "claude-desktop"]);
    assert_eq!(keys(&parsed(&file)["mcpServers"]), ["toolsift"]);
}

#[test]
fn an_entry_outlives_the_cache_that_install_ran_from() {
    let world = home();
    let file = world
        .write("host.json", json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string());
    let cached = write(&world, &format!("_npx/1/toolsift{}", std::env::consts::EXE_SUFFIX), "");
    fs::copy(TOOLSIFT, &cached).unwrap();
    let mut install = std::process::Command::new(&cached);
    install
        .args(["install", "cursor", "--no-confirm", "--file", &file])
        .envs(world.env.clone())
        .env("TOOLSIFT_HOME", world.path(""));
    // Another test's child may hold the new file open for a moment.
    eventually("it has run", || install.output().is_ok());
    fs::remove_dir_all(world.path("_npx")).unwrap();
    report(&start(&parsed(&file)["mcpServers"]["toolsift"], &[]).call("a__run", json!({})));
}

#[test]
fn add_takes_snippets_and_tries_them_and_list_starts_nothing() {
    let world = home();
    let [a, b] = ["a", "b"].map(|name| world.upstream(name, runner(json!({}))));
    let file = world.write("host.json", json!({"mcpServers": {"a": a}}).to_string());
    world.run(&["install", "cursor", "--file", &file]);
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
    let starts = || ["a", "b"].map(|name| world.received(name, "started").len());
    let [of_a, of_b] = starts();
    assert_has(&world.run(&["list"]).stdout, &["a (1)\n  a__run  Runs a script", "b__run"]);
    assert_eq!(world.run(&["status", "b", "--json"]).json()["tools"], 1);
    assert_eq!(starts(), [of_a, of_b + 1]);
}

#[test]
fn a_config_with_the_users_rules_outlives_a_second_install_and_an_uninstall() {
    let world = home();
    let entry = world.upstream("a", runner(json!({})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    let run = |verb| assert_eq!(world.run(&[verb, "cursor", "--file", &file]).code, 0);
    run("install");
    world.configure(json!({"a": entry}), json!({"deny": ["a__wipe"]}));
    let mut host = parsed(&file);
    host["mcpServers"]["b"] = entry;
    world.write("host.json", host.to_string());
    run("install");
    run("uninstall");
    assert_eq!(keys(&parsed(&file)["mcpServers"]), ["b", "a"]);
    assert_eq!(parsed(&world.path("toolsift.json"))["toolsift"]["deny"], json!(["a__wipe"]));
}

#[test]
fn a_hook_over_all_servers_keeps_them_in_the_host() {
    let world = home();
    let hooks = json!({"BeforeTool": [{"matcher": "mcp_.*_write.*"}]});
    let file = world
        .write("host.json", json!({"mcpServers": {"files": {"command": "x"}}, "hooks": hooks}).to_string());
    assert_has(
        &world.run(&["install", "gemini-cli", "--file", &file]).stdout,
        &["files stays in gemini-cli: rules in \"hooks\""],
    );
}

#[test]
#[ignore = "needs Node.js, npm's registry, and `npm install` in tests/interop"]
fn journey_from_install_to_a_real_servers_answer_through_the_official_client() {
    let world = World::with_model();
    let note = write(&world, "my notes/note.txt", "你好");
    let server = json!({"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", world.path("my notes")]});
    let file = world.write("host.json", json!({"mcpServers": {"filesystem": server}}).to_string());
    assert_has(
        &world.run(&["install", "claude-desktop", "--file", &file]).stdout,
        &["Moved filesystem", "Tokens in every request"],
    );
    let client = Output::of(std::process::Command::new("node").args([
        &repository("tests/interop/client.js"),
        "1",
        &file,
        &note,
    ]));
    assert_has(client.json()["found"].as_str().unwrap(), &["filesystem__read_text_file"]);
    assert_eq!(client.json()["called"]["content"], "你好");
}

#[test]
fn toolsifts_own_text_is_within_what_claude_code_keeps() {
    let world = World::new();
    let spec = runner(json!({"instructions": "Long. ".repeat(1000)}));
    let servers = (0..12)
        .map(|n| (format!("a-server-with-a-long-name-{n}"), world.upstream(&format!("s{n}"), spec.clone())));
    world.configure(servers.collect(), json!({"mode": "search"}));
    world.run(&["status"]);
    let mut client = world.start(&[], LEGACY);
    let greeting = client.request("initialize", initialize()["params"].clone());
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    for text in tools
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["description"])
        .chain([&greeting["result"]["instructions"]])
    {
        assert!(text.as_str().unwrap().len() <= 2048, "{text}");
    }
}

#[test]
fn a_file_that_the_host_writes_during_the_proof_is_left_alone() {
    let world = home();
    // The server's log stands in for the host.
    let entry = world.upstream("a", runner(json!({"log": world.path("host.json")})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    assert_has(&world.run(&["install", "cursor", "--file", &file]).stderr, &["changed meanwhile"]);
    assert!(!fs::read_to_string(&file).unwrap().contains("serve\""));
    assert!(!fs::exists(world.path("toolsift.json")).unwrap());
}

#[test]
fn add_keeps_the_layout_of_a_plugins_file() {
    let world = World::new();
    let file = world.write(".mcp.json", json!({"a": {"command": "x"}}).to_string());
    assert_eq!(world.run(&["add", "--config", &file, "--no-check", "b", "y"]).code, 0);
    assert_eq!(keys(&parsed(&file)), ["a", "b"]);
}

#[test]
fn a_second_install_adds_to_the_entrys_path_and_npms_folders_are_never_on_it() {
    let mut world = home();
    let entry = world.upstream("a", runner(json!({})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    let folders = |world: &World, names: &[&str]| {
        std::env::join_paths(names.iter().map(|name| world.path(name))).unwrap().into_string().unwrap()
    };
    world.env.push(("PATH", folders(&world, &["node_modules/.bin", "node-gyp-bin", "old"])));
    world.run(&["install", "cursor", "--no-confirm", "--file", &file]);
    let mut host = parsed(&file);
    host["mcpServers"]["b"] = entry;
    host["mcpServers"]["toolsift"]["command"] = world.path("removed").into();
    world.write("host.json", host.to_string());
    world.env.push(("PATH", folders(&world, &["new", "old"])));
    world.run(&["install", "cursor", "--file", &file]);
    let entry = &parsed(&file)["mcpServers"]["toolsift"];
    assert_eq!(entry["env"]["PATH"], folders(&world, &["old", "new"]));
    report(&start(entry, &[]).call("b__run", json!({})));

    world.run(&["remove", "a"]);
    assert_eq!(parsed(&world.path("toolsift.json"))["toolsift"]["inheritEnv"], json!(["b"]));
}

#[test]
fn add_drops_nothing_that_it_is_given_and_writes_the_files_own_form() {
    let world = home();
    let file = world.write("opencode.json", r#"{"mcp": {"a": {"type": "local", "command": ["a"]}}}"#);
    let add = |args: &[&str]| world.run(&[&["add", "--no-check", "--config", &file], args].concat());
    let snippet =
        json!({"mcpServers": {"b": {"command": "b", "args": ["x"], "env": {"KEY": "YOURS", "K2": "2"}}}});
    let with_rules = with(snippet.clone(), json!({"excludeTools": ["b__wipe"]}));
    assert_has(&add(&[&with_rules.to_string()]).stderr, &["excludeTools", "would drop"]);
    assert_eq!(add(&["--env", "KEY=real", &snippet.to_string()]).code, 0);
    let expected = json!({"type": "local", "command": ["b", "x"], "environment": {"KEY": "real", "K2": "2"}});
    assert_eq!(parsed(&file)["mcp"]["b"], expected);
    add(&["--replace", "b", r#"{"command": "b", "excludeTools": ["wipe"]}"#]);
    add(&["--replace", "b", "newer"]);
    assert_eq!(
        parsed(&file)["mcp"]["b"],
        json!({"type": "local", "command": ["newer"], "excludeTools": ["wipe"]})
    );
}

#[test]
fn commands_point_to_another_hosts_config_and_uninstall_names_a_clash() {
    let world = home();
    let entry = world.upstream("a", runner(json!({})));
    let first = world.write("first.json", json!({"mcpServers": {"a": entry}}).to_string());
    let second = json!({"mcpServers": {"b": entry, "gone": {"command": "no-such-program"}}});
    let second = world.write("second.json", second.to_string());
    world.run(&["install", "cursor", "--file", &first]);
    world.run(&["install", "kiro", "--file", &second]);
    for text in
        [world.run(&["status", "b"]).stderr, world.run(&["remove", "b"]).stderr, world.run(&["list"]).stdout]
    {
        assert_has(&text, &["For kiro, give --config", "kiro.json"]);
    }
    world.run(&["add", "--config", &world.path("kiro.json"), "gone", &entry.to_string()]);
    assert_has(&world.run(&["uninstall", "kiro", "--file", &second]).stdout, &["its own server called gone"]);
}

#[test]
fn a_named_server_gets_its_whole_start_timeout() {
    let world = World::new();
    let check = |delay: u64, timeout: &str| {
        let entry = world.upstream("a", runner(json!({"start_delay_ms": delay})));
        world.configure(json!({"a": entry}), json!({"servers": {"a": {"startTimeout": timeout}}}));
        world.run(&["status", "a", "--json"]).json()
    };
    assert_has(&check(600_000, "1s").to_string(), &["startTimeout of 1s"]);
    // After a failure, a `status` of all servers waits 18 s.
    assert_eq!(check(19_000, "3m")["tools"], 1);
}

#[test]
fn opencode_2_gets_a_timeout_in_its_own_form() {
    for (root, timeout) in [("/mcp", json!(900_000)), ("/mcp/servers", json!({"execution": 900_000}))] {
        let world = home();
        let entry = world.upstream("a", runner(json!({})));
        let servers = json!({"a": {"type": "local", "command": [entry["command"], entry["args"][0]], "timeout": timeout}});
        let whole =
            if root == "/mcp" { json!({"mcp": servers}) } else { json!({"mcp": {"servers": servers}}) };
        let file = world.write("host.json", whole.to_string());
        world.run(&["install", "opencode", "--file", &file]);
        assert_eq!(parsed(&file).pointer(root).unwrap()["toolsift"]["timeout"], timeout);
        assert_eq!(parsed(&world.path("toolsift.json"))["toolsift"]["servers"]["a"]["timeout"], "15m");
    }
}

#[test]
fn windsurfs_new_file_is_preferred_and_an_installation_in_the_old_one_is_still_undone() {
    let world = home();
    let original = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string();
    let old = write(&world, ".codeium/windsurf/mcp_config.json", &original);
    world.run(&["install", "windsurf"]);
    let new = write(&world, ".config/devin/mcp_config.json", &original);
    world.run(&["uninstall", "windsurf"]);
    assert_eq!(fs::read_to_string(&old).unwrap(), original);
    world.run(&["install", "windsurf"]);
    assert_eq!([keys(&parsed(&old)["mcpServers"]), keys(&parsed(&new)["mcpServers"])], [["a"], ["toolsift"]]);
}

#[test]
fn zeds_entry_has_only_the_keys_that_zed_reads() {
    let world = home();
    let servers = json!({"context_servers": {"a": world.upstream("a", runner(json!({})))}});
    let file = world.write("host.json", servers.to_string());
    world.run(&["install", "zed", "--file", &file]);
    assert_eq!(keys(&parsed(&file)["context_servers"]["toolsift"]), ["command", "args", "env"]);
}
