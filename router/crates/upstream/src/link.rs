//! One live connection to a server.

pub mod handshake;
mod listen;
mod questions;
pub mod roots;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use handshake::{Preference, Service};
use parking_lot::Mutex;
use questions::{Handler, Questions};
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
use toolsift_config::{ServerConfig, Span, Transport};
use toolsift_protocol::{
    client::Client,
    wire,
    wire::{Era, ErrorCode, Object, Payload, Revision, meta},
};
use toolsift_sandbox::Report;
use toolsift_util::text;

use super::{
    Unavailable, masking,
    request::{Event, Events, Failure, InFlight, Request},
    tap::{Listener, Tap},
    transport::{TransportError, child::Child},
};

const SESSION_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    pub era: Era,
    pub tap: Arc<Tap>,
    pub roots: Arc<InstanceRoots>,
    /// When its handshake ended.
    pub opened: std::time::Instant,
    /// Notified when the oldest call times out, which starts a health check.
    pub check_health: Notify,
    /// When a client last gave up on a call, which the server may still be busy with.
    pub abandoned: parking_lot::Mutex<Option<std::time::Instant>>,
    server: Arc<ServerConfig>,
    peer: Peer<RoleClient>,
    service: Mutex<Option<Service>>,
    questions: Arc<Questions>,
    capabilities: Value,
    child: Option<Child>,
}

pub struct Opening {
    pub preference: Preference,
    /// What to tell the server that its client can do.
    pub capabilities: Value,
    pub sole_client: Weak<Client>,
    pub roots: Arc<InstanceRoots>,
    pub listener: Listener,
    pub time_limit: Span,
    pub on_blocked: Report,
}

