//! One MCP server in front of many. It shows a model only the tools that fit, and forwards calls.
//!
//! The `toolsift` binary serves MCP and HTTP. This is the same router as a library; ranking alone
//! is in the `toolsift-index` crate.
//!
//! ```no_run
#![doc = include_str!("../examples/search_and_call.rs")]
//! ```

#![warn(missing_docs)]

mod api;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use api::{Config, Found, FoundTool, Router};
