//! What toolsift caches so that a later start is fast: vectors, packed weights and the HNSW graph.

use std::{fs, path::PathBuf};

use super::{mock_embedding_endpoint, search_for_rain};
use crate::support::*;

/// Returns the path of the file in `folder`. Asserts that there is exactly one file.
fn only_file(folder: &str) -> PathBuf {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

/// Flips one bit in the middle of `file`.
fn damage(file: &std::path::Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x40;
    fs::write(file, bytes).unwrap();
}

#[test]
fn only_new_or_changed_texts_are_embedded_at_a_later_start() {
    let tools = |last| json!({"tools": [tool("read", "Reads a file"), tool("write", "Writes a file"), tool("send", last)]});
    let world = World::with_model().with_upstream(tools("Sends mail"), json!({}));
    let embedded = || world.run(&["status", "--json"]).json()["models"].clone();
    let model = |embedded| json!([{"name": "ibm-granite/granite-embedding-97m-multilingual-r2", "engine": "built-in", "embedded": embedded}]);
    assert_eq!([embedded(), embedded()], [model(3), model(0)]);
    world.upstream("a", tools("Sends letters"));
    assert_eq!(embedded(), model(1));
}

#[test]
fn packed_weights_are_reused_unless_their_file_is_damaged_or_cannot_be_written() {
    let expected = search_for_rain(&World::with_model());
    let mut world = World::with_model();
    world.env.push(("HF_ASSETS_CACHE", world.path("assets")));
    let run = |world: &World| {
        assert_eq!(search_for_rain(world), expected);
        only_file(&world.path("assets/toolsift"))
    };
    let first = run(&world);
    assert_eq!(run(&world), first);
    damage(&first);
    assert_ne!(run(&world), first);
    world.env = vec![("HF_ASSETS_CACHE", world.write("a file", ""))];
    assert_eq!(search_for_rain(&world), expected);
}

#[test]
fn the_cached_graph_supplies_the_vectors_unless_it_is_damaged_or_from_other_settings() {
    let (_service, embedding) = mock_embedding_endpoint(|_| None);
    let world = World::new();
    let others = (0..40).map(|n| tool(&format!("t{n}"), &format!("Files form {n}")));
    let tools: Value = others.chain([tool("feed", "Feeds a cat")]).collect();
    let servers = json!({"a": world.upstream("a", json!({"tools": tools}))});
    // Runs a search and then empties the store's vectors. Returns how many texts the search embedded, and the
    // path of the cached graph.
    let start = |embedding: &Value| {
        world.configure(servers.clone(), json!({"embedding": embedding, "index": "hnsw"}));
        assert_eq!(world.top_tool("pet"), "a__feed");
        let embedded = world.count_rows("vectors");
        world.store().execute("DELETE FROM vectors", []).unwrap();
        (embedded, only_file(&world.path("graphs")))
    };
    let (all, graph) = start(&embedding);
    // With the graph cached, no tool's text is embedded again.
    assert!(all == 41 && start(&embedding) == (0, graph.clone()), "{all}");
    damage(&graph);
    let (again, rebuilt) = start(&embedding);
    assert!(again == all && rebuilt != graph);
    assert_eq!(start(&with(embedding, json!({"documentPrefix": "passage: "}))).0, all);

    // The vectors in the store must not expire while toolsift reads the cached graph in their place.
    fs::remove_dir_all(world.path("graphs")).unwrap();
    assert_eq!(world.top_tool("pet"), "a__feed");
    world.store().execute("UPDATE vectors SET used_at = used_at - 30 * 86400000", []).unwrap();
    let _serving = world.serve();
    eventually("the stored vectors are marked as used", || {
        world.count_rows("vectors WHERE used_at < 1000 * (unixepoch() - 86400)") == 0
    });
}