impl Link {
    /// Connects, unless `stop` resolves first. An error leaves no process behind.
    pub async fn open(
        server: &Arc<ServerConfig>,
        opening: Opening,
        stop: impl Future,
    ) -> Result<Self, Unavailable> {
        let Opening { preference, capabilities, sole_client, roots, listener, time_limit, on_blocked } =
            opening;
        let (tap, questions) = (Tap::new(listener), Arc::new(Questions::new(sole_client, roots.clone())));
        let declared = serde_json::from_value(capabilities.clone()).unwrap_or_default();
        let config = ClientConfig::new(declared, wire::identity())
            .with_protocol_version(Revision::LATEST_WITH_INITIALIZE);
        let handler = Handler { config, tap: tap.clone(), questions: questions.clone() };
        let mut child = None;
        let handshake = async {
            if server.waits_for_keychain() {
                toolsift_platform::keychain::request_retry();
            }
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
            Ok(service) => {
                let era = service.peer_info().map_or(Era::Legacy, |info| Era::of(&info.protocol_version));
                let (server, peer, service) =
                    (server.clone(), service.peer().clone(), Mutex::new(Some(service)));
                Ok(Self {
                    era,
                    tap,
                    roots,
                    opened: std::time::Instant::now(),
                    check_health: Notify::new(),
                    abandoned: Default::default(),
                    server,
                    peer,
                    service,
                    questions,
                    capabilities,
                    child,
                })
            }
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

    /// See [`Child::is_stale`].
    pub fn is_stale(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_stale)
    }

    pub fn is_child(&self) -> bool {
        self.child.is_some()
    }

    pub fn offers(&self, feature: &str, flag: &str) -> bool {
        self.tap.greeting()["capabilities"][feature][flag] == true
    }

    /// `reason` as `token` may see it, with what a child last wrote to stderr. Give none for a text that any may see.
    pub async fn explain(&self, reason: &str, token: &Option<String>) -> String {
        explain(&self.server, self.child.as_ref(), reason, || self.tap.audience.lock().may_read(token)).await
    }

    /// Adds to a failed `outcome` the hosts that the sandbox has blocked `since` its call began, or a word on paths.
    pub fn name_blocked(
        &self,
        outcome: &mut Result<Payload, Failure>,
        since: std::time::Instant,
        token: &Option<String>,
    ) {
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
        let Some(child) = self.child.as_ref().filter(|_| self.server.sandbox().is_some()) else { return };
        let said = match &*outcome {
            Ok(result) if result.is_error() => result.raw("content").unwrap_or_default(),
            Err(Failure::Rpc(error)) => &error.message,
            _ => "",
        };
        let is_about_path = PATH_ERRORS.iter().any(|words| said.contains(words));
        let on_paths = if is_about_path { child.advice_on_paths() } else { None };
        // Like stderr, a host may tell of another token's call.
        let blocked = child.blocked(Some(since)).filter(|_| self.tap.audience.lock().may_read(token));
        let Some(note) = blocked.or(on_paths) else { return };
        match outcome {
            Ok(result) if result.is_error() => result.append_text(&note),
            Err(Failure::Rpc(error)) => error.message = format!("{}\n{note}", error.message).into(),
            Err(Failure::Lost(reason)) if !reason.contains(&note) => *reason += &format!("\n{note}"),
            _ => {}
        }
    }

    /// Adds what each 2026-07-28 request must say about its client.
    pub fn introduce(&self, params: &mut Object, capabilities: &Value) {
        if self.era == Era::Modern {
            wire::set_meta(params, meta::REVISION, Revision::V_2026_07_28.as_str().into());
            wire::set_meta(params, meta::CLIENT_INFO, json!(wire::identity()));
            wire::set_meta(params, meta::CAPABILITIES, capabilities.clone());
        }
    }

    pub async fn send(self: &Arc<Self>, request: Arc<Request>) -> Exchange {
        let turn = self.questions.take_turn(request.subject()).await;
        // rmcp sees only what it needs for `Mcp-Name`. The tap puts in the real params.
        let subject = request.subject();
        let names = json!({"name": subject, "uri": subject, "taskId": subject});
        let mut stand_in = CustomRequest::new(request.method, Some(names));
        let (call, events) = InFlight::new(request);
        stand_in.extensions.insert(call.clone());
        let stand_in = ClientRequest::CustomRequest(stand_in);
        let handle = self.peer.send_cancellable_request(stand_in, PeerRequestOptions::no_options());
        Exchange { handle: handle.await.ok(), link: self.clone(), call, events, answered: false, _turn: turn }
    }

    /// Sends one of toolsift's own requests.
    pub async fn begin(self: &Arc<Self>, method: &'static str, params: Value) -> Exchange {
        let mut params = wire::object(params);
        self.introduce(&mut params, &self.capabilities);
        self.send(Arc::new(Request::new(method, params))).await
    }

    /// Sends one of toolsift's own requests, and waits for its result.
    pub async fn request(
        self: &Arc<Self>,
        method: &'static str,
        params: Value,
        time_limit: Duration,
    ) -> Result<Payload, Failure> {
        let outcome = timeout(time_limit, async { self.begin(method, params).await.outcome().await }).await;
        outcome.unwrap_or_else(|_| {
            Err(Failure::Lost(format!("it did not answer {method} within {}", Span(time_limit))))
        })
    }

    /// After a request in its session has failed, retires the link if the server refuses a list there too.
    /// Servers that have restarted answer an old session in many ways, and some of those also mean a passing fault.
    pub async fn check_session(self: &Arc<Self>) {
        if self.tap.retired.is_cancelled() || !self.tap.is_session_in_doubt.swap(false, Relaxed) {
            return;
        }
        let outcome = Box::pin(self.request("tools/list", json!({}), SESSION_CHECK_TIMEOUT)).await;
        let is_refused = self.tap.is_session_in_doubt.swap(false, Relaxed);
        match outcome {
            Err(Failure::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {}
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

    /// What a child last wrote to stderr, if that is kept from clients and so must go to the log.
    pub fn withheld_stderr(&self) -> Option<String> {
        self.child.as_ref().filter(|_| !self.tap.audience.lock().may_read(&None))?.last_stderr()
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

impl Drop for Link {
    fn drop(&mut self) {
        self.tap.close("it was stopped");
    }
}

async fn explain(
    server: &ServerConfig,
    child: Option<&Child>,
    reason: &str,
    with_stderr: impl Fn() -> bool,
) -> String {
    let reason = text::excerpt(&server.secrets.mask(reason), 2000);
    match child {
        Some(child) => child.explain(&reason, with_stderr).await,
        None => reason,
    }
}

/// A request in flight. Dropping it unanswered cancels it.
pub struct Exchange {
    pub link: Arc<Link>,
    call: Arc<InFlight>,
    events: Events,
    handle: Option<RequestHandle<RoleClient>>,
    answered: bool,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Exchange {
    /// The next event; `Done` is the last. Safe to cancel.
    pub async fn next(&mut self) -> Event {
        loop {
            // The tap delivers a reply before rmcp sees it, so if rmcp resolves first, the connection broke.
            let broken = async {
                if let Some(handle) = &mut self.handle {
                    let _ = (&mut handle.rx).await;
                }
            };
            tokio::select! {
                biased;
                Some((mut event, _)) = self.events.recv() => {
                    masking::event(&self.link.server.secrets, &mut event);
                    self.answered = matches!(event, Event::Done(_));
                    return event;
                }
                () = self.link.tap.closed.cancelled() => {}
                () = broken => {}
            }
            self.handle.take().iter().for_each(|handle| self.link.tap.forget(&handle.id));
            let reason = self.link.tap.end_reason();
            self.call.fail(reason.as_deref().unwrap_or("the connection broke before it answered"));
        }
    }

    pub async fn outcome(&mut self) -> Result<Payload, Failure> {
        loop {
            if let Event::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    /// Gives up. If no older call could be keeping the server busy, its health is checked.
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
        if let (false, Ok(runtime)) = (self.answered, tokio::runtime::Handle::try_current()) {
            if self.call.request.client.is_some() {
                self.link.tap.audience.lock().note_abandoned(self.call.token());
                *self.link.abandoned.lock() = Some(std::time::Instant::now());
            }
            runtime.spawn(handle.cancel(None));
        }
    }
}
