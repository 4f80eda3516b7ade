//! toolsift is one MCP server in front of many. It shows a model only the tools that fit, and forwards calls.
//!
//! The `toolsift` binary serves MCP and HTTP. This library offers the same router to Rust programs: start
//! with [`Config::load`] and [`Router`]. The ranking alone is in the `toolsift-index` crate.
//!
//! ```no_run
#![doc = include_str!("../examples/search_and_call.rs")]
//! ```

#![warn(missing_docs)]

mod api;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use api::{Config, Found, FoundTool, Router};
