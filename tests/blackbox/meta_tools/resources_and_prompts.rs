//! How a model finds and uses resources, prompts and MCP Apps through the meta-tools.

use crate::support::*;

/// Returns the spec of a server with a tool, two resources, a resource template and a prompt.
fn library_spec() -> Value {
    json!({
        "instructions": "the text",
        "tools": [tool("run", "Sends an email to a colleague")],
        "resources": [
            {"uri": "docs://handbook", "name": "Employee handbook", "description": "Vacation policy and benefits"},
            {"uri": "secret://salaries", "name": "Salaries", "description": "Salaries of all staff"},
        ],
        "templates": [{"uriTemplate": "db://tables/{table}", "name": "Table schema"}],
        "prompts": [{"name": "review", "description": "Review source code", "arguments": [{"name": "code", "required": true}]}],
    })
}

fn read(client: &mut Client, name: &str, arguments: Value) -> Value {
    client.tool("call_read_only_tool", json!({"name": name, "arguments": arguments}))
}

#[test]
fn a_search_finds_resources_and_prompts_only_when_they_fit_the_query() {
    let world = World::with_model().with_upstream(library_spec(), json!({}));
    world.run(&["status"]);
    let mut client = world.serve();
    for (query, line) in [
        ("how many holidays do employees get", "* docs://handbook (resource) Employee handbook"),
        ("review my code", "* prompt:a__review (prompt; arguments: code)"),
        ("schema of a table", "* db://tables/{table} (resource; fill in"),
    ] {
        eventually(line, || client.search(query).contains(line));
    }
    assert!(!client.search("send an email").contains("* "));
}

#[test]
fn call_read_only_tool_reads_resources_and_prompts() {
    let world = World::new().with_upstream(library_spec(), json!({}));
    world.run(&["status"]);
    let mut client = world.serve();
    eventually("the resources are listed", || client.search("employee handbook").contains("docs://handbook"));
    for uri in ["docs://handbook", "db://tables/users"] {
        assert_eq!(read(&mut client, uri, json!({})), text_result("the text"));
    }
    assert_has(error_text(&read(&mut client, "db://tables/{table}", json!({"table": "t"}))), &["filled in"]);
    assert_has(error_text(&read(&mut client, "prompt:a__review", json!({}))), &["code"]);
    assert!(read(&mut client, "prompt:a__review", json!({"code": 1}))["isError"].is_null());
    let sent = &world.received("a", "prompts/get")[0]["params"];
    assert_eq!((&sent["name"], &sent["arguments"]), (&json!("review"), &json!({"code": "1"})));
    eventually("reads are recorded", || world.audit(&["--outcome", "ok"]).len() == 3);
}

#[test]
fn deny_and_allow_restrict_only_the_model_but_hide_also_restricts_the_host() {
    let globs = json!(["secret://*", "prompt:*", "db://tables/pay*"]);
    for (settings, hosts_see) in [
        (json!({"deny": globs}), true),
        (json!({"allow": ["a__run", "docs:*"]}), true),
        (json!({"hide": globs}), false),
    ] {
        let world = World::new().with_upstream(library_spec(), json!({"profiles": {"p": settings}}));
        let mut client = world.start(&["--profile", "p"], LEGACY).handshake(json!({}));
        eventually("the rest is found", || client.search("employee handbook").contains("docs://handbook"));
        let shown = client.search("salaries of all staff")
            + text(&client.tool("search_tools", json!({"query": "", "server": "a"})));
        assert!(
            shown.contains("docs://") && !shown.contains("secret:") && !shown.contains("prompt:"),
            "{shown}"
        );
        for name in [
            "secret://salaries",
            "prompt:a__review",
            "db://tables/payroll",
            "db://tables/%70ayroll",
            "db://tables/x/../payroll",
        ] {
            assert_has(error_text(&read(&mut client, name, json!({"code": "x"}))), &["There is no tool"]);
        }
        let seen = [
            client.result("resources/list", json!({})).to_string().contains("secret:"),
            client.request("resources/read", json!({"uri": "secret://salaries"}))["error"].is_null(),
            client.request("resources/read", json!({"uri": "db://tables/payroll"}))["error"].is_null(),
            client.request("prompts/get", json!({"name": "a__review"}))["error"].is_null(),
        ];
        assert_eq!(seen, [hosts_see; 4]);
    }
}

#[test]
fn a_found_app_is_listed_if_the_host_supports_that() {
    let app = with(tool("chart", "Draws a chart"), json!({"_meta": {"ui": {"resourceUri": "ui://chart"}}}));
    let helper = with(tool("zoom", ""), json!({"_meta": {"ui": {"visibility": ["app"]}}}));
    let world = World::new().with_upstream(json!({"tools": [app, helper]}), json!({}));
    let apps = json!({"extensions": {"io.modelcontextprotocol/ui": {}}});
    for (revision, capabilities, advice, listed) in [
        (LEGACY, apps.clone(), Some("call it directly"), &["a__chart", "a__zoom", "chart", "zoom"][..]),
        (MODERN, apps, Some("\"pin\""), &[]),
        (LEGACY, json!({}), None, &[]),
    ] {
        let mut client = world.start(&[], revision).handshake(capabilities);
        let reply = client.tool("search_tools", json!({"query": "draws a chart"}));
        assert_eq!(
            reply["content"][1]["text"].as_str().map(|note| note.contains(advice.unwrap())),
            advice.map(|_| true)
        );
        assert_eq!(client.listed_tools()[4..], *listed);
        if !listed.is_empty() {
            client.wait_for_method("notifications/tools/list_changed");
        }
    }
}
