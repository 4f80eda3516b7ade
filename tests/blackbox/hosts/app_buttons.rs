//! The buttons of an MCP App, which call the tools of the App's server. These tests imitate VS Code and
//! Cursor, which send a button's call only if the tool's name is in `tools/list`.

use crate::support::*;

/// Returns a tool definition whose `_meta` names the web page of an MCP App.
fn app_tool(name: &str) -> Value {
    with(
        tool(name, &format!("Draws a {name}")),
        json!({"_meta": {"ui": {"resourceUri": format!("ui://{name}")}}}),
    )
}

fn visible_to(name: &str, visibility: &[&str]) -> Value {
    with(tool(name, ""), json!({"_meta": {"ui": {"visibility": visibility}}}))
}

/// Returns the spec of a server with the App `chart`, and with tools for the App, the model and both.
fn viewer_spec() -> Value {
    json!({"tools": [app_tool("chart"), visible_to("next_page", &["app"]), tool("save", ""), visible_to("plan", &["model"])]})
}

/// Starts toolsift, and returns a client that declares support for MCP Apps.
fn app_host(world: &World, args: &[&str], revision: &'static str) -> Client {
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    world.start(args, revision).handshake(json!({"extensions": apps}))
}

/// Returns the names of the tools that a host would offer to `audience`, which is "model" or "app".
fn offered_to(client: &mut Client, audience: &str) -> Vec<String> {
    let list = client.result("tools/list", json!({}));
    let is_offered = |tool: &&Value| {
        tool["_meta"]["ui"]["visibility"]
            .as_array()
            .is_none_or(|audiences| audiences.contains(&audience.into()))
    };
    let tools = list["tools"].as_array().unwrap().iter().filter(is_offered);
    tools.map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

/// Calls the tool `name` as an App's button does. Returns `None` if the host would not send the call.
fn press(client: &mut Client, name: &str) -> Option<Value> {
    offered_to(client, "app").contains(&name.to_owned()).then(|| client.tool(name, json!({})))
}

#[test]
fn a_button_calls_a_tool_by_its_unprefixed_name() {
    let world = World::new().with_upstream(viewer_spec(), json!({"pin": ["a__chart"]}));
    for mode in ["search", "top-k", "all"] {
        for revision in [LEGACY, MODERN] {
            let mut client = app_host(&world, &["--mode", mode], revision);
            for name in ["next_page", "chart", "save"] {
                assert_eq!(report(&press(&mut client, name).unwrap())["tool"], name);
            }
            assert_eq!(press(&mut client, "plan"), None);

            let mut plain = world.start(&["--mode", mode], revision).handshake(json!({}));
            assert_eq!(offered_to(&mut client, "model"), offered_to(&mut plain, "model"));
            assert!(!plain.listed_tools().contains(&"next_page".into()));
        }
    }
}

fn world_with_app_and_clock() -> World {
    let world = World::new();
    let clock = json!({"tools": [tool("time", "Tells the hour")]});
    world.configure(
        json!({"a": world.upstream("a", viewer_spec()), "b": world.upstream("b", clock)}),
        json!({}),
    );
    world
}

#[test]
fn a_search_that_finds_an_app_lists_the_tools_of_its_buttons() {
    let world = world_with_app_and_clock();
    let mut client = app_host(&world, &[], LEGACY);
    assert_eq!(client.listed_tools().len(), 4);
    client.search("draws a chart");
    report(&press(&mut client, "next_page").unwrap());
    assert_eq!(press(&mut client, "time"), None);
}

#[test]
fn buttons_keep_working_after_their_app_leaves_the_top_k_list() {
    let world = world_with_app_and_clock();
    let mut client = app_host(&world, &["--mode", "top-k"], LEGACY);
    client.search("draws a chart");
    assert!(client.listed_tools().contains(&"a__chart".into()));
    client.search("tells the hour");
    assert!(!client.listed_tools().contains(&"a__chart".into()));
    report(&press(&mut client, "next_page").unwrap());
}

#[test]
fn a_button_works_before_its_server_has_ever_been_listed() {
    let world = World::new().with_upstream(viewer_spec(), json!({"pin": ["a__chart"]}));
    assert_eq!(report(&app_host(&world, &[], LEGACY).tool("next_page", json!({})))["tool"], "next_page");
}

#[test]
fn deny_and_confirm_apply_to_an_apps_calls() {
    let rules = json!({"pin": ["a__chart"], "deny": ["a__save"], "confirm": ["a__next_page"]});
    let world = World::new().with_upstream(viewer_spec(), rules);
    let mut client = app_host(&world, &[], LEGACY);
    assert_eq!(press(&mut client, "save"), None);
    assert!(client.request("tools/call", json!({"name": "save"}))["error"].is_object());
    assert_has(error_text(&press(&mut client, "next_page").unwrap()), &["approval"]);
    assert_eq!(world.received("a", "tools/call").len(), 0);
}

#[test]
fn a_button_never_reaches_another_servers_tool_of_the_same_name() {
    for (denied, works) in [(json!([]), false), (json!(["a__next_page"]), false), (json!(["a__chart"]), true)]
    {
        let world = World::new();
        let servers =
            json!({"a": world.upstream("a", viewer_spec()), "b": world.upstream("b", viewer_spec())});
        world.configure(servers, json!({"pin": ["*__chart"], "deny": denied}));
        let mut client = app_host(&world, &[], LEGACY);
        assert_eq!(client.listed_tools().contains(&"next_page".into()), works);
        client.request("tools/call", json!({"name": "next_page"}));
        assert_eq!(["a", "b"].map(|server| world.received(server, "tools/call").len()), [0, works.into()]);
    }
}

#[test]
fn with_apps_on_two_servers_only_the_tools_meant_for_apps_are_listed() {
    let world = World::new();
    let atlas = json!({"tools": [app_tool("map"), visible_to("zoom", &["model", "app"]), tool("erase", "")]});
    let servers = json!({"a": world.upstream("a", viewer_spec()), "b": world.upstream("b", atlas)});
    world.configure(servers, json!({"pin": ["a__chart", "a__save", "b__map"]}));
    let mut client = app_host(&world, &[], LEGACY);
    for name in ["chart", "next_page", "save", "map", "zoom"] {
        assert_eq!(report(&press(&mut client, name).unwrap())["tool"], name);
    }
    assert_eq!(press(&mut client, "erase"), None);
}

#[test]
fn no_name_is_listed_twice() {
    let world = World::new();
    let spec = json!({"tools": [app_tool("chart"), tool("save", ""), visible_to("search_tools", &["app"])]});
    let servers = json!({"a": world.upstream("a", spec)});
    world.configure(servers, json!({"pin": ["chart"], "servers": {"a": {"prefix": ""}}}));
    let mut client = app_host(&world, &[], LEGACY);
    let listed = client.listed_tools();
    assert_eq!(listed.iter().collect::<std::collections::HashSet<_>>().len(), listed.len());
    report(&press(&mut client, "save").unwrap());
    assert!(!offered_to(&mut client, "model").contains(&"save".into()));
}

#[test]
fn an_apps_result_is_never_paged_or_turned_into_a_job() {
    let settings = json!({"pin": ["a__chart"], "maxResultBytes": 2000, "callWait": "1s"});
    let world = World::new().with_upstream(viewer_spec(), settings);
    let mut client = app_host(&world, &[], LEGACY);
    client.listed_tools();
    let long = text_result(&"row\n".repeat(2000));
    let held = with(reply_step(long.clone()), json!({"until": world.path("release")}));
    let button = client.send("tools/call", json!({"name": "next_page", "arguments": {"do": held}}));
    eventually("the App's call arrives", || world.received("a", "tools/call").len() == 1);
    // The model's call starts after the App's call. So once the model's call has become a job, the App's call
    // has also run for longer than `callWait`.
    let id = result_id(&client.tool("a__chart", json!({"do": held})));
    world.write("release", "");
    assert_eq!(client.reply(button)["result"], long);
    assert_ne!(client.wait_for_job(&id), long);
}
