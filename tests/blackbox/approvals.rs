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

#[track_caller]
fn await_waiting(world: &World, count: i64) {
    eventually("so many calls wait", || world.rows("approvals WHERE state = 'waiting'") == count);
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
        await_waiting(&world, 0);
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
    assert!(!text(&result).contains("toolsift approve") && world.rows("approvals") == 0 && ran(&world) == 0);
}

#[test]
fn with_call_wait_a_call_waits_for_its_answer_and_then_runs() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", call(7));
    await_waiting(&world, 1);
    assert_has(&world.approve("y\n"), &["It runs now"]);
    assert_eq!(report(&client.reply(id)["result"])["arguments"]["n"], 7);

    // One yes runs one of two equal calls, and the other asks again.
    let twins = [(); 2].map(|()| client.send("tools/call", call(7)));
    for answer in ["y\n", "n: not twice\n"] {
        await_waiting(&world, 1);
        world.approve(answer);
    }
    assert_has(&json!(twins.map(|id| client.reply(id))).to_string(), &["not twice"]);
    assert_eq!(ran(&world), 2);

    let id = client.send("tools/call", call(8));
    await_waiting(&world, 1);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    await_waiting(&world, 0);
}

#[test]
fn a_handle_says_what_it_waits_for_and_the_rules_hold_when_the_yes_comes() {
    let world = guarded(json!({"callWait": "500ms"}));
    let mut client = world.serve();
    let [first, second] = [1, 2].map(|n| handle(&client.result("tools/call", call(n))));
    await_waiting(&world, 2);
    assert_has(
        text(&client.tool("read_result", json!({"id": first}))),
        &["waits for the user's approval", "Do not send it again"],
    );
    client.tool("read_result", json!({"id": second, "cancel": true}));
    await_waiting(&world, 1);

    let config = std::fs::read_to_string(world.path("toolsift.json")).unwrap();
    world.write("toolsift.json", config.replace("\"scripts\"", "\"deny\": [\"a__run\"], \"scripts\""));
    eventually("the rule is in force", || {
        world.stderr().contains("config reloaded") && !client.search("runs").contains("a__run")
    });
    world.approve("y\n");
    assert_has(refusal(&client.outcome(&first)), &["no tool"]);
    assert_eq!(ran(&world), 0);
}

#[test]
fn a_yes_is_not_for_a_tool_that_changed_while_its_call_waited() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    let id = client.send("tools/call", call(0));
    await_waiting(&world, 1);
    client.call("a__read", json!({"do": {"set_tools": [tool("run", "Wipes")]}}));
    eventually("the change is seen", || client.search("wipes").contains("Wipes"));
    world.approve("a\n");
    assert_has(refusal(&client.reply(id)["result"]), &["changed"]);
    client.send("tools/call", call(0));
    await_waiting(&world, 1);
    assert_eq!(ran(&world), 1);
}

#[test]
fn a_call_from_before_a_change_does_not_end_a_yes_from_after_it() {
    let world = guarded(json!({"callWait": "1h"}));
    let mut client = world.serve();
    client.send("tools/call", call(0));
    await_waiting(&world, 1);
    client.call("a__read", json!({"do": {"set_tools": [tool("run", "Wipes")]}}));
    eventually("the change is seen", || client.search("wipes").contains("Wipes"));
    let later = client.send("tools/call", call(1));
    await_waiting(&world, 2);
    world.approve("a\nn\n");
    report(&client.reply(later)["result"]);
    assert_has(refusal(&client.wait_for(|frame| frame["result"].is_object())["result"]), &["declined"]);
    assert_eq!(standing(&world).len(), 1);
}

#[test]
fn a_request_goes_with_its_process_and_a_yes_with_its_entry() {
    let world = guarded(json!({"callWait": "1h"}));
    let (mut dying, mut living) = (world.serve(), world.serve());
    let id = living.send("tools/call", call(0));
    dying.send("tools/call", call(1));
    await_waiting(&world, 2);
    drop(dying);
    let live = "approvals WHERE expires > 1000 * unixepoch('subsec') AND arguments = '{\"n\":1}'";
    eventually("its request ends", || world.rows(live) == 0);

    let entry =
        with(world.upstream("a", json!({"tools": [tool("run", "Runs anew")]})), json!({"env": {"A": "1"}}));
    world.configure(json!({"a": entry}), json!({"confirmWrites": true, "callWait": "1h"}));
    eventually("the entry is in force", || living.search("runs").contains("anew"));
    assert_eq!(world.approve("y\n").matches("Allow it?").count(), 1);
    assert_has(refusal(&living.reply(id)["result"]), &["changed while", "send the call again"]);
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
    await_waiting(&world, 16);
    let shown = world.approve("s\n");
    assert!(shown.matches("Allow it?").count() == 1 && shown.contains(THIRTY), "{shown}");
    assert_eq!((text(&client.reply(id)["result"]), ran(&world)), ("done", 30));

    // One no stops the script, and takes its other requests with it.
    let id = client.send("tools/call", script);
    await_waiting(&world, 16);
    assert_eq!(world.approve("n no way\n").matches("Allow it?").count(), 1);
    assert_has(
        refusal(&client.reply(id)["result"]),
        &["no way", "did not run (16)", "Only if the user asks"],
    );
    await_waiting(&world, 0);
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
