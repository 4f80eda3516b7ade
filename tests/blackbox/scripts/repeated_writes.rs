//! When a script is sent again, edited or not, no write runs twice and no new write is skipped.

use crate::support::*;

/// Returns a world with three tools: `write` takes an integer `n`, `read` is read-only, and `ask` needs
/// approval.
fn world_with_write_tool() -> World {
    let schema = json!({"inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}});
    let tools = [with(tool("write", ""), schema), read_only(tool("read", "")), tool("ask", "")];
    World::new().with_upstream(json!({"tools": tools}), json!({"scripts": true, "confirm": ["a__ask"]}))
}

fn script_params(code: &str, key: &str) -> Value {
    json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": key}})
}

/// Runs `code` under the idempotency key `key`. An empty key counts as no key.
fn run_with_key(client: &mut Client, code: &str, key: &str) -> Value {
    client.result("tools/call", script_params(code, key))
}

/// Returns the argument `n` of each write that reached the server, in order.
fn written(world: &World) -> Vec<i64> {
    let writes =
        world.received("a", "tools/call").into_iter().filter(|call| call["params"]["name"] == "write");
    writes.map(|call| call["params"]["arguments"]["n"].as_i64().unwrap()).collect()
}

/// Moves the times of all stored runs `hours` into the past.
fn age_by_hours(world: &World, hours: i64) {
    let sql =
        "UPDATE runs SET created_at = created_at - ?1, updated_at = updated_at - ?1, expires = expires - ?1";
    world.store().execute(sql, [hours * 3_600_000]).unwrap();
}

const WRITES_THEN_THROWS: &str = "await call('read'); await call('write', {n: 1}); throw 'stop'";

#[test]
fn another_project_can_run_the_same_code_but_cannot_use_the_key() {
    let world = world_with_write_tool();
    let run_in = |folder: &str, code: &str, key: &str| {
        std::fs::create_dir_all(world.path(folder)).unwrap();
        let arguments = script_params(code, key)["arguments"].to_string();
        CommandOutput::capture(
            world.command(&["call", "run_script", &arguments]).current_dir(world.path(folder)),
        )
        .json()
    };
    let key = resume_key(&run_in("one", WRITES_THEN_THROWS, ""));
    for code in [WRITES_THEN_THROWS, "await call('write', {n: 2})"] {
        assert_has(error_text(&run_in("two", code, &key)), &["did not run", "another project's folder"]);
    }
    assert_eq!(written(&world), [1]);
    assert_ne!(resume_key(&run_in("two", WRITES_THEN_THROWS, "")), key);
    assert_eq!(written(&world), [1, 1]);
}

#[test]
fn the_same_code_without_a_key_is_stopped_for_a_day() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    let key = resume_key(&run_with_key(&mut client, WRITES_THEN_THROWS, ""));
    age_by_hours(&world, 23);
    let again = run_with_key(&mut client, WRITES_THEN_THROWS, "");
    assert_has(error_text(&again), &["an unfinished script made the same call 23h", "If this is new work"]);
    assert_eq!((resume_key(&again), written(&world)), (key, vec![1]));
    age_by_hours(&world, 2);
    run_with_key(&mut client, WRITES_THEN_THROWS, "");
    run_with_key(&mut client, WRITES_THEN_THROWS, "new");
    assert_eq!(written(&world), [1, 1, 1]);
}

#[test]
fn the_same_code_is_stopped_while_another_process_runs_it() {
    let world = world_with_write_tool();
    let code =
        format!("await call('write', {{n: 1, do: {{until: {}}}}}); return 'done'", json!(world.path("go")));
    let mut first = world.serve();
    let mut second = world.serve();
    let id = first.send("tools/call", script_params(&code, ""));
    eventually("the write arrives", || written(&world) == [1]);
    let key = resume_key(&run_with_key(&mut second, &code, ""));
    world.write("go", "");
    assert_eq!(first.reply(id)["result"], text_result("done"));
    assert_has(&texts(&run_with_key(&mut second, &code, &key)), &["done", "Reused", "1 write"]);
    assert_eq!(written(&world), [1]);
}

#[test]
fn a_script_that_caught_a_refusal_and_returned_runs_again_in_full() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    let code =
        "await call('read'); await call('write', {n: 1}); try { await call('ask') } catch {}; return 'done'";
    for _ in 0..2 {
        let reply = run_with_key(&mut client, code, "");
        assert!(text(&reply) == "done" && !texts(&reply).contains("Reused"), "{reply}");
    }
    assert_eq!(world.received("a", "tools/call").len(), 4);
}

