//! When toolsift checks a stored catalog against the running server.

use crate::support::*;

#[test]
fn a_search_that_finds_nothing_refreshes_the_stored_catalog() {
    let world = World::new();
    let offer =
        |tool| world.configure(json!({"a": world.upstream("a", json!({"tools": [tool]}))}), json!({}));
    offer(tool("send_email", "Sends an email"));
    world.run(&["status"]);
    offer(tool("translate", "Translates a paragraph"));
    let mut client = world.serve();
    assert_eq!(client.found_tools("translate a paragraph"), ["a__translate"]);
    client.search("nothing of the kind");
    assert_eq!(world.received("a", "started").len(), 2);
}

#[test]
fn a_stored_catalog_is_checked_soon_after_start() {
    let world = World::new()
        .with_upstream(json!({"tools": [tool("send_mail", ""), tool("gone", "")]}), json!({"mode": "all"}));
    world.run(&["status"]);
    world.upstream("a", json!({"tools": [tool("send_mail", ""), tool("send_mail_later", "")]}));
    let mut client = world.serve();
    eventually("the list is the server's own", || {
        client.listed_tools() == ["a__send_mail", "a__send_mail_later"]
    });
    eventually("the server has stopped again", || world.count_running("a") == 0);
}

#[test]
fn a_catalog_stored_for_another_host_lists_only_the_tools_that_this_host_can_call() {
    let world = World::new()
        .with_upstream(runner(json!({"asking_tools": [tool("interview", "")]})), json!({"mode": "all"}));
    let mut asking = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    eventually("its tool is listed", || asking.listed_tools() == ["a__run", "a__interview"]);
    asking.close();
    assert_eq!(world.serve().listed_tools(), ["a__run"]);
}
