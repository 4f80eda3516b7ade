//! The encodings and the hosts' file formats that toolsift accepts as a config.

use crate::support::*;

#[test]
fn a_config_loads_with_comments_a_byte_order_mark_or_utf16() {
    let world = World::new();
    let entry = with(
        world.upstream("a", runner(json!({}))),
        json!({"env": {"PORT": 80, "城市": "北京", "GONE": null}, "autoApprove": []}),
    );
    let text = format!(
        "// mine\r\n{{\"globalShortcut\": \"\", \"mcpServers\": {{\"a\": {entry}, /* more */}},}}\r\n"
    );
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.clone().into_bytes(), format!("\u{feff}{text}").into_bytes(), utf16] {
        world.write("toolsift.json", bytes);
        let env = &report(&world.run(&["call", "a__run", r#"{"do": {"env": true}}"#]).json())["env"];
        assert_eq!((&env["PORT"], &env["城市"], env.get("GONE")), (&json!("80"), &json!("北京"), None));
    }
}

#[test]
fn the_configs_of_codex_gemini_vs_code_and_zed_load_with_their_tool_filters_and_variables() {
    let mut world = World::new();
    world.env.push(("FROM_SHELL", "1".into()));
    let entry = world.upstream("a", json!({"tools": [tool("run", ""), tool("hidden", "")]}));
    let (command, args) = (&entry["command"], &entry["args"]);
    std::fs::create_dir(world.path(".vscode")).unwrap();
    world.write(".env", "\u{feff}# mine\r\nexport A=1\r\n");
    for (name, config) in [
        ("codex.toml", format!("model = 'x'\n[mcp_servers.a]\ncommand = {command}\nargs = {args}\nenv = {{ A = 1 }}\ndisabled_tools = ['hidden']")),
        ("gemini.json", json!({"mcpServers": {"a": with(entry.clone(), json!({"env": {"A": "$FROM_SHELL"}, "includeTools": ["run"], "trust": true}))}}).to_string()),
        (".vscode/mcp.json", json!({"inputs": [], "servers": {"a": with(entry.clone(), json!({"type": "stdio", "envFile": "${workspaceFolder}/.env", "disabledTools": ["hidden"]}))}}).to_string()),
        ("zed.json", json!({"context_servers": {"a": {"command": {"path": command, "args": args, "env": {"A": "1"}}, "excludeTools": ["hidden"]}}}).to_string()),
    ] {
        let path = world.write(name, config);
        assert_eq!(report(&world.run(&["call", "--config", &path, "a__run", r#"{"do": {"env": true}}"#]).json())["env"]["A"], "1", "{name}");
        assert_eq!(world.run(&["call", "--config", &path, "a__hidden"]).code, 1, "{name}");
    }
}

#[test]
fn the_configs_of_plugins_opencode_and_cline_load_with_their_tool_filters_and_variables() {
    let mut world = World::new();
    world.env.push(("FROM_SHELL", "1".into()));
    let entry = world.upstream("a", json!({"tools": [tool("run", ""), tool("hidden", "")]}));
    let (command, spec, hide) = (&entry["command"], &entry["args"][0], json!(["hidden"]));
    world.write("one", "1\n");
    let local =
        |value| json!({"a": {"type": "local", "command": [command, spec], "environment": {"A": value}}});
    for (name, config) in [
        (".mcp.json", json!({"a": {"command": command, "args": ["${CLAUDE_PLUGIN_ROOT}/a.spec"], "env": {"A": 1}, "excludeTools": hide}}).to_string()),
        ("opencode.json", json!({"mcp": local("{env:FROM_SHELL}{env:UNSET}"), "tools": {"a_*": false, "a_run": true}}).to_string()),
        ("opencode.jsonc", json!({"mcp": {"servers": local("{file:one}")}, "permission": {"*_hidden": "deny"}}).to_string()),
        ("cline.json", json!({"mcpServers": {"a": {"transport": with(entry.clone(), json!({"env": {"A": 1}})), "excludeTools": hide}}}).to_string()),
        ("config.TOML", format!("[mcp_servers.a]\ncommand = {command}\nargs = [{spec}]\nenv.A = 1\ndisabled_tools = {hide}")),
    ] {
        let path = world.write(name, config);
        assert_eq!(report(&world.run(&["call", "--config", &path, "a__run", r#"{"do": {"env": true}}"#]).json())["env"]["A"], "1", "{name}");
        assert_eq!(world.run(&["call", "--config", &path, "a__hidden"]).code, 1, "{name}");
    }
}
