//! Limits on how many calls, subscriptions and sessions may be open at once.

use crate::support::*;

#[test]
fn at_most_1024_calls_are_in_flight() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.serve();
    // The search waits until the server has listed its tools.
    client.search("script");
    let calls: Vec<_> = (0..1030)
        .map(|_| client.send("tools/call", Client::perform_params(json!({"sleep": 600_000}))))
        .collect();
    assert_has(
        error_text(&client.wait_for(|frame| frame["result"].is_object())["result"]),
        &["limit of 1024 calls in flight"],
    );
    eventually("1024 calls run at once", || world.received("a", "tools/call").len() == 1024);
    for id in calls {
        client.notify("notifications/cancelled", json!({"requestId": id}));
    }
    eventually("calls are taken again", || client.perform(json!({}))["isError"].is_null());
}

#[test]
fn concurrent_subscriptions_do_not_exceed_the_limit() {
    let world = World::new().with_upstream(
        runner(json!({"templates": [{"uriTemplate": "doc://{id}", "name": "doc"}]})),
        json!({}),
    );
    let mut client = world.serve();
    let ids: Vec<_> =
        (0..3000).map(|n| client.send("resources/subscribe", json!({"uri": format!("doc://{n}")}))).collect();
    let refused =
        ids.into_iter().filter(|id| client.reply(*id)["error"].to_string().contains("limit of 1024"));
    assert_eq!(refused.count(), 3000 - 1024);
}

#[test]
fn each_token_has_its_own_limit_on_sessions() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let mut bob = Client::over_http(&url, LEGACY).with_token("bobs").handshake(json!({}));
    // Reusing one connection is fast enough to finish before the first sessions are old enough to be evicted.
    let connection = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let open = |token| {
        let response = connection.post(&url).bearer_auth(token).json(&initialize()).send().unwrap();
        (response.status().as_u16(), response.text().unwrap()).0
    };
    assert!((0..4096).all(|_| open("anns") == 200));
    assert_eq!([open("anns"), open("bobs")], [503, 200]);
    bob.result("ping", json!({}));
}
