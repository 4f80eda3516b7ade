//! Prompts, resources, completion, list changes, instructions and MCP Apps.

use crate::{fidelity::in_every_pairing, support::*};

fn offering(mark: &str) -> Value {
    runner(json!({
        "instructions": mark,
        "prompts": [{"name": "plan", "new": 1}],
        "resources": [{"uri": "doc://same", "name": "same"}, {"uri": format!("doc://{mark}"), "name": mark}],
        "templates": [{"uriTemplate": format!("{mark}://item/{{id}}"), "name": "item"}],
    }))
}

#[test]
fn prompts_resources_and_completions_reach_their_own_server() {
    let world = World::new();
    world.configure(
        json!({"a": world.upstream("a", offering("first")), "b": world.upstream("b", offering("second"))}),
        json!({}),
    );
    world.run(&["status"]);
    let mut client = world.serve();
    assert_eq!(
        client.result("prompts/list", json!({}))["prompts"],
        json!([{"name": "a__plan", "new": 1}, {"name": "b__plan", "new": 1}])
    );
    let uris: Vec<_> = client.result("resources/list", json!({}))["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|r| r["uri"].clone())
        .collect();
    assert_eq!(uris, ["doc://same", "doc://first", "toolsift://b/doc://same", "doc://second"]);
    assert_eq!(
        client.result("resources/templates/list", json!({}))["resourceTemplates"][1]["uriTemplate"],
        "second://item/{id}"
    );
    // Only `status` has started them.
    let starts = |name| world.received(name, "started").len();
    assert_eq!([starts("a"), starts("b")], [1, 1]);

    assert_eq!(
        client.result("prompts/get", json!({"name": "b__plan", "arguments": {"x": "1"}}))["asked"]["name"],
        "plan"
    );
    let completed = client.result(
        "completion/complete",
        json!({"ref": {"type": "ref/prompt", "name": "b__plan"}, "argument": {"name": "x", "value": ""}}),
    );
    assert_eq!(completed["completion"]["values"][0], r#"{"type":"ref/prompt","name":"plan"}"#);
    assert_eq!(starts("a"), 1);
    client.call("b__run", json!({}));
    for (uri, server) in [
        ("doc://same", "first"),
        ("toolsift://b/doc://same", "second"),
        ("second://item/7", "second"),
        ("link://from-a-result", "second"),
    ] {
        assert_eq!(
            client.result("resources/read", json!({"uri": uri}))["contents"][0]["text"],
            server,
            "{uri}"
        );
    }
    assert_eq!(client.request("resources/read", json!({"uri": "doc://missing"}))["error"]["code"], -32002);
    assert_eq!(client.request("prompts/get", json!({"name": "plan"}))["error"]["code"], -32602);
}

#[test]
fn resource_updates_reach_subscribers_in_every_pairing() {
    in_every_pairing(offering("first"), json!({}), |world, client, revision| {
        let mut expected = json!({"uri": "doc://same"});
        if revision == MODERN {
            let id = client.send(
                "subscriptions/listen",
                json!({"notifications": {"resourceSubscriptions": ["doc://same"]}}),
            );
            client.heard("notifications/subscriptions/acknowledged");
            expected["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": id});
        } else {
            client.result("resources/subscribe", expected.clone());
        }
        let subscribes = |method| {
            world
                .received("a", method)
                .iter()
                .any(|request| request["params"].to_string().contains("doc://same"))
        };
        eventually("the server is asked", || {
            subscribes("resources/subscribe") || subscribes("subscriptions/listen")
        });
        client.perform(json!({"update": "doc://first"}));
        client.perform(json!({"update": "doc://same"}));
        assert_eq!(client.heard("notifications/resources/updated")["params"], expected);
    });
}

#[test]
fn a_subscription_is_shared_and_survives_a_restart() {
    let world = World::new().one(offering("first"), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut stays, mut leaves] = [(); 2].map(|()| Client::over_http(&url, LEGACY).greet(json!({})));
    let uri = json!({"uri": "doc://same"});
    stays.result("resources/subscribe", uri.clone());
    leaves.result("resources/subscribe", uri.clone());
    leaves.result("resources/unsubscribe", uri.clone());
    leaves.perform(json!({"update": "doc://same"}));
    stays.heard("notifications/resources/updated");
    leaves.perform(json!({"exit": ""}));
    eventually("it is renewed", || world.received("a", "resources/subscribe").len() == 2);
    stays.heard("notifications/resources/updated");
    stays.result("resources/unsubscribe", uri);
    eventually("it is ended", || world.received("a", "resources/unsubscribe").len() == 1);
    assert!(leaves.backlog.is_empty());
}

#[test]
fn a_modern_client_hears_of_list_changes_only_where_it_listens() {
    let world = World::new().one(runner(json!({})), json!({"mode": "all"}));
    let mut client = world.start(&[], MODERN).greet(json!({}));
    let change = |name| json!({"do": {"set_tools": [tool("run", ""), tool(name, "")]}});
    client.tool("a__run", change("x"));
    assert_eq!((client.listed(), client.backlog.len()), (vec!["a__run".into(), "a__x".into()], 0));
    let id = client.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    client.heard("notifications/subscriptions/acknowledged");
    client.tool("a__run", change("y"));
    assert_eq!(
        client.heard("notifications/tools/list_changed")["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        id
    );
    let list = client.result("tools/list", json!({}));
    assert_eq!(
        [&list["tools"][1]["name"], &list["cacheScope"], &list["resultType"]],
        ["a__y", "private", "complete"]
    );
}

#[test]
fn f11_instructions_come_with_their_own_servers_tools() {
    let world = World::new();
    let server = |name, topic, rule| {
        world.upstream(name, json!({"tools": [tool("run", topic)], "instructions": rule}))
    };
    world.configure(json!({"a": server("a", "Feeds penguins", "Bring fish."), "b": server("b", "Launches rockets", "Count down.")}), json!({}));
    let mut client = world.serve();
    let reply = client.search("penguins");
    assert!(
        reply.contains("Instructions from server a: Bring fish.") && !reply.contains("Count down"),
        "{reply}"
    );
    assert_has(text(&client.tool("describe_tools", json!({"names": ["b__run"]}))), &["Count down."]);
    let greeting = world.start(&["--mode", "all"], LEGACY).greet(json!({})).greeting;
    assert_eq!(greeting["instructions"], "Server a:\nBring fish.\n\nServer b:\nCount down.");
}

#[test]
fn an_app_works_when_pinned_and_its_private_tools_stay_from_the_model() {
    let app = with(tool("chart", "Draws a chart"), json!({"_meta": {"ui": {"resourceUri": "ui://chart"}}}));
    let private =
        with(tool("redraw", "Draws the chart again"), json!({"_meta": {"ui": {"visibility": ["app"]}}}));
    let world = World::new()
        .one(json!({"tools": [app, private], "instructions": "<html>"}), json!({"pin": ["a__chart"]}));
    let mut client = world.serve();
    assert_eq!(client.listed()[4..], ["a__chart", "a__redraw"]);
    assert_eq!(client.result("tools/list", json!({}))["tools"][4]["_meta"], app["_meta"]);
    assert_eq!(
        client.result("resources/read", json!({"uri": "ui://chart"}))["contents"][0]["text"],
        "<html>"
    );
    assert_eq!(client.found("draws chart again"), ["a__chart"]);
    refusal(&client.call("a__redraw", json!({})));
    // An app calls its server's tools by the names that it was written with.
    for name in ["a__redraw", "redraw", "chart"] {
        assert_eq!(report(&client.tool(name, json!({})))["tool"], name.trim_start_matches("a__"));
    }
}
