//! One client's conversation, whatever carries it.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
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
    client::{Answer, Caller, Client, ClientKind, Outbox},
    wire,
    wire::{Era, Frame, Json, Object, RpcError},
};
use toolsift_util::{Held, Room, limits};

use super::{ListOptions, dialect, watch::Seen};

/// About what any request takes while it runs. Counting it bounds the requests that have no session in common.
const REQUEST_BYTES: usize = 16 << 10;

pub struct Session {
    pub router: Arc<Router>,
    pub client: Arc<Client>,
    pub list_options: ListOptions,
    /// What the latest search found, for a legacy top-k list to follow.
    pub latest: Mutex<Option<Vec<String>>>,
    /// The tools with an MCP App that searches have added to a legacy list, latest first.
    pub apps: Mutex<indexmap::IndexSet<String>>,
    /// The servers whose App has been in its list. The App may stay on screen after it has left the list.
    pub app_servers: Mutex<HashSet<String>>,
    pub seen: Seen,
    pub subscriptions: Mutex<HashMap<Value, (AbortOnDropHandle<()>, OwnedSemaphorePermit)>>,
    /// A place is taken before a subscription is made, so requests that come together cannot all pass the limit.
    pub subscription_places: Arc<Semaphore>,
    pub pusher: OnceLock<AbortOnDropHandle<()>>,
    /// Cancelled at shutdown. It ends `listen` requests, which would never finish by themselves.
    pub closing: CancellationToken,
    in_flight: Mutex<HashMap<Value, CancellationToken>>,
    in_flight_bytes: Room,
    tasks: TaskTracker,
}

impl Session {
    pub fn new(
        router: Arc<Router>,
        client: Arc<Client>,
        list_options: ListOptions,
        in_flight_bytes: Room,
        tasks: TaskTracker,
        closing: CancellationToken,
    ) -> Arc<Self> {
        let (seen, latest, apps, subscriptions, in_flight) = Default::default();
        Arc::new(Self {
            router,
            client,
            list_options,
            latest,
            apps,
            app_servers: Mutex::default(),
            seen,
            subscriptions,
            subscription_places: Arc::new(Semaphore::new(limits::SUBSCRIPTIONS_PER_CLIENT)),
            in_flight_bytes,
            pusher: OnceLock::new(),
            closing,
            in_flight,
            tasks,
        })
    }

    /// Takes one frame. Replies, and all that a request causes, go to `outbox`.
    pub fn accept(self: &Arc<Self>, frame: Frame, outbox: &Outbox) {
        match frame {
            Frame::Request { id, method, params, arguments } => {
                self.start(id, method, params, arguments.unwrap_or_default(), outbox.clone())
            }
            Frame::Response { id, outcome } => self.client.answered(&id, outcome),
            Frame::Notification { method, params } => self.handle_notification(&method, &params),
            Frame::Batch(frames) => self.accept_batch(frames.into_iter().map(Ok).collect(), outbox),
        }
    }

