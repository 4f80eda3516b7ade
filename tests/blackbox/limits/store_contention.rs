//! toolsift stays responsive while other processes use or lock the store.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn searches_do_not_wait_for_a_locked_store() {
    let tokens = json!({"ann": {"token": "anns", "rateLimit": "9/h"}});
    let world =
        World::with_memory_cap().with_upstream(runner(json!({})), json!({"http": {"tokens": tokens}}));
    let (_proxy, url) = world.serve_http(&[]);
    let select = |_| post(&url, "/v1/select", Some("anns"), &json!({"query": "script"})).0;
    assert_eq!(select(0), 200);
    let store = world.store();
    let began = Instant::now();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(Vec::from_iter((0..9).map(select)), [200, 200, 200, 200, 200, 200, 200, 200, 429]);
    // Had any search waited for the store's lock, that wait alone would have taken five seconds.
    assert!(began.elapsed() < Duration::from_secs(5));
}

#[test]
fn calls_that_wait_for_the_store_leave_threads_for_searches() {
    let mut world = World::with_memory_cap().with_upstream(runner(json!({})), json!({}));
    world.limits = "ulimit -S -d 409600;".into();
    let mut client = world.serve();
    client.perform(json!({}));
    let store = world.store();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    for key in 0..1000 {
        let arguments = json!({"name": "a__run", "idempotency_key": key.to_string()});
        client.send("tools/call", json!({"name": "call_tool", "arguments": arguments}));
    }
    assert_eq!(client.found_tools("script"), ["a__run"]);
    assert_eq!(client.backlog.len(), 0, "calls had to give up before the search was answered");
}

#[test]
fn processes_share_a_store_even_if_one_is_killed() {
    let tools: Vec<_> = (0..4).map(|n| tool(&format!("t{n}"), "Handles a request")).collect();
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    std::thread::scope(|scope| {
        for n in 0..4 {
            let world = &world;
            scope.spawn(move || {
                let mut client = world.serve();
                for round in 0..10 {
                    client.search(&format!("request {round}"));
                    assert_eq!(report(&client.call(&format!("a__t{n}"), json!({})))["tool"], format!("t{n}"));
                }
                // The first client is dropped without `close`, which kills its proxy during the last write to
                // the store.
                if n > 0 {
                    client.close();
                }
            });
        }
    });
    let learned = |name| world.run(&["learned", "--json", name]).json()["queries"].as_array().unwrap().len();
    assert_eq!(["a__t1", "a__t2", "a__t3"].map(learned), [10; 3]);
    assert!(learned("a__t0") > 0 && !world.stderr().contains("could not"));
}
