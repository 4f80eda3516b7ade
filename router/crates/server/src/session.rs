//! The state of one client, on any transport. A session takes the client's frames, and runs each request in a
//! task of its own.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use toolsift_core::router::Router;
use toolsift_protocol::{
    client::{Caller, Client, ClientKind, Outbox},
    wire,
    wire::{Frame, Json, Object, RpcError},
};
use toolsift_util::{ByteBudget, Reservation, limits};
use tracing::{Instrument, Span};

use super::{ListOptions, dialect, notifications::ListFingerprints, spans};

/// The approximate memory that any running request takes. Charging this to the byte budget also limits the
/// number of requests that an access token runs in separate sessions.
const REQUEST_BYTES: usize = 16 << 10;

pub struct Session {
    pub router: Arc<Router>,
    pub client: Arc<Client>,
    pub list_options: ListOptions,
    /// The names of the tools that the latest search found. A legacy client's top-k list shows these tools.
    pub latest_hits: Mutex<Option<Vec<String>>>,
    /// The tools with an MCP App that searches have added to a legacy client's list, newest first.
    pub app_tools: Mutex<indexmap::IndexSet<String>>,
    /// The servers that have ever had a tool with an App in this client's list. An App may stay on screen
    /// after its tool has left the list.
    pub app_servers: Mutex<HashSet<String>>,
    pub seen: ListFingerprints,
    /// A legacy client's resource subscriptions by URI, each with the task that forwards its updates.
    pub subscriptions: Mutex<HashMap<Value, (AbortOnDropHandle<()>, OwnedSemaphorePermit)>>,
    /// Limits the client's subscriptions. A permit is taken before subscribing, so concurrent requests cannot
    /// exceed the limit.
    pub subscription_permits: Arc<Semaphore>,
    /// The task that notifies a legacy client when a list changes.
    pub change_notifier: OnceLock<AbortOnDropHandle<()>>,
    /// Cancelled at shutdown, to end the `subscriptions/listen` requests, which never finish by themselves.
    pub closing: CancellationToken,
    /// The running requests by id, each with the token that cancels the request.
    in_flight: Mutex<HashMap<Value, CancellationToken>>,
    in_flight_bytes: ByteBudget,
    tasks: TaskTracker,
}

