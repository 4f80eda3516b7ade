//! One live connection to a server, and the requests in flight on that connection.

pub mod handshake;
mod listen;
mod questions;
pub mod roots;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use handshake::{EraPreference, Service};
use parking_lot::Mutex;
use questions::{Handler, QuestionRouter};
use rmcp::{
    Peer, RoleClient,
    model::{ClientConfig, ClientNotification, ClientRequest, CustomNotification, CustomRequest},
    service::{PeerRequestOptions, RequestHandle},
};
use roots::InstanceRoots;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, OwnedMutexGuard},
    time::timeout,
};
use toolsift_config::{ServerConfig, TimeSpan, Transport};
use toolsift_protocol::{
    client::Client,
    wire::{self, Era, ErrorCode, Object, Payload, Revision, meta},
};
use toolsift_sandbox::OnBlocked;
use toolsift_util::text;

use super::{
    Unavailable,
    audience::Party,
    masking,
    request::{InFlight, RequestError, RequestEvent, RequestEvents, UpstreamRequest},
    tap::{Listener, Tap},
    transport::{TransportError, child::Child},
};

const SESSION_CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// Phrases in a server's error which suggest that its sandbox denied access to a path.
const PATH_ERRORS: [&str; 8] = [
    "EROFS",
    "ENOENT",
    "EACCES",
    "EBUSY",
    "resource busy",
    "Read-only file system",
    "No such file",
    "does not exist",
];

/// A connection to a server that has completed its handshake.
pub struct ServerLink {
    pub era: Era,
    pub tap: Arc<Tap>,
    pub roots: Arc<InstanceRoots>,
    /// The time at which the handshake ended.
    pub opened: Instant,
    /// Notified when the oldest call in flight times out, which starts a health check.
    pub check_health: Notify,
    /// The time at which a client last abandoned a call. The server may still be busy with that call.
    pub abandoned: Mutex<Option<Instant>>,
    server: Arc<ServerConfig>,
    peer: Peer<RoleClient>,
    service: Mutex<Option<Service>>,
    questions: Arc<QuestionRouter>,
    capabilities: Value,
    child: Option<Child>,
}

/// The settings with which [`ServerLink::open`] connects to a server.
pub struct LinkOptions {
    pub preference: EraPreference,
    /// The client capabilities that toolsift declares to the server.
    pub capabilities: Value,
    /// The only client that will use the link. The pointer is empty if the link is shared.
    pub sole_client: Weak<Client>,
    pub roots: Arc<InstanceRoots>,
    pub listener: Listener,
    pub time_limit: TimeSpan,
    pub on_blocked: OnBlocked,
}

impl ServerLink {
    /// Connects to `server` and runs the handshake, unless `stop` resolves first. An error leaves no process
    /// behind.
    pub async fn open(
        server: &Arc<ServerConfig>,
        options: LinkOptions,
        stop: impl Future,
    ) -> Result<Self, Unavailable> {
        let LinkOptions { preference, capabilities, sole_client, roots, listener, time_limit, on_blocked } =
            options;
        let tap = Tap::new(listener);
        let questions = Arc::new(QuestionRouter::new(sole_client, roots.clone()));
        let declared = serde_json::from_value(capabilities.clone()).unwrap_or_default();
        let config = ClientConfig::new(declared, wire::identity())
            .with_protocol_version(Revision::LATEST_WITH_INITIALIZE);
        let handler = Handler { config, tap: tap.clone(), questions: questions.clone() };
        let mut child = None;
        let handshake = async {
            match server.transport.as_ref().map_err(ToString::to_string)? {
                Transport::Stdio(stdio) => {
                    let (process, pipe) = Child::spawn(server, stdio, &tap, on_blocked).await?;
                    child = Some(process);
                    preference.over_pipe(&handler, &pipe).await
                }
                Transport::Remote(remote) => preference.over_http(&handler, &server.name, remote, &tap).await,
            }
        };
        let outcome = tokio::select! {
            outcome = timeout(time_limit.0, handshake) => {
                outcome.unwrap_or_else(|_| Err(format!("it did not answer within its startTimeout of {time_limit}").into()))
            }
            _ = stop => Err("it was stopped".into()),
        };
        match outcome {
            Ok(service) => Ok(Self {
                era: service
                    .peer_info()
                    .map_or(Era::Legacy, |info| Era::from_revision(&info.protocol_version)),
                tap,
                roots,
                opened: Instant::now(),
                check_health: Notify::new(),
                abandoned: Mutex::default(),
                server: server.clone(),
                peer: service.peer().clone(),
                service: Mutex::new(Some(service)),
                questions,
                capabilities,
                child,
            }),
            Err(TransportError { reason, .. }) => {
                let explanation = explain(server, child.as_ref(), &reason, || true).await;
                tap.close(&reason);
                if let Some(child) = child {
                    child.stop().await;
                }
                Err(Unavailable(explanation))
            }
        }
    }

