//! A server has its host's roots before its first call.

use crate::support::*;

fn roots_of(folder: &str) -> Value {
    json!([{"uri": format!("file:///{folder}")}])
}

/// A world whose catalog is stored, so that the first call starts the server.
fn world(spec: Value, settings: Value) -> World {
    let world = World::new().one(runner(spec), settings);
    world.run(&["status"]);
    world
}

fn with_roots(client: Client) -> Client {
    client.greet(json!({"roots": {"listChanged": true}, "elicitation": {}}))
}

/// Makes a request as a host that works in `folder`, and says yes to any approval.
fn request_in(client: &mut Client, folder: &str, method: &str, mut params: Value) -> Value {
    let answer = |question: &Value| match question["method"].as_str() {
        Some("roots/list") => json!({"roots": roots_of(folder)}),
        _ => json!({"action": "accept", "content": {}}),
    };
    let mut id = client.send(method, params.clone());
    loop {
        let frame = client.wait_for(|frame| frame["id"] == id || frame["method"] == "roots/list");
        if frame["method"].is_string() {
            client.write(&json!({"jsonrpc": "2.0", "id": frame["id"], "result": answer(&frame)}).to_string());
        } else if let Some(questions) = frame["result"]["inputRequests"].as_object() {
            params["inputResponses"] =
                questions.iter().map(|(key, question)| (key, answer(question))).collect();
            params["requestState"] = frame["result"]["requestState"].clone();
            id = client.send(method, params.clone());
        } else {
            return frame["result"].clone();
        }
    }
}

/// What the server reports of a call from a host that works in `folder`.
fn call_in(client: &mut Client, folder: &str) -> Value {
    report(&request_in(client, folder, "tools/call", Client::script(json!({}))))
}

#[test]
fn the_first_call_finds_the_roots_in_place_with_either_revision() {
    for (revision, delay) in [(LEGACY, 0), (LEGACY, 200), (MODERN, 0), (MODERN, 200)] {
        let world = world(json!({"asks_for_roots": delay}), json!({}));
        let mut client = with_roots(world.start(&[], revision));
        let [first, second] = [(); 2].map(|()| call_in(&mut client, "project"));
        assert_eq!(first["roots"], roots_of("project"), "{revision}");
        assert_eq!(second, first);
        client.close();
        assert_eq!([world.received("a", "tools/call").len(), world.audit(&[]).len()], [2, 2]);
    }
}

#[test]
fn a_script_that_starts_the_server_finds_the_roots_in_place() {
    for revision in [LEGACY, MODERN] {
        let world = world(json!({"asks_for_roots": 0}), json!({"scripts": true}));
        let script = json!({"name": "run_script", "arguments": {"code": "return await call('a__run')"}});
        let result = request_in(&mut with_roots(world.start(&[], revision)), "project", "tools/call", script);
        assert_eq!(report(&result)["roots"], roots_of("project"), "{revision}");
    }
}

#[test]
fn a_server_that_asked_when_nobody_was_calling_still_gets_the_roots() {
    let world = world(json!({"asks_for_roots": 0}), json!({}));
    let mut client = with_roots(world.start(&[], MODERN));
    assert_eq!(client.perform(json!({}))["resultType"], "input_required");
    eventually("the server's question is refused", || {
        std::fs::read_to_string(world.path("a.log")).unwrap().contains("Method not found: roots/list")
    });
    assert_eq!(call_in(&mut client, "project")["roots"], roots_of("project"));
    assert_eq!(world.running("a"), 1);
}

#[test]
fn a_change_of_roots_reaches_the_running_server() {
    let world = world(json!({"asks_for_roots": 0}), json!({}));
    let mut client = with_roots(world.start(&[], MODERN));
    let first = call_in(&mut client, "first");
    client.notify("notifications/roots/list_changed", json!({}));
    let second = call_in(&mut client, "second");
    assert_eq!((&second["roots"], &second["pid"]), (&roots_of("second"), &first["pid"]));
}

