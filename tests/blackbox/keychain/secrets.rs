//! The `secret` commands, and how a stored key reaches a server.

use super::{Desktop, KEY, entry_with_key, key_seen_by, set_secret};
use crate::support::*;

#[test]
fn a_key_given_as_an_argument_is_refused_and_not_shown() {
    let output = World::new().run(&["secret", "set", "a", KEY]);
    assert_eq!(output.code, 2);
    assert!(!output.stderr.contains(KEY));
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn keys_are_set_listed_and_removed() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    assert_eq!([set_secret(world, "飞书.token", KEY).code, set_secret(world, "b", KEY).code], [0, 0]);
    assert_eq!(
        [
            set_secret(world, "a}", KEY).code,
            set_secret(world, "c", "\n").code,
            set_secret(world, "c", b"\xff").code
        ],
        [2, 2, 2]
    );
    assert_eq!(world.run(&["secret", "list"]).stdout, "b\n飞书.token\n");
    assert_eq!(
        [world.run(&["secret", "remove", "b"]).code, world.run(&["secret", "remove", "b"]).code],
        [0, 2]
    );
    assert_eq!(world.run(&["secret", "list"]).stdout, "飞书.token\n");
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_running_server_gets_a_key_once_it_is_set_and_again_when_it_changes() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    world.configure(json!({"a": entry_with_key(world, "a", "${keychain:mine}")}), json!({"mode": "search"}));
    assert_has(&world.run(&["status"]).stdout, &["toolsift secret set mine"]);
    let mut client = world.serve();
    for (typed, key) in [("\u{feff}first\r\n", "first"), ("second\n", "second")] {
        set_secret(world, "mine", typed);
        eventually("the server has the key", || key_seen_by(&mut client) == key);
    }
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_key_from_the_keychain_is_masked_whatever_it_is_called() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    set_secret(world, "plain", "open-sesame");
    let entry = with(
        world.upstream("a", json!({"die_saying": "refused open-sesame"})),
        json!({"env": {"X": "${keychain:plain}"}}),
    );
    world.configure(json!({"a": entry}), json!({}));
    assert_has(&world.run(&["status"]).stdout, &["refused ***"]);
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn a_server_starts_once_the_keychain_is_unlocked_and_keeps_running_when_it_locks_again() {
    let desktop = Desktop::new();
    let world = &desktop.world;
    let entry = entry_with_key(world, "a", "${keychain:mine}");
    world.configure(json!({"a": entry}), json!({"mode": "search"}));
    assert_has(&set_secret(world, "mine", KEY).stdout, &["Stored, for", "toolsift.json"]);
    desktop.lock();
    let mut client = world.serve();
    assert_has(error_text(&client.perform(json!({}))), &["the keychain is locked"]);
    desktop.unlock();
    eventually("the server has the key", || key_seen_by(&mut client) == KEY);

    desktop.lock();
    world.configure(json!({"a": entry, "b": entry_with_key(world, "b", "")}), json!({"mode": "search"}));
    eventually("the edit has been read", || client.call("b__run", json!({}))["isError"] != true);
    assert_eq!(key_seen_by(&mut client), KEY);
}