    /// Returns true if a file or folder that is mounted in the server's sandbox has been replaced since the
    /// server started.
    pub fn is_stale(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_stale)
    }

    pub fn is_child(&self) -> bool {
        self.child.is_some()
    }

    /// Returns true if the server's handshake declared `flag` for the capability `feature`, such as
    /// `listChanged` for `tools`.
    pub fn offers(&self, feature: &str, flag: &str) -> bool {
        self.tap.handshake_result()["capabilities"][feature][flag] == true
    }

    /// Masks the secrets in `reason`, and adds a child's last stderr lines if `party` may read them.
    /// Pass [`Party::Anonymous`] for a message that any client may see.
    pub async fn explain(&self, reason: &str, party: &Party) -> String {
        explain(&self.server, self.child.as_ref(), reason, || self.tap.audience.lock().may_read(party)).await
    }

    /// Appends a note about the sandbox to a failed `outcome`. The note names the network hosts that were
    /// blocked after `since`, or else gives advice on paths if the error is about a path.
    pub fn add_sandbox_note(
        &self,
        outcome: &mut Result<Payload, RequestError>,
        since: Instant,
        party: &Party,
    ) {
        let Some(child) = self.child.as_ref().filter(|_| self.server.sandbox().is_some()) else { return };
        let error_text = match &*outcome {
            Ok(result) if result.is_error() => result.raw("content").unwrap_or_default(),
            Err(RequestError::Rpc(error)) => &error.message,
            _ => "",
        };
        let is_about_path = PATH_ERRORS.iter().any(|phrase| error_text.contains(phrase));
        let on_paths = if is_about_path { child.advice_on_paths() } else { None };
        // Like stderr, the name of a blocked host may reveal something about another party's call.
        let blocked = child.blocked(Some(since)).filter(|_| self.tap.audience.lock().may_read(party));
        let Some(note) = blocked.or(on_paths) else { return };
        match outcome {
            Ok(result) if result.is_error() => result.append_text(&note),
            Err(RequestError::Rpc(error)) => error.message = format!("{}\n{note}", error.message).into(),
            Err(RequestError::Lost(reason)) if !reason.contains(&note) => *reason += &format!("\n{note}"),
            _ => {}
        }
    }

    /// Adds the `_meta` fields with which every request on protocol 2026-07-28 describes its client.
    pub fn add_client_meta(&self, params: &mut Object, capabilities: &Value) {
        if self.era == Era::Modern {
            wire::set_meta(params, meta::REVISION, Revision::V_2026_07_28.as_str().into());
            wire::set_meta(params, meta::CLIENT_INFO, json!(wire::identity()));
            wire::set_meta(params, meta::CAPABILITIES, capabilities.clone());
        }
    }

    /// Queues `request` for the server, and returns the exchange on which its events and its reply arrive.
    pub async fn send(self: &Arc<Self>, request: Arc<UpstreamRequest>) -> Exchange {
        let turn = self.questions.take_turn(request.subject()).await;
        // rmcp gets a stand-in with only the fields for the `Mcp-Name` header. The tap sends the real params.
        let subject = request.subject();
        let names = json!({"name": subject, "uri": subject, "taskId": subject});
        let mut stand_in = CustomRequest::new(request.method, Some(names));
        let (call, events) = InFlight::new(request);
        stand_in.extensions.insert(call.clone());
        let stand_in = ClientRequest::CustomRequest(stand_in);
        let handle = self.peer.send_cancellable_request(stand_in, PeerRequestOptions::no_options());
        Exchange { handle: handle.await.ok(), link: self.clone(), call, events, answered: false, _turn: turn }
    }

    /// Sends a request on toolsift's own behalf, without waiting for the result.
    pub async fn begin(self: &Arc<Self>, method: &'static str, params: Value) -> Exchange {
        let mut params = wire::object(params);
        self.add_client_meta(&mut params, &self.capabilities);
        self.send(Arc::new(UpstreamRequest::new(method, params))).await
    }

    /// Sends a request on toolsift's own behalf, and waits up to `time_limit` for the result.
    pub async fn request(
        self: &Arc<Self>,
        method: &'static str,
        params: Value,
        time_limit: Duration,
    ) -> Result<Payload, RequestError> {
        let outcome = timeout(time_limit, async { self.begin(method, params).await.outcome().await }).await;
        outcome.unwrap_or_else(|_| {
            Err(RequestError::Lost(format!("it did not answer {method} within {}", TimeSpan(time_limit))))
        })
    }

    /// Tests an HTTP session in which a request has failed, and retires the link if the server also refuses
    /// `tools/list`. The test is needed because restarted servers reject an old session in many ways, some of
    /// which can also mean a temporary fault.
    pub async fn check_session(self: &Arc<Self>) {
        if self.tap.retired.is_cancelled() || !self.tap.is_session_in_doubt.swap(false, Relaxed) {
            return;
        }
        let outcome = Box::pin(self.request("tools/list", json!({}), SESSION_CHECK_TIMEOUT)).await;
        let is_refused = self.tap.is_session_in_doubt.swap(false, Relaxed);
        match outcome {
            Err(RequestError::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {}
            Err(failure) if is_refused => {
                self.tap.retire(&format!("it no longer takes the session: {failure}"))
            }
            _ => {}
        }
    }

    pub async fn notify(&self, method: &str) {
        let notification = ClientNotification::CustomNotification(CustomNotification::new(method, None));
        let _ = self.peer.send_notification(notification).await;
    }

    /// Returns a child's last stderr lines if they are withheld from clients, and so must be logged instead.
    pub fn withheld_stderr(&self) -> Option<String> {
        self.child.as_ref().filter(|_| !self.tap.audience.lock().may_read(&Party::Anonymous))?.last_stderr()
    }

    /// Fails the calls in flight, ends the session and stops the child.
    pub async fn close(&self) {
        self.tap.close("it was stopped");
        let service = self.service.lock().take();
        if let Some(mut service) = service {
            let _ = service.close_with_timeout(Duration::from_secs(1)).await;
        }
        if let Some(child) = &self.child {
            child.stop().await;
        }
    }
}

