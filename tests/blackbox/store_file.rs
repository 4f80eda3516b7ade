//! The store's file: what leaves it, and what goes on when it is damaged.

use crate::support::*;

fn world(settings: Value) -> World {
    World::new().one(json!({"tools": [read_only(tool("read", "Reads a row")), tool("run", "")]}), settings)
}

fn size(world: &World) -> u64 {
    ["toolsift.db", "toolsift.db-wal"]
        .iter()
        .filter_map(|name| std::fs::metadata(world.path(name)).ok())
        .map(|file| file.len())
        .sum()
}

#[test]
fn an_expired_result_leaves_the_file_and_its_space_is_returned() {
    // The second file is as an earlier release made it.
    for mode in ["incremental", "none"] {
        let world = world(json!({"maxResultBytes": 20_000}));
        world.store().execute_batch(&format!("PRAGMA auto_vacuum = {mode}; CREATE TABLE made (n)")).unwrap();
        let mut client = world.serve();
        client.perform(json!({"bytes": 5_000_000}));
        client.close();
        assert!(world.store_holds("01234567890123456789") && size(&world) > 5_000_000);
        world.store().execute_batch("UPDATE pages SET expires = 1").unwrap();
        let _client = world.serve();
        eventually("the result is gone", || {
            size(&world) < 1_000_000 && !world.store_holds("01234567890123456789")
        });
    }
}

#[test]
fn a_command_sweeps_what_has_expired() {
    let world = world(json!({}));
    world.run(&["call", "a__run", r#"{"do": {"bytes": 100}}"#, "--idempotency-key", "k"]);
    assert!(world.store_holds("01234567890123456789"));
    world.store().execute_batch("UPDATE runs SET expires = 1; UPDATE audit SET id = '0'").unwrap();
    world.run(&["call", "a__read"]);
    assert_eq!(world.rows("audit"), 1);
    assert!(!world.store_holds("01234567890123456789"));
}

#[test]
fn queries_that_are_reset_leave_the_file() {
    let world = world(json!({}));
    let mut client = world.serve();
    client.search("read a row about zebras");
    client.call("a__read", json!({}));
    eventually("the query is learned", || world.rows("lessons") == 1);
    assert!(world.store_holds("zebras"));
    world.run(&["learned", "--reset"]);
    assert!(!world.store_holds("zebras"));
}

/// Overwrites the first page of the audit table.
fn damage_audit_table(world: &World) {
    let sql = "SELECT (rootpage - 1) * 4096 FROM sqlite_schema WHERE name = 'audit'";
    let start = world.store().query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as usize;
    let mut bytes = std::fs::read(world.path("toolsift.db")).unwrap();
    bytes[start..start + 4096].fill(0xff);
    world.write("toolsift.db", bytes);
}

#[test]
fn with_a_damaged_store_searches_and_reads_go_on_and_status_says_how_to_recover() {
    let replace_all = |world: &World| drop(world.write("toolsift.db", "no database ".repeat(1000)));
    let cut_short = |world: &World| {
        drop(world.write("toolsift.db", &std::fs::read(world.path("toolsift.db")).unwrap()[..9000]))
    };
    let drop_table = |world: &World| world.store().execute_batch("DROP TABLE audit").unwrap();
    for damage in [replace_all, cut_short, drop_table, damage_audit_table] {
        let world = world(json!({}));
        assert_eq!(world.run(&["status"]).code, 0);
        // A log that still held every page would hide the damage.
        world.store().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        damage(&world);
        let mut client = world.serve();
        assert_eq!(client.found("read a row")[0], "a__read");
        report(&client.call("a__read", json!({})));
        assert_has(refusal(&client.call("a__run", json!({}))), &["Nothing ran", "store"]);
        client.close();

        let status = world.run(&["status"]);
        assert_eq!(status.code, 1);
        assert_has(&status.stdout, &["ready", "toolsift.db is damaged", "toolsift copy-store"]);
        for ending in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(world.path(&format!("toolsift.db{ending}")));
        }
        assert_eq!([world.run(&["status"]).code, world.run(&["call", "a__run"]).code], [0, 0]);
    }
}

#[test]
fn the_advice_on_recovery_keeps_the_keys_of_a_damaged_store() {
    let world = world(json!({}));
    let write = ["call", "a__run", "--idempotency-key", "k"];
    world.run(&write);
    world.store().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    damage_audit_table(&world);
    std::fs::rename(world.path("toolsift.db"), world.path("moved.db")).unwrap();
    let copy = world.run(&["copy-store", &world.path("moved.db")]);
    assert_eq!(copy.code, 1);
    assert_has(&copy.stdout, &["some of their rows are missing: audit."]);
    assert_eq!([world.run(&["status"]).code, world.run(&write).code], [0, 0]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_store_that_cannot_be_opened_costs_no_server() {
    let world = world(json!({}));
    std::fs::create_dir(world.path("toolsift.db")).unwrap();
    report(&world.serve().call("a__read", json!({})));
    assert_has(
        world.run(&["status", "--json"]).json()["storeError"].as_str().unwrap(),
        &["cannot open", "TOOLSIFT_HOME"],
    );
}

#[test]
fn a_write_is_never_stored_before_the_refusal_that_came_first() {
    let world = world(json!({}));
    for round in 1..=10 {
        let mut client = world.serve();
        client.perform(json!({}));
        refusal(&client.call("a__run", json!(["no object"])));
        client.perform(json!({}));
        drop(client);
        assert_eq!(world.rows("audit WHERE outcome = 'invalid'"), round);
    }
}
