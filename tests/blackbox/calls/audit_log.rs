//! The audit log of calls, and the commands that read it.

use crate::{
    security::{PAYMENT_TOOL, world_with_bank},
    support::*,
};

/// Configures an upstream with three tools and a secret in its environment.
fn configure(world: &World, settings: Value) {
    let entry = with(
        world.upstream("a", json!({"tools": [tool("run", ""), tool("wipe", ""), tool("idle", "")]})),
        json!({"env": {"API_KEY": "sesame-of-the-server"}}),
    );
    world.configure(json!({"a": entry}), settings);
}

/// Returns a world that has seen four calls: one succeeded with secrets in its arguments, one was denied, one
/// named no tool, and one failed.
fn world_after_four_calls() -> World {
    let world = World::new();
    configure(&world, json!({"deny": ["*wipe"]}));
    let arguments = json!({"key": "colour", "auth": {"a": "sesame1"}, "apiKey": "sesame2", "note": "use sesame-of-the-server at https://u:sesame3@h/?token=sesame44", "body": "{\"password\": \"sesame5\"}"});
    for (name, arguments) in [
        ("a__run", arguments),
        ("wipe", json!({})),
        ("=cmd()", json!({})),
        ("run", json!({"do": {"error": {"code": 1, "message": "no"}}})),
    ] {
        world.run(&["call", name, &arguments.to_string()]);
    }
    world
}

#[test]
fn calls_and_refusals_are_recorded_with_their_outcomes() {
    let entries = world_after_four_calls().audit(&[]);
    let summary: Value =
        entries.iter().map(|entry| json!([entry["who"], entry["name"], entry["outcome"]])).collect();
    assert_eq!(
        summary,
        json!([
            ["local", "a__run", "ok"],
            ["local", "a__wipe", "denied"],
            ["local", "=cmd()", "invalid"],
            ["local", "a__run", "error"]
        ])
    );
}

#[test]
fn secrets_in_recorded_arguments_are_masked() {
    let entries = world_after_four_calls().audit(&[]);
    assert_eq!(
        entries[0]["arguments"],
        json!({"key": "colour", "auth": "***", "apiKey": "***", "note": "use *** at https://u:***@h/?token=***", "body": "{\"password\":\"***\"}"})
    );
}

#[test]
fn records_can_be_filtered_by_tool_outcome_and_time() {
    let world = world_after_four_calls();
    assert_eq!(
        [
            &["--tool", "*run"][..],
            &["--outcome", "denied"],
            &["--since", "2999-01-01"],
            &["--since", "1h", "--limit", "3"]
        ]
        .map(|filters| world.audit(filters).len()),
        [2, 1, 0, 3]
    );
}

#[test]
fn csv_output_escapes_spreadsheet_formulas() {
    let world = world_after_four_calls();
    assert_has(&world.run(&["audit", "--csv"]).stdout, &[",'=cmd(),"]);
}

#[test]
fn stats_names_the_most_used_and_the_unused_tools() {
    let world = world_after_four_calls();
    let stats = world.run(&["stats", "--json"]).json();
    assert_eq!(
        [&stats["mostUsed"], &stats["neverUsed"]],
        [&json!([{"name": "a__run", "calls": 2, "failures": 1}]), &json!(["a__idle"])]
    );
}

#[test]
fn records_older_than_the_retention_are_deleted() {
    let world = world_after_four_calls();
    configure(&world, json!({"auditRetention": "1ms"}));
    let _serving = world.serve();
    eventually("old entries are swept", || world.audit(&[]).is_empty());
}

#[test]
fn a_write_that_cannot_be_recorded_does_not_run() {
    let world = world_with_bank(json!({}));
    let mut client = world.serve();
    client.call(PAYMENT_TOOL, json!({}));
    let database = world.store();
    database
        .execute_batch(
            "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'disk full'); END",
        )
        .unwrap();
    assert_has(error_text(&client.call(PAYMENT_TOOL, json!({}))), &["audit record", "disk full"]);
    assert_eq!(
        (report(&client.call("balance", json!({})))["tool"].clone(), world.received("a", "tools/call").len()),
        (json!("balance"), 2)
    );
    database.execute_batch("DROP TRIGGER full").unwrap();
    eventually("the queued records are written", || {
        world.audit(&[]).iter().map(|entry| entry["outcome"].clone()).collect::<Value>()
            == json!(["ok", "refused", "ok"])
    });
}
