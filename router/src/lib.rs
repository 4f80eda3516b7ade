//! One MCP server in front of many. It shows a model only the tools that fit, and forwards calls.
//!
//! The `toolsift` binary serves MCP and HTTP. This is the same router as a library; ranking alone
//! is in the `toolsift-index` crate.
//!
//! ```no_run
#![doc = include_str!("../examples/search_and_call.rs")]
//! ```

mod api;
mod approvals;
mod base;
mod call;
mod catalog;
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod enrich;
mod eval;
mod features;
mod front;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod hosts;
mod install;
mod jobs;
mod lint;
mod login;
mod meta;
mod page;
mod platform;
mod registry;
mod results;
mod router;
mod runs;
mod sandbox;
mod script;
mod search;
mod secrets;
mod servers;
mod shapes;
mod shared;
mod status;
mod store;
mod tokens;
mod tool;
mod upstream;
mod wire;

pub use api::{Found, FoundTool, Router};
pub use config::Config;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases: 128, rng_seed, failure_persistence: None, ..Default::default() }
}
