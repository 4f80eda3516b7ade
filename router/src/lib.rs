//! One MCP server in front of many. It shows a model only the tools that fit, and forwards calls.

mod catalog;
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod eval;
mod files;
mod front;
mod limits;
mod lint;
mod meta;
mod policy;
mod router;
mod schema;
mod semantic;
mod store;
mod text;
mod tokens;
mod upstream;
mod wire;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases: 128, rng_seed, failure_persistence: None, ..Default::default() }
}
