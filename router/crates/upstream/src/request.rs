//! A request to a server, its possible errors, and the state that its sender shares with the link's reader.

use std::sync::Arc;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use toolsift_protocol::{
    client::{Client, JobQuestion},
    wire::{self, Json, Object, Payload, RpcError},
};
use toolsift_util::{Reservation, text};

use super::{Delivery, Upstream, audience::Party, transport::NeverArrived};

/// A JSON-RPC request to send to a server.
#[derive(Clone, Default)]
pub struct UpstreamRequest {
    pub method: &'static str,
    pub params: Object,
    /// The arguments of a tool call, as JSON text. They are added to `params` when the request is written.
    pub arguments: Option<Json>,
    /// The `Mcp-Param-*` headers, which are sent to a server on protocol 2026-07-28 over HTTP.
    pub headers: HeaderMap,
    /// The client on whose behalf the request is sent, or `None` for toolsift's own requests.
    pub client: Option<Arc<Client>>,
    /// The party that `client` belongs to.
    pub party: Party,
    /// True if no other client uses the server, so that reading from the server may wait for `client`.
    pub has_server_alone: bool,
    pub delivery: Delivery,
    /// True if the tool must be called as an MCP task when the server is on protocol 2025-11-25.
    pub needs_task: bool,
    /// True if toolsift may declare the tasks extension on the client's behalf when the server demands the
    /// extension.
    pub may_add_tasks: bool,
}

impl UpstreamRequest {
    pub fn new(method: &'static str, params: Object) -> Self {
        Self { method, params, ..Self::default() }
    }

    /// Marks the request as one that `client` makes of `upstream`.
    pub(crate) fn set_client(&mut self, client: &Arc<Client>, upstream: &Upstream) {
        self.client = Some(client.clone());
        self.party = upstream.party_of(client);
        self.has_server_alone = upstream.is_only_for(client);
    }

    /// Returns true if the arguments exceed 4 MiB. Some SDKs exit when they read so long a line, and
    /// resending such a request would end other clients' calls a second time.
    pub fn is_large(&self) -> bool {
        self.arguments.as_ref().is_some_and(|arguments| arguments.text().len() > 4 << 20)
    }

    /// Returns the tool or prompt name, resource URI or task id that the request refers to.
    pub fn subject(&self) -> &str {
        ["name", "uri", "taskId"].iter().find_map(|key| self.params.get(*key)?.as_str()).unwrap_or_default()
    }

    /// Returns true if this request has the same method, subject and arguments as `first`.
    pub(crate) fn repeats(&self, first: &Self) -> bool {
        let parse = |json: &Json| json.to_value().map_err(|_| json.text().to_owned());
        self.method == first.method
            && self.subject() == first.subject()
            && self.params.get("arguments") == first.params.get("arguments")
            && self.arguments.as_ref().map(parse) == first.arguments.as_ref().map(parse)
    }
}

/// The reason why a request has no result. Once a link exists, only [`Delivery`] chooses between `NotSent`
/// and `Lost`.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RequestError {
    /// The server replied with a JSON-RPC error.
    #[error("{} (code {})", text::excerpt(&.0.message, 1000), .0.code.0)]
    Rpc(RpcError),
    /// The request certainly never reached the server.
    #[error("{0}")]
    NotSent(String),
    /// The request got no usable reply, but the server may have run it.
    #[error("{0}")]
    Lost(String),
}

/// The reason why toolsift cannot connect to a server. The server's secrets are masked in the text.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

impl Unavailable {
    pub fn removed() -> Self {
        Self("it has been removed, or toolsift is shutting down".into())
    }
}

impl From<Unavailable> for RequestError {
    fn from(Unavailable(reason): Unavailable) -> Self {
        Self::NotSent(reason)
    }
}

/// Something that the server sent for a request in flight, or the request's final outcome.
pub enum RequestEvent {
    Notification { method: String, params: Object },
    Question(JobQuestion),
    Done(Result<Payload, RequestError>),
}

/// Whether one copy of a request has been written to the server. A `Withdrawn` copy will never be written, or
/// never arrived.
#[derive(PartialEq)]
enum Stage {
    Queued,
    Sent,
    Withdrawn,
}