    /// Takes a 2025-03-26 batch, in which an `Err` is the reply to an item that was no frame.
    pub fn accept_batch(self: &Arc<Self>, items: Vec<Result<Frame, Frame>>, outbox: &Outbox) {
        let ((inner, mut frames), outbox, mut replies) = (Outbox::new(), outbox.clone(), Vec::new());
        for item in items {
            match item {
                Ok(frame) => self.accept(frame, &inner),
                Err(refusal) => replies.push(refusal),
            }
        }
        self.tasks.spawn(async move {
            let mut bytes = 0;
            while let Some(frame) = frames.next().await {
                bytes += if matches!(frame, Frame::Response { .. }) { frame.weight() } else { 0 };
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

    /// Whatever must keep the order of arrival happens here, before the request gets its own task.
    fn start(
        self: &Arc<Self>,
        id: Value,
        method: String,
        mut params: Object,
        arguments: Json,
        outbox: Outbox,
    ) {
        if method == "initialize" {
            dialect::initialize(&self.client, &params);
            self.push_changes();
        }
        let bytes = REQUEST_BYTES + wire::weight_of_fields(&params) + arguments.text().len();
        let admitted = dialect::caller(&self.client, &method, &mut params)
            .and_then(|caller| Ok((caller, self.admit(&id, bytes)?)));
        if let (Ok((caller, _)), ClientKind::Sole) = (&admitted, self.client.kind) {
            self.router.servers.start_listing(caller);
        }
        let session = self.clone();
        self.tasks.spawn(async move {
            let outcome = match admitted {
                Ok((caller, (cancelled, _held))) => {
                    let caller = Caller { outbox: Some(outbox.clone()), ..caller };
                    // Boxed, so that a reply that waits for its client does not keep all of this.
                    let serve = Box::pin(session.serve(&caller, &id, &method, params, arguments));
                    let outcome = cancelled.run_until_cancelled(serve).await;
                    // A cancelled request gets no reply, and its id may be in use again.
                    let Some(outcome) = outcome.filter(|_| !cancelled.is_cancelled()) else { return };
                    session.in_flight.lock().remove(&id);
                    dialect::shape(caller.era(), &method, outcome)
                }
                Err(error) => Err(error),
            };
            outbox.send(Frame::Response { id, outcome }).await;
        });
    }

    async fn serve(
        &self,
        caller: &Caller,
        id: &Value,
        method: &str,
        params: Object,
        arguments: Json,
    ) -> Answer {
        match params.get("notifications").filter(|filter| filter.is_object()) {
            Some(filter) if method == "subscriptions/listen" && caller.era() == Era::Modern => {
                self.listen(caller, id, filter).await
            }
            _ => self.answer(caller, method, params, arguments).await,
        }
    }

    fn admit(&self, id: &Value, bytes: usize) -> Result<(CancellationToken, Held), RpcError> {
        let held = self.in_flight_bytes.try_hold(bytes);
        let held = held.ok_or_else(|| wire::internal_error(limits::too_much_in_flight()))?;
        let mut in_flight = self.in_flight.lock();
        if in_flight.len() >= limits::REQUESTS_PER_CLIENT {
            let limit = limits::REQUESTS_PER_CLIENT;
            return Err(wire::internal_error(format!("past the limit of {limit} requests in flight")));
        }
        match in_flight.entry(id.clone()) {
            Entry::Occupied(_) => {
                Err(RpcError::invalid_request("a request with this id is still in flight", None))
            }
            Entry::Vacant(place) => Ok((place.insert(CancellationToken::new()).clone(), held)),
        }
    }

    fn handle_notification(self: &Arc<Self>, method: &str, params: &Object) {
        if let ("notifications/cancelled", Some(id)) = (method, params.get("requestId")) {
            self.in_flight.lock().remove(id).iter().for_each(CancellationToken::cancel);
        } else if method == "notifications/roots/list_changed" {
            self.client.state.lock().roots = None;
            let session = self.clone();
            self.tasks.spawn(async move { session.router.servers.roots_changed(&session.client).await });
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.lock().is_empty()
            || self.client.state.lock().outbox.as_ref().is_some_and(|outbox| !outbox.is_closed())
    }

    /// Cancels what is in flight, and lets go of all that was kept for this client.
    pub fn end(&self) {
        self.in_flight.lock().drain().for_each(|(_, request)| request.cancel());
        self.subscriptions.lock().clear();
        self.client.state.lock().outbox = None;
        if self.client.kind == ClientKind::Session {
            self.router.servers.client_left(&self.client);
        }
    }
}

/// The items of a batch, for [`Session::accept_batch`].
pub fn parse_batch(items: &[&str]) -> Vec<Result<Frame, Frame>> {
    let mut growth = 0;
    let parse = |item: &&str| {
        let frame = Frame::parse(item).map_err(|bad| bad.into_reply())?;
        growth += frame.weight().saturating_sub(item.len());
        if growth <= limits::BATCH_GROWTH_BYTES {
            return Ok(frame);
        }
        let id = if let Frame::Request { id, .. } = frame { id } else { Value::Null };
        let message = format!("its batch is past the limit of {} values", limits::TREE_VALUES);
        Err(Frame::Response { id, outcome: Err(RpcError::invalid_request(message, None)) })
    };
    items.iter().map(parse).collect()
}
