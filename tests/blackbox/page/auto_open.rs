//! On a Linux desktop, toolsift opens the page by itself when a call waits for approval.

#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;

use super::Visit;
use crate::support::*;

/// Returns a world with a fake desktop, whose `xdg-open` only records the URL that it gets.
fn desktop(settings: Value) -> World {
    let mut world = World::new().with_upstream(
        runner(json!({})),
        with(json!({"confirmWrites": true, "callWait": "400ms"}), settings),
    );
    let browser = world.write("xdg-open", format!("#!/bin/sh\necho \"$1\" >> '{}'\n", world.path("opened")));
    std::fs::set_permissions(browser, PermissionsExt::from_mode(0o755)).unwrap();
    world.env.extend([("DISPLAY", ":9".into()), ("PATH", world.path(""))]);
    world
}

/// Returns the URLs that toolsift has asked the fake desktop to open.
fn opened(world: &World) -> Vec<String> {
    std::fs::read_to_string(world.path("opened")).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// Makes four calls that need approval, and returns their results as text. Each call waits long enough for
/// toolsift to open the page for the previous call.
fn make_calls(clients: &mut [Client]) -> String {
    let calls = (0..4).map(|n| clients[n % clients.len()].call("a__run", json!({"n": n})));
    calls.collect::<Value>().to_string()
}

#[test]
fn the_page_opens_once_at_the_request_and_the_model_never_sees_the_link() {
    for capabilities in [json!({}), json!({"elicitation": {}})] {
        let world = desktop(json!({}));
        let mut windows = [(); 2].map(|()| world.start(&[], LEGACY).handshake(capabilities.clone()));
        let first = result_id(&windows[0].call("a__run", json!({"first": true})));
        eventually("the page opens", || !opened(&world).is_empty());
        let told = make_calls(&mut windows) + &world.stderr();
        let [link] = &opened(&world)[..] else { panic!("{:?}", opened(&world)) };
        assert!(!told.contains("127.0.0.1") && !told.contains(link.split_once('=').unwrap().1), "{told}");
        let (visit, path) = Visit::log_in(link);
        assert_eq!(visit.act("answer", path.strip_prefix("/?request=").unwrap(), "once"), 200);
        assert_eq!(report(&windows[0].wait_for_job(&first))["arguments"], json!({"first": true}));
    }
}

#[test]
fn the_page_opens_later_for_a_request_that_a_closed_tab_missed() {
    let world = desktop(json!({}));
    let marker = std::fs::File::create(world.path("page-open")).unwrap();
    let mut client = world.serve();
    marker.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(3)).unwrap();
    client.call("a__run", json!({}));
    eventually("the page opens", || !opened(&world).is_empty());
}

#[test]
fn the_page_stays_closed_if_disabled_or_already_open_or_if_the_host_can_ask() {
    let off = desktop(json!({"openPage": false}));
    make_calls(&mut [off.serve()]);

    let watched = desktop(json!({}));
    let visit = Visit::new(&watched);
    visit.get("/").header("x-toolsift-watching", "1").send().unwrap();
    make_calls(&mut [watched.serve()]);

    let asking = desktop(json!({"callWait": "1h"}));
    let mut client = asking.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    client.call_and_answer(Client::perform_params(json!({})), json!({"action": "accept"}));
    let config = std::fs::read_to_string(asking.path("toolsift.json")).unwrap();
    asking.write("toolsift.json", config.replace("1h", "400ms"));
    eventually("the wait is short", || asking.stderr().contains("config reloaded"));
    make_calls(&mut [client]);

    assert_eq!([off, watched, asking].map(|world| opened(&world).len()), [0; 3]);
}