/// An event, with the reservation for its bytes in the client's backlog.
type Queued = (RequestEvent, Option<Reservation>);
pub type RequestEvents = mpsc::UnboundedReceiver<Queued>;

/// One copy of a request that awaits its reply. The link's reader uses it to pass events to the request's
/// sender.
pub struct InFlight {
    pub request: Arc<UpstreamRequest>,
    /// Cancelled when the request has its outcome, or when its sender abandons it.
    pub ended: CancellationToken,
    /// The channel to the request's sender. It is `None` once the outcome has been sent.
    events: Mutex<Option<mpsc::UnboundedSender<Queued>>>,
    stage: Mutex<Stage>,
}

impl InFlight {
    pub fn new(request: Arc<UpstreamRequest>) -> (Arc<Self>, RequestEvents) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let events = Mutex::new(Some(sender));
        let call = Self { request, ended: CancellationToken::new(), events, stage: Stage::Queued.into() };
        (Arc::new(call), receiver)
    }

    /// Queues a notification or a question for the client. The event is dropped if the client's backlog is
    /// full, because waiting would delay other clients. A server's only client loses no events:
    /// [`Self::wait_for_client`] slows the reader instead.
    pub fn emit(&self, event: RequestEvent) {
        let Some(client) = &self.request.client else { return };
        let params = match &event {
            RequestEvent::Notification { params, .. } => params,
            RequestEvent::Question(question) => &question.params,
            RequestEvent::Done(_) => return,
        };
        if let Some(events) = self.events.lock().as_ref()
            && (self.request.has_server_alone || !client.backlog.is_full())
        {
            let held = client.backlog.reserve(size_of::<RequestEvent>() + wire::object_memory_size(params));
            let _ = events.send((event, Some(held)));
        }
    }

    /// If the request's client is the server's only client, waits until that client's queues have space
    /// again.
    pub async fn wait_for_client(&self) {
        let Some(client) = self.request.client.as_ref().filter(|_| self.request.has_server_alone) else {
            return;
        };
        client.backlog.wait().await;
        let outbox = client.state.lock().outbox.clone();
        if let Some(outbox) = outbox {
            outbox.wait_for_space().await;
        }
    }

    /// Ends the call with `outcome`. Does nothing if the call already has an outcome.
    pub fn finish(&self, outcome: Result<Payload, RequestError>) {
        if let Some(events) = self.events.lock().take() {
            let held = self.request.client.as_ref().zip(outcome.as_ref().ok());
            let held = held.map(|(client, result)| client.backlog.reserve(result.bytes()));
            let _ = events.send((RequestEvent::Done(outcome), held));
        }
        self.ended.cancel();
    }

    /// Returns true if the sender gave up on the call before it had an outcome. The server may still be
    /// working on the call.
    pub fn was_abandoned(&self) -> bool {
        self.ended.is_cancelled() && self.events.lock().is_some()
    }

    /// Ends the call with an error, because no reply will come.
    pub fn fail(&self, reason: &str) {
        self.withdraw();
        self.finish(Err(self.request.delivery.failure(reason.to_owned())));
    }

    /// Marks the request as sent, just before it is written. Returns false if the request was withdrawn and
    /// must not be written.
    pub fn begin(&self) -> bool {
        let mut stage = self.stage.lock();
        let begins = *stage == Stage::Queued;
        if begins {
            self.request.delivery.count_copy();
            *stage = Stage::Sent;
        }
        begins
    }

    /// Records a transport's `proof` that this copy of the request never reached the server.
    pub fn never_arrived(&self, proof: NeverArrived) {
        if std::mem::replace(&mut *self.stage.lock(), Stage::Withdrawn) == Stage::Sent {
            self.request.delivery.discount_copy(proof);
        }
    }

    /// Prevents the request from being written, if it is still queued.
    pub fn withdraw(&self) {
        let mut stage = self.stage.lock();
        if *stage == Stage::Queued {
            *stage = Stage::Withdrawn;
        }
    }
}
