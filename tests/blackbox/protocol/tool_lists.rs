//! Reading a server's tool list, and following its changes.

use crate::support::*;

#[test]
fn a_malformed_tool_does_not_affect_the_other_tools() {
    let sound = with(
        tool("sound", "d"),
        json!({"execution": {"taskSupport": "forbidden"}, "vendor": 1, "outputSchema": {"type": "object"}}),
    );
    let mut tools = vec![
        json!({"name": "bare", "description": null}),
        json!({"name": "loose", "inputSchema": {"properties": {"x": true}, "required": true}, "outputSchema": {"type": "array"}}),
        json!({"description": "nameless"}),
        json!(7),
        sound.clone(),
    ];
    tools.extend((0..300).map(|n| tool(&format!("t{n}"), "")));
    let world = World::new()
        .with_upstream(json!({"tools": tools}), json!({"mode": "all", "servers": {"a": {"prefix": ""}}}));
    let mut client = world.serve();
    let listed = client.result("tools/list", json!({}))["tools"].as_array().unwrap().clone();
    assert_eq!(listed.len(), 303);
    let normalized = json!({"name": "loose", "inputSchema": {"properties": {"x": {}}, "type": "object"}});
    assert_eq!(listed[..3], [json!({"name": "bare", "inputSchema": {"type": "object"}}), normalized, sound]);
    assert_eq!(report(&client.tool("bare", json!({})))["tool"], "bare");
}

#[test]
fn a_paged_list_is_read_until_its_cursor_ends_or_repeats() {
    let world = World::new();
    let tools: Vec<_> = (0..7).map(|n| tool(&format!("t{n}"), "")).collect();
    let servers = json!({
        "paged": world.upstream("paged", json!({"tools": tools, "page_size": 3})),
        "looping": world.upstream("looping", json!({"tools": tools, "page_size": 2, "repeat_cursor": true})),
    });
    world.configure(servers, json!({}));
    let status = world.run(&["status", "--json"]).json();
    assert_eq!([&status["servers"][0]["tools"], &status["servers"][1]["tools"]], [7, 3]);
    assert_has(&status["warnings"].to_string(), &["looping", "same cursor"]);
}

#[test]
fn the_next_search_sees_a_change_that_was_announced_during_a_call() {
    for (era, revision) in [("legacy", LEGACY), ("modern", MODERN), ("modern", LEGACY)] {
        let world = World::new().with_upstream(
            json!({"era": era, "tools": [tool("run", "Runs"), tool("old", "Feeds penguins")]}),
            json!({}),
        );
        let mut client = world.start(&[], revision).handshake(json!({}));
        let list = client.result("tools/list", json!({}));
        client.perform(json!({"set_tools": [tool("run", "Runs"), tool("new", "Counts penguins")]}));
        assert_eq!(client.found_tools("penguins"), ["a__new"]);
        assert_has(error_text(&client.call("a__old", json!({}))), &["no tool"]);
        assert_eq!((client.result("tools/list", json!({})), client.backlog.len()), (list, 0));
    }
}

#[test]
fn one_instances_slow_listing_does_not_undo_another_instances_new_tool() {
    let world = World::new();
    let spec = runner(json!({"hold_resources": world.path("hold")}));
    let world = world.with_upstream(spec, json!({"servers": {"a": {"instances": "per-client"}}}));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut quick, mut slow] = [(); 2].map(|()| Client::over_http(&url, LEGACY).handshake(json!({})));
    let has_listed = |client: &mut Client, pid: &Value| {
        client.result("resources/list", json!({}))["resources"][0]["uri"] == format!("process://{pid}")
    };
    let pid = report(&quick.perform(json!({})))["pid"].clone();
    eventually("the first has listed", || has_listed(&mut quick, &pid));
    world.write("hold", "");
    let pid = report(&slow.perform(json!({})))["pid"].clone();
    eventually("the second is listing", || {
        world.received("a", "resources/list").iter().any(|list| list["pid"] == pid)
    });
    quick.perform(json!({"set_tools": [tool("run", ""), tool("fax", "Sends a fax")]}));
    eventually("the new tool is found", || quick.found_tools("fax") == ["a__fax"]);
    std::fs::remove_file(world.path("hold")).unwrap();
    eventually("the second has listed", || has_listed(&mut quick, &pid));
    report(&quick.call("a__fax", json!({})));
}

#[test]
fn a_dropped_listen_stream_is_reopened_and_missed_changes_are_found() {
    let world = World::new();
    let (_remote, url) = world.remote("a", runner(json!({"http": "streamable", "era": "modern"})));
    world.configure(json!({"a": {"url": url}}), json!({}));
    let mut client = world.serve();
    client
        .perform(json!({"drop_listeners": true, "set_tools": [tool("run", ""), tool("fax", "Sends a fax")]}));
    eventually("the missed change is found", || client.found_tools("fax") == ["a__fax"]);
    client.perform(json!({"set_tools": [tool("run", ""), tool("telex", "Sends a telex")]}));
    eventually("the next change is found", || client.found_tools("telex") == ["a__telex"]);
    assert_eq!(world.received("a", "subscriptions/listen").len(), 2);
}

#[test]
fn toolsifts_own_list_is_at_most_5_kb_with_every_feature_on() {
    let world = World::new();
    let entry = world.upstream("a", json!({"tools": [with(tool("run", "Does one of the many things that there are to do"), json!({"_meta": {"ui": {"resourceUri": "ui://a"}}}))]}));
    let servers: Value = (0..40).map(|n| (format!("a-server-with-a-long-name-{n}"), entry.clone())).collect();
    world.configure(servers, json!({"scripts": true, "callWait": "45s", "maxResultBytes": 20_000}));
    let size = world.serve().result("tools/list", json!({})).to_string().len();
    assert!(size <= 5000, "{size}");
}
