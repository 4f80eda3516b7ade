//! Servers that crash, freeze, restart or print junk.

use crate::support::*;

#[cfg(unix)]
fn world_with_health_checks() -> World {
    World::new().with_upstream(runner(json!({})), json!({"servers": {"a": {"healthInterval": "1s"}}}))
}

#[test]
fn junk_on_stdout_is_skipped() {
    let world = World::new().with_upstream(runner(json!({"noisy": true})), json!({}));
    let mut client = world.serve();
    for n in 0..3 {
        assert_eq!(report(&client.call("a__run", json!({"n": n})))["arguments"]["n"], n);
    }
    assert_eq!(world.received("a", "started").len(), 1);
}

#[test]
fn a_crash_fails_the_running_call_without_repeating_it() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    for round in 1..=3 {
        assert_has(
            error_text(&client.perform(json!({"exit": "out of cheese"}))),
            &["out of cheese", ": 9)", "not repeated"],
        );
        assert_eq!(report(&client.perform(json!({})))["tool"], "run");
        assert_eq!(world.received("a", "tools/call").len(), 2 * round);
    }
}

#[test]
fn a_server_that_died_between_calls_is_restarted_without_an_error() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    for _ in 0..3 {
        let pid = report(&client.perform(json!({})))["pid"].clone();
        signal(&pid, "-KILL");
        eventually("the server is dead", || !is_alive(&pid));
    }
    assert_eq!(world.received("a", "tools/call").len(), 3);
}

#[test]
fn a_server_that_keeps_failing_fails_fast_with_its_reason() {
    let world = World::new().with_upstream(json!({"die_saying": "no licence"}), json!({}));
    let mut client = world.serve();
    eventually("toolsift backs off", || {
        let result = client.call("a__run", json!({}));
        assert_has(error_text(&result), &["no licence", "Nothing ran"]);
        text(&result).contains("keeps failing")
    });
    world.upstream("a", runner(json!({})));
    eventually("the server recovers", || client.call("a__run", json!({}))["isError"].is_null());
}

#[test]
fn a_failed_start_is_forgotten_once_a_retry_works() {
    let world = World::new().with_upstream(json!({"die_saying": "the database is not up yet"}), json!({}));
    let mut client = world.serve();
    assert_has(&client.search("script"), &["not up yet"]);
    world.upstream("a", runner(json!({})));
    eventually("the retry lists its tool", || client.found_tools("script") == ["a__run"]);
    eventually("the server is stopped as idle", || world.count_running("a") == 0);
    let reply = client.search("script");
    assert!(!reply.contains("failed") && !reply.contains("not up yet"), "{reply}");
}

#[test]
#[cfg(unix)]
fn a_server_that_is_busy_with_a_call_is_not_restarted() {
    let world = world_with_health_checks();
    let mut client = world.serve();
    let pid = report(&client.perform(json!({"block": 4000})))["pid"].clone();
    assert_eq!(report(&client.perform(json!({})))["pid"], pid);
}

#[test]
#[cfg(unix)]
fn a_frozen_server_is_replaced() {
    let world = world_with_health_checks();
    let mut client = world.serve();
    let pid = report(&client.perform(json!({})))["pid"].clone();
    signal(&pid, "-STOP");
    eventually("the frozen child is killed", || !is_alive(&pid));
    assert_ne!(report(&client.perform(json!({})))["pid"], pid);
}

#[test]
fn a_server_that_is_finishing_a_cancelled_call_is_not_mistaken_for_frozen() {
    let world =
        World::new().with_upstream(runner(json!({})), json!({"servers": {"a": {"healthInterval": "300ms"}}}));
    let mut client = world.serve();
    let id =
        client.send("tools/call", Client::perform_params(json!({"silent_until": world.path("finished")})));
    eventually("the call arrives", || !world.received("a", "tools/call").is_empty());
    let [starts, pings] = ["started", "ping"].map(|method| world.received("a", method).len());
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("health checks go unanswered", || world.received("a", "ping").len() >= pings + 3);
    world.write("finished", "");
    report(&client.perform(json!({})));
    assert_eq!(world.received("a", "started").len(), starts);
}

#[test]
fn a_restarted_http_server_gets_a_new_session() {
    for transport in ["streamable", "sse"] {
        let world = World::new();
        let (first, url) = world.remote("a", runner(json!({"http": transport})));
        world.configure(json!({"a": {"url": url}}), json!({}));
        let mut client = world.serve();
        let pid = report(&client.perform(json!({})))["pid"].clone();
        drop(first);
        let _second = world.remote(
            "a",
            runner(json!({"http": transport, "port": reqwest::Url::parse(&url).unwrap().port()})),
        );
        assert_ne!(report(&client.perform(json!({})))["pid"], pid);
        assert_eq!(world.received("a", "tools/call").len(), 2);
    }
}

#[test]
fn an_http_server_that_dies_during_a_call_fails_that_call() {
    for transport in ["streamable", "json", "sse"] {
        let world = World::new();
        let (_remote, url) = world.remote("a", runner(json!({"http": transport})));
        world.configure(json!({"a": {"url": url}}), json!({}));
        assert_has(error_text(&world.serve().perform(json!({"exit": ""}))), &["may or may not"]);
    }
}
