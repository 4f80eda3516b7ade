//! The MCP server that clients talk to. It only translates; the router decides.
//!
//! rmcp's HTTP server takes typed results only, which would drop what an upstream adds to them, so
//! this side speaks JSON-RPC directly.

mod access;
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

use crate::{config::Mode, limits};

/// What a client's `tools/list` is to hold, from the command line or the endpoint's URL.
#[derive(Clone, Default)]
pub struct Listing {
    pub profile: Option<String>,
    pub mode: Option<Mode>,
    pub query: Option<String>,
    pub limit: Option<usize>,
}

pub fn read_top_k(limit: &Value) -> Result<usize, String> {
    let number = limit.as_u64().or_else(|| limit.as_str()?.trim().parse().ok()).map(|number| number as usize);
    number
        .filter(|number| (1..=limits::TOP_K).contains(number))
        .ok_or_else(|| format!("the limit must be a whole number from 1 to {}", limits::TOP_K))
}

/// Resolves when the process is asked to stop.
pub async fn termination() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
        std::future::poll_fn(|cx| {
            if signals.iter_mut().any(|signal| signal.poll_recv(cx).is_ready()) {
                ().into()
            } else {
                std::task::Poll::Pending
            }
        })
        .await
    }
    #[cfg(not(unix))]
    let _ = tokio::signal::ctrl_c().await;
}
