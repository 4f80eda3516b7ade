//! The HTTP transport: its routes, its shared state, and its graceful shutdown.

mod body;
pub mod connections;
mod mcp;
mod monitoring;
mod owner;
mod reply;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use axum::{
    http::HeaderMap,
    middleware,
    routing::{get, post},
};
pub(crate) use body::JsonBody;
pub use owner::Owner;
use parking_lot::Mutex;
pub(crate) use reply::{HttpError, PendingRequest};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolsift_core::router::Router;
use toolsift_protocol::client::{Client, ClientKind};
use toolsift_util::{ByteBudget, limits};

use super::{ListOptions, access, sessions::Sessions, sidecar, spans};

/// How long requests in flight may run after a signal to stop. Kubernetes kills a process after 30 seconds by
/// default.
const DRAIN: Duration = Duration::from_secs(25);

/// The state that all HTTP handlers share.
pub(crate) struct HttpServer {
    pub router: Arc<Router>,
    pub is_loopback: bool,
    /// True once the config has had an access token, even if an edit has removed the token since.
    pub has_had_tokens: AtomicBool,
    /// The only token that a private server accepts.
    pub private_token: Option<String>,
    sessions: Sessions,
    pub own_tools: sidecar::OwnToolCache,
    /// For each access token, the budget for the bytes of its requests in flight, over all its sessions and
    /// connections.
    budgets: Mutex<HashMap<Option<String>, ByteBudget>>,
    /// The list options from the command line, which apply to every client.
    pub list_options: ListOptions,
    pub tasks: TaskTracker,
    closing: CancellationToken,
}

impl HttpServer {
    fn budget_of(&self, principal: &access::Principal) -> ByteBudget {
        let new = || ByteBudget::new(limits::IN_FLIGHT_BYTES);
        self.budgets.lock().entry(principal.token.clone()).or_insert_with(new).clone()
    }
}

/// Returns a header's value as text. A value that is not visible ASCII is returned as an empty string.
pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Serves MCP and the sidecar until the process is asked to stop, and then waits for the calls in flight to
/// end. A server with an `owner` serves only that program.
pub async fn serve(
    router: Arc<Router>,
    listener: TcpListener,
    list_options: ListOptions,
    owner: Option<Owner>,
) -> std::io::Result<()> {
    let address = listener.local_addr()?;
    router.servers.start_listing(&Client::new(ClientKind::Request, None, None).caller());
    let server = Arc::new(HttpServer {
        router,
        list_options,
        is_loopback: address.ip().is_loopback(),
        has_had_tokens: AtomicBool::default(),
        private_token: owner.as_ref().map(|owner| owner.token.clone()),
        sessions: Sessions::default(),
        own_tools: sidecar::OwnToolCache::default(),
        budgets: Mutex::default(),
        tasks: TaskTracker::new(),
        closing: CancellationToken::new(),
    });
    let app = axum::Router::new()
        .route("/mcp", post(mcp::post).get(mcp::get).delete(mcp::delete))
        .route("/mcp/{profile}", post(mcp::post).get(mcp::get).delete(mcp::delete))
        .route("/v1/select", post(sidecar::select))
        .route("/v1/tools", post(sidecar::tools))
        .route("/v1/call", post(sidecar::call))
        .route("/metrics", get(monitoring::metrics))
        .route("/openapi.json", get(monitoring::openapi))
        .layer(middleware::from_fn(spans::http))
        .layer(middleware::from_fn_with_state(server.clone(), access::check))
        // Health probes skip the access check, because a platform sends them with no token, from any address
        // and under any host name.
        .route("/healthz", get(monitoring::health))
        .route("/readyz", get(monitoring::readiness))
        .with_state(server.clone());
    let drained = async {
        connections::serve(listener, app, server.closing.clone()).await;
        server.tasks.close();
        server.tasks.wait().await;
        server.router.jobs.drain().await;
    };
    let stopped_waiting = async {
        let has_left = owner.map(|owner| owner.has_left).unwrap_or_default();
        tokio::select! {
            () = toolsift_platform::termination() => {}
            () = has_left.cancelled() => {}
        }
        tracing::info!("draining");
        server.closing.cancel();
        // A second signal ends the wait at once.
        let _ = tokio::time::timeout(DRAIN, toolsift_platform::termination()).await;
    };
    let expire_sessions = async {
        tracing::info!("listening on http://{address}/mcp");
        let mut changes = server.router.servers.changes();
        loop {
            let catalog = server.router.servers.catalog();
            if !server.is_open(&catalog.settings.http) && catalog.settings.http.tokens.is_empty() {
                tracing::warn!("no token is left, so every request is refused");
            }
            server.own_tools.expire();
            server.router.searcher.release_own_tool_indexes();
            server.sessions.expire(|token| catalog.settings.http.tokens.contains_key(token));
            let _ = tokio::time::timeout(Duration::from_secs(60), changes.recv()).await;
        }
    };
    tokio::select! {
        biased;
        () = stopped_waiting => {}
        () = drained => {}
        () = expire_sessions => {}
    }
    Ok(())
}