#[test]
fn http_clients_with_different_roots_never_share_a_server_that_uses_them() {
    for revision in [LEGACY, MODERN] {
        let world = world(json!({"asks_for_roots": 0}), json!({}));
        let (_proxy, url) = world.serve_http(&[]);
        let folders = ["one", "two", "one"];
        let seen = folders.map(|folder| call_in(&mut with_roots(Client::over_http(&url, revision)), folder));
        assert_eq!(
            seen.each_ref().map(|report| report["roots"].clone()),
            folders.map(roots_of),
            "{revision}"
        );
        assert_eq!(seen[0]["pid"], seen[2]["pid"]);
        let rootless = Client::over_http(&url, revision).greet(json!({})).perform(json!({}));
        assert_eq!(report(&rootless)["roots"], Value::Null);
    }
}

#[test]
fn an_approval_and_a_key_survive_the_question_for_roots() {
    let world = world(json!({"asks_for_roots": 0}), json!({"confirmWrites": true}));
    let (_proxy, url) = world.serve_http(&[]);
    let call = json!({"name": "call_tool", "arguments": {"name": "a__run", "idempotency_key": "k"}});
    let result = request_in(&mut with_roots(Client::over_http(&url, MODERN)), "project", "tools/call", call);
    assert_eq!(report(&result)["roots"], roots_of("project"));
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_token_sets_the_roots_of_its_own_instance_and_never_of_a_shared_one() {
    for (instances, expected) in [("shared", Value::Null), ("per-client", roots_of("project"))] {
        let settings = with(two_tokens(), json!({"servers": {"a": {"instances": instances}}}));
        let world = world(json!({"asks_for_roots": 0}), settings);
        let (_proxy, url) = world.serve_http(&[]);
        let mut client = with_roots(Client::over_http(&url, MODERN).bearing("anns"));
        assert_eq!(call_in(&mut client, "project")["roots"], expected);
    }
}

#[test]
fn a_host_is_not_asked_for_roots_that_no_server_wants() {
    let world = world(json!({}), json!({}));
    assert_eq!(report(&with_roots(world.start(&[], MODERN)).perform(json!({})))["tool"], "run");
}

#[test]
fn a_background_script_waits_for_roots_however_late_its_host_asks_after_it() {
    let world = world(json!({"asks_for_roots": 0}), json!({"scripts": true, "callWait": "1s"}));
    let mut client = with_roots(world.start(&[], MODERN));
    let code = "await new Promise(done => setTimeout(done, 1500)); return await call('a__run')";
    let started = client.tool("run_script", json!({"code": code}));
    // A legacy host's time to answer would be over by then.
    std::thread::sleep(std::time::Duration::from_secs(12));
    assert!(world.received("a", "tools/call").is_empty());
    let read = json!({"name": "read_result", "arguments": {"id": handle(&started)}});
    eventually("the script ends with the roots", || {
        text(&request_in(&mut client, "project", "tools/call", read.clone())).contains("file:///project")
    });
}

#[test]
fn windows_that_share_a_token_never_change_each_others_roots() {
    let settings = with(two_tokens(), json!({"servers": {"a": {"instances": "per-client"}}}));
    let world = world(json!({"asks_for_roots": 0}), settings);
    let (_proxy, url) = world.serve_http(&[]);
    let call = |folder| call_in(&mut with_roots(Client::over_http(&url, MODERN).bearing("anns")), folder);
    let [one, two] = ["one", "two"].map(call);
    assert_eq!([&one["roots"], &two["roots"]], [&roots_of("one"), &roots_of("two")]);
    assert_ne!(one["pid"], two["pid"]);
}

#[test]
fn a_server_that_asks_late_gets_the_roots_without_a_restart() {
    let world = world(json!({"asks_for_roots": 1200}), json!({}));
    let mut client = with_roots(world.start(&[], MODERN));
    let first = call_in(&mut client, "project");
    eventually("the server has asked", || {
        std::fs::read_to_string(world.path("a.log")).unwrap().contains("Method not found: roots/list")
    });
    let second = call_in(&mut client, "project");
    assert_eq!((&second["roots"], &second["pid"]), (&roots_of("project"), &first["pid"]));
}
