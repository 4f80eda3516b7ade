//! The store, which is the database where toolsift keeps its state.

mod deletion;
mod failures;
mod upgrades;

use crate::support::*;

/// Returns a world whose server `a` has the read-only tool `read` and the write tool `run`.
fn world(settings: Value) -> World {
    World::new()
        .with_upstream(json!({"tools": [read_only(tool("read", "Reads a row")), tool("run", "")]}), settings)
}