impl Drop for ServerLink {
    fn drop(&mut self) {
        self.tap.close("it was stopped");
    }
}

/// Masks and shortens `reason`. For a child process, adds its exit status and, if allowed, its last stderr
/// lines.
async fn explain(
    server: &ServerConfig,
    child: Option<&Child>,
    reason: &str,
    may_show_stderr: impl Fn() -> bool,
) -> String {
    let reason = text::excerpt(&server.secrets.mask(reason), 2000);
    match child {
        Some(child) => child.explain(&reason, may_show_stderr).await,
        None => reason,
    }
}

/// The sender's handle to a request in flight. Dropping the handle before the reply arrives cancels the
/// request.
pub struct Exchange {
    link: Arc<ServerLink>,
    call: Arc<InFlight>,
    events: RequestEvents,
    handle: Option<RequestHandle<RoleClient>>,
    answered: bool,
    /// Held while the request runs, if calls to its tool must run one at a time.
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Exchange {
    /// Returns the request's next event, of which `Done` is the last. This method is cancel-safe.
    pub async fn next(&mut self) -> RequestEvent {
        loop {
            // The tap delivers a reply before rmcp sees it. So if rmcp's receiver resolves first, the
            // connection broke.
            let broken = async {
                if let Some(handle) = &mut self.handle {
                    let _ = (&mut handle.rx).await;
                }
            };
            tokio::select! {
                biased;
                Some((mut event, _)) = self.events.recv() => {
                    masking::event(&self.link.server.secrets, &mut event);
                    self.answered = matches!(event, RequestEvent::Done(_));
                    return event;
                }
                () = self.link.tap.closed.cancelled() => {}
                () = broken => {}
            }
            if let Some(handle) = self.handle.take() {
                self.link.tap.forget(&handle.id);
            }
            let reason = self.link.tap.end_reason();
            self.call.fail(reason.as_deref().unwrap_or("the connection broke before it answered"));
        }
    }

    /// Waits for the request's outcome, and discards all other events.
    pub async fn outcome(&mut self) -> Result<Payload, RequestError> {
        loop {
            if let RequestEvent::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    /// Cancels a request that has timed out. Starts a health check, unless an older call could be keeping the
    /// server busy.
    pub fn time_out(self) {
        let id = self.handle.as_ref().and_then(|handle| handle.id.clone().into_json_value().as_i64());
        if self.link.tap.oldest_call() == id {
            self.link.check_health.notify_one();
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.call.ended.cancel();
        self.call.withdraw();
        let Some(handle) = self.handle.take() else { return };
        self.link.tap.forget(&handle.id);
        if !self.answered
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            if self.call.request.client.is_some() {
                self.link.tap.audience.lock().note_abandoned(&self.call.request.party);
                *self.link.abandoned.lock() = Some(Instant::now());
            }
            runtime.spawn(handle.cancel(None));
        }
    }
}
