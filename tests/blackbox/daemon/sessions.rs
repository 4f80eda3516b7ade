//! Shell sessions, in which servers keep their state from one command to the next.

use super::*;

/// Runs `toolsift call a__run` with `steps` and `flags`, in `folder` and with further `variables`.
fn call(
    world: &World,
    folder: &str,
    variables: &[(&str, &str)],
    flags: &[&str],
    steps: Value,
) -> CommandOutput {
    std::fs::create_dir_all(world.path(folder)).unwrap();
    let mut command = world.command(&["call", "a__run", &json!({"do": steps}).to_string()]);
    CommandOutput::capture(
        command.args(flags).current_dir(world.path(folder)).envs(variables.iter().copied()),
    )
}

#[test]
fn a_session_belongs_to_its_folder_or_else_to_its_name() {
    let world = world(json!({}));
    let memory = |folder, flags: &[&str], steps| {
        report(&call(&world, folder, &[], flags, steps).json())["memory"].take()
    };
    memory("one", &[], json!({"remember": "in one"}));
    memory("one", &["--session", "web"], json!({"remember": "in web"}));
    assert_eq!(memory("one", &[], json!({})), "in one");
    assert_eq!(memory("two", &[], json!({})), Value::Null);
    assert_eq!(memory("two", &["--session", "web"], json!({})), "in web");
    assert_has(&call(&world, "two", &[], &["--session", "web"], json!({})).stderr, &["one, where it began"]);
    assert_eq!(report(&window_in(&world, "one", &[]).perform(json!({})))["memory"], Value::Null);

    assert_eq!(world.run(&["daemon", "stop", "--session", "web"]).code, 0);
    assert_eq!(world.run(&["daemon", "stop", "--session", "web"]).code, 1);
    assert_eq!(memory("one", &["--session", "web"], json!({})), Value::Null);
    assert_eq!(memory("one", &[], json!({})), "in one");
    CommandOutput::capture(
        world.command(&["daemon", "stop", "--session", "."]).current_dir(world.path("one")),
    );
    assert_eq!(memory("one", &[], json!({})), Value::Null);
}

#[test]
fn a_command_with_another_inherited_variable_gets_it_and_ends_no_server() {
    let world = World::new().with_upstream(runner(json!({})), json!({"daemon": true, "inheritEnv": ["a"]}));
    call(&world, "", &[], &[], json!({"remember": "kept"}));
    let output = call(&world, "", &[("MY_STAND", "production")], &[], json!({"env": true}));
    assert_eq!(report(&output.json())["env"]["MY_STAND"], "production");
    assert_has(&output.stderr, &["servers of its own, because it has another MY_STAND"]);
    for variables in [&[][..], &[("VIRTUAL_ENV", ".venv"), ("SHLVL", "9")]] {
        let output = call(&world, "", variables, &["--session", "."], json!({}));
        assert_eq!((&report(&output.json())["memory"], output.stderr.as_str()), (&json!("kept"), ""));
    }
}

#[cfg(unix)]
#[test]
fn a_folder_that_is_made_anew_gets_a_new_server() {
    for settings in [json!({}), json!({"instances": "shared"})] {
        let world = world(settings);
        for _ in 0..2 {
            let cwd = report(&call(&world, "clone", &[], &[], json!({"env": true})).json())["cwd"].take();
            assert!(cwd.as_str().unwrap().ends_with("clone"), "{cwd}");
            std::fs::remove_dir(world.path("clone")).unwrap();
        }
    }
}

#[test]
fn each_command_runs_with_its_own_variables() {
    let world = World::new();
    let entry = with(world.upstream("a", runner(json!({}))), json!({"env": {"MY_KEY": "${KEY}"}}));
    world.configure(json!({"a": entry}), json!({"daemon": true}));
    call(&world, "", &[("KEY", "1")], &[], json!({"remember": "kept"}));
    let unrelated = call(&world, "", &[("KEY", "1"), ("UNRELATED", "1")], &[], json!({}));
    assert_eq!(report(&unrelated.json())["memory"], "kept");
    assert_has(&call(&world, "", &[("KEY", "2")], &[], json!({})).stderr, &["server a starts afresh"]);

    std::thread::scope(|scope| {
        for key in ["3", "4", "5", "6"] {
            let world = &world;
            scope.spawn(move || {
                let output = call(world, "", &[("KEY", key)], &[], json!({"env": true, "sleep": 50}));
                assert_eq!(report(&output.json())["env"]["MY_KEY"], key);
            });
        }
    });
}

#[test]
fn a_command_obeys_the_config_as_it_is_now_and_is_audited_when_it_returns() {
    let world = world(json!({}));
    let pid = report(&world.run(&["call", "a__run"]).json())["pid"].take();
    assert_eq!(world.count_rows("audit WHERE outcome = 'ok'"), 1);
    let world = world.with_upstream(runner(json!({})), json!({"daemon": true, "deny": ["a__run"]}));
    assert_has(error_text(&world.run(&["call", "a__run"]).json()), &["There is no tool"]);
    let world = world.with_upstream(runner(json!({})), json!({"daemon": true}));
    assert_eq!(report(&world.run(&["call", "a__run"]).json())["pid"], pid);
}

#[test]
fn a_command_gets_its_whole_result_however_slow_or_long() {
    let settings = json!({"daemon": true, "maxResultBytes": 2000, "callWait": "100ms"});
    let world = World::new().with_upstream(runner(json!({})), settings);
    let output = call(&world, "", &[], &[], json!({"sleep": 1500, "bytes": 3_000_000}));
    assert_eq!(text(&output.json()).len(), 3_000_000);
}

#[test]
fn an_interrupted_command_cancels_its_call_and_keeps_the_session() {
    let world = world(json!({}));
    call(&world, "", &[], &[], json!({"remember": "kept"}));
    let arguments = json!({"do": {"until": world.path("never")}}).to_string();
    let command = Process(world.command(&["call", "a__run", &arguments]).spawn().unwrap());
    eventually("the call arrives", || world.received("a", "tools/call").len() == 2);
    drop(command);
    eventually("the call is cancelled", || !world.received("a", "notifications/cancelled").is_empty());
    let script = world.write("script.js", "return (await call('a__run', {do: {}})).memory");
    assert_eq!(world.run(&["run", &script]).stdout, "kept\n");
}

#[test]
fn a_mended_server_works_in_the_next_command() {
    let world = world(json!({}));
    world.run(&["status"]);
    world.upstream("a", json!({"die_saying": "no licence"}));
    for _ in 0..6 {
        assert_has(error_text(&world.run(&["call", "a__run"]).json()), &["no licence"]);
    }
    world.upstream("a", runner(json!({})));
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
}

#[test]
fn a_slow_call_does_not_hold_up_a_command_after_an_edit_of_the_rules() {
    let world = world(json!({}));
    let arguments = json!({"do": {"until": world.path("never")}}).to_string();
    let _slow = Process(
        world.command(&["call", "a__run", &arguments]).stdout(std::process::Stdio::null()).spawn().unwrap(),
    );
    eventually("the call arrives", || !world.received("a", "tools/call").is_empty());
    let world = world.with_upstream(runner(json!({})), json!({"daemon": true, "pin": ["*"]}));
    assert_eq!(world.run(&["call", "a__run"]).code, 0);
}
