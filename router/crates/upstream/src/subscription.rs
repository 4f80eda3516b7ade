//! Subscriptions to a server's resources. Clients share each subscription, and it is renewed after the server
//! restarts.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::task::AbortOnDropHandle;
use toolsift_protocol::{
    client::Caller,
    wire::{self, Era, Object, meta},
};
use toolsift_util::limits;

use super::{InstanceLease, RequestError, Upstream, link::ServerLink};

/// The pause before each attempt to renew a subscription whose instance has ended.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const UNSUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(1);
/// The most resource updates that are queued for the slowest subscriber.
const MAX_QUEUED_UPDATES: usize = 256;

/// The resource subscriptions of one instance, by URI, and the channel that broadcasts their updates.
pub struct Subscribers {
    updates: broadcast::Sender<Object>,
    active: Mutex<HashMap<String, Weak<SharedSubscription>>>,
}

impl Default for Subscribers {
    fn default() -> Self {
        Self { updates: broadcast::Sender::new(MAX_QUEUED_UPDATES), active: Mutex::default() }
    }
}

impl Subscribers {
    /// Broadcasts the params of a `notifications/resources/updated`. Params that are too large are cut down
    /// to the URI.
    pub fn updated(&self, mut params: Object) {
        wire::take_meta(&mut params, meta::SUBSCRIPTION);
        let max_bytes = limits::QUEUE_BYTES / MAX_QUEUED_UPDATES;
        let fits = |params: &Object| wire::object_memory_size(params) <= max_bytes;
        if !fits(&params) {
            params.retain(|key, _| key == "uri");
        }
        if fits(&params) {
            let _ = self.updates.send(params);
        }
    }
}

/// The one subscription that the server holds for a resource. It ends when the last client unsubscribes.
struct SharedSubscription {
    link: Arc<ServerLink>,
    uri: String,
    _listening: Option<AbortOnDropHandle<()>>,
}

impl Drop for SharedSubscription {
    fn drop(&mut self) {
        if let (Era::Legacy, Ok(runtime)) = (self.link.era, tokio::runtime::Handle::try_current()) {
            let link = self.link.clone();
            let params = json!({"uri": self.uri});
            let send =
                async move { link.request("resources/unsubscribe", params, UNSUBSCRIBE_TIMEOUT).await };
            runtime.spawn(send);
        }
    }
}

/// One client's subscription to one resource. Dropping the value unsubscribes the client.
pub struct Subscription {
    caller: Caller,
    lease: InstanceLease,
    active: Arc<SharedSubscription>,
    updates: broadcast::Receiver<Object>,
}

impl Upstream {
    /// Subscribes `caller` to the resource at `uri`. The server is asked only if no other client of the
    /// instance is subscribed.
    pub async fn subscribe(
        self: &Arc<Self>,
        caller: &Caller,
        uri: &str,
    ) -> Result<Subscription, RequestError> {
        let lease = self.lease_for_requests(caller).await?;
        let link = lease.link.clone();
        let subscribers = &lease.hold.0.subscribers;
        let updates = subscribers.updates.subscribe();
        let shared = subscribers.active.lock().get(uri).and_then(Weak::upgrade);
        let active = if let Some(shared) = shared {
            shared
        } else {
            let listening = if link.era == Era::Legacy {
                link.request("resources/subscribe", json!({"uri": uri}), self.settings.timeout.0).await?;
                None
            } else {
                let updates = subscribers.updates.clone();
                let missed = wire::object(json!({"uri": uri}));
                let reopened = move || drop(updates.send(missed.clone()));
                Some(link.listen(json!({"resourceSubscriptions": [uri]}), reopened).await)
            };
            let mut all = subscribers.active.lock();
            all.retain(|_, active| active.strong_count() > 0);
            // Another client may have subscribed to the same resource while this task awaited the server.
            let own = || Arc::new(SharedSubscription { link, uri: uri.to_owned(), _listening: listening });
            let active = all.get(uri).and_then(Weak::upgrade).unwrap_or_else(own);
            all.insert(uri.to_owned(), Arc::downgrade(&active));
            active
        };
        Ok(Subscription { caller: Caller { outbox: None, ..caller.clone() }, lease, active, updates })
    }
}

impl Subscription {
    pub fn server(&self) -> &str {
        self.lease.upstream.name()
    }

    /// Returns the resource's URI in the form that its server uses.
    pub fn uri(&self) -> &str {
        &self.active.uri
    }

    /// Returns the params of the resource's next update, or `None` once the subscription can no longer be
    /// renewed.
    pub async fn next(&mut self) -> Option<Object> {
        loop {
            let update = tokio::select! {
                biased;
                update = self.updates.recv() => update,
                () = self.lease.hold.0.ended() => Err(RecvError::Closed),
            };
            let uri = self.active.uri.clone();
            match update {
                Ok(params) if is_update_of(&uri, &params) => return Some(params),
                Ok(_) => continue,
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => *self = self.renew(&uri).await?,
            }
            // Updates may have been missed, so the client is told that the resource changed.
            return Some(wire::object(json!({"uri": uri})));
        }
    }

    /// Subscribes again after the instance has ended. Retries until the server accepts or refuses, or
    /// toolsift shuts down.
    async fn renew(&self, uri: &str) -> Option<Self> {
        let upstream = &self.lease.upstream;
        while !upstream.tasks.stop.is_cancelled() {
            tokio::time::sleep(RENEWAL_PAUSE).await;
            match upstream.subscribe(&self.caller, uri).await {
                Ok(renewed) => return Some(renewed),
                Err(RequestError::Rpc(_)) => return None,
                Err(_) => {}
            }
        }
        None
    }
}

/// Returns true if the `params` of an update name the resource at `uri`, or a part of that resource.
fn is_update_of(uri: &str, params: &Object) -> bool {
    let rest = params.get("uri").and_then(|updated| updated.as_str()?.strip_prefix(uri));
    rest.is_some_and(|rest| rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?']))
}
