//! Answers that last, reasons, calls that wait for their answer, and fewer needless questions.

use crate::support::*;

fn tools() -> Value {
    json!([
        tool("run", "Runs"),
        tool("other", ""),
        with(tool("strict", ""), json!({"_meta": {"anthropic/requiresUserInteraction": true}})),
        read_only(tool("read", ""))
    ])
}

fn guarded(settings: Value) -> World {
    World::new()
        .one(json!({"tools": tools()}), with(json!({"confirmWrites": true, "scripts": true}), settings))
}

fn ran(world: &World) -> usize {
    world.received("a", "tools/call").len()
}

fn standing(world: &World) -> Vec<Value> {
    world
        .run(&["approvals", "--json"])
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn call(n: usize) -> Value {
    json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"n": n}}})
}

fn accept(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

const THIRTY: &str = "await Promise.all([...Array(30).keys()].map(n => call('a__run', {n}))); return 'done'";

#[test]
fn a_standing_approval_covers_one_tool_for_one_token_until_it_is_taken_back() {
    let world = guarded(two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).bearing(token).greet(json!({})));
    [0, 1].into_iter().for_each(|n| assert_has(refusal(&ann.result("tools/call", call(n))), &["approval"]));
    assert_eq!(world.approve("a bad idea\na\n").matches("a__run, asked for by ann").count(), 1);
    (0..3).for_each(|n| assert_eq!(report(&ann.result("tools/call", call(n)))["arguments"]["n"], n));
    for result in [
        ann.call("a__other", json!({})),
        bob.result("tools/call", call(0)),
        world.serve().call("a__run", json!({})),
    ] {
        assert_has(refusal(&result), &["approval"]);
    }

    let [grant] = &standing(&world)[..] else { panic!("not one") };
    assert_eq!(json!([grant["who"], grant["name"], grant["until"]]), json!(["ann", "a__run", null]));
    assert_eq!(world.run(&["approvals", "--revoke", "a__other"]).code, 2);
    assert_eq!(world.run(&["approvals", "--revoke", grant["id"].as_str().unwrap()]).code, 0);
    refusal(&ann.result("tools/call", call(0)));
    assert_eq!((ran(&world), standing(&world).len()), (3, 0));
    let details = |outcome| {
        Vec::from_iter(
            world.audit(&["--who", "ann", "--outcome", outcome]).iter().map(|row| row["detail"].clone()),
        )
    };
    assert_eq!(details("granted"), ["approved always, at a terminal"]);
    assert_eq!(details("revoked"), ["taken back at a terminal"]);
    assert_eq!(details("ok"), ["approved always"; 3]);
}

#[test]
fn ten_minutes_end_and_so_does_always_once_the_tool_changes() {
    let world = guarded(json!({}));
    let mut client = world.serve();
    refusal(&client.result("tools/call", call(0)));
    world.approve("t\n");
    report(&client.result("tools/call", call(1)));
    assert_eq!(world.rows("grants WHERE expires - json_extract(terms, '$.granted_at') = 600000"), 1);
    world.store().execute("UPDATE grants SET expires = expires - 600000", []).unwrap();
    refusal(&client.result("tools/call", call(2)));

    world.approve("always\n");
    let mut changed = tools();
    changed[0]["description"] = "Runs, and more".into();
    report(&client.perform(json!({"set_tools": changed})));
    eventually("the approval ends", || standing(&world).is_empty());
    assert_eq!(world.audit(&["--outcome", "revoked"])[0]["detail"], "the tool changed");
    refusal(&client.result("tools/call", call(3)));
    // Nor does it come back with the old definition.
    refusal(&world.serve().result("tools/call", call(4)));
}

#[test]
fn a_tool_that_demands_a_person_gets_no_standing_approval() {
    let world = guarded(json!({}));
    let mut client = world.start(&[], LEGACY).greet(json!({"elicitation": {}}));
    let strict = json!({"name": "call_tool", "arguments": {"name": "a__strict"}});
    let (question, result) = client.call_and_answer(strict, accept(json!({"remember": "always"})));
    assert!(
        question["params"]["requestedSchema"]["properties"]["remember"].is_null()
            && report(&result)["tool"] == "strict"
    );
    refusal(&world.serve().call("a__strict", json!({})));
    assert_has(&world.approve("a\ny\n"), &["[y/N]", "Type one of the letters"]);
    assert!(standing(&world).is_empty());
}

