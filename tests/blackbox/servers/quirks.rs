//! Upstreams with the quirks of real deployments: load balancers, lost sessions, compression and ignored
//! pings.

use crate::support::*;

#[test]
fn a_load_balancers_cookie_is_sent_back() {
    let world = World::new();
    let (_remote, url) = world.remote("a", runner(json!({"http": "streamable", "sticky": true})));
    world.configure(json!({"a": {"url": url}}), json!({}));
    report(&world.serve().perform(json!({})));
}

#[test]
fn a_local_server_that_ignores_pings_is_not_restarted() {
    let settings = json!({"servers": {"a": {"healthInterval": "500ms"}}});
    let world = World::new().with_upstream(runner(json!({"ignores_ping": true})), settings);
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
        // The first call fails, unless a background listing has already noticed that the session is lost.
        let has_run = client.call("a__run", json!({"which": "first"}))["isError"] != true;
        report(&client.call("a__run", json!({"which": "later"})));
        let calls = world.received("a", "tools/call");
        let arrived: Vec<_> = calls[1..].iter().map(|call| &call["params"]["arguments"]["which"]).collect();
        assert_eq!(arrived, if has_run { vec!["first", "later"] } else { vec!["later"] }, "{status}");
    }
}

#[test]
fn a_temporary_503_does_not_end_the_session() {
    let world = World::new();
    let (_remote, url) = world.remote("a", runner(json!({"http": "json"})));
    world.configure(json!({"a": {"url": url}}), json!({}));
    let mut client = world.serve();
    error_text(&client.perform(json!({"status": 503, "body": "busy"})));
    let sessions = world.received("a", "initialize").len();
    report(&client.perform(json!({})));
    assert_eq!(world.received("a", "initialize").len(), sessions);
}

/// Starts a mock server that compresses every reply, whatever the request accepts. Its tool returns a text
/// whose length is the argument `bytes`.
fn compressing_server() -> (tokio::runtime::Runtime, String) {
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
    let world = World::new();
    let (_server, origin) = compressing_server();
    world.configure(json!({"a": {"url": format!("{origin}/mcp")}}), json!({}));
    let mut client = world.serve();
    assert_eq!(text(&client.call("a__run", json!({"bytes": 3}))), "aaa");
    assert_has(error_text(&client.call("a__run", json!({"bytes": 65 << 20}))), &["limit of 64 MiB"]);
}
