//! `run_script`: what a script can do, and that it never repeats a write.

use crate::support::*;

/// `run` writes and `read` does not. `ask` needs approval.
fn scripting(settings: Value) -> World {
    let tools = json!({"tools": [tool("run", "Runs"), read_only(tool("read", "Reads a note")), tool("ask", ""), tool("denied", "")]});
    World::new()
        .one(tools, with(json!({"scripts": true, "confirm": ["a__ask"], "deny": ["a__denied"]}), settings))
}

fn script(client: &mut Client, code: &str) -> Value {
    client.tool("run_script", json!({"code": code}))
}

fn keyed(client: &mut Client, code: &str) -> Value {
    client.tool("run_script", json!({"code": code, "idempotency_key": "k"}))
}

/// The `n` of each call of `tool` that reached the server, sorted.
fn calls(world: &World, tool: &str) -> Vec<String> {
    let calls = world.received("a", "tools/call").into_iter().filter(|call| call["params"]["name"] == tool);
    let mut marks: Vec<_> = calls.map(|call| call["params"]["arguments"]["n"].to_string()).collect();
    marks.sort();
    marks
}

#[test]
fn a_script_gets_values_and_only_its_return_is_shown() {
    let world = scripting(json!({"maxResultBytes": 2000}));
    let mut client = world.serve();
    assert_eq!(client.listed()[4..], ["read_result", "run_script"]);
    let long = handle(&client.perform(json!({"bytes": 9000, "structured": true})));
    let give = "const give = result => call('read', {do: {raw: JSON.stringify(result)}}), texts = text => ({content: [{type: 'text', text}]});";
    for (code, expected) in [
        ("return (await give({content: [], structuredContent: {a: '天'}})).a", "天"),
        ("return [await give(texts('[1,\\n2]')), await give(texts('[1,'))]", r#"[[1,2],"[1,"]"#),
        (
            "const {id} = await give(texts('{\"id\": 12345678901234567891}')); return (await call('a__read', {id})).arguments",
            r#"{"id":12345678901234567891}"#,
        ),
        ("try { await give({...texts('no'), isError: true}) } catch (e) { return e.message }", "no"),
        (
            "console.log(1); await new Promise(go => setTimeout(go, 30)); return performance.now() >= 30",
            "true",
        ),
        (
            "return [new Set([1]), new Map([['a', 1]]), new Date() instanceof Date, new Date(0)]",
            r#"[[1],{"a":1},true,"1970-01-01T00:00:00.000Z"]"#,
        ),
        (
            "return [typeof require, typeof process, typeof fetch, typeof std, typeof os].join()",
            "undefined,undefined,undefined,undefined,undefined",
        ),
        (&format!("return (await result('{long}')).text.length"), "9000"),
        ("[1, 2].forEach(async n => { await call('read'); await call('run', {n}) }); return 'sent'", "sent"),
    ] {
        assert_eq!(script(&mut client, &format!("{give}{code}")), text_result(expected), "{code}");
    }
    assert_eq!(calls(&world, "run"), ["1", "2", "null"]);
    assert_has(&script(&mut client, "return 'x'.repeat(5000)").to_string(), &["Page 1 of", "5000 bytes"]);
}

#[test]
fn a_bad_script_gets_its_line_and_harms_no_other_call() {
    let world = scripting(json!({}));
    let mut client = world.serve();
    let spinning = client.send(
        "tools/call",
        json!({"name": "run_script", "arguments": {"code": "\nfor (;;) try { for (;;); } catch {}"}}),
    );
    for (code, expected) in [
        ("let a = 1;\nlet b = ;", &["line 2", "SyntaxError", "changed nothing"][..]),
        ("\n\nreturn (await call('read')).x.y", &["line 3", "TypeError", "last call gave {tool: string"]),
        ("```js\nawait call('search_tools')\n```", &["line 2", "cannot call search_tools"]),
        ("\nawait call('a__denied')", &["line 2", "There is no tool"]),
        ("call('a__nothing'); return 1", &["line 1", "There is no tool"]),
        ("await call({name: 'read'})", &["line 1", "write call("]),
        ("await fetch('x')", &["fetch is not defined", "has only call"]),
        ("await import('fs')", &["fs"]),
        ("return [call('read')]", &["await it first"]),
        ("await new Promise(() => {})", &["nothing will settle"]),
        ("const f = () => f() + 1; f()", &["stack"]),
        ("const all = []; for (;;) all.push(new Uint8Array(1 << 24))", &["256 MiB of memory"]),
        ("for (let n = 0; n < 1001; n++) call('run')", &["limit of 1000 calls"]),
        ("return 'x'.repeat(2e6)", &["limit of 1 MiB"]),
        ("throw {a: 1}", &["it threw {\"a\":1}"]),
        (" ", &["needs \"code\""]),
    ] {
        assert_has(refusal(&script(&mut client, code)), expected);
    }
    assert_has(
        refusal(
            &client.tool("call_read_only_tool", json!({"name": "run_script", "arguments": {"code": "1"}})),
        ),
        &["may change"],
    );
    assert_has(refusal(&client.reply(spinning)["result"]), &["10 s of processor time"]);
    assert_eq!((calls(&world, "run").len(), calls(&world, "denied").len()), (0, 0));
}

#[test]
fn after_an_approval_parallel_writes_go_on_with_the_same_reads_time_and_chance() {
    let world = scripting(json!({}));
    // Which branch gets which number depends on the order of the answers.
    let code = "let next = 0;
        const {memory} = await call('read', {do: {}});
        await Promise.all([60, 0, 30].map(async sleep => {
            await call('read', {do: {sleep}});
            await call('run', {n: next++, sleep, memory, do: {remember: 'changed'}, at: Date.now(), luck: Math.random()});
        }));
        await call('run', {n: 9}); await call('run', {n: 9});
        await call('ask', {n: Math.random()});
        return memory";
    let mut client = world.serve();
    assert_has(
        refusal(&keyed(&mut client, code)),
        &["line 8", "toolsift approve", "completed (5)", "did not run (1)", "\"idempotency_key\": \"k\""],
    );
    world.approve("y\n");
    for _ in 0..2 {
        assert_has(&texts(&keyed(&mut client, code)), &["nullReused from an earlier run", "4 reads"]);
    }
    assert_eq!(
        (calls(&world, "run").concat(), calls(&world, "ask").len(), calls(&world, "read").len()),
        ("01299".into(), 1, 4)
    );
    assert_has(refusal(&keyed(&mut client, "return 1")), &["another script"]);
    eventually("the calls are tied to the script", || {
        world.audit(&["--script", "k", "--outcome", "ok"]).len() == 10
    });
}

#[test]
fn mended_code_goes_on_after_an_error_under_the_key_that_the_reply_gives() {
    let world = scripting(json!({}));
    let mut client = world.serve();
    let code = "await Promise.all([call('run', {n: 1, do: {sleep: 200}}), call('run', {n: 2, do: {error: {code: 1, message: 'full'}}})])";
    let first = script(&mut client, code);
    assert_has(refusal(&first), &["full", "completed (1):\n- a__run {\"n\":1", "failed (1)"]);
    let key = resume_key(&first);
    client.tool("run_script", json!({"code": code, "idempotency_key": key}));
    assert_eq!(calls(&world, "run"), ["1", "2", "2"]);
    let mended = "await call('a__run', {n: 3}); return (await call('a__run', {do: {sleep: 200}, n: 1})).tool";
    let resumed = client.tool("run_script", json!({"code": mended, "idempotency_key": key}));
    assert_eq!(text(&resumed), "run");
    assert_has(&texts(&resumed), &["not run again: 0 reads and 1 write.\n- a__run {\"n\":1"]);
    assert_eq!(calls(&world, "run"), ["1", "2", "2", "3"]);
    // Without a key, a script that has finished runs anew.
    assert_eq!(script(&mut client, mended), text_result("run"));
    assert_eq!(calls(&world, "run").len(), 6);
}

#[test]
fn after_a_crash_the_reply_says_what_completed_and_nothing_runs_twice() {
    let world = scripting(json!({"callWait": "200ms"}));
    let code = "const all = await Promise.allSettled([call('run', {n: 1}).then(() => call('run', {n: 2, do: {until: 'never'}})), call('run', {n: 3})]);
        await call('run', {n: 4}); return all.map(one => one.status)";
    let mut client = world.serve();
    let id = handle(&keyed(&mut client, code));
    let done = "SELECT count(*) FROM runs WHERE kind = 'call' AND state = 'done'";
    eventually("two have ended", || {
        calls(&world, "run").len() == 3 && world.store().query_row(done, [], |row| row.get(0)) == Ok(2)
    });
    drop(client);
    let mut client = world.serve();
    assert_has(
        refusal(&client.outcome(&id)),
        &["toolsift stopped", "completed (2)", "may not have run (1):\n- a__run {\"n\":2", "\"k\""],
    );
    let mut resume = |code: &str| {
        let result = keyed(&mut client, code);
        if text(&result).contains("still running") { client.outcome(&handle(&result)) } else { result }
    };
    assert_has(refusal(&resume(code)), &["the outcome of a__run {\"n\":2", "is unknown"]);
    let skipping = code.replace("call('run', {n: 2, do: {until: 'never'}})", "0");
    assert_eq!(text(&resume(&skipping)), r#"["fulfilled","fulfilled"]"#);
    assert_eq!(calls(&world, "run").concat(), "1234");
}

#[test]
fn two_copies_at_once_write_once_and_a_client_of_either_era_is_asked() {
    for revision in [LEGACY, MODERN] {
        let world = scripting(json!({}));
        let mut client = world.start(&[], revision).greet(json!({"elicitation": {}}));
        let call = |code| json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": code}});
        let copies = [(); 2].map(|()| {
            client.send("tools/call", call("await call('run', {n: 1, do: {sleep: 200}}); return 1"))
        });
        assert_eq!(copies.map(|id| text(&client.reply(id)["result"]).to_owned()), ["1", "1"]);
        let asking = call("await call('run', {n: 2}); return (await call('ask')).tool");
        assert_eq!(text(&client.call_and_answer(asking, json!({"action": "accept"})).1), "ask");
        assert_eq!(calls(&world, "run"), ["1", "2"]);
    }
}

#[test]
fn a_scripts_calls_are_under_its_tokens_rules_and_shapes_are_its_own() {
    let tokens =
        json!({"ann": {"token": "anns", "readOnly": true}, "bob": {"token": "bobs", "rateLimit": "6/h"}});
    let world = scripting(json!({"http": {"tokens": tokens}}));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).bearing(token).greet(json!({})));
    assert_has(refusal(&script(&mut ann, "await call('run')")), &["read-only"]);
    ann.call("read", json!({"do": answering(text_result(r#"[{"title": "secret", "size": 1}]"#))}));
    eventually("the shape is shown", || {
        ann.search("read a note").contains("returns: {title: string, size: number}[]")
    });
    assert_has(text(&ann.tool("describe_tools", json!({"names": ["a__read"]}))), &["returns: {title"]);
    assert!(!bob.search("read a note").contains("returns"));
    assert_has(
        refusal(&script(&mut bob, "for (let n = 0; n < 9; n++) await call('run', {n})")),
        &["rate limit", "completed (3)"],
    );
}

#[test]
fn with_everything_on_the_list_is_at_most_5_kb() {
    let world = World::new();
    let entry = world.upstream("a", json!({"tools": [with(tool("run", "Does one of the many things that there are to do"), json!({"_meta": {"ui": {"resourceUri": "ui://a"}}}))]}));
    let servers: Value = (0..40).map(|n| (format!("a-server-with-a-long-name-{n}"), entry.clone())).collect();
    world.configure(servers, json!({"scripts": true, "callWait": "45s", "maxResultBytes": 20_000}));
    let size = world.serve().result("tools/list", json!({})).to_string().len();
    assert!(size <= 5000, "{size}");
}

#[test]
fn a_refusal_that_the_script_caught_leads_to_no_second_write() {
    for (code, asks, runs) in [
        ("for (let n = 0; n < 2; n++) try { await call('ask'); break } catch {}", 1, 0),
        (
            "await Promise.allSettled(['ask', 'read'].map(async first => { await call(first); await call('run', {n: Math.random()}) }))",
            1,
            2,
        ),
    ] {
        let world = scripting(json!({}));
        let mut client = world.serve();
        assert_has(&keyed(&mut client, code).to_string(), &["did not run (1)"]);
        for _ in 0..2 {
            world.approve("y\n");
            keyed(&mut client, code);
        }
        assert_eq!((calls(&world, "ask").len(), calls(&world, "run").len()), (asks, runs), "{code}");
    }
}

#[test]
fn a_read_that_steered_a_write_and_a_finished_scripts_answer_stay() {
    let world = scripting(json!({"confirm": ["a__read"]}));
    let mut client = world.serve();
    let start = "await call('run', {n: await call('read').then(() => 1, () => 2)});";
    assert_has(refusal(&keyed(&mut client, &format!("{start} return 'x'.repeat(2e6)"))), &["return less"]);
    world.approve("y\n");
    let mended = format!("{start} return await call('read', {{n: 1}}).then(() => 'ran', () => 'refused')");
    assert_eq!(text(&keyed(&mut client, &mended)), "refused");
    world.approve("y\n");
    assert_eq!((text(&keyed(&mut client, &mended)), calls(&world, "run").concat()), ("refused", "2".into()));
}

#[test]
fn a_cancelled_script_makes_no_write_that_its_reply_lacks() {
    let world = scripting(json!({"callWait": "200ms"}));
    let mut client = world.serve();
    let id = handle(&script(&mut client, "for (let n = 0; ; n++) await call('run', {n, do: {sleep: 50}})"));
    eventually("it is at work", || calls(&world, "run").len() > 2);
    let reply = client.tool("read_result", json!({"id": id, "cancel": true}));
    let told: usize =
        refusal(&reply).split(" (").filter_map(|rest| rest.split_once("):")?.0.parse::<usize>().ok()).sum();
    eventually("it has stopped", || world.rows("runs WHERE state = 'running'") == 0);
    assert!((0..=1).contains(&(told as i64 - calls(&world, "run").len() as i64)), "{reply}");
}

#[test]
fn cancelling_the_request_that_brought_an_answer_stops_the_script() {
    let world = scripting(json!({}));
    let mut client = world.start(&[], MODERN).greet(json!({"elicitation": {}}));
    let code = "await call('ask'); await call('run', {n: 1, do: {until: 'never'}})";
    let params = json!({"name": "run_script", "arguments": {"code": code}});
    let asked = client.result("tools/call", params.clone());
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answer =
        json!({"inputResponses": {key: {"action": "accept"}}, "requestState": asked["requestState"]});
    let request = client.send("tools/call", with(params, answer));
    eventually("it goes on", || calls(&world, "run") == ["1"]);
    client.notify("notifications/cancelled", json!({"requestId": request}));
    eventually("the server is told", || world.received("a", "notifications/cancelled").len() == 1);
}
