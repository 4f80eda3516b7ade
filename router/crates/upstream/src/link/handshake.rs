//! Runs the handshake of a new link, and negotiates its transport and protocol era.

use std::{sync::Arc, time::Duration};

use rmcp::{
    RoleClient,
    service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle},
};
use toolsift_config::{RemoteConfig, RemoteKind};
use toolsift_protocol::wire::{Era, ErrorCode, Revision};
use toolsift_util::text;

use super::questions::Handler;
use crate::{
    tap::Tap,
    transport::{TransportError, http, pipe::Pipe, sse, streamable::Streamable},
};

/// How long to wait for a reply to `server/discover`, which some legacy servers ignore. A modern server that
/// is merely slow still connects: it refuses the `initialize` that follows, and is probed again on the same
/// pipe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub type Service = RunningService<RoleClient, Handler>;

/// Converts rmcp's handshake error into a readable reason, and records whether the server answered at all.
fn explain(error: ClientInitializeError) -> TransportError {
    let answered = |reason| TransportError { reason, answered: true };
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => explain(*fallback),
        ClientInitializeError::JsonRpcError(error) if error.code == ErrorCode::INVALID_REQUEST => {
            answered(error.message.into())
        }
        ClientInitializeError::JsonRpcError(error) => {
            answered(format!("it refused the handshake: {}", error.message))
        }
        ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
            let revisions: Vec<_> = server_supported.iter().map(Revision::as_str).collect();
            answered(format!("it speaks only the protocol revisions {}", revisions.join(", ")))
        }
        ClientInitializeError::TransportError { error, .. } => {
            error.error.to_string().trim_start_matches("Client error: ").into()
        }
        ClientInitializeError::ConnectionClosed(_) => "it closed the connection during the handshake".into(),
        other => text::error_chain(&other).into(),
    }
}

/// The protocol era to request in a handshake. If `forced` is true, there is no fallback to the other era.
#[derive(Clone, Copy)]
pub struct EraPreference {
    pub era: Era,
    pub forced: bool,
}

impl EraPreference {
    /// Runs `attempt` with the handshake of the preferred era and, if the server refuses that, with the other
    /// era's.
    async fn negotiate<F>(self, attempt: impl Fn(ClientLifecycleMode) -> F) -> Result<Service, TransportError>
    where
        F: Future<Output = Result<Service, ClientInitializeError>>,
    {
        let preferred_versions = vec![Revision::V_2026_07_28];
        let discover = ClientLifecycleMode::Discover { preferred_versions: preferred_versions.clone() };
        let (first, second) = match self.era {
            Era::Legacy => (ClientLifecycleMode::Initialize, discover),
            Era::Modern if self.forced => (discover.clone(), discover),
            Era::Modern => (ClientLifecycleMode::Auto { preferred_versions, legacy_version: None }, discover),
        };
        let (second, first_error) = match attempt(first).await {
            Ok(service) => return Ok(service),
            // The server is a legacy one that understands `server/discover`, and has listed only older
            // revisions.
            Err(error @ ClientInitializeError::NoCompatibleProtocolVersion { .. })
                if self.era == Era::Modern =>
            {
                (ClientLifecycleMode::Initialize, explain(error))
            }
            Err(error) => (second, explain(error)),
        };
        if !first_error.answered || self.forced {
            return Err(first_error);
        }
        attempt(second).await.map_err(|_| first_error)
    }

    /// Runs the handshake over a child's pipes or an HTTP+SSE connection.
    pub async fn over_pipe(self, handler: &Handler, pipe: &Pipe) -> Result<Service, TransportError> {
        self.negotiate(|lifecycle| async move {
            let probes = matches!(lifecycle, ClientLifecycleMode::Auto { .. });
            let mut handshake =
                std::pin::pin!(serve_client_with_lifecycle(handler.clone(), pipe.clone(), lifecycle));
            if probes {
                if let Ok(outcome) = tokio::time::timeout(PROBE_TIMEOUT, &mut handshake).await {
                    return outcome;
                }
                if let Some(error) = pipe.tap.give_up_probe() {
                    pipe.queue_for_rmcp(error, 0);
                }
            }
            handshake.await
        })
        .await
    }

    /// Runs the handshake with a remote server. Falls back from Streamable HTTP to HTTP+SSE if the entry
    /// allows either.
    pub async fn over_http(
        self,
        handler: &Handler,
        name: &str,
        remote: &RemoteConfig,
        tap: &Arc<Tap>,
    ) -> Result<Service, TransportError> {
        let client = http::HttpClient::new(name, remote)?;
        let over_sse = async {
            let pipe = sse::connect(client.clone(), &remote.url, tap).await?;
            Self { era: Era::Legacy, forced: true }.over_pipe(handler, &pipe).await
        };
        if remote.kind == RemoteKind::Sse {
            return over_sse.await;
        }
        let http = Streamable { http: client.clone(), url: remote.url.clone(), tap: tap.clone() };
        let attempt = |lifecycle| serve_client_with_lifecycle(handler.clone(), http.transport(), lifecycle);
        match self.negotiate(attempt).await {
            Err(first_error) if first_error.answered && remote.kind == RemoteKind::Either => {
                over_sse.await.map_err(|_| first_error)
            }
            outcome => outcome,
        }
    }
}
