//! The store does not grow without limit, and toolsift survives a full disk.

use crate::support::*;

#[test]
fn huge_arguments_are_shortened_in_the_audit_log() {
    let world = World::with_memory_cap().with_upstream(runner(json!({})), json!({"deny": ["a__run"]}));
    let mut client = world.serve();
    error_text(&client.call("a__run", json!({"to": "ann", "notes": vec!["x".repeat(10_000); 2000]})));
    client.close();
    let row = world.audit(&[])[0]["arguments"].to_string();
    assert!(row.len() <= 256 << 10);
    assert_has(&row, &[r#""to":"ann""#, "more items)"]);
}

#[test]
fn unused_vectors_and_catalogs_are_deleted() {
    let (_service, embedding) = crate::models::mock_embedding_endpoint(|_| None);
    let settings = json!({"embedding": embedding});
    let world = World::with_memory_cap()
        .with_upstream(json!({"tools": [tool("old", "Feeds a cat")]}), settings.clone());
    world.run(&["status"]);
    let of_one_tool = world.count_rows("vectors");
    world.configure(
        json!({"b": world.upstream("b", json!({"tools": [tool("new", "Files taxes")]}))}),
        settings,
    );
    world.run(&["status"]);
    assert_eq!([world.count_rows("catalogs"), world.count_rows("vectors")], [2, 2 * of_one_tool]);

    world.store().execute_batch("UPDATE vectors SET used_at = 1; UPDATE catalogs SET listed_at = 1").unwrap();
    let mut client = world.serve();
    eventually("the index is complete", || !client.search("pay the revenue").contains("degraded"));
    eventually("the old rows are deleted", || {
        world.count_rows("catalogs") == 1 && world.count_rows("vectors WHERE used_at = 1") == 0
    });
    report(&client.call("b__new", json!({})));
    client.close();
    world.run(&["status"]);
    assert_eq!(world.count_rows("vectors"), of_one_tool + 1);
    world.run(&["learned", "--reset"]);
    assert_eq!(world.count_rows("vectors"), of_one_tool);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_stops_only_writes_and_only_while_it_lasts() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let mut world = World::new().with_upstream(runner(json!({})), json!({}));
    // A limit on file size simulates a full disk. SIGXFSZ is ignored, because it would end the process.
    world.limits = "trap '' XFSZ; ulimit -S -f 16;".into();
    for store_exists in [false, true] {
        let (proxy, url) = world.serve_http(&[]);
        let limit_file_size = |current| {
            prlimit(Some(Pid::from_child(&proxy.0)), Resource::Fsize, Rlimit { current, maximum: None })
                .unwrap()
        };
        let mut client = Client::over_http(&url, LEGACY).handshake(json!({}));
        for _ in 0..2 {
            assert_eq!(client.found_tools("script"), ["a__run"], "{store_exists}");
            assert_has(error_text(&client.perform(json!({}))), &["Nothing ran", "its store"]);
            assert_has(&get(&url, "/metrics"), &["toolsift_store_up 0"]);
            limit_file_size(None);
            eventually("the store is up", || get(&url, "/metrics").contains("toolsift_store_up 1"));
            report(&client.perform(json!({})));
            limit_file_size(Some(8192));
        }
    }
    assert_eq!(world.received("a", "tools/call").len(), 4);
}
