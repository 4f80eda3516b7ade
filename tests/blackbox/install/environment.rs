//! The entry that `install` writes must work in the minimal environment in which a host starts toolsift.

use std::fs::{self, read_to_string};

use super::{read_jsonc, world_with_home, write_nested};
use crate::{hosts::start_installed_entry, support::*};

#[test]
fn the_installed_entry_works_without_the_terminals_environment() {
    let mut world = world_with_home();
    std::fs::create_dir(world.path("my tools")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(upstream_program(), world.path("my tools/launcher")).unwrap();
    #[cfg(windows)]
    world.write("my tools/launcher.cmd", format!("@\"{}\" %*\r\n", upstream_program().display()));
    let by_name = with(world.upstream("a", runner(json!({}))), json!({"command": "launcher"}));
    let by_path =
        with(world.upstream("b", runner(json!({}))), json!({"command": world.path("my tools/launcher")}));
    let file = world.write("host.json", json!({"mcpServers": {"a": by_name, "b": by_path}}).to_string());
    assert_has(
        &world.run(&["status", "--config", &file]).stdout,
        &["a failed: command \"launcher\" was not found", "PATH is"],
    );

    world.env.extend([
        ("PATH", world.path("my tools") + if cfg!(unix) { ":/usr/bin:/bin" } else { "" }),
        ("HF_ENDPOINT", "http://127.0.0.1:1".into()),
    ]);
    assert_has(
        &world.run(&["install", "claude-desktop", "--no-confirm", "--file", &file]).stdout,
        &["Moved a, b", "Tokens in every request"],
    );
    let entry = &read_jsonc(&file)["mcpServers"]["toolsift"];
    assert_eq!(entry["env"]["HF_ENDPOINT"], "http://127.0.0.1:1");
    let mut client = start_installed_entry(entry, &[]);
    for name in client.found_tools("script") {
        report(&client.call(&name, json!({})));
    }
    assert_eq!(["a", "b"].map(|name| world.received(name, "tools/call").len()), [1, 1]);
}

#[test]
fn an_http_proxys_password_is_not_written_to_the_hosts_file() {
    for (host, reference) in [("claude-desktop", Value::Null), ("cursor", json!("${env:HTTPS_PROXY}"))] {
        let mut world = world_with_home();
        world.env.extend([
            ("HTTPS_PROXY", "http://alice:swordfish@127.0.0.1:9".into()),
            ("HTTP_PROXY", "http://127.0.0.1:9".into()),
        ]);
        let file = world.write(
            "host.json",
            json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string(),
        );
        let installed = world.run(&["install", host, "--file", &file]);
        assert_has(&installed.stdout, &["Moved a", "HTTPS_PROXY holds a password"]);
        assert!(!read_to_string(&file).unwrap().contains("swordfish"));
        let env = &read_jsonc(&file)["mcpServers"]["toolsift"]["env"];
        assert_eq!((&env["HTTPS_PROXY"], &env["HTTP_PROXY"]), (&reference, &json!("http://127.0.0.1:9")));
    }
}

#[test]
fn the_installed_entry_works_after_the_npx_cache_is_deleted() {
    let world = world_with_home();
    let file = world
        .write("host.json", json!({"mcpServers": {"a": world.upstream("a", runner(json!({})))}}).to_string());
    let cached = write_nested(&world, &format!("_npx/1/toolsift{}", std::env::consts::EXE_SUFFIX), "");
    fs::copy(TOOLSIFT, &cached).unwrap();
    let mut install = std::process::Command::new(&cached);
    install
        .args(["install", "cursor", "--no-confirm", "--file", &file])
        .envs(world.env.clone())
        .env("TOOLSIFT_HOME", world.path(""));
    // A child process of another test may briefly hold the copied binary open, which makes running it fail.
    eventually("install has run", || install.output().is_ok());
    fs::remove_dir_all(world.path("_npx")).unwrap();
    report(
        &start_installed_entry(&read_jsonc(&file)["mcpServers"]["toolsift"], &[]).call("a__run", json!({})),
    );
}

/// Returns a value for `PATH` that lists the world's folders `names`.
fn search_path(world: &World, names: &[&str]) -> String {
    std::env::join_paths(names.iter().map(|name| world.path(name))).unwrap().into_string().unwrap()
}

/// Installs the server `a` with npm's folders on the `PATH`, and then the server `b` with another `PATH`.
/// Returns the world and the path of the host's file.
fn install_twice() -> (World, String) {
    let mut world = world_with_home();
    let entry = world.upstream("a", runner(json!({})));
    let file = world.write("host.json", json!({"mcpServers": {"a": entry}}).to_string());
    world.env.push(("PATH", search_path(&world, &["node_modules/.bin", "node-gyp-bin", "old"])));
    world.run(&["install", "cursor", "--no-confirm", "--file", &file]);
    let mut host = read_jsonc(&file);
    host["mcpServers"]["b"] = entry;
    host["mcpServers"]["toolsift"]["command"] = world.path("removed").into();
    world.write("host.json", host.to_string());
    world.env.push(("PATH", search_path(&world, &["new", "old"])));
    world.run(&["install", "cursor", "--file", &file]);
    (world, file)
}

#[test]
fn a_second_install_extends_the_entrys_path_which_never_has_npms_folders() {
    let (world, file) = install_twice();
    let entry = &read_jsonc(&file)["mcpServers"]["toolsift"];
    assert_eq!(entry["env"]["PATH"], search_path(&world, &["old", "new"]));
    report(&start_installed_entry(entry, &[]).call("b__run", json!({})));
}

#[test]
fn remove_also_drops_the_server_from_inherit_env() {
    let (world, _) = install_twice();
    world.run(&["remove", "a"]);
    assert_eq!(read_jsonc(&world.path("toolsift.json"))["toolsift"]["inheritEnv"], json!(["b"]));
}
