//! Idempotency keys: calls with the same key run once, across processes and crashes.

use crate::{
    servers::{configure_db, similar_entries},
    support::*,
};

/// Returns the params of a call of `a__run` that has the idempotency key `key` and runs `steps`. The key is
/// also an argument, so that it shows in the upstream's log.
fn keyed_params(key: &str, steps: Value) -> Value {
    json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"do": steps, "key": key}, "idempotency_key": key}})
}

/// Calls the tool `name` through the sidecar, with the name as the idempotency key, and returns the result.
fn call_as(url: &str, token: &str, name: &str) -> Value {
    let body = json!({"calls": [{"name": name}], "idempotency_key": name});
    post(url, "/v1/call", Some(token), &body).1["results"][0].take()
}

/// Runs toolsift in one of the world's folders, which is created if needed, and returns the JSON output.
fn run_in(world: &World, folder: &str, args: &[&str]) -> Value {
    std::fs::create_dir_all(world.path(folder)).unwrap();
    CommandOutput::capture(world.command(args).current_dir(world.path(folder))).json()
}

#[test]
fn a_hundred_duplicates_across_two_processes_run_once() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut clients = [world.serve(), world.serve()];
    let ids: Vec<_> = (0..100)
        .map(|n| clients[n % 2].send("tools/call", keyed_params("k", json!({"sleep": 6000}))))
        .collect();
    let results: Vec<_> =
        ids.iter().enumerate().map(|(n, id)| clients[n % 2].reply(*id)["result"].clone()).collect();
    assert!(
        report(&results[0])["tool"] == "run"
            && results.iter().all(|result| result["content"] == results[0]["content"])
    );
    assert_eq!(results.iter().filter(|result| result["_meta"]["toolsift/reused"] == true).count(), 99);
    assert_has(
        error_text(&clients[0].result("tools/call", keyed_params("k", json!({})))),
        &["other arguments"],
    );

    drop(clients);
    world.upstream("a", json!({"die_saying": "a repeat needs no server"}));
    assert_eq!(
        world.serve().result("tools/call", keyed_params("k", json!({"sleep": 6000})))["content"],
        results[0]["content"]
    );
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn each_access_token_has_its_own_keys() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let call = |token, name| call_as(&url, token, name);
    for token in ["anns", "bobs", "anns", "bobs"] {
        report(&call(token, "run"));
    }
    assert_eq!(world.received("a", "tools/call").len(), 2);
}

