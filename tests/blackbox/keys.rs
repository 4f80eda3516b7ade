//! Idempotency keys, and what survives a kill.

use crate::support::*;

fn keyed(key: &str, script: Value) -> Value {
    json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"do": script, "key": key}, "idempotency_key": key}})
}

#[test]
fn a_hundred_duplicates_over_two_processes_run_once() {
    let world = World::new().one(runner(json!({})), json!({}));
    let mut clients = [world.serve(), world.serve()];
    let ids: Vec<_> =
        (0..100).map(|n| clients[n % 2].send("tools/call", keyed("k", json!({"sleep": 6000})))).collect();
    let results: Vec<_> =
        ids.iter().enumerate().map(|(n, id)| clients[n % 2].reply(*id)["result"].clone()).collect();
    assert!(
        report(&results[0])["tool"] == "run"
            && results.iter().all(|result| result["content"] == results[0]["content"])
    );
    assert_eq!(results.iter().filter(|result| result["_meta"]["toolsift/reused"] == true).count(), 99);
    assert_has(refusal(&clients[0].result("tools/call", keyed("k", json!({})))), &["other arguments"]);

    drop(clients);
    world.upstream("a", json!({"die_saying": "a repeat needs no server"}));
    assert_eq!(
        world.serve().result("tools/call", keyed("k", json!({"sleep": 6000})))["content"],
        results[0]["content"]
    );
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_key_is_its_tokens_own_and_is_freed_if_nothing_ran() {
    let tokens = with(two_tokens(), json!({"confirm": ["*careful"]}));
    let world = World::new().one(json!({"tools": [tool("run", ""), tool("careful", "")]}), tokens);
    let (_proxy, url) = world.serve_http(&[]);
    let call = |token, name| {
        post(&url, "/v1/call", Some(token), &json!({"calls": [{"name": name}], "idempotency_key": name})).1["results"][0].clone()
    };
    ["anns", "bobs", "anns", "bobs"].into_iter().for_each(|token| drop(report(&call(token, "run"))));
    assert_eq!(world.received("a", "tools/call").len(), 2);

    refusal(&call("anns", "careful"));
    world.approve("y\n");
    refusal(&call("bobs", "careful"));
    assert_eq!(report(&call("anns", "careful")), report(&call("anns", "careful")));
    assert_eq!(world.received("a", "tools/call").len(), 3);
}

#[test]
fn an_unknown_outcome_is_said_and_not_run_again() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (mut client, crash) = (world.serve(), keyed("k", json!({"exit": ""})));
    refusal(&client.result("tools/call", crash.clone()));
    assert_has(refusal(&client.result("tools/call", crash)), &["is unknown"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_kill_at_any_point_gives_no_second_run_and_no_unrecorded_one() {
    let world = World::new().one(runner(json!({})), json!({}));
    let keys = |round: u64| (0..8).map(move |n| (format!("{round}-{n}"), json!({"sleep": 10 * n})));
    let ran = || {
        let calls = world.received("a", "tools/call");
        let key = |call: &Value| Some(call["params"]["arguments"]["key"].as_str()?.to_owned());
        calls.iter().filter_map(key).collect::<Vec<_>>()
    };
    for round in 0..25 {
        let mut client = world.serve();
        client.perform(json!({}));
        let (store, prefix) = (world.store(), format!("{round}-"));
        let rows = |sql| store.query_row(sql, [&prefix], |row| row.get::<_, i64>(0)).unwrap() as u64;
        // Eight rounds each are killed at the nth claim, record and arrival. The last is killed at once.
        let reached = || match round / 8 {
            0 => rows("SELECT count(*) FROM runs WHERE key LIKE ? || '%'"),
            1 => rows(r#"SELECT count(*) FROM audit WHERE arguments LIKE '%"' || ? || '%'"#),
            2 => ran().iter().filter(|key| key.starts_with(&prefix)).count() as u64,
            _ => 8,
        };
        if round == 24 && cfg!(unix) {
            signal(client.process.as_ref().unwrap().0.id(), "-STOP");
        }
        keys(round).for_each(|(key, script)| _ = client.send("tools/call", keyed(&key, script)));
        poll("the point of the kill is reached", std::time::Duration::from_micros(100), || {
            reached() > round % 8
        });
    }
    let recorded: Vec<_> = world.audit(&[]).iter().map(|entry| entry["arguments"]["key"].clone()).collect();
    assert!((1..200).contains(&ran().len()), "the kills did not fall among the calls");
    assert!(ran().iter().all(|key| recorded.contains(&json!(key))));

    let mut client = world.serve();
    let ids: Vec<_> =
        (0..25).flat_map(keys).map(|(key, script)| client.send("tools/call", keyed(&key, script))).collect();
    let replies: Vec<_> = ids.into_iter().map(|id| client.reply(id).to_string()).collect();
    assert!(replies.iter().any(|reply| reply.contains("is unknown")), "no kill fell inside a call");
    assert_eq!(ran().len(), ran().into_iter().collect::<std::collections::HashSet<_>>().len());
}

#[test]
fn a_key_never_replays_the_result_of_another_server_with_the_same_name() {
    let world = World::new().one(runner(json!({})), json!({}));
    report(&world.serve().result("tools/call", keyed("k", json!({}))));
    world.configure(json!({"a": world.upstream("other", runner(json!({})))}), json!({}));
    assert_has(refusal(&world.serve().result("tools/call", keyed("k", json!({})))), &["another tool"]);
}

#[test]
fn a_blank_key_is_no_key() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let body = json!({"calls": [{"name": "a__run"}, {"name": "a__run"}], "idempotency_key": ""});
    assert_eq!([(); 2].map(|()| post(&url, "/v1/call", None, &body).0), [200; 2]);
    assert_eq!(world.received("a", "tools/call").len(), 4);
}

#[test]
fn a_key_outlives_a_new_file_that_its_entry_names() {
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
fn g4_a_call_that_is_cancelled_while_its_key_is_claimed_can_be_retried() {
    let world = World::new().one(runner(json!({})), json!({}));
    let mut client = world.serve();
    client.perform(json!({}));
    eventually("the first call is recorded", || world.rows("audit WHERE outcome = 'ok'") == 1);
    let store = world.store();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let id = client.send("tools/call", keyed("k", json!({})));
    // Nothing outside shows that the claim waits for the lock. These give it the time.
    (0..50).for_each(|_| drop(client.result("ping", json!({}))));
    client.notify("notifications/cancelled", json!({"requestId": id}));
    client.result("ping", json!({}));
    store.execute_batch("COMMIT").unwrap();
    report(&client.result("tools/call", keyed("k", json!({}))));
    assert_eq!(world.received("a", "tools/call").len(), 2);
}

#[test]
fn r11_a_batch_takes_the_longest_key() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let body = json!({"calls": [{"name": "a__run"}, {"name": "a__run"}], "idempotency_key": "k".repeat(256)});
    for _ in 0..2 {
        report(&post(&url, "/v1/call", None, &body).1["results"][1]);
    }
    assert_eq!(world.received("a", "tools/call").len(), 2);
}
