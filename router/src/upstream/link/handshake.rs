//! Opening a link: the transport, then the protocol era.

use std::{sync::Arc, time::Duration};

use rmcp::{
    RoleClient,
    service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle},
};

use super::questions::Handler;
use crate::{
    base::text,
    config::{Remote, RemoteKind},
    upstream::{
        tap::Tap,
        transport::{http, pipe::Pipe, sse, streamable::Streamable},
    },
    wire::{Era, ErrorCode, Revision},
};

/// Some legacy servers ignore `server/discover`. A server that is merely slow loses nothing by
/// this: it refuses the `initialize` that follows, and is probed again on the same pipe.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

pub type Service = RunningService<RoleClient, Handler>;

pub struct Refusal {
    pub reason: String,
    /// The server spoke, so another era or transport may work.
    answered: bool,
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self { reason, answered: false }
    }
}

impl From<ClientInitializeError> for Refusal {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::JsonRpcError(error) if error.code == ErrorCode::INVALID_REQUEST => {
                Self { reason: error.message.into(), answered: true }
            }
            ClientInitializeError::JsonRpcError(error) => {
                Self { reason: format!("it refused the handshake: {}", error.message), answered: true }
            }
            ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
                let revisions: Vec<_> = server_supported.iter().map(Revision::as_str).collect();
                Self {
                    reason: format!("it speaks only the protocol revisions {}", revisions.join(", ")),
                    answered: true,
                }
            }
            ClientInitializeError::TransportError { error, .. } => {
                error.error.to_string().trim_start_matches("Client error: ").to_owned().into()
            }
            ClientInitializeError::ConnectionClosed(_) => {
                "it closed the connection during the handshake".to_owned().into()
            }
            other => text::chain(&other).into(),
        }
    }
}

/// Which era to ask for, and whether the other will do.
#[derive(Clone, Copy)]
pub struct Preference {
    pub era: Era,
    pub forced: bool,
}

impl Preference {
    /// Runs `attempt` with the preferred lifecycle and, if the server turns that down, the other.
    async fn negotiate<F>(self, attempt: impl Fn(ClientLifecycleMode) -> F) -> Result<Service, Refusal>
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
        let (second, refusal) = match attempt(first).await {
            Ok(service) => return Ok(service),
            // A legacy server that knows the probe, and says which revisions it has.
            Err(error @ ClientInitializeError::NoCompatibleProtocolVersion { .. })
                if self.era == Era::Modern =>
            {
                (ClientLifecycleMode::Initialize, Refusal::from(error))
            }
            Err(error) => (second, error.into()),
        };
        if !refusal.answered || self.forced {
            return Err(refusal);
        }
        attempt(second).await.map_err(|_| refusal)
    }

    pub async fn over_pipe(self, handler: &Handler, pipe: &Pipe) -> Result<Service, Refusal> {
        self.negotiate(|lifecycle| async move {
            let probes = matches!(lifecycle, ClientLifecycleMode::Auto { .. });
            let mut handshake =
                std::pin::pin!(serve_client_with_lifecycle(handler.clone(), pipe.clone(), lifecycle));
            if probes {
                if let Ok(outcome) = tokio::time::timeout(PROBE_PATIENCE, &mut handshake).await {
                    return outcome;
                }
                pipe.tap.give_up_probe().into_iter().for_each(|error| pipe.tell_rmcp(error));
            }
            handshake.await
        })
        .await
    }

    pub async fn over_http(
        self,
        handler: &Handler,
        name: &str,
        remote: &Remote,
        tap: &Arc<Tap>,
    ) -> Result<Service, Refusal> {
        let client = http::Http::new(name, remote).await?;
        let over_sse = async {
            let pipe = sse::connect(client.clone(), &remote.url, tap).await?;
            Self { era: Era::Legacy, forced: true }.over_pipe(handler, &pipe).await
        };
        if remote.kind == RemoteKind::Sse {
            return over_sse.await;
        }
        let http = Streamable { http: client.clone(), url: remote.url.clone(), tap: tap.clone() };
        match self
            .negotiate(|lifecycle| serve_client_with_lifecycle(handler.clone(), http.transport(), lifecycle))
            .await
        {
            Err(refusal) if refusal.answered && remote.kind == RemoteKind::Either => {
                over_sse.await.map_err(|_| refusal)
            }
            outcome => outcome,
        }
    }
}
