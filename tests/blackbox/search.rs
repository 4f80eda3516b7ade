//! Searching for tools: ranking, languages, learning from use, and top-k lists.

mod attribution;
mod languages;
mod learned_queries;
mod meaning;
mod queries;
mod server_names;
mod top_k;

use crate::support::*;

/// Returns the path of the example catalog.
pub fn example_catalog() -> String {
    repository("examples/catalog.json")
}

/// Returns a world with two servers. `a` has four read-only tools that each count an animal, and `b` has the
/// write tools `mail` and `fire`.
pub fn world_with_zoo(settings: Value) -> World {
    let world = World::new();
    let animals = ["penguins", "otters", "camels", "lemurs"]
        .map(|animal| read_only(tool(animal, &format!("Counts the {animal}"))));
    let office = [tool("mail", "Sends mail"), tool("fire", "Dismisses a keeper")];
    world.configure(json!({"a": world.upstream("a", json!({"tools": animals})), "b": world.upstream("b", json!({"tools": office}))}), settings);
    world
}

/// Returns the names in `tools/list` that follow the four meta-tools.
pub fn listed_upstream_tools(client: &mut Client) -> Vec<String> {
    let listed = client.listed_tools();
    assert_eq!(listed[0], "search_tools");
    listed[4..].to_vec()
}
