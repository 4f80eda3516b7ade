//! The `find` command, and its local copy of the Registry.

use std::time::Duration;

use super::{OFFICIAL, listing, mock_registry, npm, sms_listing};
use crate::support::*;

/// Runs `find`, and returns the names of the servers that it found.
fn found(world: &World, args: &[&str]) -> Vec<Value> {
    let mut reply = world.run(&[&["find", "--json"], args].concat()).json();
    reply["servers"].as_array_mut().unwrap().iter_mut().map(|server| server["name"].take()).collect()
}

#[test]
fn servers_are_ranked_by_meaning_and_shown_with_what_they_need() {
    let world = World::with_model();
    let others = [
        ("weather", "Forecasts rain and wind"),
        ("editor", "Edits text files"),
        ("ledger", "Keeps accounts"),
        ("commits", "Writes git history"),
    ];
    let others = others.map(|(name, about)| listing(&format!("io.github.ann/{name}"), about, json!({})));
    let _registry = mock_registry(&world, others.into_iter().chain([sms_listing()]).collect());
    for query in ["send a text message", "给手机发短信"] {
        assert_eq!(found(&world, &[query])[0], "com.acme/sms-mcp", "{query}");
    }
    let shown = world.run(&["find", "--limit", "1", "send a text message"]).stdout;
    assert_has(
        &shown,
        &["com.acme/sms-mcp 1.2.3, by acme.com", "runs: npx @acme/sms@1.2.3", "secrets: SMS_KEY\n"],
    );
    assert!(!shown.contains('\u{1b}'));
}

#[test]
fn find_reports_a_missing_config_file() {
    let world = World::new();
    let typo = world.run(&["find", "--config", &world.path("typo.json"), "send"]);
    assert!(typo.code != 0 && typo.stderr.contains("typo.json"), "{}", typo.stderr);
}

#[test]
fn a_tool_search_that_finds_nothing_suggests_find() {
    let world = World::with_model();
    let call = [
        "call",
        "--catalog",
        &repository("examples/catalog.json"),
        "search_tools",
        r#"{"query": "bake sourdough bread"}"#,
    ];
    assert_has(&world.run(&call).stdout, &["Nothing fits", "toolsift find"]);
}

#[test]
fn a_large_registry_is_copied_despite_faults_and_then_kept_up_to_date() {
    let world = World::new();
    let mut items: Vec<_> = (0..20_000)
        .map(|n| listing(&format!("io.github.u{n}/tool"), &format!("Serves word{n}x"), npm(json!({}))))
        .collect();
    items[5]["_meta"][OFFICIAL]["status"] = "deleted".into();
    items[6]["server"]["packages"] = json!([7, {"identifier": []}]);
    items.splice(
        7..7,
        [
            json!(null),
            json!({"server": {"name": "no slash", "version": "1"}}),
            json!({"server": {"name": "a/b"}}),
        ],
    );
    let (runtime, shared) = mock_registry(&world, items);
    {
        let mut state = shared.lock().unwrap();
        state.hangs_at = vec![2];
        state.fails_from = Some(50);
    }
    assert_has(&world.run(&["find", "word1x"]).stderr, &["502", "fetched so far"]);

    shared.lock().unwrap().fails_from = None;
    assert_eq!(found(&world, &["word19999x"])[0], "io.github.u19999/tool");
    let starts =
        || shared.lock().unwrap().page_requests.iter().filter(|query| !query.contains_key("cursor")).count();
    assert_eq!((world.count_rows("registry_entries"), starts()), (19_999, 1));

    let deleted = json!({"status": "deleted", "updatedAt": "2999-01-01T00:00:00Z"});
    shared.lock().unwrap().items[0]["_meta"][OFFICIAL] = deleted;
    assert_eq!((found(&world, &["word0x"])[0].clone(), starts()), ("io.github.u0/tool".into(), 1));
    let before = shared.lock().unwrap().page_requests.len();
    assert!(!found(&world, &["--refresh", "word0x"]).contains(&"io.github.u0/tool".into()));
    assert_eq!(shared.lock().unwrap().page_requests.len(), before + 1);

    runtime.shutdown_background();
    world.store().execute("UPDATE registries SET state = json_set(state, '$.refreshed_at', json_extract(state, '$.refreshed_at') - 3 * 86400000)", []).unwrap();
    let offline = world.run(&["find", "word6x"]);
    assert_has(&offline.stderr, &["cannot be read", "from 3days"]);
    assert!(offline.code == 0 && offline.stdout.contains("io.github.u6/tool"));
}

#[test]
fn a_slow_registry_is_waited_for_with_a_progress_message() {
    let commands = [&["find", "sms"][..], &["add", "a/sms", "--yes", "--no-check", "--no-sandbox"]];
    let run = |command| {
        let world = World::new();
        let (_runtime, shared) = mock_registry(&world, vec![listing("a/sms", "Sends SMS", npm(json!({})))]);
        shared.lock().unwrap().delay = Duration::from_secs(25);
        let output = world.run(command);
        assert_has(&output.stdout, &["npx @acme/sms@1.2.3"]);
        assert_has(&output.stderr, &["Waiting for the Registry"]);
    };
    std::thread::scope(|scope| {
        commands.map(|command| scope.spawn(move || run(command))).map(|thread| thread.join().unwrap())
    });
}
