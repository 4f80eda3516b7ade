//! The top-k mode, in which `tools/list` holds the tools that best fit a query.

use super::{listed_upstream_tools, world_with_zoo};
use crate::support::*;

#[test]
fn the_list_holds_the_pinned_tools_and_the_best_matches() {
    let world = world_with_zoo(json!({"pin": ["b__mail"]}));
    let mut client = world
        .start(&["--mode", "top-k", "--query", "mail about camels and otters", "--limit", "2"], MODERN)
        .handshake(json!({}));
    assert_eq!(listed_upstream_tools(&mut client), ["b__mail", "a__otters", "a__camels"]);
    assert_eq!(report(&client.tool("a__otters", json!({})))["tool"], "otters");
}

#[test]
fn a_query_is_a_usage_error_in_the_mode_that_lists_all_tools() {
    let world = world_with_zoo(json!({"pin": ["b__mail"]}));
    assert_eq!(world.run(&["serve", "--mode", "all", "--query", "x"]).code, 2);
}

#[test]
fn only_a_legacy_clients_own_search_changes_its_list() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let url = format!("{url}?query=count%20camels&limit=1");
    let [mut searcher, mut other, mut modern] =
        [LEGACY, LEGACY, MODERN].map(|revision| Client::over_http(&url, revision).handshake(json!({})));
    assert_eq!(listed_upstream_tools(&mut other), ["a__camels"]);
    for client in [&mut searcher, &mut modern] {
        client.search("lemurs");
        client.call("a__lemurs", json!({}));
    }
    searcher.wait_for_method("notifications/tools/list_changed");
    assert_eq!(
        [&mut searcher, &mut other, &mut modern].map(listed_upstream_tools),
        [["a__lemurs"], ["a__camels"], ["a__camels"]]
    );
    assert!(other.backlog.is_empty() && modern.backlog.is_empty());
}

#[test]
fn without_a_query_the_list_holds_the_most_used_tools() {
    let world = world_with_zoo(json!({"mode": "top-k"}));
    for name in ["lemurs", "mail", "lemurs", "otters", "mail"] {
        world.run(&["call", name]);
    }
    let mut client = world.start(&["--limit", "2"], MODERN).handshake(json!({}));
    assert_eq!(listed_upstream_tools(&mut client), ["a__lemurs", "b__mail"]);
    for _ in 0..5 {
        client.call("otters", json!({}));
    }
    assert_eq!(listed_upstream_tools(&mut client), ["a__lemurs", "b__mail"]);
}
