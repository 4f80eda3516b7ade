//! Losing nothing in transit.

use crate::support::*;

/// Runs `check` with a client of each era, against an upstream `a` of each era and transport.
pub fn in_every_pairing(spec: Value, capabilities: Value, check: impl Fn(&World, &mut Client, &str) + Sync) {
    let upstreams = [
        ("legacy", None),
        ("modern", None),
        ("legacy", Some("streamable")),
        ("modern", Some("streamable")),
        ("legacy", Some("sse")),
    ];
    let pairing = |era: &str, transport: Option<&str>, revision, over_http| {
        let world = World::new();
        let spec = with(spec.clone(), json!({"era": era, "http": transport}));
        let remote = transport.map(|_| world.remote("a", spec.clone()));
        let entry = remote.as_ref().map_or_else(|| world.upstream("a", spec), |(_, url)| json!({"url": url}));
        world.configure(json!({"a": entry}), json!({}));
        let front = (over_http == Some(())).then(|| world.serve_http(&[]));
        let client = front
            .as_ref()
            .map_or_else(|| world.start(&[], revision), |(_, url)| Client::over_http(url, revision));
        check(&world, &mut client.greet(capabilities.clone()), revision);
    };
    std::thread::scope(|scope| {
        for (era, transport) in upstreams {
            for (revision, over_http) in
                [(LEGACY, None), (MODERN, None), (LEGACY, Some(())), (MODERN, Some(()))]
            {
                let name =
                    format!("{revision} client, HTTP: {}; {era} {transport:?} upstream", over_http.is_some());
                std::thread::Builder::new()
                    .name(name)
                    .spawn_scoped(scope, move || pairing(era, transport, revision, over_http))
                    .unwrap();
            }
        }
    });
}