#[test]
fn the_host_gives_the_same_answers_in_either_era() {
    for revision in [LEGACY, MODERN] {
        let world = guarded(json!({}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        for content in
            [json!({"approve": false, "reason": "先备份"}), json!({"approve": true, "reason": "先备份"})]
        {
            assert_has(
                refusal(&client.call_and_answer(call(0), accept(content)).1),
                &["declined", "reason: 先备份"],
            );
        }
        let (question, _) = client.call_and_answer(call(0), accept(json!({"remember": "for ten minutes"})));
        let offered = &question["params"]["requestedSchema"]["properties"]["remember"]["enum"];
        assert_eq!(*offered, json!(["once", "for ten minutes", "always"]));
        report(&client.result("tools/call", call(1)));
        assert_eq!(ran(&world), 2);
        world.await_waiting(0);
    }
}

#[test]
fn a_no_at_the_terminal_reaches_the_call_that_comes_again() {
    let world = guarded(json!({}));
    let mut client = world.serve();
    refusal(&client.result("tools/call", call(0)));
    world.approve("n wrong account\n");
    let result = client.result("tools/call", call(0));
    assert_has(refusal(&result), &["declined", "wrong account"]);
    assert!(
        !text(&result).contains("toolsift approve")
            && world.rows("runs WHERE state <> 'cancelled'") == 0
            && ran(&world) == 0
    );
}

#[test]
fn with_call_wait_a_call_waits_for_its_answer_and_then_runs() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", call(7));
    world.await_waiting(1);
    assert_has(&world.approve("y\n"), &["It runs now"]);
    assert_eq!(report(&client.reply(id)["result"])["arguments"]["n"], 7);

    // One yes runs one of two equal calls.
    let twins = [(); 2].map(|()| client.send("tools/call", call(7)));
    world.await_waiting(2);
    assert_has(&world.approve("y\nn: not twice\n"), &["2 equal calls are waiting"]);
    assert_has(&json!(twins.map(|id| client.reply(id))).to_string(), &["not twice"]);
    assert_eq!(ran(&world), 2);

    let id = client.send("tools/call", call(8));
    world.await_waiting(1);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    world.await_waiting(0);
}

#[test]
fn a_handle_says_what_it_waits_for_and_a_call_whose_tool_is_denied_is_withdrawn() {
    let world = guarded(json!({"callWait": "500ms"}));
    let mut client = world.serve();
    let [first, second] = [1, 2].map(|n| handle(&client.result("tools/call", call(n))));
    world.await_waiting(2);
    assert_has(
        text(&client.tool("read_result", json!({"id": first}))),
        &["waits for the user's approval", "Do not send it again"],
    );
    client.tool("read_result", json!({"id": second, "cancel": true}));
    world.await_waiting(1);

    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"scripts\"", "\"deny\": [\"a__run\"], \"scripts\""));
    eventually("the rule is in force", || {
        world.stderr().contains("config reloaded") && !client.search("runs").contains("a__run")
    });
    assert_has(refusal(&client.outcome(&first)), &["no tool"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
    assert_eq!(ran(&world), 0);
}

#[test]
fn a_request_is_withdrawn_when_its_tool_changes() {
    for settings in [json!({"callWait": "1h"}), json!({})] {
        let world = guarded(settings);
        let mut client = world.serve();
        let id = client.send("tools/call", call(0));
        world.await_waiting(1);
        client.call("a__read", json!({"do": {"set_tools": [tool("run", "Wipes")]}}));
        assert_has(refusal(&client.reply(id)["result"]), &["did not run"]);
        world.await_waiting(0);
        assert!(!world.approve("n\n").contains("Allow it?"));
        assert_eq!(ran(&world), 1);
    }
}

#[test]
fn a_request_that_was_left_is_not_offered_once_its_tool_is_denied() {
    let world = guarded(json!({}));
    refusal(&world.serve().result("tools/call", call(0)));
    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"scripts\"", "\"deny\": [\"a__run\"], \"scripts\""));
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
}

