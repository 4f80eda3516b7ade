//! How the daemon starts and ends, and who can reach it.

use std::process::Stdio;

use super::*;

#[test]
fn twenty_windows_that_start_together_get_one_daemon() {
    let world = world(json!({"instances": "shared"}));
    let started: Vec<_> = (0..20).map(|_| world.start(&[], LEGACY)).collect();
    let mut windows: Vec<_> = started.into_iter().map(|window| window.handshake(json!({}))).collect();
    let pids: Vec<_> = windows.iter_mut().map(server_pid).collect();
    assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
    let [daemon] = &world.daemons()[..] else { panic!("{:?}", world.daemons()) };
    assert_eq!(daemon["windows"].as_array().unwrap().len(), 20);
    let log = std::fs::read_to_string(daemon["log"].as_str().unwrap()).unwrap();
    assert_eq!(log.matches("the daemon has started").count(), 1, "{log}");
}

#[test]
fn the_daemon_ends_by_itself_after_its_last_window() {
    let world = world(json!({"instances": "shared"}));
    let (mut first, mut second) = (world.serve(), world.serve());
    let pid = server_pid(&mut first);
    assert_eq!(server_pid(&mut second), pid);
    first.close();
    assert_eq!(server_pid(&mut second), pid);
    second.close();
    assert!(!is_alive(pid));
    eventually("the daemon ends", || world.daemons().is_empty());
}

#[test]
fn status_and_stop_start_no_daemon_and_a_stopped_daemon_waits_to_be_needed() {
    let world = world(json!({}));
    for verb in ["status", "stop"] {
        assert_has(&world.run(&["daemon", verb]).stdout, &["not running"]);
    }
    assert_has(&world.run(&["status"]).stdout, &["The daemon is not running"]);

    let mut window = world.serve();
    let pid = server_pid(&mut window);
    assert_has(&world.run(&["status"]).stdout, &["is running, with 1 window and 0 shell sessions"]);
    assert_eq!(
        world.run(&["status", "--json"]).json()["daemon"]["daemons"][0]["windows"][0]["own"],
        json!(["a"])
    );
    assert_has(&world.run(&["daemon", "stop"]).stdout, &["Stopped 1 daemon"]);
    assert!(!is_alive(&pid) && world.daemons().is_empty());
    assert_ne!(server_pid(&mut window), pid);
    assert_eq!(world.daemons().len(), 1);
}

#[test]
fn another_build_gets_another_daemon() {
    let world = world(json!({"instances": "shared"}));
    let other_build = world.write(&format!("other{}", std::env::consts::EXE_SUFFIX), "");
    std::fs::copy(TOOLSIFT, &other_build).unwrap();
    std::fs::File::options()
        .write(true)
        .open(&other_build)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    let own = world.command(&[]);
    let mut command = std::process::Command::new(other_build);
    command.arg("serve").current_dir(world.path(""));
    for (name, value) in own.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    // Linux refuses to run the copy while another test's child, which has just been forked, has it open.
    eventually("the copy can run", || command.stdin(Stdio::null()).output().is_ok());
    let mut other = world.start_command(command, LEGACY).handshake(json!({}));
    assert_ne!(server_pid(&mut other), server_pid(&mut world.serve()));
    assert_has(&world.run(&["daemon", "stop"]).stdout, &["Stopped 2 daemons"]);
}

#[test]
fn requests_that_are_piped_in_get_their_replies() {
    let world = world(json!({}));
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": Client::perform_params(json!({"sleep": 200}))});
    let input = world.write("input", format!("\u{feff}{}\r\n\r\n\nnot json\n{call}", initialize()));
    let output = CommandOutput::capture(world.command(&["serve"]).stdin(std::fs::File::open(input).unwrap()));
    let replies: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((output.code, replies.len()), (0, 3), "{}", output.stdout);
    assert_eq!(report(&replies[2]["result"])["tool"], "run");
    assert_has(&output.stderr, &["connected to the daemon"]);
}

#[test]
fn no_daemon_and_a_config_without_the_setting_start_none() {
    let world = world(json!({}));
    assert_eq!(world.run(&["call", "a__run", "--no-daemon"]).code, 0);
    server_pid(&mut world.start(&["--no-daemon"], LEGACY).handshake(json!({})));
    let world = world.with_upstream(runner(json!({})), json!({}));
    server_pid(&mut world.serve());
    assert!(!std::path::Path::new(&world.path("daemon")).exists());
    assert_eq!(world.run(&["call", "a__run", "--session", "x"]).code, 2);
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_user_can_open_the_socket_and_the_daemon_holds_no_windows_secret() {
    use std::os::unix::fs::PermissionsExt;

    let world = world(json!({}));
    let _window = window_in(&world, "project", &[("MY_TOKEN", "hunter2hunter2")]);
    let daemon = &world.daemons()[0];
    let socket = std::path::Path::new(daemon["log"].as_str().unwrap()).with_extension("sock");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(socket.parent().unwrap()), mode(&socket)), (0o700, 0o600));
    let process = format!("/proc/{}", daemon["pid"]);
    assert!(!std::fs::read_to_string(format!("{process}/environ")).unwrap().contains("hunter2"));
    assert_eq!(std::fs::read_link(format!("{process}/cwd")).unwrap(), socket.parent().unwrap());
}
