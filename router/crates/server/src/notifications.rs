//! Notifies clients when a list or a subscribed resource changes. A legacy client gets notifications on its
//! session's stream, and a modern client on its `subscriptions/listen` request.

use std::{collections::HashMap, sync::Arc};

use futures::future::{join, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{
    OwnedSemaphorePermit,
    broadcast::{Receiver, error::RecvError},
};
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::Mode;
use toolsift_core::{
    catalog::Catalog,
    servers::{Change, Servers},
};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    wire,
    wire::{Object, Payload, RpcError, meta},
};
use toolsift_upstream::Subscription;
use toolsift_util::limits;

use super::{lists::ListKind, session::Session};

/// The fingerprint of each list as the client last saw the list. A client is notified only if a fingerprint
/// changes.
pub type ListFingerprints = Mutex<HashMap<ListKind, u64>>;

/// The destination of notifications: the `subscriptions/listen` request with the id `listen_id`, or the
/// client's session stream if there is no such id.
#[derive(Clone)]
struct Recipient {
    servers: Arc<Servers>,
    caller: Caller,
    listen_id: Option<Value>,
}

impl Recipient {
    async fn notify(&self, method: &str, mut params: Object) {
        match &self.listen_id {
            Some(id) => {
                wire::set_meta(&mut params, meta::SUBSCRIPTION, id.clone());
                self.caller.notify(method, params).await;
            }
            None => self.caller.client.caller().notify(method, params).await,
        }
    }

    /// Forwards the updates of a subscribed resource, which the client knows as `uri`.
    async fn follow(self, uri: Value, mut subscription: Subscription) {
        while let Some(mut update) = subscription.next().await {
            // An edit of the config may have hidden the server from this client since the subscription began.
            if self.servers.view(&self.caller).server(subscription.server()).is_none() {
                return;
            }
            // The client's URI may be the server's URI with a prefix, so the update's URI gets the same
            // prefix.
            if let Some(Value::String(updated)) = update.get_mut("uri")
                && let Some(alias) = uri.as_str().and_then(|uri| uri.strip_suffix(subscription.uri()))
            {
                updated.insert_str(0, alias);
            }
            self.notify("notifications/resources/updated", update).await;
        }
    }
}

impl Session {
    fn recipient(&self, caller: Caller, listen_id: Option<Value>) -> Recipient {
        Recipient { servers: self.router.servers.clone(), caller, listen_id }
    }

    /// Takes the permits for `count` subscriptions. Fails if the client would exceed its limit.
    fn take_permits(&self, count: usize) -> Result<OwnedSemaphorePermit, RpcError> {
        let limit = limits::SUBSCRIPTIONS_PER_CLIENT;
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let permits = self.subscription_permits.clone().try_acquire_many_owned(count);
        permits.map_err(|_| wire::invalid_params(format!("past the limit of {limit} subscriptions")))
    }

