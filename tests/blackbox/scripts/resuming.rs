//! A script that stopped, for an approval, an error or a crash, continues where it left off.

use super::{calls_of, run_keyed_script, run_script, world_with_scripts};
use crate::support::*;

#[test]
fn a_resumed_script_gets_the_same_reads_times_and_random_numbers() {
    let world = world_with_scripts(json!({}));
    // The order in which the reads finish decides each branch's `n`, so the replay must keep that order.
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
        error_text(&run_keyed_script(&mut client, code)),
        &["line 8", "toolsift approve", "completed (5)", "did not run (1)", "\"idempotency_key\": \"k\""],
    );
    world.approve("y\n");
    for _ in 0..2 {
        assert_has(
            &texts(&run_keyed_script(&mut client, code)),
            &["nullReused from an earlier run", "4 reads"],
        );
    }
    assert_eq!(
        (calls_of(&world, "run").concat(), calls_of(&world, "ask").len(), calls_of(&world, "read").len()),
        ("01299".into(), 1, 4)
    );
    assert_has(error_text(&run_keyed_script(&mut client, "return 1")), &["another script"]);
    eventually("the calls are tied to the script", || {
        world.audit(&["--script", "k", "--outcome", "ok"]).len() == 10
    });
}

#[test]
fn fixed_code_continues_after_an_error_under_the_key_from_the_reply() {
    let world = world_with_scripts(json!({}));
    let mut client = world.serve();
    let code = "await Promise.all([call('run', {n: 1, do: {sleep: 200}}), call('run', {n: 2, do: {error: {code: 1, message: 'full'}}})])";
    let first = run_script(&mut client, code);
    assert_has(error_text(&first), &["full", "completed (1):\n- a__run {\"n\":1", "failed (1)"]);
    let key = resume_key(&first);
    client.tool("run_script", json!({"code": code, "idempotency_key": key}));
    assert_eq!(calls_of(&world, "run"), ["1", "2", "2"]);
    let fixed = "await call('a__run', {n: 3}); return (await call('a__run', {do: {sleep: 200}, n: 1})).tool";
    let resumed = client.tool("run_script", json!({"code": fixed, "idempotency_key": key}));
    assert_eq!(text(&resumed), "run");
    assert_has(&texts(&resumed), &["not run again: 0 reads and 1 write.\n- a__run {\"n\":1"]);
    assert_eq!(calls_of(&world, "run"), ["1", "2", "2", "3"]);
    // A script that has finished runs again in full when it is sent without a key.
    assert_eq!(run_script(&mut client, fixed), text_result("run"));
    assert_eq!(calls_of(&world, "run").len(), 6);
}

#[test]
fn after_a_crash_a_script_continues_without_repeating_a_write() {
    let world = world_with_scripts(json!({"callWait": "200ms"}));
    let code = "const all = await Promise.allSettled([call('run', {n: 1}).then(() => call('run', {n: 2, do: {until: 'never'}})), call('run', {n: 3})]);
        await call('run', {n: 4}); return all.map(one => one.status)";
    let mut client = world.serve();
    let id = result_id(&run_keyed_script(&mut client, code));
    let done = "SELECT count(*) FROM runs WHERE kind = 'call' AND state = 'done'";
    eventually("two calls have ended", || {
        calls_of(&world, "run").len() == 3 && world.store().query_row(done, [], |row| row.get(0)) == Ok(2)
    });
    drop(client);
    let mut client = world.serve();
    assert_has(
        error_text(&client.wait_for_job(&id)),
        &["toolsift stopped", "completed (2)", "may not have run (1):\n- a__run {\"n\":2", "\"k\""],
    );
    let mut resume = |code: &str| {
        let result = run_keyed_script(&mut client, code);
        if text(&result).contains("still running") {
            client.wait_for_job(&result_id(&result))
        } else {
            result
        }
    };
    assert_has(error_text(&resume(code)), &["the outcome of a__run {\"n\":2", "is unknown"]);
    let skipping = code.replace("call('run', {n: 2, do: {until: 'never'}})", "0");
    assert_eq!(text(&resume(&skipping)), r#"["fulfilled","fulfilled"]"#);
    assert_eq!(calls_of(&world, "run").concat(), "1234");
}

#[test]
fn two_simultaneous_copies_of_a_script_write_once() {
    for revision in [LEGACY, MODERN] {
        let world = world_with_scripts(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let call = |code| json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": code}});
        let copies = [(); 2].map(|()| {
            client.send("tools/call", call("await call('run', {n: 1, do: {sleep: 200}}); return 1"))
        });
        assert_eq!(copies.map(|id| text(&client.reply(id)["result"]).to_owned()), ["1", "1"]);
        assert_eq!(calls_of(&world, "run"), ["1"]);
    }
}

#[test]
fn a_script_continues_after_an_approval_in_a_host_on_either_protocol() {
    for revision in [LEGACY, MODERN] {
        let world = world_with_scripts(json!({}));
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let call = |code| json!({"name": "run_script", "arguments": {"code": code, "idempotency_key": code}});
        let asking = call("await call('run', {n: 2}); return (await call('ask')).tool");
        assert_eq!(text(&client.call_and_answer(asking, json!({"action": "accept"})).1), "ask");
        assert_eq!(calls_of(&world, "run"), ["2"]);
    }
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
        let world = world_with_scripts(json!({}));
        let mut client = world.serve();
        assert_has(&run_keyed_script(&mut client, code).to_string(), &["did not run (1)"]);
        for _ in 0..2 {
            world.approve("y\n");
            run_keyed_script(&mut client, code);
        }
        assert_eq!((calls_of(&world, "ask").len(), calls_of(&world, "run").len()), (asks, runs), "{code}");
    }
}

#[test]
fn a_refused_read_stays_refused_on_replay_once_a_write_or_the_result_depends_on_it() {
    let world = world_with_scripts(json!({"confirm": ["a__read"]}));
    let mut client = world.serve();
    let start = "await call('run', {n: await call('read').then(() => 1, () => 2)});";
    assert_has(
        error_text(&run_keyed_script(&mut client, &format!("{start} return 'x'.repeat(2e6)"))),
        &["return less"],
    );
    world.approve("y\n");
    let fixed = format!("{start} return await call('read', {{n: 1}}).then(() => 'ran', () => 'refused')");
    assert_eq!(text(&run_keyed_script(&mut client, &fixed)), "refused");
    world.approve("y\n");
    assert_eq!(
        (text(&run_keyed_script(&mut client, &fixed)), calls_of(&world, "run").concat()),
        ("refused", "2".into())
    );
}

#[test]
fn a_scripts_steps_are_neither_reused_nor_repeated_under_another_entry() {
    let world = World::new();
    let run = |stage: &str, ending: &str, key: &str| {
        crate::servers::configure_db(&world, json!({"env": {"STAGE": stage}}), json!({"scripts": true}));
        let code = format!("try {{ await call('db__run') }} catch {{}}; {ending}");
        world.run(&["call", "run_script", &json!({"code": code, "idempotency_key": key}).to_string()]).json()
    };
    error_text(&run("test", "throw 1", "k"));
    assert_has(
        error_text(&run("live", "return 1", "k")),
        &["neither repeated nor reused", "new idempotency_key"],
    );
    assert_eq!(text(&run("test", "return 1", "k")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 1);
    assert_eq!(text(&run("live", "return 1", "new")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 2);

    // The refusal must not mark the finished script as unfinished, or the same code without a key would be
    // stopped.
    assert!(!error_text(&run("test", "return 1", "new")).contains("To go on"));
    assert_eq!(text(&run("live", "return 1", "")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 3);
}
