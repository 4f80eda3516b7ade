//! Which queries toolsift learns from the calls that follow a search.

use super::world_with_servers;
use crate::support::*;

#[test]
fn only_a_call_that_plausibly_answers_a_search_is_learned() {
    let world = world_with_servers(json!({"a": [
        tool("clock", "Tells the current time"),
        tool("get_issue", "Shows an issue"),
        tool("close_issue", "Closes an issue"),
    ]}));
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("Sets").contains("degraded"));
    for query in [
        "gmail send mail",
        "gmail send mail",
        "order a pizza",
        "order a pizza",
        "hail a rickshaw",
        "close the issue",
    ] {
        client.search(query);
        client.call("a__clock", json!({}));
    }
    client.call("a__get_issue", json!({}));
    client.call("a__close_issue", json!({}));
    client.close();
    assert_eq!(
        world.run(&["learned", "--json"]).json(),
        json!({"server": "a", "tool": "close_issue", "queries": ["close the issue"]})
    );
}
