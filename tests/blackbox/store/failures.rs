//! What still works when the store is damaged or cannot be opened, or when toolsift is killed.

use super::world;
use crate::support::*;

/// Overwrites the first page of the audit table in the SQLite file.
fn damage_audit_table(world: &World) {
    let sql = "SELECT (rootpage - 1) * 4096 FROM sqlite_schema WHERE name = 'audit'";
    let start = world.store().query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as usize;
    let mut bytes = std::fs::read(world.path("toolsift.db")).unwrap();
    bytes[start..start + 4096].fill(0xff);
    world.write("toolsift.db", bytes);
}

#[test]
fn searches_and_reads_work_with_a_damaged_store_and_status_explains_the_recovery() {
    let replace_all = |world: &World| drop(world.write("toolsift.db", "no database ".repeat(1000)));
    let cut_short = |world: &World| {
        drop(world.write("toolsift.db", &std::fs::read(world.path("toolsift.db")).unwrap()[..9000]))
    };
    let drop_table = |world: &World| world.store().execute_batch("DROP TABLE audit").unwrap();
    for damage in [replace_all, cut_short, drop_table, damage_audit_table] {
        let world = world(json!({}));
        assert_eq!(world.run(&["status"]).code, 0);
        // The write-ahead log is emptied first, because its copies of the pages would hide the damage.
        world.store().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        damage(&world);
        let mut client = world.serve();
        assert_eq!(client.found_tools("read a row")[0], "a__read");
        report(&client.call("a__read", json!({})));
        assert_has(error_text(&client.call("a__run", json!({}))), &["Nothing ran", "store"]);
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
fn copy_store_recovers_the_idempotency_keys_of_a_damaged_store() {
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
fn reads_work_when_the_store_cannot_be_opened() {
    let world = world(json!({}));
    std::fs::create_dir(world.path("toolsift.db")).unwrap();
    report(&world.serve().call("a__read", json!({})));
    assert_has(
        world.run(&["status", "--json"]).json()["storeError"].as_str().unwrap(),
        &["cannot open", "TOOLSIFT_HOME"],
    );
}

#[test]
fn a_refusal_is_stored_before_any_later_write() {
    let world = world(json!({}));
    for round in 1..=10 {
        let mut client = world.serve();
        client.perform(json!({}));
        error_text(&client.call("a__run", json!(["no object"])));
        client.perform(json!({}));
        drop(client);
        assert_eq!(world.count_rows("audit WHERE outcome = 'invalid'"), round);
    }
}
