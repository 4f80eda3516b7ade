//! Subscriptions to a server's resources, shared between clients and renewed after a restart.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;
use toolsift_protocol::{
    client::Caller,
    wire,
    wire::{Era, Object, meta},
};
use toolsift_util::limits;

use super::{Upstream, link::Link, request::Failure, supervise::pool::Lease};

const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// How many may wait for the slowest subscriber.
const UPDATES: usize = 256;

/// One instance's subscriptions.
pub struct Subscribers {
    updates: broadcast::Sender<Object>,
    active: Mutex<HashMap<String, Weak<Active>>>,
}

impl Default for Subscribers {
    fn default() -> Self {
        Self { updates: broadcast::Sender::new(UPDATES), active: Mutex::default() }
    }
}

impl Subscribers {
    pub fn updated(&self, mut params: Object) {
        wire::take_meta(&mut params, meta::SUBSCRIPTION);
        let fits = |params: &Object| wire::weight_of_fields(params) <= limits::QUEUE_BYTES / UPDATES;
        if !fits(&params) {
            params.retain(|key, _| key == "uri");
        }
        if fits(&params) {
            let _ = self.updates.send(params);
        }
    }
}

/// The server's side of a subscription. It ends when the last client lets go.
struct Active {
    link: Arc<Link>,
    uri: String,
    _listening: Option<AbortOnDropHandle<()>>,
}

impl Drop for Active {
    fn drop(&mut self) {
        if let (Era::Legacy, Ok(runtime)) = (self.link.era, tokio::runtime::Handle::try_current()) {
            let (link, params) = (self.link.clone(), json!({"uri": self.uri}));
            runtime.spawn(async move { link.request("resources/unsubscribe", params, RENEWAL_PAUSE).await });
        }
    }
}

/// One client's interest in one resource.
pub struct Subscription {
    caller: Caller,
    lease: Lease,
    active: Arc<Active>,
    updates: broadcast::Receiver<Object>,
}

impl Upstream {
    pub async fn subscribe(self: &Arc<Self>, caller: &Caller, uri: &str) -> Result<Subscription, Failure> {
        let lease = self.lease(caller, true).await?;
        let (link, subscribers) = (lease.link.clone(), &lease.hold.0.subscribers);
        let updates = subscribers.updates.subscribe();
        let shared = subscribers.active.lock().get(uri).and_then(Weak::upgrade);
        let active = if let Some(shared) = shared {
            shared
        } else {
            let listening = if link.era == Era::Legacy {
                link.request("resources/subscribe", json!({"uri": uri}), self.settings.timeout.0).await?;
                None
            } else {
                let (updates, missed) = (subscribers.updates.clone(), wire::object(json!({"uri": uri})));
                let reopened = move || drop(updates.send(missed.clone()));
                Some(link.listen(json!({"resourceSubscriptions": [uri]}), reopened).await)
            };
            let mut all = subscribers.active.lock();
            all.retain(|_, active| active.strong_count() > 0);
            // Another client may have subscribed meanwhile.
            let own = || Arc::new(Active { link, uri: uri.to_owned(), _listening: listening });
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

    /// As its server knows it.
    pub fn uri(&self) -> &str {
        &self.active.uri
    }

    /// The params of the next update, or `None` once the server is gone for good.
    pub async fn next(&mut self) -> Option<Object> {
        loop {
            let update = tokio::select! {
                biased;
                update = self.updates.recv() => update,
                () = self.lease.hold.0.ended() => Err(broadcast::error::RecvError::Closed),
            };
            let uri = self.active.uri.clone();
            // An update may name a part of the subscribed resource.
            let concerns = |params: &Object| {
                let rest = params.get("uri").and_then(|updated| updated.as_str()?.strip_prefix(&uri));
                rest.is_some_and(|rest| {
                    rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            };
            match update {
                Ok(params) if concerns(&params) => return Some(params),
                Ok(_) => continue,
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                Err(broadcast::error::RecvError::Closed) => *self = self.renew(&uri).await?,
            }
            // Updates may have been missed.
            return Some(wire::object(json!({"uri": uri})));
        }
    }

    async fn renew(&self, uri: &str) -> Option<Self> {
        let upstream = &self.lease.upstream;
        while !upstream.tasks.stop.is_cancelled() {
            tokio::time::sleep(RENEWAL_PAUSE).await;
            match upstream.subscribe(&self.caller, uri).await {
                Ok(renewed) => return Some(renewed),
                Err(Failure::Rpc(_)) => return None,
                Err(_) => {}
            }
        }
        None
    }
}
