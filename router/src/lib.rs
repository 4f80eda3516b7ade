//! One MCP server in front of many. It shows a model only the tools that fit, and forwards calls.
//!
//! The `toolsift` binary serves MCP and HTTP. This is the same router as a library; ranking alone
//! is in the `toolsift-index` crate.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let router = toolsift::Router::new(toolsift::Config::load("toolsift.json")?)?;
//! let found = router.search("what time is it in Tokyo", 5).await?;
//! let result = router.call(&found.tools[0].name, serde_json::json!({"timezone": "Asia/Tokyo"})).await;
//! println!("{}", result["content"][0]["text"]);
//! router.shut_down().await;
//! # Ok(())
//! # }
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
mod install;
mod lint;
mod meta;
mod platform;
mod router;
mod search;
mod servers;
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