#[test]
fn a_retry_loop_cannot_catch_an_unknown_outcome() {
    let retrying = |script| {
        format!(
            "for (let i = 0; i < 3; i++) try {{ return await call('write', {{n: 1, do: {script}}}) }} catch {{}}"
        )
    };
    let world = world_with_write_tool();
    assert_has(
        error_text(&run_with_key(&mut world.serve(), &retrying("{exit: 'boom'}"), "")),
        &["is unknown", "Server a failed"],
    );
    assert_eq!(written(&world), [1]);

    let world = world_with_write_tool();
    let code = retrying("{until: 'never'}");
    let mut killed = world.serve();
    killed.send("tools/call", script_params(&code, "k"));
    eventually("the write arrives", || written(&world) == [1]);
    drop(killed);
    assert_has(error_text(&run_with_key(&mut world.serve(), &code, "k")), &["is unknown"]);
    assert_eq!(written(&world), [1]);
}

#[test]
fn edited_code_without_a_key_is_stopped_at_a_write_of_any_unfinished_script() {
    let world = world_with_write_tool();
    let mut killed = world.serve();
    killed.send(
        "tools/call",
        script_params("await call('write', {n: 1}); await call('read', {do: {until: 'never'}})", ""),
    );
    eventually("the read arrives", || world.received("a", "tools/call").len() == 2);
    drop(killed);
    let mut client = world.serve();
    error_text(&run_with_key(&mut client, "await call('write', {n: 2}); throw 'stop'", ""));
    for n in [1, 2] {
        let edited = format!("return await call('a__write', {{n: '{n}'}})");
        assert_has(error_text(&run_with_key(&mut client, &edited, "")), &["the same call"]);
    }
    assert_eq!(written(&world), [1, 2]);
}

#[test]
fn edited_code_that_adds_a_first_write_gets_a_key_that_repeats_nothing() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    run_with_key(&mut client, WRITES_THEN_THROWS, "");
    run_with_key(&mut client, "await call('write', {n: 2}); throw 'stop'", "chosen");
    let edited = "await call('write', {n: 0, at: Date.now(), luck: Math.random()});
        for (const n of [1, 2, 3]) await call('write', {n}); return 'done'";
    let mut reply = run_with_key(&mut client, edited, "");
    for _ in 0..2 {
        reply = run_with_key(&mut client, edited, &resume_key(&reply));
    }
    assert_eq!((text(&reply), written(&world)), ("done", vec![1, 2, 0, 3]));
}

#[test]
fn an_edit_that_leaves_a_write_alone_does_not_repeat_it() {
    let writes = "await call('write', {n: 1, at: new Date(), until: began + 60000}); await pause();
        await call('write', {n: 2, at: Math.floor(Date.now() / 10), luck: Math.random()});";
    let code = |middle: &str, writes: &str, end: &str| {
        format!(
            "const began = Date.now(), pause = () => new Promise(go => setTimeout(go, 20)); {middle} {writes} {end}"
        )
    };
    let read = "await call('read', {do: {sleep: 20}});";
    for (middle, edited_writes) in [
        ("await call('read', {other: true});", writes.to_owned()),
        ("await call('read'); await pause(); await call('read');", writes.to_owned()),
        (read, writes.replace("n: 1", "n: '1'").replace("await pause();", "await call('read');")),
        (read, writes.replacen("await", "await call('write', {n: 0, at: Date.now()}); await", 1)),
    ] {
        let world = world_with_write_tool();
        let mut client = world.serve();
        error_text(&run_with_key(&mut client, &code(read, writes, "throw 'stop'"), "k"));
        let edited = code(middle, &edited_writes, "return 'done'");
        assert_eq!(text(&run_with_key(&mut client, &edited, "k")), "done", "{edited}");
        assert_eq!(written(&world).into_iter().filter(|n| *n > 0).collect::<Vec<_>>(), [1, 2], "{edited}");
    }
}

#[test]
fn a_write_that_differs_only_in_its_time_or_random_number_is_refused() {
    for value in ["Date.now()", "new Date()", "Math.random()"] {
        let world = world_with_write_tool();
        let mut client = world.serve();
        let write = |n| format!("await call('write', {{n: {n}, at: {value}, do: {{sleep: 5}}}});");
        error_text(&run_with_key(&mut client, &format!("{} {} throw 'stop'", write(1), write(2)), "k"));
        assert_has(
            error_text(&run_with_key(&mut client, &write(2), "k")),
            &["may repeat an earlier write", "new idempotency_key"],
        );
        assert_eq!(written(&world), [1, 2]);
    }
}

