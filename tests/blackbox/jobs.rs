//! Slow calls, with `callWait`.

use crate::support::*;

fn impatient(spec: Value, settings: Value) -> World {
    World::new().one(spec, with(json!({"callWait": "200ms"}), settings))
}

#[test]
fn a_slow_write_runs_once_and_its_token_reads_it_from_any_process() {
    let world = impatient(runner(json!({})), with(two_tokens(), json!({"maxResultBytes": 2000})));
    let [(_first, first), (_second, second)] = [(); 2].map(|()| world.serve_http(&[]));
    let connect = |url, token| Client::over_http(url, MODERN).bearing(token).greet(json!({}));
    let id = handle(&connect(&first, "anns").perform(json!({"until": world.path("go"), "bytes": 5000})));

    let mut ann = connect(&second, "anns");
    assert_eq!(handle(&ann.tool("read_result", json!({"id": id, "grep": "9"}))), id);
    assert_has(
        refusal(&connect(&first, "bobs").tool("read_result", json!({"id": id, "cancel": true}))),
        &["no such"],
    );
    world.write("go", "");
    let result = ann.outcome(&id);
    assert!(text(&result).starts_with("0123") && handle(&result) == id, "{result}");
    assert_has(&ann.tool("read_result", json!({"id": id, "page": 2})).to_string(), &["Page 2 of"]);
    assert_has(text(&ann.tool("read_result", json!({"id": id, "grep": "^0"}))), &["Matches: 1"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn another_process_cancels_a_call_and_the_server_hears_of_it() {
    let world = impatient(runner(json!({})), json!({}));
    let mut first = world.serve();
    let id = handle(&first.perform(json!({"until": "never"})));
    eventually("it is sent", || world.received("a", "tools/call").len() == 1);
    assert_has(
        refusal(&world.serve().tool("read_result", json!({"id": id, "cancel": true}))),
        &["cancelled"],
    );
    eventually("the server is told", || world.received("a", "notifications/cancelled").len() == 1);
    assert_has(refusal(&first.outcome(&id)), &["cancelled"]);
}

#[test]
fn a_call_whose_process_ends_is_reported_as_unknown() {
    let world = impatient(runner(json!({})), json!({}));
    for end in [drop, Client::close] {
        let mut client = world.serve();
        let id = handle(&client.perform(json!({"until": "never"})));
        end(client);
        assert_has(refusal(&world.serve().outcome(&id)), &["may or may not"]);
    }
}

#[test]
fn a_question_after_the_handle_reaches_a_client_of_either_era() {
    for (revision, era) in [(LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "legacy"), (MODERN, "modern")] {
        let world = impatient(runner(json!({"era": era})), json!({}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let id = handle(&client.perform(json!({"until": world.path("go"), "ask": question()})));
        world.write("go", "");
        if revision == MODERN {
            client.outcome(&id);
        }
        let read = json!({"name": "read_result", "arguments": {"id": id}});
        assert_eq!(
            client.call_and_answer(read, json!({"action": "decline"})).0["params"]["message"],
            "Name?"
        );
        assert_eq!(report(&client.outcome(&id))["answer"]["result"]["action"], "decline", "{revision} {era}");
    }
}

#[test]
fn a_typed_tools_handle_is_an_error_and_a_command_just_waits() {
    let typed = with(tool("run", ""), json!({"outputSchema": {"type": "object"}}));
    let world = impatient(json!({"tools": [typed]}), json!({"mode": "all"}));
    let mut client = world.serve();
    assert_eq!(client.listed(), ["read_result", "a__run"]);
    assert_has(refusal(&client.tool("a__run", json!({"do": {"until": "never"}}))), &["has not failed"]);
    assert_eq!(report(&world.run(&["call", "a__run", r#"{"do": {"sleep": 500}}"#]).json())["tool"], "run");
}

#[test]
#[cfg(unix)]
fn a_script_whose_process_is_asleep_can_be_cancelled() {
    let world = impatient(runner(json!({})), json!({"scripts": true}));
    let (mut sleeper, mut other) = (world.serve(), world.serve());
    let code =
        format!("await call('run', {{do: {{until: {}}}}}); await call('run')", json!(world.path("go")));
    let id = handle(&sleeper.tool("run_script", json!({"code": code})));
    eventually("it is sent", || world.received("a", "tools/call").len() == 1);
    let pid = sleeper.process.as_ref().unwrap().0.id();
    world.freeze(pid);
    assert_has(refusal(&other.outcome(&id)), &["toolsift stopped"]);
    assert_has(refusal(&other.tool("read_result", json!({"id": id, "cancel": true}))), &["cancelled"]);
    world.write("go", "");
    signal(pid, "-CONT");
    eventually("it has stopped", || world.rows("runs WHERE state = 'running'") == 0);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}
