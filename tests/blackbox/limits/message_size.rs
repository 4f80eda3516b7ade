//! Limits on the size of requests and results.

use std::{io::Write, net::TcpStream};

use crate::support::*;

/// Returns a memory-capped world with two tokens. The token `anns` may make one request an hour.
fn world_with_rate_limit() -> World {
    let tokens = json!({"ann": {"token": "anns", "rateLimit": "1/h"}, "bob": {"token": "bobs"}});
    World::with_memory_cap().with_upstream(runner(json!({})), json!({"http": {"tokens": tokens}}))
}

/// Posts `body` to a route beside `url`, and returns the response's status followed by its text.
fn post_text(url: &str, token: &str, route: &str, body: String) -> String {
    let request =
        http().post(url.replace("/mcp", route)).bearer_auth(token).header("content-type", "application/json");
    let response = request.body(body).send().unwrap();
    format!("{} {}", response.status(), response.text().unwrap())
}

/// Returns the JSON text of an array with `count + 1` ones.
fn ones(count: usize) -> String {
    format!("[{}1]", "1,".repeat(count))
}

#[test]
fn the_token_and_its_rate_are_checked_before_the_body_is_parsed() {
    let world = world_with_rate_limit();
    let (_proxy, url) = world.serve_http(&[]);
    let send = |token, route, body| post_text(&url, token, route, body);
    assert_has(&send("anns", "/v1/select", json!({"query": "script"}).to_string()), &["200 OK"]);
    for route in ["/mcp", "/v1/select", "/v1/call"] {
        assert_has(&send("anns", route, ones(30_000_000)), &["429"]);
    }
    assert_has(&send("nobodys", "/mcp", "not even JSON".into()), &["401"]);
}

#[test]
fn a_body_with_too_many_items_is_refused_before_it_is_parsed() {
    let world = world_with_rate_limit();
    let (_proxy, url) = world.serve_http(&[]);
    let send = |token, route, body| post_text(&url, token, route, body);
    assert_has(&send("bobs", "/mcp", ones(1_000_000)), &["400", "limit of 1024 messages"]);
    assert_has(
        &send("bobs", "/v1/call", format!(r#"{{"calls": {}}}"#, ones(1_000_000))),
        &["400", "limit of 256 calls"],
    );
    assert_has(
        &send("bobs", "/v1/select", format!(r#"{{"messages": {}}}"#, ones(1_000_000))),
        &["400", "limit of 200000 values"],
    );
}

#[test]
fn a_tokens_request_bodies_share_one_limit_across_its_connections() {
    let mut world = World::with_memory_cap().with_upstream(runner(json!({})), two_tokens());
    world.limits = "ulimit -S -d 512000;".into();
    let (_proxy, url) = world.serve_http(&[]);
    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let body = vec![b' '; 60 << 20];
    let all_but_one_byte = |_| {
        let mut stream = TcpStream::connect(address).unwrap();
        let headers = "Host: localhost\r\nAuthorization: Bearer anns\r\nContent-Type: application/json";
        write!(stream, "POST /mcp HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len() + 1)
            .unwrap();
        stream.write_all(&body).unwrap();
        stream
    };
    let unfinished: Vec<_> = (0..12).map(all_but_one_byte).collect();
    let long = json!({"messages": [{"role": "assistant", "content": "x".repeat(100_000)}, {"role": "user", "content": "script"}]});
    let select = |token| post(&url, "/v1/select", Some(token), &long);
    assert_has(&select("anns").1.to_string(), &["limit of 256 MiB"]);
    assert_eq!(select("bobs").0, 200);
    drop(unfinished);
    eventually("the token's memory is released", || select("anns").0 == 200);
}

#[test]
fn the_messages_of_a_batch_share_one_limit_on_values() {
    let world = World::with_memory_cap().with_upstream(runner(json!({})), json!({}));
    let ping = |id| {
        json!({"jsonrpc": "2.0", "id": id, "method": "ping", "params": {"z": vec![0; 190_000]}}).to_string()
    };
    let mut client = world.serve();
    client.write(&format!("[{}]", Vec::from_iter((100..125).map(ping)).join(",")));
    let replies = client.wait_for(Value::is_array);
    assert_eq!(replies.as_array().unwrap().len(), 25);
    assert_has(&replies.to_string(), &["limit of 200000 values", r#""result":{}"#]);
}

#[test]
fn a_bad_frame_is_refused_and_the_connection_stays_usable() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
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
    assert_eq!(report(&client.perform(json!({})))["tool"], "run");
}

#[test]
fn a_query_that_is_too_long_is_refused() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    assert_has(
        error_text(&client.tool("search_tools", json!({"query": "x ".repeat(50_001)}))),
        &["limit of 100000 characters"],
    );
}

#[test]
fn a_result_is_refused_only_above_64_mib() {
    for transport in [None, Some("streamable"), Some("json")] {
        let world = World::new();
        let remote = transport.map(|_| world.remote("a", runner(json!({"http": transport}))));
        let entry = match &remote {
            Some((_, url)) => json!({"url": url}),
            None => world.upstream("a", runner(json!({}))),
        };
        world.configure(json!({"a": entry}), json!({}));
        let mut client = world.serve();
        assert_eq!(text(&client.perform(json!({"bytes": 30_000_000}))).len(), 30_000_000);
        assert_has(error_text(&client.perform(json!({"bytes": 70_000_000}))), &["limit of 64 MiB"]);
        assert_eq!(report(&client.perform(json!({})))["tool"], "run");
    }
}
