//! When servers are stopped, and that none outlives toolsift.

use crate::support::*;

#[test]
fn a_server_that_has_been_called_stops_when_idle_only_with_an_idle_timeout() {
    let world = World::new();
    let servers =
        json!({"a": world.upstream("a", runner(json!({}))), "b": world.upstream("b", runner(json!({})))});
    world.configure(servers, json!({"servers": {"b": {"idleTimeout": "3s"}}}));
    let mut client = world.serve();
    client.perform(json!({"remember": 7}));
    client.call("b__run", json!({}));
    eventually("b stops", || world.count_running("b") == 0);
    assert_eq!(report(&client.perform(json!({})))["memory"], 7);
    assert_eq!(report(&client.call("b__run", json!({})))["tool"], "run");
}

#[test]
#[cfg(unix)]
fn no_process_outlives_toolsift() {
    for ending in ["close", "-TERM", "-KILL"] {
        let world = World::new();
        let inner = world.upstream("a", runner(json!({})));
        let script = format!(
            "trap '' TERM; sleep 600 & echo $$ $! > {}; {} {}; wait",
            world.path("pids"),
            inner["command"],
            inner["args"][0]
        );
        world.configure(json!({"a": {"command": "sh", "args": ["-c", script]}}), json!({}));
        let mut client = world.serve();
        let server = report(&client.call("a__run", json!({})))["pid"].to_string();
        let pids = std::fs::read_to_string(world.path("pids")).unwrap() + &server;
        assert_eq!(pids.split_whitespace().filter(|pid| is_alive(pid)).count(), 3);
        match ending {
            "close" => client.close(),
            name => signal(client.process.as_ref().unwrap().0.id(), name),
        }
        eventually("every process has ended", || !pids.split_whitespace().any(is_alive));
    }
}

#[test]
#[cfg(unix)]
fn a_shutdown_lets_calls_in_flight_finish() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (mut proxy, url) = world.serve_http(&[]);
    let mut client = Client::over_http(&url, LEGACY).handshake(json!({}));
    let id = client.send("tools/call", Client::perform_params(json!({"sleep": 1500})));
    eventually("the call arrives", || world.received("a", "tools/call").len() == 1);
    signal(proxy.0.id(), "-TERM");
    assert_eq!(report(&client.reply(id)["result"])["tool"], "run");
    assert!(proxy.0.wait().unwrap().success());
    assert_eq!(world.count_running("a"), 0);
}
