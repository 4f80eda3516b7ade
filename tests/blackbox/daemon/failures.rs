//! What windows and commands do when the daemon, or another window, dies or hangs.

use super::*;

/// Starts a call that never ends, and waits until it has reached the upstream. Returns the call's id.
fn start_endless_call(world: &World, window: &mut Client) -> u64 {
    let earlier = endless_calls(world);
    let id = window.send("tools/call", Client::perform_params(json!({"until": world.path("never")})));
    eventually("the call arrives", || endless_calls(world) > earlier);
    id
}

fn endless_calls(world: &World) -> usize {
    world.received("a", "tools/call").iter().filter(|call| call.to_string().contains("never")).count()
}

#[test]
fn a_killed_daemon_is_replaced_and_a_call_in_flight_is_not_sent_again() {
    for revision in [LEGACY, MODERN] {
        let world = world(json!({}));
        let mut window = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let mut bystander = world.serve();
        let servers = [server_pid(&mut window), server_pid(&mut bystander)];
        let id = start_endless_call(&world, &mut window);
        signal(&world.daemons()[0]["pid"], "-KILL");

        let result = window.reply(id)["result"].take();
        assert_has(error_text(&result), &["unknown", "was not repeated"]);
        assert_eq!(result["resultType"].is_string(), revision == MODERN);
        eventually("the servers end with the daemon", || !servers.iter().any(is_alive));
        // The next daemon knows the capabilities from the handshake with the first.
        assert!(report(&window.perform(json!({})))["capabilities"].to_string().contains("elicitation"));
        server_pid(&mut bystander);
        assert_eq!(world.daemons()[0]["windows"].as_array().unwrap().len(), 2);
        assert_eq!(endless_calls(&world), 1);
        assert_eq!(world.audit(&["--outcome", "unknown"]).len(), 1);
    }
}

#[test]
fn subscriptions_go_on_with_the_next_daemon() {
    let spec = runner(json!({"resources": [{"uri": "note://1", "name": "note"}]}));
    for revision in [LEGACY, MODERN] {
        let world = World::new().with_upstream(spec.clone(), json!({"daemon": true}));
        let mut window = world.start(&[], revision).handshake(json!({}));
        window.result("resources/list", json!({}));
        if revision == LEGACY {
            window.result("resources/subscribe", json!({"uri": "note://1"}));
        } else {
            window.send(
                "subscriptions/listen",
                json!({"notifications": {"resourceSubscriptions": ["note://1"]}}),
            );
            window.wait_for_method("notifications/subscriptions/acknowledged");
        }
        signal(&world.daemons()[0]["pid"], "-KILL");
        window.listed_tools();
        // The first update stands for those that may have been missed.
        window.wait_for_method("notifications/resources/updated");
        window.perform(json!({"update": "note://1"}));
        assert_eq!(window.wait_for_method("notifications/resources/updated")["params"]["uri"], "note://1");
        assert!(window.backlog.iter().all(|frame| frame["id"].is_null()), "{:?}", window.backlog);
    }
}

#[test]
fn a_late_answer_to_a_lost_daemons_question_approves_nothing() {
    let world = World::new().with_upstream(runner(json!({})), json!({"daemon": true, "confirmWrites": true}));
    let mut window = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    window.send("tools/call", Client::perform_params(json!({"remember": 1})));
    let old = window.wait_for_method("elicitation/create");
    signal(&world.daemons()[0]["pid"], "-KILL");
    assert_eq!(window.wait_for_method("notifications/cancelled")["params"]["requestId"], old["id"]);
    window.send("tools/call", Client::perform_params(json!({"remember": 2})));
    assert_ne!(window.wait_for_method("elicitation/create")["id"], old["id"]);
}

#[cfg(unix)]
#[test]
fn a_frozen_daemon_is_killed_so_that_it_cannot_run_a_lost_call_later() {
    let world = world(json!({}));
    let mut window = world.serve();
    let server = server_pid(&mut window);
    let daemon = world.daemons()[0]["pid"].clone();
    signal(&daemon, "-STOP");
    let call = window.send("tools/call", Client::perform_params(json!({"until": world.path("never")})));
    let list = window.send("tools/list", json!({}));
    let status = world.run(&["daemon", "status"]);
    assert!(status.code == 1 && status.stdout.contains("does not answer"), "{}", status.stdout);

    assert_has(error_text(&window.reply(call)["result"]), &["unknown"]);
    assert!(window.reply(list)["result"]["tools"].is_array());
    eventually("the daemon and its server end", || !is_alive(&daemon) && !is_alive(&server));
    assert_ne!(server_pid(&mut window), server);
    assert_eq!(endless_calls(&world), 0);
}

