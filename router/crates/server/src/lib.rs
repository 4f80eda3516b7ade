//! The MCP server and the sidecar, which clients connect to. This crate only translates requests and replies;
//! `toolsift_core`'s router does the work.
//!
//! Terms:
//! - A *transport* carries messages: [`stdio`] for one client, [`http`] for many, or the [`daemon`]'s local
//!   socket for many windows.
//! - The *sidecar* is a plain HTTP API for agents that have no MCP client.
//! - A *frame* is one JSON-RPC message, and an *outbox* is the queue of frames on their way to a client.
//! - A *legacy* client uses a protocol revision before 2026-07-28, and starts with an `initialize` handshake.
//!   A *modern* client uses 2026-07-28, and states its revision in each request.
//! - A *session* is the state of one client. Over HTTP, each modern request has a session of its own.
//!
//! Start reading at `Session::accept` in `session.rs`, and go on to `methods.rs`.
//!
//! The crate speaks JSON-RPC directly, because rmcp's HTTP server takes only typed results and would drop the
//! fields that an upstream adds to a result.

mod access;
mod apps;
pub mod daemon;
mod dialect;
pub mod http;
mod lists;
mod methods;
mod mirrored_headers;
mod notifications;
mod session;
mod sessions;
mod sidecar;
mod spans;
pub mod stdio;

use serde_json::Value;
use toolsift_config::Mode;
use toolsift_relay::WindowOptions;
use toolsift_util::limits;

/// The options that decide which tools a client's `tools/list` returns. They come from the command line or
/// the endpoint's URL.
#[derive(Clone, Default)]
pub struct ListOptions {
    pub profile: Option<String>,
    pub mode: Option<Mode>,
    /// In top-k mode, the query that the listed tools must fit.
    pub query: Option<String>,
    /// In top-k mode, how many tools to list.
    pub limit: Option<usize>,
}

impl ListOptions {
    /// Returns the list options that the command line of `toolsift serve` gives.
    pub fn for_window(profile: Option<String>, options: WindowOptions) -> Self {
        Self { profile, mode: options.forced_mode, query: options.query, limit: options.limit }
    }
}

/// The error for a top-k limit that is not a whole number in the allowed range.
#[derive(Debug, thiserror::Error)]
#[error("the limit must be a whole number from 1 to {}", limits::TOP_K)]
pub struct BadLimit;

/// Parses how many tools to list or select, from a JSON number or a string of digits.
pub fn read_top_k(limit: &Value) -> Result<usize, BadLimit> {
    let number = limit.as_u64().or_else(|| limit.as_str()?.trim().parse().ok()).map(|number| number as usize);
    number.filter(|number| (1..=limits::TOP_K).contains(number)).ok_or(BadLimit)
}
