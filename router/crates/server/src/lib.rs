//! The MCP server that clients talk to. It only translates; the router decides.
//!
//! rmcp's HTTP server takes typed results only, which would drop what an upstream adds to them, so
//! this side speaks JSON-RPC directly.

mod access;
mod apps;
mod dialect;
pub mod http;
mod lists;
mod methods;
mod mirror;
mod session;
mod sessions;
mod sidecar;
pub mod stdio;
mod watch;

use serde_json::Value;
use toolsift_config::Mode;
use toolsift_util::limits;

/// What a client's `tools/list` is to hold, from the command line or the endpoint's URL.
#[derive(Clone, Default)]
pub struct ListOptions {
    pub profile: Option<String>,
    pub mode: Option<Mode>,
    pub query: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("the limit must be a whole number from 1 to {}", limits::TOP_K)]
pub struct BadLimit;

pub fn read_top_k(limit: &Value) -> Result<usize, BadLimit> {
    let number = limit.as_u64().or_else(|| limit.as_str()?.trim().parse().ok()).map(|number| number as usize);
    number.filter(|number| (1..=limits::TOP_K).contains(number)).ok_or(BadLimit)
}