#[test]
fn a_key_is_freed_if_its_call_did_not_run() {
    let settings = with(two_tokens(), json!({"confirm": ["*careful"]}));
    let world =
        World::new().with_upstream(json!({"tools": [tool("run", ""), tool("careful", "")]}), settings);
    let (_proxy, url) = world.serve_http(&[]);
    let call = |token, name| call_as(&url, token, name);
    error_text(&call("anns", "careful"));
    world.approve("y\n");
    error_text(&call("bobs", "careful"));
    assert_eq!(report(&call("anns", "careful")), report(&call("anns", "careful")));
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_call_with_an_unknown_outcome_is_not_run_again() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    let crash = keyed_params("k", json!({"exit": ""}));
    error_text(&client.result("tools/call", crash.clone()));
    assert_has(error_text(&client.result("tools/call", crash)), &["is unknown"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_kill_at_any_point_causes_no_second_run_and_no_unrecorded_run() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let keys = |round: u64| (0..8).map(move |n| (format!("{round}-{n}"), json!({"sleep": 10 * n})));
    let ran = || {
        let calls = world.received("a", "tools/call");
        let key = |call: &Value| Some(call["params"]["arguments"]["key"].as_str()?.to_owned());
        calls.iter().filter_map(key).collect::<Vec<_>>()
    };
    for round in 0..25 {
        let mut client = world.serve();
        client.perform(json!({}));
        let store = world.store();
        let prefix = format!("{round}-");
        let rows = |sql| store.query_row(sql, [&prefix], |row| row.get::<_, i64>(0)).unwrap() as u64;
        // Rounds 0 to 7 kill the proxy once enough keys are claimed, 8 to 15 once enough calls are in the
        // audit log, and 16 to 23 once enough calls have reached the server. The last round kills the proxy
        // at once.
        let reached = || match round / 8 {
            0 => rows("SELECT count(*) FROM runs WHERE key LIKE ? || '%'"),
            1 => rows(r#"SELECT count(*) FROM audit WHERE arguments LIKE '%"' || ? || '%'"#),
            2 => ran().iter().filter(|key| key.starts_with(&prefix)).count() as u64,
            _ => 8,
        };
        if round == 24 && cfg!(unix) {
            signal(client.process.as_ref().unwrap().0.id(), "-STOP");
        }
        for (key, script) in keys(round) {
            client.send("tools/call", keyed_params(&key, script));
        }
        poll("the point of the kill is reached", std::time::Duration::from_micros(100), || {
            reached() > round % 8
        });
    }
    let recorded: Vec<_> = world.audit(&[]).iter().map(|entry| entry["arguments"]["key"].clone()).collect();
    assert!((1..200).contains(&ran().len()), "the kills did not fall among the calls");
    assert!(ran().iter().all(|key| recorded.contains(&json!(key))));

    let mut client = world.serve();
    let ids: Vec<_> = (0..25)
        .flat_map(keys)
        .map(|(key, script)| client.send("tools/call", keyed_params(&key, script)))
        .collect();
    let replies: Vec<_> = ids.into_iter().map(|id| client.reply(id).to_string()).collect();
    assert!(replies.iter().any(|reply| reply.contains("is unknown")), "no kill fell inside a call");
    assert_eq!(ran().len(), ran().into_iter().collect::<std::collections::HashSet<_>>().len());
}

#[test]
fn an_empty_key_counts_as_no_key() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let body = json!({"calls": [{"name": "a__run"}, {"name": "a__run"}], "idempotency_key": ""});
    assert_eq!([(); 2].map(|()| post(&url, "/v1/call", None, &body).0), [200; 2]);
    assert_eq!(world.received("a", "tools/call").len(), 4);
}

#[test]
fn a_batch_accepts_a_key_of_the_maximum_length() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let body = json!({"calls": [{"name": "a__run"}, {"name": "a__run"}], "idempotency_key": "k".repeat(256)});
    for _ in 0..2 {
        report(&post(&url, "/v1/call", None, &body).1["results"][1]);
    }
    assert_eq!(world.received("a", "tools/call").len(), 2);
}

#[test]
fn a_call_that_is_cancelled_while_its_key_is_claimed_can_be_retried() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    client.perform(json!({}));
    eventually("the first call is recorded", || world.count_rows("audit WHERE outcome = 'ok'") == 1);
    let store = world.store();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let id = client.send("tools/call", keyed_params("k", json!({})));
    // A client cannot see when the key's claim starts to wait for the lock, so these pings give it time to.
    for _ in 0..50 {
        client.result("ping", json!({}));
    }
    client.notify("notifications/cancelled", json!({"requestId": id}));
    client.result("ping", json!({}));
    store.execute_batch("COMMIT").unwrap();
    report(&client.result("tools/call", keyed_params("k", json!({}))));
    assert_eq!(world.received("a", "tools/call").len(), 2);
}

#[test]
fn a_key_never_replays_the_result_of_another_server_with_the_same_name() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    report(&world.serve().result("tools/call", keyed_params("k", json!({}))));
    world.configure(json!({"a": world.upstream("other", runner(json!({})))}), json!({}));
    assert_has(
        error_text(&world.serve().result("tools/call", keyed_params("k", json!({})))),
        &["another tool"],
    );
}

#[test]
fn a_key_stays_valid_when_a_file_that_the_entry_names_is_created() {
    let world = World::new();
    let mut entry = world.upstream("a", runner(json!({})));
    entry["args"].as_array_mut().unwrap().push("app.db".into());
    world.configure(json!({"a": entry}), json!({}));
    let result = || report(&world.run(&["call", "a__run", "--idempotency-key", "k"]).json());
    let first = result();
    world.write("app.db", "");
    assert_eq!(result(), first);
}

#[test]
fn a_key_neither_runs_nor_replays_under_a_slightly_different_entry() {
    for [first, second] in similar_entries() {
        let world = World::new();
        let call = |entry: &Value| {
            configure_db(&world, entry.clone(), json!({}));
            world.run(&["call", "db__run", "--idempotency-key", "k"]).json()
        };
        let result = call(&first);
        assert_has(error_text(&call(&second)), &["entry changed", "did not run"]);
        assert_eq!(report(&call(&first)), report(&result));
        assert_eq!(world.received("db", "tools/call").len(), 1);
    }
}

#[test]
fn the_same_entry_in_another_working_folder_counts_as_another_server() {
    let world = World::new();
    let call = |folder, key| run_in(&world, folder, &["call", "db__run", "--idempotency-key", key]);
    configure_db(&world, json!({}), json!({}));
    report(&call("one", "k"));
    assert_has(error_text(&call("two", "k")), &["another project's folder"]);

    configure_db(&world, json!({"cwd": world.path("one")}), json!({}));
    assert_eq!(report(&call("one", "fixed")), report(&call("two", "fixed")));
    assert_eq!(world.received("db", "tools/call").len(), 2);
}
