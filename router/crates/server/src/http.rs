//! The HTTP listener, and its life from binding to draining.

mod body;
pub mod connections;
mod mcp;
mod operation;
mod reply;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use axum::{
    middleware,
    routing::{get, post},
};
pub use body::JsonBody;
use parking_lot::Mutex;
pub use reply::{HttpError, Unanswered};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolsift_core::router::Router;
use toolsift_protocol::client::{Client, ClientKind};
use toolsift_util::{Room, limits};

use super::{ListOptions, access, sessions::Sessions, sidecar};

/// Within the 30 seconds that Kubernetes allows by default.
const DRAIN: Duration = Duration::from_secs(25);

pub struct HttpServer {
    pub router: Arc<Router>,
    pub is_loopback: bool,
    pub has_had_tokens: AtomicBool,
    sessions: Sessions,
    /// The bytes of each token's requests in flight, over all its sessions and connections.
    rooms: Mutex<HashMap<Option<String>, Room>>,
    /// What the command line asks of every client's list.
    pub list_options: ListOptions,
    pub tasks: TaskTracker,
    closing: CancellationToken,
}

impl HttpServer {
    fn room_of(&self, principal: &access::Principal) -> Room {
        let new = || Room::of(limits::IN_FLIGHT_BYTES);
        self.rooms.lock().entry(principal.token.clone()).or_insert_with(new).clone()
    }
}

/// Serves until the process is asked to stop, then lets calls in flight end.
pub async fn serve(
    router: Arc<Router>,
    listener: TcpListener,
    list_options: ListOptions,
) -> std::io::Result<()> {
    let address = listener.local_addr()?;
    router.servers.start_listing(&Client::new(ClientKind::Request, None, None).caller());
    let server = Arc::new(HttpServer {
        router,
        list_options,
        is_loopback: address.ip().is_loopback(),
        has_had_tokens: AtomicBool::default(),
        sessions: Sessions::default(),
        rooms: Mutex::default(),
        tasks: TaskTracker::new(),
        closing: CancellationToken::new(),
    });
    let app = axum::Router::new()
        .route("/mcp", post(mcp::post).get(mcp::get).delete(mcp::delete))
        .route("/mcp/{profile}", post(mcp::post).get(mcp::get).delete(mcp::delete))
        .route("/v1/select", post(sidecar::select))
        .route("/v1/tools", post(sidecar::tools))
        .route("/v1/call", post(sidecar::call))
        .route("/metrics", get(operation::metrics))
        .route("/openapi.json", get(operation::openapi))
        .layer(middleware::from_fn_with_state(server.clone(), access::check))
        // Probes come with no token, from addresses and under names of the platform's choosing.
        .route("/healthz", get(operation::health))
        .route("/readyz", get(operation::readiness))
        .with_state(server.clone());
    let drained = async {
        connections::serve(listener, app, server.closing.clone()).await;
        server.tasks.close();
        server.tasks.wait().await;
        server.router.jobs.drain().await;
        Ok(())
    };
    let stopped_waiting = async {
        toolsift_platform::termination().await;
        tracing::info!("draining");
        server.closing.cancel();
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
            server.sessions.expire(|token| catalog.settings.http.tokens.contains_key(token));
            let _ = tokio::time::timeout(Duration::from_secs(60), changes.recv()).await;
        }
    };
    tokio::select! {
        biased;
        () = stopped_waiting => Ok(()),
        outcome = drained => outcome,
        () = expire_sessions => Ok(()),
    }
}
