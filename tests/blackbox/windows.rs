//! Behavior that is specific to Windows: launchers, paths, console windows and packaged hosts.

use crate::support::*;

#[test]
fn a_server_started_by_a_cmd_launcher_on_the_entrys_path_ends_with_toolsift() {
    let world = World::new();
    let entry = world.upstream("a", runner(json!({})));
    world.write("launch", "#!/bin/sh");
    world.write("launch.cmd", format!("@\"{}\" %*\r\n", upstream_program().display()));
    world.configure(
        json!({"a": with(entry, json!({"command": "launch", "env": {"Path": world.path("")}}))}),
        json!({}),
    );
    let pipe = std::process::Stdio::piped;
    let proxy = world.command(&["serve"]).env_remove("PATHEXT").stdin(pipe()).stdout(pipe()).spawn().unwrap();
    let mut client = Client::over_stdio(proxy, LEGACY).handshake(json!({}));
    let pid = report(&client.perform(json!({})))["pid"].clone();
    // A blocked server does not notice that its stdin closes, so toolsift's exit has to kill it.
    client.send("tools/call", Client::perform_params(json!({"block": 600_000})));
    eventually("the server is busy", || world.received("a", "tools/call").len() == 2);
    assert!(is_alive(&pid));
    drop(client);
    eventually("the server ends", || !is_alive(&pid));
}

#[test]
fn the_workspace_folder_is_a_plain_path_and_never_the_home_folder() {
    let mut world = World::new();
    let entry = json!({"args": ["${workspaceFolder}/a.spec"], "cwd": "${workspaceFolder}/.cursor", "envFile": "${workspaceFolder}/.env"});
    std::fs::create_dir(world.path(".cursor")).unwrap();
    world.write(".env", "");
    let file = world.write(
        ".cursor/mcp.json",
        json!({"mcpServers": {"a": with(world.upstream("a", runner(json!({}))), entry)}}).to_string(),
    );
    report(&world.run(&["call", "--config", &file, "a__run"]).json());
    world.env.push(("USERPROFILE", world.path("")));
    assert_has(&world.run(&["status", "--config", &file]).stdout, &["only the host can fill in"]);
}

#[test]
fn a_child_of_a_desktop_application_gets_no_console_window() {
    use std::os::windows::process::CommandExt;
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut call = world.command(&["call", "a__run", r#"{"do": {"look_for_window": true}}"#]);
    let result =
        CommandOutput::capture(call.creation_flags(windows_sys::Win32::System::Threading::DETACHED_PROCESS))
            .json();
    assert_eq!(report(&result)["has_window"], false);
}

#[test]
fn a_packaged_host_and_the_terminal_share_one_store_outside_app_data() {
    let mut world = crate::install::world_with_home();
    world.env.push(("TOOLSIFT_HOME", String::new()));
    let config = json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}});
    let file = world.write("host.json", config.to_string());
    assert_eq!(world.run(&["install", "claude-desktop", "--no-confirm", "--file", &file]).code, 0);
    let entry = &crate::install::read_jsonc(&file)["mcpServers"]["toolsift"];
    let own = world.path("Packages/Claude_x1/LocalCache");
    let variables = [("USERPROFILE", &*world.path("")), ("APPDATA", &own), ("LOCALAPPDATA", &own)];
    report(&crate::hosts::start_installed_entry(entry, &variables).perform(json!({})));
    assert_eq!(world.audit(&[]).len(), 1);
    assert!(std::fs::exists(world.path(".toolsift/toolsift.db")).unwrap());
}
