//! The JSON Schema of the config, `docs/toolsift.schema.json`.

use crate::support::*;

#[test]
fn the_published_schema_has_exactly_the_keys_that_toolsift_accepts() {
    let world = World::new();
    let schema: Value =
        serde_json::from_str(&std::fs::read_to_string(repository("docs/toolsift.schema.json")).unwrap())
            .unwrap();
    let mut pending = vec![(Vec::new(), &schema["properties"]["toolsift"])];
    while let Some((path, node)) = pending.pop() {
        if node["additionalProperties"].is_object() {
            pending.push(([&path[..], &["a"]].concat(), &node["additionalProperties"]));
        }
        let Some(properties) = node["properties"].as_object() else { continue };
        // The error for an unknown key lists every key that toolsift accepts in the same object.
        world
            .configure(json!({}), path.iter().rev().fold(json!({"?": 1}), |inner, key| json!({*key: inner})));
        let complaint = world.run(&["status"]).stderr;
        let mut known: Vec<_> = complaint.trim().split_once("Known: ").unwrap().1.split(", ").collect();
        let mut published: Vec<_> = properties.keys().collect();
        known.sort_unstable();
        published.sort_unstable();
        assert_eq!(published, known, "{path:?}");
        pending.extend(properties.iter().map(|(key, inner)| ([&path[..], &[key.as_str()]].concat(), inner)));
    }
}
