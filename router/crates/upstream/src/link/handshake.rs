//! Opening a link: the transport, then the protocol era.

use std::{sync::Arc, time::Duration};

use rmcp::{
    RoleClient,
    service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle},
};
use toolsift_config::{Remote, RemoteKind};
use toolsift_protocol::wire::{Era, ErrorCode, Revision};
use toolsift_util::text;

use super::questions::Handler;
use crate::{
    tap::Tap,
    transport::{TransportError, http, pipe::Pipe, sse, streamable::Streamable},
};

/// Some legacy servers ignore `server/discover`. A server that is merely slow loses nothing by
/// this: it refuses the `initialize` that follows, and is probed again on the same pipe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub type Service = RunningService<RoleClient, Handler>;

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
        other => text::chain(&other).into(),
    }
}

/// Which era to ask for, and whether falling back to the other is ruled out.
#[derive(Clone, Copy)]
pub struct Preference {
    pub era: Era,
    pub forced: bool,
}

impl Preference {
    /// Runs `attempt` with the preferred lifecycle and, if the server turns that down, the other.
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
            // A legacy server that knows the probe, and says which revisions it has.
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

    pub async fn over_pipe(self, handler: &Handler, pipe: &Pipe) -> Result<Service, TransportError> {
        self.negotiate(|lifecycle| async move {
            let probes = matches!(lifecycle, ClientLifecycleMode::Auto { .. });
            let mut handshake =
                std::pin::pin!(serve_client_with_lifecycle(handler.clone(), pipe.clone(), lifecycle));
            if probes {
                if let Ok(outcome) = tokio::time::timeout(PROBE_TIMEOUT, &mut handshake).await {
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
        match self
            .negotiate(|lifecycle| serve_client_with_lifecycle(handler.clone(), http.transport(), lifecycle))
            .await
        {
            Err(first_error) if first_error.answered && remote.kind == RemoteKind::Either => {
                over_sse.await.map_err(|_| first_error)
            }
            outcome => outcome,
        }
    }
}
