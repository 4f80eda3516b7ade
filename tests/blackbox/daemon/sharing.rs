//! What each window keeps to itself, and which servers windows share.

use super::*;

#[test]
fn each_window_has_its_own_folder_variables_and_server() {
    let world = World::new();
    let entry = with(world.upstream("a", runner(json!({}))), json!({"env": {"MY_NAME": "${NAME}"}}));
    world.configure(json!({"a": entry}), json!({"daemon": true, "inheritEnv": ["a"]}));
    let mut windows = ["one", "two"].map(|name| window_in(&world, name, &[("NAME", name), ("OTHER", name)]));
    windows[0].perform(json!({"remember": "first"}));
    for (window, (name, memory)) in windows.iter_mut().zip([("one", json!("first")), ("two", Value::Null)]) {
        let seen = report(&window.perform(json!({"env": true})));
        assert!(seen["cwd"].as_str().unwrap().ends_with(name), "{seen}");
        assert_eq!([&seen["env"]["MY_NAME"], &seen["env"]["OTHER"]], [name, name]);
        assert_eq!(seen["memory"], memory);
    }
    assert_eq!(world.daemons().len(), 1);
}

#[test]
fn a_server_is_shared_only_if_its_settings_say_so() {
    for (settings, is_shared) in [
        (json!({}), false),
        (json!({"instances": "per-client"}), false),
        (json!({"instances": "shared"}), true),
    ] {
        let world = world(settings);
        let (mut first, mut second) = (world.serve(), world.serve());
        assert_eq!(server_pid(&mut first) == server_pid(&mut second), is_shared);
    }
}

#[test]
fn a_shared_server_is_split_by_whatever_it_could_observe() {
    let world = World::new();
    let entry = with(world.upstream("a", runner(json!({}))), json!({"env": {"MY_KEY": "${KEY:-none}"}}));
    let settings = json!({"daemon": true, "inheritEnv": ["a"], "servers": {"*": {"instances": "shared"}}});
    world.configure(json!({"a": entry}), settings);
    let mut first = window_in(&world, "one", &[("CLAUDE_CODE_MESSAGING_TOKEN", "the first window's")]);
    let pid = server_pid(&mut first);
    assert!(!text(&first.perform(json!({"env": true}))).contains("the first window's"));
    let is_shared = |folder, variable| server_pid(&mut window_in(&world, folder, &[variable])) == pid;
    assert!(is_shared("one", ("TERM_SESSION_ID", "another terminal")));
    assert!(!is_shared("two", ("TERM_SESSION_ID", "another terminal")));
    assert!(!is_shared("one", ("KEY", "another key")));
    assert!(!is_shared("one", ("AWS_PROFILE", "production")));
}

#[test]
fn a_shared_server_with_its_own_folder_serves_every_project() {
    let world = World::new();
    let entry = with(world.upstream("a", runner(json!({}))), json!({"cwd": world.path("")}));
    world.configure(json!({"a": entry}), json!({"daemon": true, "servers": {"a": {"instances": "shared"}}}));
    let [mut one, mut two] = ["one", "two"].map(|folder| window_in(&world, folder, &[]));
    assert_eq!(server_pid(&mut one), server_pid(&mut two));
}

#[test]
fn windows_share_a_server_only_if_their_roots_are_equal() {
    for revision in [LEGACY, MODERN] {
        let world = world(json!({"instances": "shared"}));
        let mut windows = Vec::new();
        let pids = ["file:///one", "file:///two", "file:///one"].map(|uri| {
            let mut window = world.start(&[], revision).handshake(json!({"roots": {}}));
            let roots = json!({"roots": [{"uri": uri}]});
            let (question, result) = window.call_and_answer(Client::perform_params(json!({})), roots);
            assert_eq!(question["method"], "roots/list");
            windows.push(window);
            report(&result)["pid"].clone()
        });
        assert!(pids[0] == pids[2] && pids[0] != pids[1], "{pids:?}");
        assert_eq!(server_pid(&mut windows[1]), pids[1]);
    }
}

