//! The `run_script` meta-tool: what a script can do, and that running a script again never repeats a write.

mod cancellation;
mod errors;
mod repeated_writes;
mod resuming;
mod token_rules;
mod values;

use crate::support::*;

/// Returns a world with scripts and four tools: `run` writes, `read` is read-only, `ask` needs approval, and
/// `denied` is denied. `settings` adds to that config.
fn world_with_scripts(settings: Value) -> World {
    let tools = json!({"tools": [tool("run", "Runs"), read_only(tool("read", "Reads a note")), tool("ask", ""), tool("denied", "")]});
    World::new().with_upstream(
        tools,
        with(json!({"scripts": true, "confirm": ["a__ask"], "deny": ["a__denied"]}), settings),
    )
}

fn run_script(client: &mut Client, code: &str) -> Value {
    client.tool("run_script", json!({"code": code}))
}

/// Runs `code` under the idempotency key `k`.
fn run_keyed_script(client: &mut Client, code: &str) -> Value {
    client.tool("run_script", json!({"code": code, "idempotency_key": "k"}))
}

/// Returns the argument `n` of each call of `tool` that reached the server, sorted.
fn calls_of(world: &World, tool: &str) -> Vec<String> {
    let calls = world.received("a", "tools/call").into_iter().filter(|call| call["params"]["name"] == tool);
    let mut marks: Vec<_> = calls.map(|call| call["params"]["arguments"]["n"].to_string()).collect();
    marks.sort();
    marks
}
