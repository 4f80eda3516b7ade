//! One request in flight on a link, as both its sender and the link's reader see it.

use std::sync::Arc;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolsift_protocol::{
    client::{Client, ClientKind, Question},
    wire,
    wire::{Json, Object, Payload, RpcError},
};
use toolsift_util::Held;

use super::{Delivery, transport::NeverArrived};

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub params: Object,
    /// A tool call's, which go among the params.
    pub arguments: Option<Json>,
    /// `Mcp-Param-*`, for a 2026-07-28 server over HTTP.
    pub headers: HeaderMap,
    /// The client that it is sent for; none for toolsift's own requests.
    pub client: Option<Arc<Client>>,
    pub delivery: Delivery,
    /// The tool runs only as a task on a 2025-11-25 link.
    pub needs_task: bool,
    /// If the server demands the tasks extension, toolsift declares it for a client that did not.
    pub may_add_tasks: bool,
}

impl Request {
    pub fn new(method: &'static str, params: Object) -> Self {
        Self {
            method,
            params,
            arguments: None,
            headers: HeaderMap::new(),
            client: None,
            delivery: Delivery::default(),
            needs_task: false,
            may_add_tasks: false,
        }
    }

    /// Some SDKs exit at a long line. Sending that again would end other clients' calls again.
    pub fn is_large(&self) -> bool {
        self.arguments.as_ref().is_some_and(|arguments| arguments.text().len() > 4 << 20)
    }

    /// The tool, prompt, resource or task that it names.
    pub fn subject(&self) -> &str {
        ["name", "uri", "taskId"].iter().find_map(|key| self.params.get(*key)?.as_str()).unwrap_or_default()
    }
}

/// Once there is a link, [`Delivery`] chooses between the last two.
#[derive(Debug, Clone)]
pub enum Failure {
    /// The server answered with an error.
    Rpc(RpcError),
    /// It surely never arrived.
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
                write!(f, "{} (code {})", toolsift_util::text::excerpt(&error.message, 1000), error.code.0)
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

/// How far one copy of a request has got.
#[derive(PartialEq)]
enum Stage {
    Queued,
    Sent,
    Withdrawn,
}

/// Each event with the room that it takes in its client's backlog.
type Queued = (Event, Option<Held>);
pub type Events = mpsc::UnboundedReceiver<Queued>;

pub struct InFlight {
    pub request: Arc<Request>,
    pub ended: CancellationToken,
    /// None once it has its outcome.
    events: Mutex<Option<mpsc::UnboundedSender<Queued>>>,
    stage: Mutex<Stage>,
}

impl InFlight {
    pub fn new(request: Arc<Request>) -> (Arc<Self>, Events) {
        let ((events, receiver), ended) = (mpsc::unbounded_channel(), CancellationToken::new());
        (
            Arc::new(Self { request, ended, events: Some(events).into(), stage: Stage::Queued.into() }),
            receiver,
        )
    }

    /// The name of the token that it was sent with.
    pub fn token(&self) -> &Option<String> {
        self.request.client.as_ref().map_or(&None, |client| &client.token)
    }

    /// Queues what the server said for the client. If the client's backlog is full, that is dropped,
    /// since waiting would hold up other clients. Where there are none, see [`Self::wait_for_client`].
    pub fn emit(&self, event: Event) {
        let Some(client) = &self.request.client else { return };
        let (Event::Notification { params, .. } | Event::Question(Question { params, .. })) = &event else {
            return;
        };
        if let Some(events) = self.events.lock().as_ref()
            && (client.kind == ClientKind::Sole || !client.backlog.is_full())
        {
            let held = client.backlog.hold(size_of::<Event>() + wire::weight_of_fields(params));
            let _ = events.send((event, Some(held)));
        }
    }

    /// Waits while the process's only client is behind with what has been read for it.
    pub async fn wait_for_client(&self) {
        let Some(client) = self.request.client.as_ref().filter(|client| client.kind == ClientKind::Sole)
        else {
            return;
        };
        client.backlog.wait().await;
        let outbox = client.state.lock().outbox.clone();
        if let Some(outbox) = outbox {
            outbox.wait_for_room().await;
        }
    }

    /// Ends the call. Only the first outcome counts.
    pub fn finish(&self, outcome: Result<Payload, Failure>) {
        if let Some(events) = self.events.lock().take() {
            let held = self.request.client.as_ref().zip(outcome.as_ref().ok());
            let held = held.map(|(client, result)| client.backlog.hold(result.bytes()));
            let _ = events.send((Event::Done(outcome), held));
        }
        self.ended.cancel();
    }

    /// Whether it ended with no word from the server, which may still be at work on it.
    pub fn was_abandoned(&self) -> bool {
        self.ended.is_cancelled() && self.events.lock().is_some()
    }

    /// Ends the call without an answer.
    pub fn fail(&self, reason: &str) {
        self.withdraw();
        self.finish(Err(self.request.delivery.failure(reason.to_owned())));
    }

    /// Marks the request as sent, just before it is written. False if it has been withdrawn.
    pub fn begin(&self) -> bool {
        let mut stage = self.stage.lock();
        let begins = *stage == Stage::Queued;
        if begins {
            self.request.delivery.count_copy();
            *stage = Stage::Sent;
        }
        begins
    }

    pub fn never_arrived(&self, proof: NeverArrived) {
        if std::mem::replace(&mut *self.stage.lock(), Stage::Withdrawn) == Stage::Sent {
            self.request.delivery.discount_copy(proof);
        }
    }

    /// Makes sure that a request which is still queued is never written.
    pub fn withdraw(&self) {
        let mut stage = self.stage.lock();
        if *stage == Stage::Queued {
            *stage = Stage::Withdrawn;
        }
    }
}
