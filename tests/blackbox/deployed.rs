//! Upstreams as they are really deployed and written.

use crate::support::*;

#[test]
fn u1_a_load_balancers_cookie_is_sent_back() {
    let world = World::new();
    let (_remote, url) = world.remote("a", runner(json!({"http": "streamable", "sticky": true})));
    world.configure(json!({"a": {"url": url}}), json!({}));
    report(&world.serve().perform(json!({})));
}

#[test]
fn u2_a_search_that_finds_nothing_has_the_stored_lists_checked() {
    let world = World::new();
    let offer =
        |tool| world.configure(json!({"a": world.upstream("a", json!({"tools": [tool]}))}), json!({}));
    offer(tool("send_email", "Sends an email"));
    world.run(&["status"]);
    offer(tool("translate", "Translates a paragraph"));
    let mut client = world.serve();
    assert_eq!(client.found("translate a paragraph"), ["a__translate"]);
    client.search("nothing of the kind");
    assert_eq!(world.received("a", "started").len(), 2);
}

#[test]
fn a_child_that_ignores_ping_keeps_its_state() {
    let settings = json!({"servers": {"a": {"healthInterval": "500ms"}}});
    let world = World::new().one(runner(json!({"ignores_ping": true})), settings);
    let mut client = world.serve();
    client.perform(json!({"remember": 7}));
    eventually("it has been checked three times", || world.received("a", "ping").len() >= 3);
    assert_eq!(report(&client.perform(json!({})))["memory"], 7);
}

#[test]
fn a_later_call_opens_a_new_session_however_the_old_one_is_refused() {
    for status in [503, 500, 200] {
        let world = World::new();
        let (_remote, url) =
            world.remote("a", runner(json!({"http": "json", "lost_session_status": status})));
        world.configure(json!({"a": {"url": url}}), json!({}));
        let mut client = world.serve();
        client.perform(json!({"lose_session": true}));
        // This call fails, unless a background listing has found the loss before it.
        let has_run = client.call("a__run", json!({"which": "first"}))["isError"] != true;
        report(&client.call("a__run", json!({"which": "later"})));
        let calls = world.received("a", "tools/call");
        let arrived: Vec<_> = calls[1..].iter().map(|call| &call["params"]["arguments"]["which"]).collect();
        assert_eq!(arrived, if has_run { vec!["first", "later"] } else { vec!["later"] }, "{status}");
    }
}

#[test]
fn a_passing_503_costs_no_session() {
    let world = World::new();
    let (_remote, url) = world.remote("a", runner(json!({"http": "json"})));
    world.configure(json!({"a": {"url": url}}), json!({}));
    let mut client = world.serve();
    refusal(&client.perform(json!({"status": 503, "body": "busy"})));
    let sessions = world.received("a", "initialize").len();
    report(&client.perform(json!({})));
    assert_eq!(world.received("a", "initialize").len(), sessions);
}

/// A server that compresses every reply, whatever it is asked for. A call gives so many `bytes`.
fn compressing() -> (tokio::runtime::Runtime, String) {
    let answer = async |axum::Json(message): axum::Json<Value>| {
        let result = match message["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": LEGACY, "capabilities": {"tools": {}}}),
            Some("tools/call") => text_result("TEXT"),
            _ => json!({"tools": [tool("run", "")]}),
        };
        let text = "a".repeat(message["params"]["arguments"]["bytes"].as_u64().unwrap_or(0) as usize);
        let reply = json!({"jsonrpc": "2.0", "id": message["id"], "result": result})
            .to_string()
            .replace("TEXT", &text);
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, reply.as_bytes()).unwrap();
        ([("content-type", "application/json"), ("content-encoding", "gzip")], encoder.finish().unwrap())
    };
    mock(axum::Router::new().route("/mcp", axum::routing::post(answer)))
}

#[test]
fn a_compressed_reply_is_read_within_the_size_limit() {
    let (world, (_server, origin)) = (World::new(), compressing());
    world.configure(json!({"a": {"url": format!("{origin}/mcp")}}), json!({}));
    let mut client = world.serve();
    assert_eq!(text(&client.call("a__run", json!({"bytes": 3}))), "aaa");
    assert_has(refusal(&client.call("a__run", json!({"bytes": 65 << 20}))), &["limit of 64 MiB"]);
}

#[test]
fn a_stored_catalog_is_checked_soon_after_start() {
    let world =
        World::new().one(json!({"tools": [tool("send_mail", ""), tool("gone", "")]}), json!({"mode": "all"}));
    world.run(&["status"]);
    world.upstream("a", json!({"tools": [tool("send_mail", ""), tool("send_mail_later", "")]}));
    let mut client = world.serve();
    eventually("the list is the server's own", || client.listed() == ["a__send_mail", "a__send_mail_later"]);
    eventually("the server has stopped again", || world.running("a") == 0);
}

#[test]
fn a_catalog_that_was_stored_for_another_host_offers_only_what_this_one_can_call() {
    let world =
        World::new().one(runner(json!({"asking_tools": [tool("interview", "")]})), json!({"mode": "all"}));
    let mut asking = world.start(&[], LEGACY).greet(json!({"elicitation": {}}));
    eventually("its tool is listed", || asking.listed() == ["a__run", "a__interview"]);
    asking.close();
    assert_eq!(world.serve().listed(), ["a__run"]);
}
