//! Standing approvals, with which later calls of a tool run without a question.

use super::{accept, calls_received, run_params, standing_approvals, tools, world_confirming_writes};
use crate::{
    servers::{configure_db, similar_entries},
    support::*,
};

#[test]
fn a_standing_approval_covers_one_tool_for_one_token_until_it_is_revoked() {
    let world = world_confirming_writes(two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).with_token(token).handshake(json!({})));
    for n in [0, 1] {
        assert_has(error_text(&ann.result("tools/call", run_params(n))), &["approval"]);
    }
    assert_eq!(world.approve("a bad idea\na\n").matches("a__run, asked for by ann").count(), 1);
    for n in 0..3 {
        assert_eq!(report(&ann.result("tools/call", run_params(n)))["arguments"]["n"], n);
    }
    for result in [
        ann.call("a__other", json!({})),
        bob.result("tools/call", run_params(0)),
        world.serve().call("a__run", json!({})),
    ] {
        assert_has(error_text(&result), &["approval"]);
    }

    let [grant] = &standing_approvals(&world)[..] else { panic!("expected exactly one standing approval") };
    assert_eq!(json!([grant["who"], grant["name"], grant["until"]]), json!(["ann", "a__run", null]));
    assert_eq!(world.run(&["approvals", "--revoke", "a__other"]).code, 2);
    assert_eq!(world.run(&["approvals", "--revoke", grant["id"].as_str().unwrap()]).code, 0);
    error_text(&ann.result("tools/call", run_params(0)));
    assert_eq!((calls_received(&world), standing_approvals(&world).len()), (3, 0));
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
fn an_approval_for_ten_minutes_expires() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.serve();
    error_text(&client.result("tools/call", run_params(0)));
    world.approve("t\n");
    report(&client.result("tools/call", run_params(1)));
    assert_eq!(world.count_rows("grants WHERE expires - json_extract(terms, '$.granted_at') = 600000"), 1);
    world.store().execute("UPDATE grants SET expires = expires - 600000", []).unwrap();
    error_text(&client.result("tools/call", run_params(2)));
}

#[test]
fn a_permanent_approval_ends_when_the_tool_changes() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.serve();
    error_text(&client.result("tools/call", run_params(0)));
    world.approve("always\n");
    let mut changed = tools();
    changed[0]["description"] = "Runs, and more".into();
    report(&client.perform(json!({"set_tools": changed})));
    eventually("the approval ends", || standing_approvals(&world).is_empty());
    assert_eq!(world.audit(&["--outcome", "revoked"])[0]["detail"], "the tool changed");
    error_text(&client.result("tools/call", run_params(3)));
    // The approval stays revoked even when a new server process lists the old definition again.
    error_text(&world.serve().result("tools/call", run_params(4)));
}

#[test]
fn a_tool_that_requires_a_person_for_each_call_gets_no_standing_approval() {
    let world = world_confirming_writes(json!({}));
    let mut client = world.start(&[], LEGACY).handshake(json!({"elicitation": {}}));
    let strict = json!({"name": "call_tool", "arguments": {"name": "a__strict"}});
    let (question, result) = client.call_and_answer(strict, accept(json!({"remember": "always"})));
    assert!(
        question["params"]["requestedSchema"]["properties"]["remember"].is_null()
            && report(&result)["tool"] == "strict"
    );
    error_text(&world.serve().call("a__strict", json!({})));
    assert_has(&world.approve("a\ny\n"), &["[y/N]", "Type one of the letters"]);
    assert!(standing_approvals(&world).is_empty());
}

#[test]
fn a_standing_approval_does_not_cover_a_slightly_different_entry() {
    for [first, second] in similar_entries() {
        let world = World::new();
        let call = |entry: &Value| {
            configure_db(&world, entry.clone(), json!({"confirmWrites": true}));
            world.run(&["call", "db__run"]).json()
        };
        call(&first);
        world.approve("a\n");
        assert_has(error_text(&call(&second)), &["needs the user's approval"]);
        report(&call(&with(first, json!({"disabled": false}))));
        assert_eq!(world.received("db", "tools/call").len(), 1);
    }
}

#[test]
fn standing_approvals_are_listed_and_revoked_by_config_file() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| {
        configure_db(&world, json!({"env": {"PROJECT": name}}), json!({"confirmWrites": true}));
        let config =
            world.write(&format!("{name}.json"), std::fs::read(world.path("toolsift.json")).unwrap());
        world.run(&["call", "db__run", "--config", &config]);
        world.approve("a\n");
        config
    });
    assert_has(&world.run(&["approvals"]).stdout, &["a.json", "b.json"]);
    assert_has(
        &world.run(&["approvals", "--revoke", "all", "--config", &a]).stdout,
        &["1 standing approval."],
    );
    assert_eq!([a, b].map(|config| world.run(&["call", "db__run", "--config", &config]).code), [1, 0]);
}
