//! An MCP App's buttons, in a host that looks each name up in `tools/list`, as VS Code and Cursor do.

use crate::support::*;

fn app(name: &str) -> Value {
    with(
        tool(name, &format!("Draws a {name}")),
        json!({"_meta": {"ui": {"resourceUri": format!("ui://{name}")}}}),
    )
}

fn visible_to(name: &str, visibility: &[&str]) -> Value {
    with(tool(name, ""), json!({"_meta": {"ui": {"visibility": visibility}}}))
}

fn viewer() -> Value {
    json!({"tools": [app("chart"), visible_to("next_page", &["app"]), tool("save", ""), visible_to("plan", &["model"])]})
}

fn host(world: &World, args: &[&str], revision: &'static str) -> Client {
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    world.start(args, revision).greet(json!({"extensions": apps}))
}

/// The names that a host offers to `audience`, which is "model" or "app".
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

/// The result of an App's call, or none if the host would not send it.
fn press(client: &mut Client, name: &str) -> Option<Value> {
    offered_to(client, "app").contains(&name.to_owned()).then(|| client.tool(name, json!({})))
}

#[test]
fn an_apps_buttons_work_by_the_names_that_its_server_gave_them() {
    let world = World::new().one(viewer(), json!({"pin": ["a__chart"]}));
    for mode in ["search", "top-k", "all"] {
        for revision in [LEGACY, MODERN] {
            let mut client = host(&world, &["--mode", mode], revision);
            for name in ["next_page", "chart", "save"] {
                assert_eq!(report(&press(&mut client, name).unwrap())["tool"], name);
            }
            assert_eq!(press(&mut client, "plan"), None);

            let mut plain = world.start(&["--mode", mode], revision).greet(json!({}));
            assert_eq!(offered_to(&mut client, "model"), offered_to(&mut plain, "model"));
            assert!(!plain.listed().contains(&"next_page".into()));
        }
    }
}

#[test]
fn a_found_apps_buttons_join_the_list_with_it_and_outlast_it() {
    let world = World::new();
    let clock = json!({"tools": [tool("time", "Tells the hour")]});
    world.configure(json!({"a": world.upstream("a", viewer()), "b": world.upstream("b", clock)}), json!({}));
    let mut client = host(&world, &[], LEGACY);
    assert_eq!(client.listed().len(), 4);
    client.search("draws a chart");
    report(&press(&mut client, "next_page").unwrap());
    assert_eq!(press(&mut client, "time"), None);

    let mut client = host(&world, &["--mode", "top-k"], LEGACY);
    client.search("draws a chart");
    assert!(client.listed().contains(&"a__chart".into()));
    client.search("tells the hour");
    assert!(!client.listed().contains(&"a__chart".into()));
    report(&press(&mut client, "next_page").unwrap());
}

#[test]
fn a_button_works_before_its_server_has_ever_been_listed() {
    let world = World::new().one(viewer(), json!({"pin": ["a__chart"]}));
    assert_eq!(report(&host(&world, &[], LEGACY).tool("next_page", json!({})))["tool"], "next_page");
}

#[test]
fn the_rules_hold_for_an_apps_calls() {
    let rules = json!({"pin": ["a__chart"], "deny": ["a__save"], "confirm": ["a__next_page"]});
    let world = World::new().one(viewer(), rules);
    let mut client = host(&world, &[], LEGACY);
    assert_eq!(press(&mut client, "save"), None);
    assert!(client.request("tools/call", json!({"name": "save"}))["error"].is_object());
    assert_has(refusal(&press(&mut client, "next_page").unwrap()), &["approval"]);
    assert_eq!(world.received("a", "tools/call").len(), 0);
}

#[test]
fn a_button_never_reaches_another_servers_tool_of_the_same_name() {
    for (denied, works) in [(json!([]), false), (json!(["a__next_page"]), false), (json!(["a__chart"]), true)]
    {
        let world = World::new();
        let servers = json!({"a": world.upstream("a", viewer()), "b": world.upstream("b", viewer())});
        world.configure(servers, json!({"pin": ["*__chart"], "deny": denied}));
        let mut client = host(&world, &[], LEGACY);
        assert_eq!(client.listed().contains(&"next_page".into()), works);
        client.request("tools/call", json!({"name": "next_page"}));
        assert_eq!(["a", "b"].map(|server| world.received(server, "tools/call").len()), [0, works.into()]);
    }
}

#[test]
fn beside_another_servers_app_only_what_is_meant_for_apps_is_listed() {
    let world = World::new();
    let atlas = json!({"tools": [app("map"), visible_to("zoom", &["model", "app"]), tool("erase", "")]});
    let servers = json!({"a": world.upstream("a", viewer()), "b": world.upstream("b", atlas)});
    world.configure(servers, json!({"pin": ["a__chart", "a__save", "b__map"]}));
    let mut client = host(&world, &[], LEGACY);
    for name in ["chart", "next_page", "save", "map", "zoom"] {
        assert_eq!(report(&press(&mut client, name).unwrap())["tool"], name);
    }
    assert_eq!(press(&mut client, "erase"), None);
}

#[test]
fn no_name_is_listed_twice() {
    let world = World::new();
    let spec = json!({"tools": [app("chart"), tool("save", ""), visible_to("search_tools", &["app"])]});
    let servers = json!({"a": world.upstream("a", spec)});
    world.configure(servers, json!({"pin": ["chart"], "servers": {"a": {"prefix": ""}}}));
    let mut client = host(&world, &[], LEGACY);
    let listed = client.listed();
    assert_eq!(listed.iter().collect::<std::collections::HashSet<_>>().len(), listed.len());
    report(&press(&mut client, "save").unwrap());
    assert!(!offered_to(&mut client, "model").contains(&"save".into()));
}

#[test]
fn an_app_gets_its_whole_result_in_the_reply() {
    let settings = json!({"pin": ["a__chart"], "maxResultBytes": 2000, "callWait": "1s"});
    let world = World::new().one(viewer(), settings);
    let mut client = host(&world, &[], LEGACY);
    client.listed();
    let long = text_result(&"row\n".repeat(2000));
    let held = with(answering(long.clone()), json!({"until": world.path("release")}));
    let button = client.send("tools/call", json!({"name": "next_page", "arguments": {"do": held}}));
    eventually("the App's call arrives", || world.received("a", "tools/call").len() == 1);
    // The model's call starts later, so its handle shows that the App's call has outlasted callWait too.
    let id = handle(&client.tool("a__chart", json!({"do": held})));
    world.write("release", "");
    assert_eq!(client.reply(button)["result"], long);
    assert_ne!(client.outcome(&id), long);
}
