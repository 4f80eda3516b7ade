//! Searches with queries as people write them, and what the reply says about how well the tools fit.

mod confidence;
mod learning;
mod ranking;
mod reply_size;

use crate::support::*;

/// Returns a world with the default model. `servers` maps each server's name to its list of tools.
fn world_with_servers(servers: Value) -> World {
    let world = World::with_model();
    let entry =
        |(name, tools): (&String, &Value)| (name.clone(), world.upstream(name, json!({"tools": tools})));
    world.configure(servers.as_object().unwrap().iter().map(entry).collect(), json!({}));
    world
}

/// Returns two tools of an issue tracker.
fn tracker_tools() -> Value {
    json!([tool("create_issue", "Creates an issue"), tool("list_commits", "Lists the commits of a branch")])
}