#[cfg(unix)]
#[test]
fn a_command_replaces_a_frozen_daemon_and_stop_kills_one() {
    let world = world(json!({}));
    for command in [["call", "a__run"], ["daemon", "stop"]] {
        assert_eq!(world.run(&["call", "a__run"]).code, 0);
        let daemon = world.daemons()[0]["pid"].clone();
        signal(&daemon, "-STOP");
        let output = world.run(&command);
        assert_eq!(output.code, 0, "{}", output.stderr);
        eventually("the daemon ends", || !is_alive(&daemon));
    }
}

#[test]
fn a_command_reports_a_call_that_the_daemon_took_with_it() {
    let world = world(json!({}));
    let arguments = json!({"do": {"until": world.path("never")}}).to_string();
    std::thread::scope(|scope| {
        let command = scope.spawn(|| world.run(&["call", "a__run", &arguments]));
        eventually("the call arrives", || endless_calls(&world) > 0);
        signal(&world.daemons()[0]["pid"], "-KILL");
        let output = command.join().unwrap();
        assert_has(error_text(&output.json()), &["unknown"]);
        assert_eq!((output.code, endless_calls(&world)), (1, 1));
    });
}

#[test]
fn a_window_that_crashes_takes_only_its_own_servers_with_it() {
    let world = World::new();
    let servers =
        json!({"a": world.upstream("a", runner(json!({}))), "b": world.upstream("b", runner(json!({})))});
    world.configure(servers, json!({"daemon": true, "servers": {"b": {"instances": "shared"}}}));
    // The first window has started the daemon and the shared server.
    let (mut first, mut second) = (world.serve(), world.serve());
    let shared = report(&first.call("b__run", json!({})))["pid"].clone();
    second.call("b__run", json!({}));
    let own = [server_pid(&mut first), server_pid(&mut second)];
    start_endless_call(&world, &mut first);
    drop(first);
    eventually("its server ends", || !is_alive(&own[0]));
    assert_eq!(server_pid(&mut second), own[1]);
    assert_eq!(report(&second.call("b__run", json!({})))["pid"], shared);
}

#[cfg(unix)]
#[test]
fn a_window_that_stops_reading_does_not_stall_a_shared_server() {
    let world = world(json!({"instances": "shared"}));
    let (mut stalled, mut other) = (world.serve(), world.serve());
    let pid = server_pid(&mut other);
    let gate = world.path("gate");
    stalled.send("tools/call", Client::perform_params(json!({"flood": 600, "until": gate})));
    eventually("the flood begins", || !world.received("a", "flooded").is_empty());
    signal(stalled.process.as_ref().unwrap().0.id(), "-STOP");
    eventually("the flood ends", || world.received("a", "flooded").len() == 600);
    assert_eq!(server_pid(&mut other), pid);
}

#[test]
fn windows_and_commands_go_on_alone_if_no_daemon_can_start() {
    let world = world(json!({}));
    world.write("daemon", "a file is in the way");
    let mut window = world.serve();
    let server = server_pid(&mut window);
    window.close();
    assert!(!is_alive(server));
    assert_has(&world.stderr(), &["going on without the daemon"]);
    let output = world.run(&["call", "a__run"]);
    assert_eq!(output.code, 0);
    assert_has(&output.stderr, &["no server keeps its state"]);
}

#[test]
fn a_window_that_keeps_losing_the_daemon_goes_on_alone() {
    let world = world(json!({}));
    let mut window = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    // A daemon that the user stops between requests does not count.
    for _ in 0..3 {
        assert_has(&world.run(&["daemon", "stop"]).stdout, &["Stopped 1 daemon"]);
        window.listed_tools();
    }
    for _ in 0..3 {
        let id = start_endless_call(&world, &mut window);
        signal(&world.daemons()[0]["pid"], "-KILL");
        window.reply(id);
    }
    assert!(report(&window.perform(json!({})))["capabilities"]["elicitation"].is_object());
    assert!(world.daemons().is_empty());
}

#[test]
fn a_script_that_the_daemon_took_with_it_repeats_no_write_when_it_is_run_again() {
    let world = world(json!({}));
    let code = format!(
        "await call('a__run', {{n: 1}}); await call('a__run', {})",
        json!({"do": {"until": world.path("never")}})
    );
    let script = world.write("script.js", code);
    std::thread::scope(|scope| {
        let command = scope.spawn(|| world.run(&["run", &script]));
        eventually("the second call arrives", || endless_calls(&world) > 0);
        signal(&world.daemons()[0]["pid"], "-KILL");
        assert_has(&command.join().unwrap().stderr, &["unknown", "toolsift audit"]);
    });
    assert_has(&world.run(&["run", &script]).stderr, &["did not run", "--idempotency-key"]);
    assert_eq!(world.received("a", "tools/call").len(), 2);
}
