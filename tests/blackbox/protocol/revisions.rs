//! Which protocol revision toolsift uses with each client and server.

use crate::support::*;

const LEGACY_REVISIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY];

#[test]
fn a_server_that_supports_both_protocols_is_called_in_the_callers_protocol() {
    let world = World::new().with_upstream(runner(json!({"era": "both"})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for revision in [MODERN, LEGACY, "2024-11-05", MODERN] {
        assert_eq!(
            report(&Client::over_http(&url, revision).handshake(json!({})).perform(json!({})))["modern"],
            revision == MODERN
        );
    }
}

#[test]
fn every_legacy_revision_is_negotiated() {
    for revision in LEGACY_REVISIONS {
        let world = World::new().with_upstream(runner(json!({"revision": revision})), json!({}));
        let client = world.start(&[], revision).handshake(json!({}));
        assert_eq!(client.handshake_result["protocolVersion"], revision);
    }
}

#[test]
fn a_batch_is_answered_on_every_legacy_revision() {
    for revision in LEGACY_REVISIONS {
        let world = World::new().with_upstream(runner(json!({"revision": revision})), json!({}));
        let mut client = world.start(&[], revision).handshake(json!({}));
        let call = json!({"jsonrpc": "2.0", "id": "c", "method": "tools/call", "params": Client::perform_params(json!({}))});
        client.write(&json!([call, {"jsonrpc": "2.0", "id": "p", "method": "ping"}, {"jsonrpc": "2.0", "method": "x"}, 5]).to_string());
        let replies = client.wait_for(Value::is_array);
        let ids: Value = replies.as_array().unwrap().iter().map(|reply| reply["id"].clone()).collect();
        assert_eq!(ids, json!([null, "p", "c"]));
    }
}

#[test]
fn a_legacy_server_works_even_if_it_ignores_server_discover_or_exits_on_it() {
    for reaction in ["ignore", "exit"] {
        let world = World::new().with_upstream(runner(json!({"on_probe": reaction})), json!({}));
        assert_eq!(
            report(&world.start(&[], MODERN).handshake(json!({})).call("a__run", json!({})))["modern"],
            false
        );
    }
}
