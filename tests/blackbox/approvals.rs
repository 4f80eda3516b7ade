//! Approvals: which calls need the user's consent, where the user answers, and how long an answer lasts.

mod changed_tools;
mod competing_answers;
mod in_host;
mod in_scripts;
mod in_terminal;
mod read_only_hints;
mod standing;
mod waiting;
mod withdrawal;

use crate::support::*;

/// Returns the tools of the upstream `a`. Only `read` is read-only, and `strict` requires a person for each
/// call.
fn tools() -> Value {
    json!([
        tool("run", "Runs"),
        tool("other", ""),
        with(tool("strict", ""), json!({"_meta": {"anthropic/requiresUserInteraction": true}})),
        read_only(tool("read", ""))
    ])
}

/// Returns a world in which every write needs approval and scripts are on. `settings` adds to that config.
fn world_confirming_writes(settings: Value) -> World {
    World::new().with_upstream(
        json!({"tools": tools()}),
        with(json!({"confirmWrites": true, "scripts": true}), settings),
    )
}

/// Counts the calls that reached the upstream `a`.
fn calls_received(world: &World) -> usize {
    world.received("a", "tools/call").len()
}

fn standing_approvals(world: &World) -> Vec<Value> {
    world
        .run(&["approvals", "--json"])
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Returns the `tools/call` params that call `a__run` with the argument `n`.
fn run_params(n: usize) -> Value {
    json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"n": n}}})
}

/// Returns the elicitation result of a user who submits the form with `content`.
fn accept(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}
