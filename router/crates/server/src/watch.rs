//! Telling clients of changes: pushed to a legacy client, or on a modern one's `listen` request.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{
    OwnedSemaphorePermit,
    broadcast::{Receiver, error::RecvError},
};
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::Mode;
use toolsift_core::servers::{Change, Servers};
use toolsift_protocol::{
    client::{Answer, Caller},
    wire,
    wire::{Object, Payload, RpcError, meta},
};
use toolsift_upstream::Subscription;
use toolsift_util::limits;

use super::{lists::List, session::Session};

/// The fingerprint of each list as the client last saw it.
pub type Seen = Mutex<HashMap<List, u64>>;

/// Where notifications go: a `listen` request, or else the client's general stream.
#[derive(Clone)]
struct Recipient {
    servers: Arc<Servers>,
    caller: Caller,
    listen_id: Option<Value>,
}

impl Recipient {
    async fn tell(&self, method: &str, mut params: Object) {
        match &self.listen_id {
            Some(id) => {
                wire::set_meta(&mut params, meta::SUBSCRIPTION, id.clone());
                self.caller.notify(method, params).await;
            }
            None => self.caller.client.caller().notify(method, params).await,
        }
    }

    async fn follow(self, uri: Value, mut subscription: Subscription) {
        while let Some(mut update) = subscription.next().await {
            // An edit of the config may have taken the server out of the client's view.
            if self.servers.view(&self.caller).server(subscription.server()).is_none() {
                return;
            }
            // The client may know the resource by a longer URI than its server does.
            if let (Some(Value::String(updated)), Some(alias)) =
                (update.get_mut("uri"), uri.as_str().and_then(|uri| uri.strip_suffix(subscription.uri())))
            {
                updated.insert_str(0, alias);
            }
            self.tell("notifications/resources/updated", update).await;
        }
    }
}

fn too_many() -> RpcError {
    wire::invalid_params(format!("past the limit of {} subscriptions", limits::SUBSCRIPTIONS_PER_CLIENT))
}

impl Session {
    fn recipient(&self, caller: Caller, listen_id: Option<Value>) -> Recipient {
        Recipient { servers: self.router.servers.clone(), caller, listen_id }
    }

    fn take_places(&self, count: usize) -> Result<OwnedSemaphorePermit, RpcError> {
        let count = u32::try_from(count).map_err(|_| too_many())?;
        self.subscription_places.clone().try_acquire_many_owned(count).map_err(|_| too_many())
    }

    /// Pushes list changes to a legacy client, for as long as the session lasts.
    pub fn push_changes(self: &Arc<Self>) {
        let (session, mut changes) = (Arc::downgrade(self), self.router.servers.changes());
        let recipient = self.recipient(Caller { outbox: None, ..self.client.caller() }, None);
        self.pusher.get_or_init(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                while let (Some(change), Some(session)) = (next(&mut changes).await, session.upgrade()) {
                    session.announce(change, &List::ALL, &session.seen, &recipient).await;
                }
            }))
        });
    }

    async fn announce(&self, change: Change, lists: &[List], seen: &Seen, recipient: &Recipient) {
        let (catalog, mut notifications) = (self.router.servers.view(&recipient.caller), Vec::new());
        for &list in lists {
            let concerned = match change {
                // The list of meta-tools stays as it is, whatever a server announces.
                Change::Announced(method) => {
                    method == list.notification() && (list != List::Tools || self.mode(&catalog) == Mode::All)
                }
                Change::Catalog if !seen.lock().contains_key(&list) => false,
                Change::Catalog => {
                    let now = self.fingerprint(list, &catalog, &recipient.caller).await;
                    seen.lock().insert(list, now) != Some(now)
                }
            };
            notifications.extend(concerned.then(|| list.notification()));
        }
        notifications.dedup();
        for method in notifications {
            recipient.tell(&method, Object::new()).await;
        }
    }

    async fn fingerprint(
        &self,
        list: List,
        catalog: &Arc<toolsift_core::catalog::Catalog>,
        caller: &Caller,
    ) -> u64 {
        self.list(list, catalog, caller).await.map_or(0, |result| list.fingerprint(&result))
    }

    pub async fn subscribe(&self, caller: &Caller, uri: Value) -> Answer {
        let place = self.take_places(1)?;
        let subscription = self.router.features.subscribe(caller, &uri).await?;
        let recipient = self.recipient(Caller { outbox: None, ..caller.clone() }, None);
        self.subscriptions.lock().insert(
            uri.clone(),
            (AbortOnDropHandle::new(tokio::spawn(recipient.follow(uri, subscription))), place),
        );
        Ok(Payload::default())
    }

    /// Serves `subscriptions/listen` until it is cancelled or the session closes.
    pub async fn listen(&self, caller: &Caller, id: &Value, filter: &Value) -> Answer {
        let mut changes = self.router.servers.changes();
        let flag = |list: &List| format!("{}ListChanged", list.feature());
        let lists: Vec<_> = List::ALL.into_iter().filter(|list| filter[flag(list)] == true).collect();
        let uris = filter["resourceSubscriptions"].as_array().map_or(&[][..], Vec::as_slice);
        let _places = self.take_places(uris.len())?;
        let subscriptions =
            join_all(uris.iter().map(async |uri| {
                Some((uri.clone(), self.router.features.subscribe(caller, uri).await.ok()?))
            }))
            .await;
        let subscriptions: Vec<_> = subscriptions.into_iter().flatten().collect();

        let mut accepted: Object = lists.iter().map(|list| (flag(list), true.into())).collect();
        if !subscriptions.is_empty() {
            let uris = subscriptions.iter().map(|(uri, _)| uri.clone());
            accepted.insert("resourceSubscriptions".into(), uris.collect());
        }
        let (catalog, seen) = (self.router.servers.view(caller), Seen::default());
        for &list in &lists {
            let now = self.fingerprint(list, &catalog, caller).await;
            seen.lock().insert(list, now);
        }
        let recipient = self.recipient(caller.clone(), Some(id.clone()));
        let accepted = wire::object(json!({"notifications": accepted}));
        recipient.tell("notifications/subscriptions/acknowledged", accepted).await;

        let updates = join_all(
            subscriptions.into_iter().map(|(uri, subscription)| recipient.clone().follow(uri, subscription)),
        );
        let announcements = async {
            while let Some(change) = next(&mut changes).await {
                self.announce(change, &lists, &seen, &recipient).await;
            }
        };
        self.closing.run_until_cancelled(futures::future::join(updates.map(drop), announcements)).await;
        Ok(Payload::of(json!({"_meta": {meta::SUBSCRIPTION: id}})))
    }
}

async fn next(changes: &mut Receiver<Change>) -> Option<Change> {
    match changes.recv().await {
        Ok(change) => Some(change),
        Err(RecvError::Lagged(_)) => Some(Change::Catalog),
        Err(RecvError::Closed) => None,
    }
}
