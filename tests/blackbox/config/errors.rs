//! What toolsift reports when a config is wrong.

use crate::support::*;

#[test]
fn a_broken_config_is_reported_with_its_file_line_and_key() {
    let world = World::new();
    let server = r#""a": {"command": "x"}"#;
    for (config, expected) in [
        (
            format!("{{\"mcpServers\": {{{server}}},\n\"toolsift\": {{\n\"denny\": []}}}}"),
            ":3: toolsift.denny: unknown key \"denny\"; did you mean \"deny\"?",
        ),
        (
            format!("{{\"mcpServers\": {{{server}}},\n\"toolsift\": {{\"mode\": \"al\"}}}}"),
            ":2: toolsift.mode: unknown value \"al\"; did you mean \"all\"?",
        ),
        (
            format!(
                "{{\"mcpServers\": {{{server}}},\n\"toolsift\": {{\"servers\": {{\"a\":\n{{\"timeout\": 60}}}}}}}}"
            ),
            ":3: toolsift.servers.a.timeout: expected a time with its unit",
        ),
        (
            format!("{{\"mcpServers\": {{{server}}},\n\"toolsift\": {{\"servers\": {{\"ab\": {{}}}}}}}}"),
            ":2: toolsift.servers.ab: no server has this name; did you mean \"a\"?",
        ),
        (
            format!("{{\"mcpServers\": {{{server}}},\n\"toolsift\": {{\"deny\": [\"a[\"]}}}}"),
            ":2: toolsift.deny: error parsing glob",
        ),
        (
            format!("{{\"mcpServers\": {{{server}}},\n\"Toolsift\": {{}}}}"),
            ":2: Toolsift: unknown key; did you mean \"toolsift\"?",
        ),
        (format!("{{\"mcpServers\": {{{server},\n{server}}}}}"), ":2: mcpServers.a: this key is given twice"),
        (
            "{\"mcpServers\": {\n\"a\": {\"command\": \"x\",\n\"args\": \"--key sesame\"}}}".into(),
            ":3: mcpServers.a.args: expected a list, found string",
        ),
        (
            "{\"mcpServers\": {\n\"a\": {}}}".into(),
            ":2: mcpServers.a: a server needs a \"command\" or a \"url\"",
        ),
        (
            "{\"mcpServers\": {\n\"a\": {\"url\": \"localhost:80\"}}}".into(),
            ":2: mcpServers.a.url: expected a URL",
        ),
        ("{\"mcpServers\": {\n\"a\"：{}}}".into(), "type ： in its plain ASCII form"),
        ("{\n\"mcpservers\": {}}".into(), ":2: mcpservers: there is no \"mcpServers\" object"),
        ("[".repeat(100_000), ":1:"),
        (String::new(), ":1: expected an object"),
    ] {
        let path = world.write("broken.json", &config);
        let output = world.run(&["status", "--config", &path]);
        assert_has(&output.stderr, &[&path, expected]);
        assert!(output.code == 2 && !output.stderr.contains("sesame"), "{}", output.stderr);
    }
}

#[test]
fn serve_without_a_config_is_a_usage_error() {
    let world = World::new();
    assert_eq!(world.run(&["serve"]).code, 2);
}

#[test]
fn a_config_that_is_not_utf8_is_reported_with_its_line() {
    let world = World::new();
    world.write("toolsift.json", b"{\"mcpServers\": {\n\"\xcc\xec\xc6\xf8\": {}}}");
    assert_has(&world.run(&["status"]).stderr, &["toolsift.json:2: this is not UTF-8"]);
}

#[test]
fn an_error_in_a_toml_config_is_reported_with_its_line_and_key() {
    let world = World::new();
    assert_has(
        &world
            .run(&[
                "status",
                "--config",
                &world.write("bad.toml", "[mcp_servers.a]\ncommand = 'x'\nargs = 'y'"),
            ])
            .stderr,
        &["bad.toml:3: mcp_servers.a.args"],
    );
}

#[test]
fn an_unusable_entry_fails_without_affecting_the_other_entries() {
    let world = World::new();
    let servers = json!({"a": world.upstream("a", runner(json!({}))), "extension": {"settings": {}}, "socket": {"url": "ws://h"}});
    let file = world.write("zed.json", format!("{:#}", json!({"context_servers": servers})));
    let servers = &world.run(&["status", "--json", "--config", &file]).json()["servers"];
    assert_eq!([0, 1, 2].map(|n| &servers[n]["state"]), ["ready", "failed", "skipped"]);
    assert_has(
        servers[1]["error"].as_str().unwrap(),
        &["zed.json:13: context_servers.socket.url: expected a URL"],
    );
}

#[test]
fn a_sandbox_that_cannot_be_enforced_is_refused() {
    let world = World::new();
    let confined = |rules| json!({"servers": {"a": {"sandbox": rules}}});
    for (entry, settings, why) in [
        (json!({"url": "http://127.0.0.1:1"}), confined(json!({})), "only a server with a \"command\""),
        (json!({"command": "x"}), confined(json!({"network": ["https://a.test"]})), "no scheme"),
        (json!({"command": "x", "sandbox": {}}), json!({}), "belongs in toolsift.servers.a"),
    ] {
        world.configure(json!({"a": entry}), settings);
        assert_has(&world.run(&["status"]).stderr, &[why]);
    }
    if cfg!(windows) {
        let world = world.with_upstream(runner(json!({})), confined(json!({})));
        assert_has(&world.run(&["status"]).stdout, &["only on Linux and macOS"]);
        assert!(world.received("a", "started").is_empty());
    }
}
