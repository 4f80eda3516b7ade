//! One request in flight on a link, as both its sender and the link's reader see it.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering},
};

use axum::http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    client::Answer,
    wire::{Object, Payload, RpcError},
};

/// Notifications that may wait for a slow client. Past this they are dropped; results never are.
const BACKLOG: usize = 16_384;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: &'static str,
    pub params: Object,
    /// `Mcp-Param-*`, for a 2026-07-28 server over HTTP.
    pub headers: HeaderMap,
    /// The client that it is sent for; none for toolsift's own requests.
    pub client: Option<u64>,
}

impl Request {
    pub fn new(method: &'static str, params: Object) -> Self {
        Self { method, params, headers: HeaderMap::new(), client: None }
    }

    /// The tool, prompt or resource that it names.
    pub fn subject(&self) -> &str {
        self.params.get("name").or(self.params.get("uri")).and_then(|name| name.as_str()).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub enum Failure {
    /// The server answered with an error.
    Rpc(RpcError),
    /// It surely never arrived, so it may be sent again.
    NotSent(String),
    /// It may have run.
    Lost(String),
}

/// Why there is no link to a server. Its secrets are masked.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

impl Unavailable {
    pub fn removed() -> Self {
        Self("it has been removed, or toolsift is shutting down".into())
    }
}

impl From<Unavailable> for Failure {
    fn from(Unavailable(reason): Unavailable) -> Self {
        Self::NotSent(reason)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Rpc(error) => {
                write!(f, "{} (code {})", crate::base::text::excerpt(&error.message, 1000), error.code.0)
            }
            Self::NotSent(reason) | Self::Lost(reason) => f.write_str(reason),
        }
    }
}

pub enum Event {
    Notification { method: String, params: Object },
    Question(Question),
    Done(Result<Payload, Failure>),
}

/// A legacy server's request for sampling, elicitation or roots.
pub struct Question {
    pub method: String,
    pub params: Object,
    pub reply: oneshot::Sender<Answer>,
}

const QUEUED: u8 = 0;
const SENT: u8 = 1;
const WITHDRAWN: u8 = 2;

pub struct InFlight {
    pub request: Arc<Request>,
    pub ended: CancellationToken,
    events: mpsc::Sender<Event>,
    /// Room for `Event::Done`, set aside at the start.
    last_event: Mutex<Option<mpsc::OwnedPermit<Event>>>,
    delivery: AtomicU8,
}

impl InFlight {
    pub fn new(request: Arc<Request>) -> (Arc<Self>, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(BACKLOG);
        let last_event = Mutex::new(events.clone().try_reserve_owned().ok());
        let ended = CancellationToken::new();
        (Arc::new(Self { request, ended, events, last_event, delivery: QUEUED.into() }), receiver)
    }

    pub fn emit(&self, event: Event) {
        let _ = self.events.try_send(event);
    }

    /// Ends the call. Only the first outcome counts.
    pub fn finish(&self, outcome: Result<Payload, Failure>) {
        if let Some(permit) = self.last_event.lock().take() {
            permit.send(Event::Done(outcome));
        }
        self.ended.cancel();
    }

    /// Whether it ended with no word from the server, which may still be at work on it.
    pub fn was_abandoned(&self) -> bool {
        self.ended.is_cancelled() && self.last_event.lock().is_some()
    }

    /// Ends the call because its connection broke.
    pub fn fail(&self, reason: &str) {
        let failure = if self.withdraw() { Failure::NotSent } else { Failure::Lost };
        self.finish(Err(failure(reason.to_owned())));
    }

    /// Marks the request as sent, just before it is written. False if it has been withdrawn.
    pub fn begin(&self) -> bool {
        self.delivery.compare_exchange(QUEUED, SENT, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub fn never_arrived(&self) {
        self.delivery.store(WITHDRAWN, Ordering::SeqCst);
    }

    /// True if the request has not reached the server, and now never will.
    pub fn withdraw(&self) -> bool {
        self.delivery.compare_exchange(QUEUED, WITHDRAWN, Ordering::SeqCst, Ordering::SeqCst) != Err(SENT)
    }
}
