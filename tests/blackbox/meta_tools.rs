//! The meta-tools: what a model sends to them, and what the model reads in their replies.

mod discovery;
mod inputs;
mod instructions;
mod resources_and_prompts;
mod restrictions;

use crate::support::*;

/// Returns a tool with the required string `parameter` and an optional integer, `count`.
fn tool_requiring(name: &str, description: &str, parameter: &str) -> Value {
    let schema = json!({"type": "object", "properties": {parameter: {"type": "string"}, "count": {"type": "integer"}}, "required": [parameter]});
    with(tool(name, description), json!({"inputSchema": schema}))
}

/// Returns a world with the servers `a` and `b`. Both have a tool `ping`, and `a__secret_plan` is denied.
fn world() -> World {
    let world = World::new();
    let destructive = with(tool("wipe", "Wipes a disk"), json!({"annotations": {"destructiveHint": true}}));
    let files = [
        read_only(tool_requiring("read_file", "Reads a file", "path")),
        destructive,
        tool("ping", "Pings"),
        tool("addPerson", ""),
        tool("secret_plan", "Reads plans"),
    ];
    let cloud = [
        tool_requiring("deploy", "Deploys the app", "team_id"),
        tool("list_teams", "Shows yours"),
        tool("list_team_members", "Shows who"),
        tool("ping", "Pings"),
    ];
    world.configure(json!({"a": world.upstream("a", json!({"tools": files})), "b": world.upstream("b", json!({"tools": cloud}))}), json!({"deny": ["*secret*"]}));
    world
}
