//! Subscriptions to resource updates and to changes of the tool list.

use super::{in_every_pairing, spec_with_resources};
use crate::support::*;

#[test]
fn resource_updates_reach_subscribers_in_every_pairing() {
    in_every_pairing(spec_with_resources("first"), json!({}), |world, client, revision| {
        let mut expected = json!({"uri": "doc://same"});
        if revision == MODERN {
            let id = client.send(
                "subscriptions/listen",
                json!({"notifications": {"resourceSubscriptions": ["doc://same"]}}),
            );
            client.wait_for_method("notifications/subscriptions/acknowledged");
            expected["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": id});
        } else {
            client.result("resources/subscribe", expected.clone());
        }
        let subscribes = |method| {
            world
                .received("a", method)
                .iter()
                .any(|request| request["params"].to_string().contains("doc://same"))
        };
        eventually("the server is asked", || {
            subscribes("resources/subscribe") || subscribes("subscriptions/listen")
        });
        client.perform(json!({"update": "doc://first"}));
        client.perform(json!({"update": "doc://same"}));
        assert_eq!(client.wait_for_method("notifications/resources/updated")["params"], expected);
    });
}

#[test]
fn a_shared_subscription_survives_a_restart_and_ends_with_its_last_subscriber() {
    let world = World::new().with_upstream(spec_with_resources("first"), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut stays, mut leaves] = [(); 2].map(|()| Client::over_http(&url, LEGACY).handshake(json!({})));
    let uri = json!({"uri": "doc://same"});
    stays.result("resources/subscribe", uri.clone());
    leaves.result("resources/subscribe", uri.clone());
    leaves.result("resources/unsubscribe", uri.clone());
    leaves.perform(json!({"update": "doc://same"}));
    stays.wait_for_method("notifications/resources/updated");
    leaves.perform(json!({"exit": ""}));
    eventually("the subscription is renewed", || world.received("a", "resources/subscribe").len() == 2);
    stays.wait_for_method("notifications/resources/updated");
    stays.result("resources/unsubscribe", uri);
    eventually("the subscription is ended", || world.received("a", "resources/unsubscribe").len() == 1);
    assert!(leaves.backlog.is_empty());
}

#[test]
fn a_modern_client_is_told_of_list_changes_only_while_it_listens() {
    let world = World::new().with_upstream(runner(json!({})), json!({"mode": "all"}));
    let mut client = world.start(&[], MODERN).handshake(json!({}));
    let change = |name| json!({"do": {"set_tools": [tool("run", ""), tool(name, "")]}});
    client.tool("a__run", change("x"));
    assert_eq!((client.listed_tools(), client.backlog.len()), (vec!["a__run".into(), "a__x".into()], 0));
    let id = client.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    client.wait_for_method("notifications/subscriptions/acknowledged");
    client.tool("a__run", change("y"));
    assert_eq!(
        client.wait_for_method("notifications/tools/list_changed")["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        id
    );
    let list = client.result("tools/list", json!({}));
    assert_eq!(
        [&list["tools"][1]["name"], &list["cacheScope"], &list["resultType"]],
        ["a__y", "private", "complete"]
    );
}