#[test]
fn a_tool_that_a_server_adds_is_found_only_by_that_servers_windows() {
    for (settings, is_shared) in [(json!({}), false), (json!({"instances": "shared"}), true)] {
        let world = world(settings);
        let (mut first, mut second) = (world.serve(), world.serve());
        assert_eq!(second.found_tools("runs a script"), ["a__run"]);
        first.perform(
            json!({"set_tools": [tool("run", "Runs a script"), tool("tune", "Tunes a harpsichord")]}),
        );
        eventually("the tool is found", || first.search("harpsichord").contains("a__tune"));
        assert_eq!(second.search("harpsichord").contains("a__tune"), is_shared);
    }
}

#[test]
fn an_edit_of_the_config_reaches_every_window_and_keeps_a_shared_server() {
    let world = world(json!({"instances": "shared"}));
    let mut windows = [world.serve(), world.serve()];
    let pid = server_pid(&mut windows[0]);
    let servers =
        json!({"a": world.upstream("a", runner(json!({}))), "b": world.upstream("b", runner(json!({})))});
    world.configure(servers, json!({"daemon": true, "servers": {"a": {"instances": "shared"}}}));
    for window in &mut windows {
        eventually("the new server is found", || window.search("runs a script").contains("b__run"));
        assert_eq!(server_pid(window), pid);
    }
}

#[test]
fn a_shared_servers_question_goes_to_the_window_whose_call_asks() {
    let world = world(json!({"instances": "shared"}));
    let [mut first, mut second] =
        [(); 2].map(|()| world.start(&[], LEGACY).handshake(json!({"elicitation": {}})));
    server_pid(&mut first);
    let answer = json!({"action": "accept", "content": {}});
    let (_, result) = second.call_and_answer(Client::perform_params(json!({"ask": question()})), answer);
    assert_eq!(report(&result)["answer"]["result"]["action"], "accept");
    server_pid(&mut first);
    assert!(first.backlog.iter().all(|frame| frame["method"] != "elicitation/create"), "{:?}", first.backlog);
}

#[test]
fn an_approval_request_names_its_own_windows_folder() {
    let world = World::new().with_upstream(runner(json!({})), json!({"daemon": true, "confirmWrites": true}));
    let _first = window_in(&world, "first-project", &[]);
    let mut second = window_in(&world, "second-project", &[]);
    assert_has(error_text(&second.perform(json!({}))), &["needs the user's approval"]);
    let shown = world.approve("");
    assert!(shown.contains("second-project") && !shown.contains("first-project"), "{shown}");
}

#[test]
fn a_shared_servers_late_question_and_stderr_reach_no_other_window() {
    let settings = json!({"daemon": true, "servers": {"a": {"instances": "shared"}}});
    let world = World::new().with_upstream(runner(json!({"ignores_cancellation": true})), settings);
    let [mut first, mut second] =
        [(); 2].map(|()| world.start(&[], LEGACY).handshake(json!({"elicitation": {}})));
    let (ask, end) = (world.path("ask"), world.path("end"));
    let abandoned =
        first.send("tools/call", Client::perform_params(json!({"until": ask, "ask": question()})));
    let other =
        second.send("tools/call", Client::perform_params(json!({"until": end, "exit": "a private word"})));
    eventually("both calls arrive", || world.received("a", "tools/call").len() == 2);
    first.notify("notifications/cancelled", json!({"requestId": abandoned}));
    eventually("the call is cancelled", || !world.received("a", "notifications/cancelled").is_empty());
    world.write("ask", "");
    let log = || std::fs::read_to_string(world.path("a.log")).unwrap();
    eventually("the question is declined", || log().contains("unclear whose call is asking"));

    world.write("end", "");
    assert!(!error_text(&second.reply(other)["result"]).contains("a private word"));
    assert!(
        second.backlog.iter().all(|frame| frame["method"] != "elicitation/create"),
        "{:?}",
        second.backlog
    );
}

#[test]
fn a_shared_instance_stops_with_the_last_window_that_used_it() {
    let world = world(json!({"instances": "shared"}));
    let (mut user, _bystander) = (world.serve(), world.serve());
    let pid = server_pid(&mut user);
    user.close();
    eventually("the server stops", || !is_alive(&pid));
}
