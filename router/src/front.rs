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
pub mod stdio;
mod watch;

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
