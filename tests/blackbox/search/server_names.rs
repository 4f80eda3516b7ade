//! Finding a server's tools by the names that the server gives itself.

use crate::support::*;

/// Returns a world in which the server `shared` has this `serverInfo`, and follows a server with the same tool.
fn world(info: Value, era: &str) -> World {
    let world = World::new();
    let other = world.upstream("other", runner(json!({})));
    let shared = world.upstream("shared", runner(json!({"info": info, "era": era})));
    world.configure(
        json!({"other": other, "shared": shared}),
        json!({"servers": {"shared": {"description": "Ours"}}}),
    );
    world
}

#[track_caller]
fn assert_found(world: &World, args: &[&str]) {
    let found = world.run(&[&["search", "--json", "--explain", "quozzle"], args].concat()).json();
    assert_eq!(found["tools"][0]["name"], "shared__run", "{found}");
    assert_ne!(found["tools"][0]["explain"]["matched"], json!([]));
}

#[test]
fn a_server_is_found_by_the_name_or_title_in_its_server_info() {
    assert_found(&world(json!({"name": "quozzle-mcp", "version": "1"}), "legacy"), &[]);
    assert_found(&world(json!({"name": "q", "title": "Quozzle", "version": "1"}), "modern"), &[]);
}

#[test]
fn a_servers_own_name_survives_in_a_stored_listing_and_a_saved_catalog() {
    let world = world(json!({"name": "Quozzle", "version": "1"}), "legacy");
    let saved = world.write("catalog.json", world.run(&["catalog"]).stdout);
    let starts = world.received("shared", "started").len();
    assert_found(&world, &[]);
    assert_found(&world, &["--catalog", &saved]);
    assert_eq!(world.received("shared", "started").len(), starts);
}

#[test]
fn a_registry_name_does_not_make_a_server_look_like_github() {
    let world = world(json!({"name": "io.github.ann/quozzle", "version": "1"}), "legacy");
    assert_found(&world, &[]);
    assert_eq!(world.run(&["search", "--json", "github"]).json()["confident"], false);
}