    /// Starts the task that notifies a legacy client of list changes for as long as the session lasts.
    pub fn push_changes(self: &Arc<Self>) {
        let session = Arc::downgrade(self);
        let mut changes = self.router.servers.changes();
        let recipient = self.recipient(Caller { outbox: None, ..self.client.caller() }, None);
        let notify = async move {
            while let (Some(change), Some(session)) = (next(&mut changes).await, session.upgrade()) {
                session.announce(change, &ListKind::ALL, &session.seen, &recipient).await;
            }
        };
        self.change_notifier.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(notify)));
    }

    /// Sends a `list_changed` notification for each of `lists` that `change` affects.
    async fn announce(&self, change: Change, lists: &[ListKind], seen: &ListFingerprints, to: &Recipient) {
        let catalog = self.router.servers.view(&to.caller);
        let mut notifications = Vec::new();
        for &list in lists {
            let is_changed = match change {
                // An upstream's notice that its tools changed is passed on only if the client lists all
                // tools. In the other modes, the notice does not mean that the client's list changed.
                Change::Announced(method) => {
                    method == list.notification()
                        && (list != ListKind::Tools || self.mode(&catalog) == Mode::All)
                }
                Change::Catalog if !seen.lock().contains_key(&list) => false,
                Change::Catalog => {
                    let now = self.fingerprint(list, &catalog, &to.caller).await;
                    seen.lock().insert(list, now) != Some(now)
                }
            };
            if is_changed {
                notifications.push(list.notification());
            }
        }
        notifications.dedup();
        for method in notifications {
            to.notify(&method, Object::new()).await;
        }
    }

    async fn fingerprint(&self, list: ListKind, catalog: &Arc<Catalog>, caller: &Caller) -> u64 {
        self.list(list, catalog, caller).await.map_or(0, |result| list.fingerprint(&result))
    }

    /// Answers a legacy client's `resources/subscribe`.
    pub async fn subscribe(&self, caller: &Caller, uri: Value) -> ClientReply {
        let permit = self.take_permits(1)?;
        let subscription = self.router.passthrough.subscribe(caller, &uri).await?;
        let recipient = self.recipient(Caller { outbox: None, ..caller.clone() }, None);
        let task = AbortOnDropHandle::new(tokio::spawn(recipient.follow(uri.clone(), subscription)));
        self.subscriptions.lock().insert(uri, (task, permit));
        Ok(Payload::default())
    }

    /// Serves a `subscriptions/listen` request until the client cancels the request or toolsift shuts down.
    /// `filter` says which notifications the client wants.
    pub async fn listen(&self, caller: &Caller, id: &Value, filter: &Value) -> ClientReply {
        if !filter.is_object() {
            return Err(wire::invalid_params("\"notifications\" must be an object"));
        }
        let mut changes = self.router.servers.changes();
        let flag = |list: &ListKind| format!("{}ListChanged", list.capability());
        let lists: Vec<_> = ListKind::ALL.into_iter().filter(|list| filter[flag(list)] == true).collect();
        let uris = filter["resourceSubscriptions"].as_array().map_or(&[][..], Vec::as_slice);
        let _permits = self.take_permits(uris.len())?;
        let subscribe = async |uri| Some((uri, self.router.passthrough.subscribe(caller, uri).await.ok()?));
        let subscriptions = join_all(uris.iter().map(subscribe)).await;
        let subscriptions: Vec<_> = subscriptions.into_iter().flatten().collect();

        let mut accepted: Object = lists.iter().map(|list| (flag(list), true.into())).collect();
        if !subscriptions.is_empty() {
            let uris = subscriptions.iter().map(|&(uri, _)| uri.clone());
            accepted.insert("resourceSubscriptions".into(), uris.collect());
        }
        let catalog = self.router.servers.view(caller);
        let seen = ListFingerprints::default();
        for &list in &lists {
            let now = self.fingerprint(list, &catalog, caller).await;
            seen.lock().insert(list, now);
        }
        let recipient = self.recipient(caller.clone(), Some(id.clone()));
        let accepted = wire::object(json!({"notifications": accepted}));
        recipient.notify("notifications/subscriptions/acknowledged", accepted).await;

        let follow = |(uri, subscription): (&Value, _)| recipient.clone().follow(uri.clone(), subscription);
        let updates = join_all(subscriptions.into_iter().map(follow));
        let announcements = async {
            while let Some(change) = next(&mut changes).await {
                self.announce(change, &lists, &seen, &recipient).await;
            }
        };
        self.closing.run_until_cancelled(join(updates, announcements)).await;
        Ok(Payload::from_value(json!({"_meta": {meta::SUBSCRIPTION: id}})))
    }
}

/// Waits for the next change. Changes that were missed are reported as one change of the whole catalog.
async fn next(changes: &mut Receiver<Change>) -> Option<Change> {
    match changes.recv().await {
        Ok(change) => Some(change),
        Err(RecvError::Lagged(_)) => Some(Change::Catalog),
        Err(RecvError::Closed) => None,
    }
}
