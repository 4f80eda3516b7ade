//! When servers start, and what waits for them.

use crate::support::*;

#[test]
fn a_server_with_a_stored_catalog_starts_only_on_its_first_call() {
    let world = World::new();
    let names: Vec<_> = ('a'..='j').map(String::from).collect();
    world.configure(
        names.iter().map(|name| (name.clone(), world.upstream(name, runner(json!({}))))).collect(),
        json!({}),
    );
    let mut client = world.serve();
    assert_eq!(client.found_tools("script").len(), 10);
    eventually("servers started to be indexed are stopped", || {
        names.iter().all(|name| world.count_running(name) == 0)
    });
    client.close();

    world.upstream(
        "a",
        json!({"tools": [tool("run", "Runs a script"), tool("fresh", "Was added meanwhile")]}),
    );
    let mut client = world.serve();
    assert_eq!((client.listed_tools().len(), client.found_tools("script").len()), (4, 10));
    assert_eq!(client.result("prompts/list", json!({}))["prompts"], json!([]));
    assert!(names.iter().all(|name| world.received(name, "started").len() == 1));
    client.call("a__run", json!({}));
    assert_eq!(client.found_tools("added meanwhile")[0], "a__fresh");
    assert_eq!(names.iter().map(|name| world.count_running(name)).sum::<usize>(), 1);
}

#[test]
fn a_call_waits_for_a_slow_server_on_either_protocol() {
    // The 12 s delay exceeds both rmcp's 10 s timeout for `server/discover` and the time that `tools/list`
    // waits.
    let cases = [("legacy", LEGACY), ("legacy", MODERN), ("both", MODERN), ("modern", LEGACY)];
    std::thread::scope(|scope| {
        for (era, revision) in cases {
            scope.spawn(move || {
                let world = World::new()
                    .with_upstream(runner(json!({"era": era, "start_delay_ms": 12_000})), json!({}));
                let seen = report(&world.start(&[], revision).handshake(json!({})).call("a__run", json!({})));
                assert_eq!(
                    (&seen["modern"], world.received("a", "started").len()),
                    (&json!(era != "legacy"), 1),
                    "{era} {revision}"
                );
            });
        }
    });
}

#[test]
fn a_slow_servers_tools_are_found_by_a_client_that_has_already_listed() {
    // `tools/list` waits only for servers that have never been tried, so `status` tries this server first.
    let world = World::new().with_upstream(json!({"die_saying": ""}), json!({}));
    world.run(&["status"]);
    world.upstream("a", runner(json!({"start_delay_ms": 3000})));
    let mut client = world.serve();
    assert_eq!(client.listed_tools().len(), 4);
    eventually("its tool is found", || client.found_tools("script") == ["a__run"]);
}

#[test]
fn the_first_list_waits_for_a_server_even_after_a_run_that_only_sent_server_discover() {
    let world = World::new().with_upstream(runner(json!({"start_delay_ms": 2000})), json!({"mode": "all"}));
    world.start(&[], MODERN).handshake(json!({})).close();
    assert_eq!(world.serve().listed_tools(), ["a__run"]);
}

#[test]
fn a_hung_or_missing_server_does_not_hold_up_other_servers() {
    let world = World::new();
    let servers = json!({
        "hung": world.upstream("hung", json!({"start_delay_ms": 600_000})),
        "missing": {"command": "no-such-program"},
        "a": world.upstream("a", runner(json!({}))),
    });
    world.configure(servers, json!({}));
    let mut client = world.serve();
    // The search waits for the hung server's first start, so the call to `a` must be answered before the
    // search.
    let search =
        client.send("tools/call", json!({"name": "search_tools", "arguments": {"query": "run a script"}}));
    assert_eq!(report(&client.call("a__run", json!({})))["tool"], "run");
    assert!(client.backlog.is_empty());
    assert_has(
        text(&client.reply(search)["result"]),
        &["a__run", "Server hung has not answered", "Server missing is unavailable"],
    );
    assert_has(error_text(&client.call("missing__x", json!({}))), &["missing", "no-such-program", "PATH is"]);
    client.close();

    // The hung server has now been tried once, so a search no longer waits and is answered before a 5 s call.
    let mut client = world.serve();
    client.send("tools/call", Client::perform_params(json!({"sleep": 5000})));
    assert_eq!(client.found_tools("run a script"), ["a__run"]);
    assert!(client.backlog.is_empty());
}

#[test]
fn toolsift_never_starts_itself_as_a_server() {
    let world = World::new();
    let config = world.path("toolsift.json");
    let starts = world.path("starts");
    let shell = format!("echo x >> {starts}; exec {TOOLSIFT} serve --config {config}");
    let batch = format!(
        "@echo x>> \"{starts}\"\r\n@\"{}\" serve --config \"{config}\"\r\n",
        std::path::absolute(TOOLSIFT).unwrap().display()
    );
    let wrapper = match cfg!(unix) {
        true => json!({"command": "sh", "args": ["-c", shell]}),
        false => json!({"command": world.write("wrapper.cmd", batch)}),
    };
    let servers = json!({
        "direct": {"command": TOOLSIFT, "args": ["serve", "--config", config]},
        "wrapped": with(wrapper, json!({"env": {"TOOLSIFT_HOME": world.path("")}})),
        "a": world.upstream("a", runner(json!({}))),
    });
    world.configure(servers, json!({}));
    let status = world.run(&["status", "--json"]).json();
    assert_eq!([&status["servers"][2]["name"], &status["servers"][2]["state"]], ["direct", "skipped"]);
    assert_eq!((&status["tools"], std::fs::read_to_string(starts).unwrap().trim()), (&json!(1), "x"));
}

#[test]
fn editing_an_env_file_restarts_the_server_with_the_new_values() {
    let world = World::new();
    let entry =
        with(world.upstream("a", runner(json!({}))), json!({"envFile": world.write(".env", "V=old")}));
    world.configure(json!({"a": entry}), json!({}));
    let mut client = world.serve();
    assert_eq!(report(&client.perform(json!({"env": true})))["env"]["V"], "old");
    world.write(".env", "V=new");
    eventually("the server has the new value", || {
        text(&client.perform(json!({"env": true}))).contains(r#""V":"new""#)
    });
}

#[test]
fn two_folders_with_the_same_relative_entry_keep_their_own_catalogs() {
    let world = World::new();
    world.configure(json!({"a": {"command": upstream_program(), "args": ["spec.json"]}}), json!({}));
    for name in ["first", "second"] {
        std::fs::create_dir(world.path(name)).unwrap();
        world.write(&format!("{name}/spec.json"), json!({"tools": [tool(name, "Does")]}).to_string());
        let found = CommandOutput::capture(world.command(&["search", name]).current_dir(world.path(name)));
        assert_has(&found.stdout, &[&format!("a__{name}")]);
    }
}