#[test]
fn f6_f8_results_arrive_to_the_letter() {
    let results = [
        r#""content":[{"type":"image","data":"AA==","mimeType":"image/png","annotations":{"priority":0.123456789012}},{"type":"audio","data":"AA==","mimeType":"audio/wav"},{"type":"resource_link","uri":"a://b","name":"b","new":1}]"#,
        r#""content":[],"structuredContent":{"id":9223372036854775807,"z":1.0,"a":0.1,"big":123456789012345678901234567890,"e":1E400}"#,
        r#""content":[{"type":"hologram","depth":3}],"isError":true,"vendor":{"x":null},"_meta":{"trace":"t"}"#,
        r#""content":[{"type":"text","text":"half an emoji \ud83d"}]"#,
    ];
    in_every_pairing(runner(json!({})), json!({}), |_, client, revision| {
        for fields in results {
            client.perform(json!({"raw": format!("{{{fields}}}")}));
            let added = if revision == MODERN { r#","resultType":"complete""# } else { "" };
            assert_has(&client.last_line, &[&format!(r#""result":{{{fields}{added}}}"#)]);
        }
        let arguments = r#"{"id":9223372036854775807,"z":1,"a":0.1,"big":123456789012345678901234567890}"#;
        assert_has(text(&client.call("a__run", serde_json::from_str(arguments).unwrap())), &[arguments]);
    });
}

#[test]
fn f2_state_lasts_and_each_hop_keeps_its_own_fields() {
    in_every_pairing(runner(json!({})), json!({}), |_, client, revision| {
        client.perform(json!({"remember": "x"}));
        let result = client.perform(json!({}));
        assert_eq!(report(&result)["memory"], "x");
        let keys: Vec<_> = result.as_object().unwrap().keys().collect();
        assert_eq!(keys, if revision == MODERN { &["content", "resultType"][..] } else { &["content"] });
    });
}

#[test]
fn a_server_of_both_eras_is_spoken_to_in_the_callers() {
    let world = World::new().one(runner(json!({"era": "both"})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for revision in [MODERN, LEGACY, "2024-11-05", MODERN] {
        assert_eq!(
            report(&Client::over_http(&url, revision).greet(json!({})).perform(json!({})))["modern"],
            revision == MODERN
        );
    }
}

#[test]
fn every_legacy_revision_is_spoken_on_both_sides() {
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY] {
        let world = World::new().one(runner(json!({"revision": revision})), json!({}));
        let mut client = world.start(&[], revision).greet(json!({}));
        assert_eq!(client.greeting["protocolVersion"], revision);
        let call =
            json!({"jsonrpc": "2.0", "id": "c", "method": "tools/call", "params": Client::script(json!({}))});
        client.write(&json!([call, {"jsonrpc": "2.0", "id": "p", "method": "ping"}, {"jsonrpc": "2.0", "method": "x"}, 5]).to_string());
        assert_eq!(
            client
                .wait_for(Value::is_array)
                .as_array()
                .unwrap()
                .iter()
                .map(|reply| reply["id"].clone())
                .collect::<Value>(),
            json!([null, "p", "c"])
        );
    }
}

#[test]
fn f13_progress_meta_and_logs_are_carried_in_order() {
    in_every_pairing(runner(json!({})), json!({}), |world, client, revision| {
        if revision == LEGACY {
            client.result("logging/setLevel", json!({"level": "warning"}));
        }
        let meta = json!({"progressToken": "mine", "traceparent": "00-1-2-01", "acme/key": [1], "io.modelcontextprotocol/logLevel": "warning"});
        client.result(
            "tools/call",
            with(
                Client::script(json!({"progress": 200, "log": ["debug", "error"]})),
                json!({"_meta": meta, "future": 1}),
            ),
        );
        let heard: Vec<_> = client.backlog.iter().map(|frame| frame["params"].clone()).collect();
        let progress =
            (1..=200).map(|progress| json!({"progressToken": "mine", "progress": progress, "extra": 1}));
        assert_eq!(
            heard,
            progress.chain([json!({"level": "error", "data": "a log line"})]).collect::<Vec<_>>()
        );
        let sent = &world.received("a", "tools/call")[0]["params"];
        assert_eq!(
            [&sent["_meta"]["traceparent"], &sent["_meta"]["acme/key"], &sent["future"]],
            [&meta["traceparent"], &meta["acme/key"], &json!(1)]
        );
    });
}

#[test]
fn f13_progress_keeps_a_call_alive_until_it_is_cancelled() {
    let world = World::new().one(runner(json!({})), json!({"servers": {"a": {"timeout": "2s"}}}));
    let mut client = world.serve();
    let id = client.send(
        "tools/call",
        with(Client::script(json!({"progress": 1000, "pause": 100})), json!({"_meta": {"progressToken": 1}})),
    );
    client.wait_for(|frame| frame["params"]["progress"] == 30);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("the cancellation arrives", || !world.received("a", "notifications/cancelled").is_empty());
    assert_eq!(
        world.received("a", "notifications/cancelled")[0]["params"]["requestId"],
        world.received("a", "tools/call")[0]["id"]
    );
    client.result("ping", json!({}));
    assert!(client.backlog.iter().all(|frame| frame["id"].is_null()));
}

#[test]
fn a_servers_error_reaches_whoever_can_act_on_it() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (mut client, error) = (world.serve(), json!({"code": 7, "message": "no", "data": {"why": 1}}));
    assert_eq!(
        client.request("tools/call", json!({"name": "a__run", "arguments": {"do": {"error": error}}}))["error"],
        error
    );
    assert_has(refusal(&client.perform(json!({"error": error}))), &["error 7: no", r#"{"why":1}"#]);
    let other_hop =
        json!({"name": "a__run", "arguments": {"do": {"error": {"code": -32020, "message": "header"}}}});
    assert_eq!(client.request("tools/call", other_hop)["error"]["code"], -32603);
    assert_eq!(client.request("tools/call", json!({"name": "a__nope"}))["error"]["code"], -32602);
}

#[test]
fn f9_a_malformed_tool_spoils_nothing() {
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
    let world =
        World::new().one(json!({"tools": tools}), json!({"mode": "all", "servers": {"a": {"prefix": ""}}}));
    let mut client = world.serve();
    let listed = client.result("tools/list", json!({}))["tools"].as_array().unwrap().clone();
    assert_eq!(listed.len(), 303);
    let mended = json!({"name": "loose", "inputSchema": {"properties": {"x": {}}, "type": "object"}});
    assert_eq!(listed[..3], [json!({"name": "bare", "inputSchema": {"type": "object"}}), mended, sound]);
    assert_eq!(report(&client.tool("bare", json!({})))["tool"], "bare");
}

#[test]
fn f10_names_are_legal_distinct_and_route_correctly() {
    let world = World::new();
    let long = "x".repeat(55);
    let servers = [
        ("com.acme/my server", &*long),
        ("天气", &long),
        ("a", "b__c"),
        ("a__b", "c"),
        ("one", "same"),
        ("two", "same"),
        ("bare", "call_tool"),
    ];
    let entries = servers.iter().enumerate().map(|(n, (server, name))| {
        (server.to_string(), world.upstream(&n.to_string(), json!({"tools": [tool(name, "")]})))
    });
    world.configure(entries.collect(), json!({"servers": {"bare": {"prefix": ""}}}));
    let list = || world.start(&["--mode", "all"], LEGACY).greet(json!({})).listed();
    let names = list();
    // The endings are SHA-256(server, NUL, tool), as `sha256sum` gives it.
    let expected = [
        &*format!("com_acme_my___{}_d8c6f1", &long[..24]),
        &format!("{}_a868eb", &long[..38]),
        "a__b__c",
        "a__b__c_a92700",
        "one__same",
        "two__same",
        "call_tool_9b26fd",
    ];
    assert_eq!(names, expected);
    assert_eq!(list(), names);
    let mut client = world.serve();
    for (n, (name, (_, original))) in names.iter().zip(servers).enumerate() {
        assert_eq!(report(&client.call(name, json!({})))["tool"], original);
        assert_eq!(world.received(&n.to_string(), "tools/call").len(), 1);
    }
}

#[test]
fn a_large_result_passes_and_one_past_the_limit_is_refused() {
    for transport in [None, Some("streamable"), Some("json")] {
        let world = World::new();
        let remote = transport.map(|_| world.remote("a", runner(json!({"http": transport}))));
        world.configure(json!({"a": remote.as_ref().map_or_else(|| world.upstream("a", runner(json!({}))), |(_, url)| json!({"url": url}))}), json!({}));
        let mut client = world.serve();
        assert_eq!(text(&client.perform(json!({"bytes": 30_000_000}))).len(), 30_000_000);
        assert_has(refusal(&client.perform(json!({"bytes": 70_000_000}))), &["limit of 64 MiB"]);
        assert_eq!(report(&client.perform(json!({})))["tool"], "run");
    }
}

#[test]
fn bad_input_is_refused_and_the_connection_stays_usable() {
    let world = World::new().one(runner(json!({})), json!({}));
    let mut client = world.serve();
    let request = |id: &str, value: String| {
        format!(r#"{{"jsonrpc":"2.0","id":"{id}","method":"ping","params":{{"a":{value}}}}}"#)
    };
    for (line, id, message) in [
        ("{oops".into(), Value::Null, "key must be a string"),
        (request("deep", "[".repeat(9000) + &"]".repeat(9000)), json!("deep"), "nesting limit"),
        (request("huge", format!("\"{}\"", "x".repeat(65 << 20))), json!("huge"), "limit of 64 MiB"),
    ] {
        client.write(&line);
        assert_has(
            client.wait_for(|frame| frame["id"] == id)["error"]["message"].as_str().unwrap(),
            &[message],
        );
    }
    assert_has(
        refusal(&client.tool("search_tools", json!({"query": "x ".repeat(50_001)}))),
        &["limit of 100000 characters"],
    );

    let calls: Vec<_> =
        (0..1030).map(|_| client.send("tools/call", Client::script(json!({"sleep": 600_000})))).collect();
    assert_has(
        refusal(&client.wait_for(|frame| frame["result"].is_object())["result"]),
        &["limit of 1024 calls in flight"],
    );
    eventually("1024 calls run at once", || world.received("a", "tools/call").len() == 1024);
    calls.iter().for_each(|id| client.notify("notifications/cancelled", json!({"requestId": id})));
    eventually("calls are taken again", || client.perform(json!({}))["isError"].is_null());
}