#[test]
fn the_key_of_a_script_that_has_written_keeps_its_own_reads_and_random_numbers() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    let code = |middle| {
        format!(
            "const {{memory}} = await call('read', {{do: {{}}}}), luck = Math.random(); {middle} await call('write', {{n: 1}});"
        )
    };
    run_with_key(&mut client, &(code("") + "throw 'stop'"), "");
    client.call("a__read", json!({"do": {"remember": "changed"}}));
    let edited = code("await call('write', {n: 0, memory, luck});") + "return 'done'";
    let key = resume_key(&run_with_key(&mut client, &edited, ""));
    assert_eq!((text(&run_with_key(&mut client, &edited, &key)), written(&world)), ("done", vec![1, 0]));
}

#[test]
fn a_key_repeats_nothing_of_a_script_that_was_still_running_when_the_key_was_issued() {
    let world = world_with_write_tool();
    let mut first = world.serve();
    let mut second = world.serve();
    let code = format!(
        "await call('write', {{n: 1, do: {{until: {}}}}}); await call('write', {{n: 2}}); return 'done'",
        json!(world.path("go"))
    );
    let id = first.send("tools/call", script_params(&code, ""));
    eventually("the write arrives", || written(&world) == [1]);
    let edited = format!("await call('write', {{n: 0}}); {code}");
    let key = resume_key(&run_with_key(&mut second, &edited, ""));
    world.write("go", "");
    first.reply(id);
    assert_eq!((text(&run_with_key(&mut second, &edited, &key)), written(&world)), ("done", vec![1, 0, 2]));
}

#[test]
fn another_script_does_not_use_up_a_key() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    let writes = "await call('write', {n: 1}); await call('write', {n: 2});";
    let key = resume_key(&run_with_key(&mut client, &format!("{writes} throw 'stop'"), ""));
    assert_eq!(
        text(&run_with_key(&mut client, "await call('write', {n: 1}); return 'other'", &key)),
        "other"
    );
    run_with_key(&mut client, &format!("{writes} await call('write', {{n: 3}})"), &key);
    assert_eq!(written(&world), [1, 2, 3]);
}

#[test]
fn a_skipped_catch_that_shifts_the_random_numbers_repeats_nothing() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    let code = "try { await call('ask') } catch { Math.random() }; await call('write', {n: Math.floor(Math.random() * 1000)})";
    run_with_key(&mut client, code, "k");
    world.approve("y\n");
    run_with_key(&mut client, code, "k");
    assert_eq!((written(&world).len(), world.received("a", "tools/call").len()), (1, 2));
}

#[test]
fn the_reply_warns_of_a_timer_that_had_not_fired_when_the_script_returned() {
    let world = world_with_write_tool();
    let reply =
        run_with_key(&mut world.serve(), "setTimeout(() => call('write', {n: 1}), 5000); return 'done'", "");
    assert_has(&texts(&reply), &["before 1 timer had fired", "did not run"]);
}

#[test]
fn a_key_from_a_reply_still_prevents_repeats_after_an_attempt_that_did_nothing() {
    let world = world_with_write_tool();
    let mut client = world.serve();
    run_with_key(&mut client, WRITES_THEN_THROWS, "");
    let key = resume_key(&run_with_key(&mut client, "await call('ask')", ""));
    for code in ["not even JavaScript", "await call('write', {n: 1})"] {
        error_text(&run_with_key(&mut client, code, &key));
    }
    assert_eq!(written(&world), [1]);
}

#[test]
fn a_declined_write_does_not_run_once_its_retry_with_a_later_time_has_run() {
    let world = world_with_write_tool();
    let mut client = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    let code = "for (;;) try { await call('ask', {at: Date.now()}); break } catch { await new Promise(go => setTimeout(go, 5)) }; throw 'stop'";
    let id = client.send("tools/call", script_params(code, "k"));
    for content in [json!({"approve": false}), json!({"remember": "always"})] {
        let question = client.wait_for_method("elicitation/create");
        let reply = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": content}});
        client.write(&reply.to_string());
    }
    client.reply(id);
    assert_has(error_text(&run_with_key(&mut client, code, "k")), &["may repeat an earlier write"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}
