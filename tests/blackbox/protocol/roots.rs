//! A server that uses roots has the host's roots before it gets its first call.

use crate::support::*;

fn roots_of(folder: &str) -> Value {
    json!([{"uri": format!("file:///{folder}")}])
}

/// Returns a world whose catalog is already stored, so that the server starts only with the first call.
fn world_with_stored_catalog(spec: Value, settings: Value) -> World {
    let world = World::new().with_upstream(runner(spec), settings);
    world.run(&["status"]);
    world
}

/// Does the handshake as a client that supports roots and elicitation.
fn connect_with_roots(client: Client) -> Client {
    client.handshake(json!({"roots": {"listChanged": true}, "elicitation": {}}))
}

/// Makes a request as a host whose only root is `folder` and which approves everything. Returns the result.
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

/// Calls `a__run` as a host whose only root is `folder`, and returns the upstream's report of the call.
fn call_in(client: &mut Client, folder: &str) -> Value {
    report(&request_in(client, folder, "tools/call", Client::perform_params(json!({}))))
}

#[test]
fn the_server_has_the_roots_before_the_first_call_on_either_protocol() {
    for (revision, delay) in [(LEGACY, 0), (LEGACY, 200), (MODERN, 0), (MODERN, 200)] {
        let world = world_with_stored_catalog(json!({"asks_for_roots": delay}), json!({}));
        let mut client = connect_with_roots(world.start(&[], revision));
        let [first, second] = [(); 2].map(|()| call_in(&mut client, "project"));
        assert_eq!(first["roots"], roots_of("project"), "{revision}");
        assert_eq!(second, first);
        client.close();
        assert_eq!([world.received("a", "tools/call").len(), world.audit(&[]).len()], [2, 2]);
    }
}

#[test]
fn the_server_has_the_roots_before_a_scripts_first_call() {
    for revision in [LEGACY, MODERN] {
        let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({"scripts": true}));
        let script = json!({"name": "run_script", "arguments": {"code": "return await call('a__run')"}});
        let result =
            request_in(&mut connect_with_roots(world.start(&[], revision)), "project", "tools/call", script);
        assert_eq!(report(&result)["roots"], roots_of("project"), "{revision}");
    }
}

#[test]
fn a_server_that_asked_when_nobody_was_calling_still_gets_the_roots() {
    let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({}));
    let mut client = connect_with_roots(world.start(&[], MODERN));
    assert_eq!(client.perform(json!({}))["resultType"], "input_required");
    eventually("the server's question is refused", || {
        std::fs::read_to_string(world.path("a.log")).unwrap().contains("Method not found: roots/list")
    });
    assert_eq!(call_in(&mut client, "project")["roots"], roots_of("project"));
    assert_eq!(world.count_running("a"), 1);
}

#[test]
fn a_server_that_asks_late_gets_the_roots_without_a_restart() {
    let world = world_with_stored_catalog(json!({"asks_for_roots": 1200}), json!({}));
    let mut client = connect_with_roots(world.start(&[], MODERN));
    let first = call_in(&mut client, "project");
    eventually("the server has asked", || {
        std::fs::read_to_string(world.path("a.log")).unwrap().contains("Method not found: roots/list")
    });
    let second = call_in(&mut client, "project");
    assert_eq!((&second["roots"], &second["pid"]), (&roots_of("project"), &first["pid"]));
}

#[test]
fn a_change_of_roots_reaches_the_running_server() {
    let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({}));
    let mut client = connect_with_roots(world.start(&[], MODERN));
    let first = call_in(&mut client, "first");
    client.notify("notifications/roots/list_changed", json!({}));
    let second = call_in(&mut client, "second");
    assert_eq!((&second["roots"], &second["pid"]), (&roots_of("second"), &first["pid"]));
}

#[test]
fn http_clients_with_different_roots_never_share_a_server_that_uses_them() {
    for revision in [LEGACY, MODERN] {
        let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({}));
        let (_proxy, url) = world.serve_http(&[]);
        let folders = ["one", "two", "one"];
        let seen =
            folders.map(|folder| call_in(&mut connect_with_roots(Client::over_http(&url, revision)), folder));
        assert_eq!(
            seen.each_ref().map(|report| report["roots"].clone()),
            folders.map(roots_of),
            "{revision}"
        );
        assert_eq!(seen[0]["pid"], seen[2]["pid"]);
        let rootless = Client::over_http(&url, revision).handshake(json!({})).perform(json!({}));
        assert_eq!(report(&rootless)["roots"], Value::Null);
    }
}

#[test]
fn an_approval_and_an_idempotency_key_survive_the_request_for_roots() {
    let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({"confirmWrites": true}));
    let (_proxy, url) = world.serve_http(&[]);
    let call = json!({"name": "call_tool", "arguments": {"name": "a__run", "idempotency_key": "k"}});
    let result =
        request_in(&mut connect_with_roots(Client::over_http(&url, MODERN)), "project", "tools/call", call);
    assert_eq!(report(&result)["roots"], roots_of("project"));
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_token_sets_the_roots_of_its_own_instance_and_never_of_a_shared_one() {
    for (instances, expected) in [("shared", Value::Null), ("per-client", roots_of("project"))] {
        let settings = with(two_tokens(), json!({"servers": {"a": {"instances": instances}}}));
        let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), settings);
        let (_proxy, url) = world.serve_http(&[]);
        let mut client = connect_with_roots(Client::over_http(&url, MODERN).with_token("anns"));
        assert_eq!(call_in(&mut client, "project")["roots"], expected);
    }
}

#[test]
fn clients_that_share_a_token_never_change_each_others_roots() {
    let settings = with(two_tokens(), json!({"servers": {"a": {"instances": "per-client"}}}));
    let world = world_with_stored_catalog(json!({"asks_for_roots": 0}), settings);
    let (_proxy, url) = world.serve_http(&[]);
    let call =
        |folder| call_in(&mut connect_with_roots(Client::over_http(&url, MODERN).with_token("anns")), folder);
    let [one, two] = ["one", "two"].map(call);
    assert_eq!([&one["roots"], &two["roots"]], [&roots_of("one"), &roots_of("two")]);
    assert_ne!(one["pid"], two["pid"]);
}

#[test]
fn a_host_is_not_asked_for_roots_that_no_server_wants() {
    let world = world_with_stored_catalog(json!({}), json!({}));
    assert_eq!(report(&connect_with_roots(world.start(&[], MODERN)).perform(json!({})))["tool"], "run");
}

#[test]
fn a_background_script_waits_for_roots_however_late_the_host_reads_its_job() {
    let world =
        world_with_stored_catalog(json!({"asks_for_roots": 0}), json!({"scripts": true, "callWait": "1s"}));
    let mut client = connect_with_roots(world.start(&[], MODERN));
    let code = "await new Promise(done => setTimeout(done, 1500)); return await call('a__run')";
    let started = client.tool("run_script", json!({"code": code}));
    // The sleep is longer than the time that a host on an older protocol gets to answer `roots/list`.
    std::thread::sleep(std::time::Duration::from_secs(12));
    assert!(world.received("a", "tools/call").is_empty());
    let read = json!({"name": "read_result", "arguments": {"id": result_id(&started)}});
    eventually("the script ends with the roots", || {
        text(&request_in(&mut client, "project", "tools/call", read.clone())).contains("file:///project")
    });
}
