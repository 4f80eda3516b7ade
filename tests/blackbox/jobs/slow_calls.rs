//! A call that takes longer than `callWait` becomes a job, which `read_result` reads or cancels by its id.

use crate::support::*;

fn world_with_short_call_wait(spec: Value, settings: Value) -> World {
    World::new().with_upstream(spec, with(json!({"callWait": "200ms"}), settings))
}

/// Returns a world whose only tool has an output schema and is listed directly.
fn world_with_typed_tool() -> World {
    let typed = with(tool("run", ""), json!({"outputSchema": {"type": "object"}}));
    world_with_short_call_wait(json!({"tools": [typed]}), json!({"mode": "all"}))
}

#[test]
fn a_job_can_be_read_from_any_process_but_only_with_its_own_token() {
    let world =
        world_with_short_call_wait(runner(json!({})), with(two_tokens(), json!({"maxResultBytes": 2000})));
    let [(_first, first), (_second, second)] = [(); 2].map(|()| world.serve_http(&[]));
    let connect = |url, token| Client::over_http(url, MODERN).with_token(token).handshake(json!({}));
    let id = result_id(&connect(&first, "anns").perform(json!({"until": world.path("go"), "bytes": 5000})));

    let mut ann = connect(&second, "anns");
    assert_eq!(result_id(&ann.tool("read_result", json!({"id": id, "grep": "9"}))), id);
    assert_has(
        error_text(&connect(&first, "bobs").tool("read_result", json!({"id": id, "cancel": true}))),
        &["no such"],
    );
    world.write("go", "");
    let result = ann.wait_for_job(&id);
    assert!(text(&result).starts_with("0123") && result_id(&result) == id, "{result}");
    assert_has(&ann.tool("read_result", json!({"id": id, "page": 2})).to_string(), &["Page 2 of"]);
    assert_has(text(&ann.tool("read_result", json!({"id": id, "grep": "^0"}))), &["Matches: 1"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn cancelling_a_job_from_another_process_notifies_the_server() {
    let world = world_with_short_call_wait(runner(json!({})), json!({}));
    let mut first = world.serve();
    let id = result_id(&first.perform(json!({"until": "never"})));
    eventually("the call arrives", || world.received("a", "tools/call").len() == 1);
    assert_has(
        error_text(&world.serve().tool("read_result", json!({"id": id, "cancel": true}))),
        &["cancelled"],
    );
    eventually("the server is told", || world.received("a", "notifications/cancelled").len() == 1);
    assert_has(error_text(&first.wait_for_job(&id)), &["cancelled"]);
}

#[test]
fn a_job_whose_process_ends_has_an_unknown_outcome() {
    let world = world_with_short_call_wait(runner(json!({})), json!({}));
    for end in [drop, Client::close] {
        let mut client = world.serve();
        let id = result_id(&client.perform(json!({"until": "never"})));
        end(client);
        assert_has(error_text(&world.serve().wait_for_job(&id)), &["may or may not"]);
    }
}

#[test]
fn a_question_from_a_running_job_reaches_a_client_on_either_protocol() {
    for (revision, era) in [(LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "legacy"), (MODERN, "modern")] {
        let world = world_with_short_call_wait(runner(json!({"era": era})), json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let id = result_id(&client.perform(json!({"until": world.path("go"), "ask": question()})));
        world.write("go", "");
        if revision == MODERN {
            client.wait_for_job(&id);
        }
        let read = json!({"name": "read_result", "arguments": {"id": id}});
        assert_eq!(
            client.call_and_answer(read, json!({"action": "decline"})).0["params"]["message"],
            "Name?"
        );
        assert_eq!(
            report(&client.wait_for_job(&id))["answer"]["result"]["action"],
            "decline",
            "{revision} {era}"
        );
    }
}

#[test]
fn a_tool_with_an_output_schema_returns_its_job_id_as_an_error() {
    let world = world_with_typed_tool();
    let mut client = world.serve();
    assert_eq!(client.listed_tools(), ["read_result", "a__run"]);
    assert_has(error_text(&client.tool("a__run", json!({"do": {"until": "never"}}))), &["has not failed"]);
}

#[test]
fn the_call_command_waits_past_call_wait() {
    let world = world_with_typed_tool();
    assert_eq!(report(&world.run(&["call", "a__run", r#"{"do": {"sleep": 500}}"#]).json())["tool"], "run");
}

#[test]
#[cfg(unix)]
fn a_script_whose_process_is_suspended_can_be_cancelled() {
    let world = world_with_short_call_wait(runner(json!({})), json!({"scripts": true}));
    let mut sleeper = world.serve();
    let mut other = world.serve();
    let code =
        format!("await call('run', {{do: {{until: {}}}}}); await call('run')", json!(world.path("go")));
    let id = result_id(&sleeper.tool("run_script", json!({"code": code})));
    eventually("the call arrives", || world.received("a", "tools/call").len() == 1);
    let pid = sleeper.process.as_ref().unwrap().0.id();
    world.freeze(pid);
    assert_has(error_text(&other.wait_for_job(&id)), &["toolsift stopped"]);
    assert_has(error_text(&other.tool("read_result", json!({"id": id, "cancel": true}))), &["cancelled"]);
    world.write("go", "");
    signal(pid, "-CONT");
    eventually("the script has stopped", || world.count_rows("runs WHERE state = 'running'") == 0);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}