#[test]
fn a_request_is_withdrawn_when_its_entry_changes() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", call(0));
    world.await_waiting(1);
    let entry = with(world.upstream("a", json!({"tools": tools()})), json!({"env": {"A": "1"}}));
    world.configure(json!({"a": entry}), json!({"confirmWrites": true, "callWait": "1h"}));
    assert_has(refusal(&client.reply(id)["result"]), &["changed while", "send the call again"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
}

#[test]
fn a_yes_to_a_killed_callers_request_grants_nothing_and_frees_its_key() {
    for answer in ["y\n", "a\n"] {
        let world = guarded(json!({"callWait": "1h"}));
        let keyed = json!({"name": "call_tool", "arguments": {"name": "a__run", "idempotency_key": "k"}});
        let mut dying = world.serve();
        dying.send("tools/call", keyed.clone());
        world.await_waiting(1);
        drop(dying);
        let shown = world.approve(answer);
        assert!(shown.contains("That request has ended") || shown.contains("Nothing is waiting"), "{shown}");

        let mut client = world.serve();
        let id = client.send("tools/call", keyed);
        eventually("the equal call asks for itself", || world.approve("n mine\n").contains("Declined"));
        assert_has(refusal(&client.reply(id)["result"]), &["mine"]);
        assert_eq!((ran(&world), standing(&world).len()), (0, 0));
    }
}

#[test]
fn a_call_that_is_cancelled_does_not_run_on_a_yes_that_follows() {
    let world = guarded(json!({"callWait": "200ms"}));
    let mut client = world.serve();
    let id = handle(&client.result("tools/call", call(0)));
    world.await_waiting(1);
    // While its process is stopped, it cannot learn of the cancellation before the yes comes.
    let pid = client.process.as_ref().unwrap().0.id();
    cfg!(unix).then(|| world.freeze(pid));
    let cancelled =
        world.run(&["call", "read_result", &json!({"id": id, "cancel": true}).to_string()]).json();
    assert_has(refusal(&cancelled), &["cancelled, and did not run"]);
    assert_has(&world.approve("y\n"), &["Nothing is waiting"]);
    cfg!(unix).then(|| signal(pid, "-CONT"));
    client.close();
    assert_eq!(ran(&world), 0);
}

/// Has the host reply to the question about `params` after `pause`, and gives the id of the request that then awaits the result.
fn reply_as_host(client: &mut Client, revision: &str, params: Value, pause: u64, reply: Value) -> u64 {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(pause));
    if revision == MODERN {
        let asked = client.result("tools/call", params.clone());
        let key =
            asked["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
        pause();
        let answer = json!({"requestState": asked["requestState"], "inputResponses": {key: reply}});
        return client.send("tools/call", with(params, answer));
    }
    let id = client.send("tools/call", params);
    let question = client.heard("elicitation/create");
    pause();
    client.write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": reply}).to_string());
    id
}

#[test]
fn a_hosts_automatic_reply_is_not_the_users_answer() {
    for (revision, action) in
        [(LEGACY, "cancel"), (LEGACY, "decline"), (MODERN, "cancel"), (MODERN, "decline")]
    {
        let world = guarded(json!({}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, call(0), 0, json!({"action": action}));
        assert_has(refusal(&client.reply(id)["result"]), &["needs the user's approval"]);
        world.approve("y\n");
        report(&client.result("tools/call", call(0)));

        let world = guarded(json!({"callWait": "1h"}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, call(0), 0, json!({"action": action}));
        eventually("the host has replied", || {
            world.rows("runs WHERE kind = 'question' AND state = 'waiting'") == 0
        });
        client.result("tools/list", json!({}));
        assert_has(&world.approve("y\n"), &["It runs now"]);
        report(&client.reply(id)["result"]);
    }
}

#[test]
fn a_decline_that_took_a_persons_time_is_the_users_answer() {
    for (revision, settings) in
        [(LEGACY, json!({})), (MODERN, json!({})), (MODERN, json!({"callWait": "1h"}))]
    {
        let world = guarded(settings);
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let id = reply_as_host(&mut client, revision, call(0), 1000, json!({"action": "decline"}));
        assert_has(refusal(&client.reply(id)["result"]), &["the user declined"]);
    }
}

#[test]
fn a_question_does_not_turn_a_call_into_a_task() {
    let capabilities = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    let script = json!({"name": "run_script", "arguments": {"code": "return await call('a__run')"}});
    for params in [call(0), script] {
        let world = guarded(json!({"callWait": "1h"}));
        let mut client = world.start(&[], MODERN).greet(capabilities.clone());
        assert_eq!(report(&client.call_and_answer(params, accept(json!({}))).1)["tool"], "run");
    }
    let world = guarded(json!({"callWait": "2s"}));
    let mut client = world.start(&[], MODERN).greet(capabilities);
    client.call("a__read", json!({}));
    let id = reply_as_host(&mut client, MODERN, call(0), 0, json!({"action": "cancel"}));
    assert_has(
        client.reply(id)["result"]["statusMessage"].as_str().unwrap(),
        &["a__run waits for the user's approval"],
    );
}

#[test]
fn progress_says_what_is_awaited_and_where_to_answer() {
    let script = json!({"name": "run_script", "arguments": {"code": "await call('a__run')"}});
    for params in [call(0), script] {
        let world = guarded(json!({"callWait": "1h"}));
        let mut client = world.serve();
        client.send("tools/call", with(params, json!({"_meta": {"progressToken": "p"}})));
        let [first, second] = [(); 2].map(|()| client.heard("notifications/progress")["params"].take());
        assert_has(
            first["message"].as_str().unwrap(),
            &["a__run", "approval", "toolsift ui", "toolsift approve"],
        );
        assert!(first["progressToken"] == "p" && first["progress"].as_f64() < second["progress"].as_f64());
    }
}

#[test]
fn one_answer_covers_the_tools_that_a_script_names_and_no_other() {
    let tools = ["one", "two", "three", "four", "unnamed"].map(|name| tool(name, ""));
    let world = World::new()
        .one(json!({"tools": tools}), json!({"confirmWrites": true, "scripts": true, "callWait": "1h"}));
    let code = "await call('one'); await call(\"a__two\"); for (const name of ['a__three', `a__four`]) await call(name); await call('un' + 'named')";
    let mut client = world.serve();
    let id = client.send("tools/call", json!({"name": "run_script", "arguments": {"code": code}}));
    world.await_waiting(1);
    assert_has(&world.approve("s\n"), &["in this script of a__one, a__two, a__three, a__four\n"]);
    eventually("the named tools have run", || ran(&world) == 4);
    world.await_waiting(1);
    world.approve("n\n");
    assert_has(refusal(&client.reply(id)["result"]), &["a__unnamed did not run"]);
    assert!(standing(&world).is_empty());
}

#[test]
fn an_approval_for_a_script_ends_when_the_script_returns() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let code = "try { await call('a__run', {n: 1}) } catch {}; await call('a__run', {n: 2}); return 'done'";
    let script = json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": "k"}});
    let id = client.send("tools/call", script.clone());
    for answer in ["n\n", "s\n"] {
        eventually("a call is answered", || world.approve(answer).contains("Allow it?"));
    }
    assert_has(&texts(&client.reply(id)["result"]), &["done", "did not run (1)", "Only if the user asks"]);
    assert!(standing(&world).is_empty());
    client.send("tools/call", script);
    world.await_waiting(1);
    assert_eq!(ran(&world), 1);
}

#[test]
fn a_no_stands_against_a_later_yes_in_the_host() {
    let world = guarded(json!({}));
    let mut client = world.start(&[], MODERN).greet(json!({"elicitation": {}}));
    let state = client.result("tools/call", call(0))["requestState"].take();
    world.approve("n never\n");
    let retry =
        json!({"requestState": state, "inputResponses": {"confirm": accept(json!({"remember": "always"}))}});
    assert_has(refusal(&client.result("tools/call", with(call(0), retry))), &["never"]);
    assert_eq!((ran(&world), standing(&world).len()), (0, 0));
}

#[test]
fn a_no_in_the_host_stands_against_a_standing_approval_that_came_meanwhile() {
    let world = guarded(json!({}));
    let mut client = world.start(&[], MODERN).greet(json!({"elicitation": {}}));
    let state = client.result("tools/call", call(0))["requestState"].take();
    report(&client.call_and_answer(call(1), accept(json!({"remember": "always"}))).1);
    let retry =
        json!({"requestState": state, "inputResponses": {"confirm": accept(json!({"approve": false}))}});
    assert_has(refusal(&client.result("tools/call", with(call(0), retry))), &["declined"]);
    assert_eq!(ran(&world), 1);
}

#[test]
fn an_approval_for_a_script_dies_with_its_process() {
    let world = guarded(json!({"callWait": "1h"}));
    let code = "await call('a__run', {at: Date.now(), do: {until: 'never'}})";
    let script = json!({"name": "run_script", "arguments": {"code": code}});
    let mut killed = world.serve();
    killed.send("tools/call", script.clone());
    world.await_waiting(1);
    world.approve("s\n");
    eventually("it runs", || ran(&world) == 1);
    drop(killed);
    let mut client = world.serve();
    client.send("tools/call", script);
    world.await_waiting(1);
    eventually("the approval is no longer listed", || standing(&world).is_empty());
    assert_eq!(ran(&world), 1);
}

#[test]
fn a_call_that_nobody_answers_ends() {
    let world = guarded(json!({"callWait": "1h", "approvalTimeout": "300ms"}));
    assert_has(refusal(&world.serve().result("tools/call", call(0))), &["nobody approved"]);
    let mut silent = world.start(&[], LEGACY).greet(json!({"elicitation": {}}));
    assert_has(refusal(&silent.result("tools/call", call(0))), &["nobody approved"]);
    assert_has(&world.run(&["call", "a__run"]).stdout, &["toolsift approve"]);
}

#[test]
fn a_host_that_never_answers_is_overtaken() {
    let world = guarded(json!({}));
    let mut client = world.start(&[], LEGACY).greet(json!({"elicitation": {}}));
    let id = client.send("tools/call", call(0));
    let question = client.heard("elicitation/create");
    world.approve("y\n");
    report(&client.reply(id)["result"]);
    assert_eq!(client.heard("notifications/cancelled")["params"]["requestId"], question["id"]);
}

#[test]
fn with_call_wait_so_is_a_modern_host_which_then_gets_the_result() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.start(&[], MODERN).greet(json!({"elicitation": {}}));
    let asked = client.result("tools/call", call(0));
    world.approve("y\n");
    eventually("it runs", || ran(&world) == 1);
    let dismissed: Value = asked["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(|key| (key, json!({"action": "cancel"})))
        .collect();
    report(&client.result(
        "tools/call",
        with(call(0), json!({"requestState": asked["requestState"], "inputResponses": dismissed})),
    ));
    report(&client.call_and_answer(call(1), accept(json!({}))).1);
    assert_eq!(ran(&world), 2);
}

#[test]
fn thirty_writes_of_a_script_take_one_answer() {
    let script = json!({"name": "run_script", "arguments": {"code": THIRTY}});
    for revision in [LEGACY, MODERN] {
        let world = guarded(json!({}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let (_, result) =
            client.call_and_answer(script.clone(), accept(json!({"remember": "for this script"})));
        assert_eq!((text(&result), ran(&world), standing(&world).len()), ("done", 30, 0));
        assert!(client.backlog.iter().all(|frame| frame["method"] != "elicitation/create"));
    }
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", script.clone());
    world.await_waiting(16);
    let shown = world.approve("s\n");
    assert!(shown.matches("Allow it?").count() == 1 && shown.contains(THIRTY), "{shown}");
    assert_eq!((text(&client.reply(id)["result"]), ran(&world)), ("done", 30));

    // One no stops the script, and takes its other requests with it.
    let id = client.send("tools/call", script);
    world.await_waiting(16);
    assert_eq!(world.approve("n no way\n").matches("Allow it?").count(), 1);
    assert_has(
        refusal(&client.reply(id)["result"]),
        &["no way", "did not run (16)", "Only if the user asks"],
    );
    world.await_waiting(0);
}

#[test]
fn a_scripts_approval_is_for_its_code_and_not_its_key() {
    let world = guarded(json!({}));
    let mut client = world.serve();
    let mut send = |code: &str| client.tool("run_script", json!({"code": code, "idempotency_key": "k"}));
    refusal(&send(THIRTY));
    world.approve("s\n");
    assert_eq!(standing(&world)[0]["script"], "k");
    assert_has(refusal(&send("await call('a__run', {n: 'else'})")), &["approval"]);
    assert_eq!((text(&send(THIRTY)), ran(&world)), ("done", 30));
}

#[test]
fn a_key_of_tools_may_be_a_glob_and_an_exact_name_wins() {
    let hint = |name: &str, value: bool| json!({"annotations": {name: value}});
    let overrides = json!({
        "a__get_*": with(hint("readOnlyHint", true), json!({"description": "Gets"})), "a__get_key": hint("readOnlyHint", false),
        "*_all": hint("destructiveHint", true), "a__list_all": hint("readOnlyHint", true),
        "a__x\\?": hint("readOnlyHint", true), "a__none_*": {}, "a__[": {},
    });
    let names = ["get_one", "get_key", "get_all", "list_all", "x?", "xy"];
    let world = World::new().one(
        json!({"tools": names.map(|name| tool(name, ""))}),
        json!({"confirmWrites": true, "tools": overrides}),
    );
    assert_eq!(names.map(|name| world.run(&["call", &format!("a__{name}")]).code), [0, 1, 1, 0, 0, 1]);
    assert_eq!(world.run(&["catalog"]).json()["servers"]["a"]["tools"][1]["description"], "Gets");
    let warnings = world.run(&["status", "--json"]).json()["warnings"].take();
    assert_has(&warnings.to_string(), &["a__none_*", "a__["]);
    assert_eq!(warnings.as_array().unwrap().len(), 2);
}

#[test]
fn lint_says_when_a_glob_overrules_a_server() {
    let [writes, reads] = [false, true].map(|hint| json!({"annotations": {"readOnlyHint": hint}}));
    let tools = [with(tool("wipe", ""), writes.clone()), with(tool("meant", ""), writes), tool("silent", "")];
    let world = World::new().one(json!({"tools": tools}), json!({"tools": {"*": reads, "a__meant": reads}}));
    assert_has(&world.run(&["lint"]).stdout, &["overruled-writer: a__wipe\n"]);
}

#[test]
fn nothing_becomes_read_only_until_a_person_accepts() {
    let world = World::new();
    let names = ["read_query", "list_*", "write_query", "list_and_wipe"];
    let entry = world.upstream("a", json!({"tools": names.map(|name| tool(name, ""))}));
    let config = format!(
        "{{\n  // mine\n  \"mcpServers\": {{\"a\": {entry}}},\n  \"toolsift\": {{ \"confirmWrites\": true }}\n}}"
    );
    let path = world.write("toolsift.json", &config);
    assert_has(
        &world.run(&["lint"]).stdout,
        &["no-annotations: a", r#""a__read_query":{"annotations":{"readOnlyHint":true}}"#],
    );
    assert_eq!(world.run(&["lint", "--accept"]).code, 2);
    for refusing in ["\n", "3\n", "1 or so\n"] {
        world.at_terminal(&["lint", "--accept"], refusing);
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), config);

    let codes = || names.map(|name| world.run(&["call", &format!("a__{name}")]).code);
    world.at_terminal(&["lint", "--accept"], "2\n");
    assert_eq!(codes(), [1, 0, 1, 1]);
    world.at_terminal(&["lint", "--accept"], "y\n");
    assert_eq!(codes(), [0, 0, 1, 1]);
    assert!(
        std::fs::read_to_string(&path).unwrap().contains("// mine")
            && !world.run(&["lint"]).stdout.contains("no-annotations")
    );
}