impl Session {
    pub fn new(
        router: Arc<Router>,
        client: Arc<Client>,
        list_options: ListOptions,
        in_flight_bytes: ByteBudget,
        tasks: TaskTracker,
        closing: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            router,
            client,
            list_options,
            latest_hits: Mutex::default(),
            app_tools: Mutex::default(),
            app_servers: Mutex::default(),
            seen: Mutex::default(),
            subscriptions: Mutex::default(),
            subscription_permits: Arc::new(Semaphore::new(limits::SUBSCRIPTIONS_PER_CLIENT)),
            change_notifier: OnceLock::new(),
            closing,
            in_flight: Mutex::default(),
            in_flight_bytes,
            tasks,
        })
    }

    /// Handles one frame from the client. A request's reply goes to `outbox`, as do the notifications and
    /// questions that the request causes.
    pub fn accept(self: &Arc<Self>, frame: Frame, outbox: &Outbox) {
        match frame {
            Frame::Request { id, method, params, arguments } => {
                self.start(id, method, params, arguments.unwrap_or_default(), outbox.clone())
            }
            Frame::Response { id, outcome } => self.client.deliver_reply(&id, outcome),
            Frame::Notification { method, params } => self.handle_notification(&method, &params),
            Frame::Batch(frames) => self.accept_batch(frames.into_iter().map(Ok).collect(), outbox),
        }
    }

    /// Handles a JSON-RPC batch (protocol 2025-03-26), and sends all its replies as one batch. An `Err` item
    /// is the error reply to an item that could not be parsed.
    pub fn accept_batch(self: &Arc<Self>, items: Vec<Result<Frame, Frame>>, outbox: &Outbox) {
        let (inner, mut frames) = Outbox::new();
        let outbox = outbox.clone();
        let mut replies = Vec::new();
        for item in items {
            match item {
                Ok(frame) => self.accept(frame, &inner),
                Err(refusal) => replies.push(refusal),
            }
        }
        self.tasks.spawn(async move {
            let mut bytes = 0;
            while let Some(frame) = frames.next().await {
                bytes += if matches!(frame, Frame::Response { .. }) { frame.memory_size() } else { 0 };
                match frame {
                    Frame::Response { id, .. } if bytes > limits::IN_FLIGHT_BYTES => {
                        let limit = limits::IN_FLIGHT_BYTES >> 20;
                        let message =
                            format!("it ran, but its batch's replies are past the limit of {limit} MiB");
                        replies.push(Frame::Response { id, outcome: Err(wire::internal_error(message)) });
                    }
                    Frame::Response { .. } => replies.push(frame),
                    other => _ = outbox.send(other).await,
                }
            }
            if !replies.is_empty() {
                outbox.send(Frame::Batch(replies)).await;
            }
        });
    }

    /// Spawns the task that answers a request. The steps that depend on the order of arrival, such as the
    /// handshake and registering the request's id, happen before the spawn.
    fn start(
        self: &Arc<Self>,
        id: Value,
        method: String,
        mut params: Object,
        arguments: Json,
        outbox: Outbox,
    ) {
        let span = spans::request(&self.client, &id, &method, &params);
        if method == "initialize" {
            dialect::initialize(&self.client, &params);
            self.push_changes();
        }
        let bytes = REQUEST_BYTES + wire::object_memory_size(&params) + arguments.text().len();
        let admitted = dialect::caller(&self.client, &method, &mut params)
            .and_then(|caller| Ok((caller, self.admit(&id, bytes)?)));
        if let (Ok((caller, _)), ClientKind::Sole) = (&admitted, self.client.kind) {
            self.router.servers.start_listing(caller);
        }
        let session = self.clone();
        let respond = async move {
            let outcome = match admitted {
                Ok((caller, (cancelled, _reservation))) => {
                    let caller = Caller { outbox: Some(outbox.clone()), ..caller };
                    // The future is boxed so that its memory is freed before the reply waits for a slow
                    // client.
                    let answer = Box::pin(session.answer(&caller, &id, &method, params, arguments));
                    let outcome = cancelled.run_until_cancelled(answer).await;
                    // A cancelled request gets no reply. Its id is not removed here, because a new request
                    // may be using the id.
                    let Some(outcome) = outcome.filter(|_| !cancelled.is_cancelled()) else { return };
                    session.in_flight.lock().remove(&id);
                    dialect::adapt(caller.era(), &method, outcome)
                }
                Err(error) => Err(error),
            };
            Span::current().record("outcome", if outcome.is_ok() { "ok" } else { "error" });
            outbox.send(Frame::Response { id, outcome }).await;
        };
        self.tasks.spawn(respond.instrument(span));
    }

    /// Registers a request as in flight, and reserves `bytes` for it. Fails if a limit is reached or the id
    /// is in use.
    fn admit(&self, id: &Value, bytes: usize) -> Result<(CancellationToken, Reservation), RpcError> {
        let reservation = self.in_flight_bytes.try_reserve(bytes);
        let reservation = reservation.ok_or_else(|| wire::internal_error(limits::too_much_in_flight()))?;
        let mut in_flight = self.in_flight.lock();
        if in_flight.len() >= limits::REQUESTS_PER_CLIENT {
            let limit = limits::REQUESTS_PER_CLIENT;
            return Err(wire::internal_error(format!("past the limit of {limit} requests in flight")));
        }
        if in_flight.contains_key(id) {
            return Err(RpcError::invalid_request("a request with this id is still in flight", None));
        }
        Ok((in_flight.entry(id.clone()).or_default().clone(), reservation))
    }

    fn handle_notification(self: &Arc<Self>, method: &str, params: &Object) {
        if let ("notifications/cancelled", Some(id)) = (method, params.get("requestId")) {
            if let Some(request) = self.in_flight.lock().remove(id) {
                request.cancel();
            }
        } else if method == "notifications/roots/list_changed" {
            self.client.state.lock().roots = None;
            let session = self.clone();
            self.tasks.spawn(async move { session.router.servers.roots_changed(&session.client).await });
        }
    }

    /// Returns true if the client has a request in flight or an open event stream.
    pub fn is_busy(&self) -> bool {
        !self.in_flight.lock().is_empty()
            || self.client.state.lock().outbox.as_ref().is_some_and(|outbox| !outbox.is_closed())
    }

    /// Cancels the client's requests in flight, and releases its subscriptions, its event stream and what
    /// upstreams hold for the client.
    pub fn end(&self) {
        self.in_flight.lock().drain().for_each(|(_, request)| request.cancel());
        self.subscriptions.lock().clear();
        self.client.state.lock().outbox = None;
        if self.client.kind != ClientKind::Request {
            self.router.servers.client_left(&self.client);
        }
    }
}

/// Returns the JSON-RPC "invalid request" reply to the request with this `id`.
pub fn invalid_request(id: Value, message: impl ToString) -> Frame {
    Frame::Response { id, outcome: Err(RpcError::invalid_request(message.to_string(), None)) }
}

/// Parses the items of a batch for [`Session::accept_batch`]. An item becomes an error reply if it is
/// invalid, or if the parsed batch has grown past its memory limit.
pub fn parse_batch(items: &[&str]) -> Vec<Result<Frame, Frame>> {
    let mut growth = 0;
    let parse = |item: &&str| {
        let frame = Frame::parse(item).map_err(|bad| bad.into_reply())?;
        growth += frame.memory_size().saturating_sub(item.len());
        if growth <= limits::BATCH_GROWTH_BYTES {
            return Ok(frame);
        }
        let id = if let Frame::Request { id, .. } = frame { id } else { Value::Null };
        Err(invalid_request(id, format!("its batch is past the limit of {} values", limits::JSON_VALUES)))
    };
    items.iter().map(parse).collect()
}
