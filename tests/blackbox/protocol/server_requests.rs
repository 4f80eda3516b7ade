//! Requests from a server to the client: sampling, elicitation and roots.

use super::in_every_pairing;
use crate::support::*;

fn all_capabilities() -> Value {
    json!({"roots": {}, "sampling": {}, "elicitation": {}})
}

fn elicitation(message: &str) -> Value {
    json!({"method": "elicitation/create", "params": {"message": message, "requestedSchema": {"type": "object", "properties": {}}}})
}

#[test]
fn the_caller_is_asked_in_every_pairing() {
    let exchanges = [
        (elicitation("Sure?"), json!({"action": "accept", "content": {"n": 0.1}})),
        (json!({"method": "roots/list", "params": {}}), json!({"roots": [{"uri": "file:///a", "new": 1}]})),
        (
            json!({"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1, "temperature": 0.7, "new": 1}}),
            json!({"role": "assistant", "model": "m"}),
        ),
    ];
    in_every_pairing(runner(json!({})), all_capabilities(), |_, client, _| {
        for (question, answer) in &exchanges {
            let (asked, result) =
                client.call_and_answer(Client::perform_params(json!({"ask": question})), answer.clone());
            assert_eq!([&asked["method"], &asked["params"]], [&question["method"], &question["params"]]);
            assert_eq!(report(&result)["answer"]["result"], *answer);
        }
    });
}

#[test]
fn no_other_client_is_asked() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut asker, mut bystander] =
        [(); 2].map(|()| Client::over_http(&url, LEGACY).handshake(all_capabilities()));
    // The bystander's call starts later, so picking the most recent caller would ask the wrong client.
    let id = asker.send(
        "tools/call",
        Client::perform_params(json!({"sleep": 700, "ask": elicitation("for the asker")})),
    );
    eventually("the first call arrives", || world.received("a", "tools/call").len() == 1);
    bystander.perform(json!({"sleep": 1500}));
    let question = asker.wait_for_method("elicitation/create");
    asker
        .write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}}).to_string());
    assert_eq!(report(&asker.reply(id)["result"])["answer"]["result"]["action"], "decline");
    assert!(bystander.backlog.is_empty());
}

#[test]
fn two_simultaneous_questions_never_reach_the_wrong_client() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let ask = |name: &str| {
        let mut client = Client::over_http(&url, LEGACY).handshake(all_capabilities());
        let id = client
            .send("tools/call", Client::perform_params(json!({"sleep": 1000, "ask": elicitation(name)})));
        let frame = client.wait_for(|_| true);
        if frame["method"].is_null() {
            assert_has(&report(&frame["result"])["answer"]["error"].to_string(), &["several clients"]);
            return 0;
        }
        assert_eq!(frame["params"]["message"], name);
        client
            .write(&json!({"jsonrpc": "2.0", "id": frame["id"], "result": {"action": "accept"}}).to_string());
        client.reply(id);
        1
    };
    let asked_at_once = || {
        std::thread::scope(|scope| {
            ["x", "y"]
                .map(|name| scope.spawn(|| ask(name)))
                .map(|thread| thread.join().unwrap())
                .iter()
                .sum::<i32>()
        })
    };
    // The first time, one of the two questions may be refused as ambiguous. From then on, toolsift runs this
    // tool's calls one at a time, so both clients are asked.
    assert!(asked_at_once() >= 1);
    assert_eq!(asked_at_once(), 2);
}

#[test]
fn a_server_is_offered_only_the_capabilities_of_its_sole_client() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.start(&[], LEGACY).handshake(json!({"roots": {"listChanged": true}, "tasks": {}}));
    let seen = report(&client.perform(json!({"ask": elicitation("?")})));
    assert_eq!(
        (&seen["capabilities"], &seen["answer"]["error"]["code"]),
        (&json!({"roots": {"listChanged": true}}), &json!(-32601))
    );
}

#[test]
fn a_server_is_notified_when_its_sole_clients_roots_change() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.start(&[], LEGACY).handshake(json!({"roots": {"listChanged": true}, "tasks": {}}));
    client.perform(json!({}));
    client.notify("notifications/roots/list_changed", json!({}));
    eventually("the notification arrives", || {
        !world.received("a", "notifications/roots/list_changed").is_empty()
    });
}

#[test]
fn a_request_state_resumes_only_its_own_call_and_only_once() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let mut client = world.start(&[], MODERN).handshake(all_capabilities());
    let call = Client::perform_params(json!({"ask": elicitation("?")}));
    let state = client.result("tools/call", call.clone())["requestState"].clone();
    let retry = |call: &Value| {
        with(call.clone(), json!({"requestState": state, "inputResponses": {"input": {"action": "accept"}}}))
    };
    assert_has(
        error_text(&client.result("tools/call", retry(&Client::perform_params(json!({}))))),
        &["another request"],
    );
    assert_eq!(report(&client.result("tools/call", retry(&call)))["answer"]["result"]["action"], "accept");
    assert_has(error_text(&client.result("tools/call", retry(&call))), &["has been used"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}
