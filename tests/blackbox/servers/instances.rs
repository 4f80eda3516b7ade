//! Whether clients share one process of a server or each get their own.

use crate::support::*;

#[test]
fn abandoned_sessions_share_one_process() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let call = |_| {
        report(&Client::over_http(&url, LEGACY).handshake(json!({})).perform(json!({})))["pid"].to_string()
    };
    let pids: std::collections::HashSet<_> = (0..100).map(call).collect();
    assert_eq!((pids.len(), world.count_running("a")), (1, 1));
}

#[test]
fn per_client_instances_keep_clients_apart_up_to_max_instances() {
    let settings = json!({
        "servers": {"a": {"instances": "per-client", "maxInstances": 3, "idleTimeout": "5s"}},
        "http": {"tokens": {"ann": {"token": "anns-token"}, "bob": {"token": "bobs-token"}}},
    });
    let world = World::new().with_upstream(runner(json!({})), settings);
    let (_proxy, url) = world.serve_http(&[]);
    let client = |revision, token| Client::over_http(&url, revision).with_token(token).handshake(json!({}));
    let mut clients =
        [client(LEGACY, "anns-token"), client(LEGACY, "anns-token"), client(MODERN, "anns-token")];
    let mut late = client(MODERN, "bobs-token");
    for (n, client) in clients.iter_mut().enumerate() {
        client.perform(json!({"remember": n}));
    }
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(report(&client.perform(json!({})))["memory"], n);
    }
    assert_has(error_text(&late.perform(json!({}))), &["maxInstances limit of 3"]);
    eventually("the instances expire", || world.count_running("a") == 0);
    assert_eq!(report(&late.perform(json!({})))["memory"], Value::Null);
}
