//! Data that expires or is reset really leaves the SQLite file.

use super::world;
use crate::support::*;

/// Returns the size in bytes of the store's file and its write-ahead log.
fn size(world: &World) -> u64 {
    ["toolsift.db", "toolsift.db-wal"]
        .iter()
        .filter_map(|name| std::fs::metadata(world.path(name)).ok())
        .map(|file| file.len())
        .sum()
}

#[test]
fn an_expired_result_leaves_the_file_and_its_space_is_returned() {
    // An earlier release created the SQLite file with `auto_vacuum = none`.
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
fn any_command_deletes_what_has_expired() {
    let world = world(json!({}));
    world.run(&["call", "a__run", r#"{"do": {"bytes": 100}}"#, "--idempotency-key", "k"]);
    assert!(world.store_holds("01234567890123456789"));
    world.store().execute_batch("UPDATE runs SET expires = 1; UPDATE audit SET id = '0'").unwrap();
    world.run(&["call", "a__read"]);
    assert_eq!(world.count_rows("audit"), 1);
    assert!(!world.store_holds("01234567890123456789"));
}

#[test]
fn queries_that_are_reset_leave_the_file() {
    let world = world(json!({}));
    let mut client = world.serve();
    client.search("read a row about zebras");
    client.call("a__read", json!({}));
    eventually("the query is learned", || world.count_rows("lessons") == 1);
    assert!(world.store_holds("zebras"));
    world.run(&["learned", "--reset"]);
    assert!(!world.store_holds("zebras"));
}
