//! Chooses the instance that serves a caller, and starts an instance if none is suitable.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use toolsift_config::Instances;
use toolsift_protocol::{
    client::{Caller, Client, ClientKind, Roots},
    wire::{APPS_EXTENSION, Era},
};

use super::instance::{Instance, InstanceState, IntendedClients};
use crate::{Failing, Sharing, Unavailable, Upstream, link::ServerLink, relay::forwardable};

/// The longest restart delay that a caller waits for. If the delay is longer, the caller gets an error at
/// once.
const SHORT_BACK_OFF: Duration = Duration::from_secs(1);

/// The instances of one server that have not ended yet.
#[derive(Default)]
pub struct Pool {
    pub instances: Vec<Arc<Instance>>,
    /// The protocol era that the server speaks, once it has answered a handshake in another era than the one
    /// requested.
    pub only_era: Option<Era>,
}

/// What an instance is leased for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Only the server's listing is needed, so any instance will do.
    Listing,
    /// A client's requests will be sent to the instance.
    Requests,
    /// A client's requests will be sent, and the instance must have these roots or still be able to receive
    /// them.
    RequestsWithRoots(&'a Roots),
}

impl<'a> Purpose<'a> {
    pub fn is_for_client(self) -> bool {
        !matches!(self, Self::Listing)
    }

    pub fn roots(self) -> Option<&'a Roots> {
        if let Self::RequestsWithRoots(roots) = self { Some(roots) } else { None }
    }
}

/// Access to a running instance. The instance is not stopped as idle while a lease on it exists.
pub struct InstanceLease {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) link: Arc<ServerLink>,
    pub(crate) hold: Hold,
    pub(crate) _permit: Option<OwnedSemaphorePermit>,
}

/// A guard that counts as one of an instance's holders until it is dropped. Unlike a lease, a hold can exist
/// before the
/// instance has started.
pub(crate) struct Hold(pub Arc<Instance>);

impl Hold {
    /// Stops the instance unless it has another holder. Returns true if the instance was told to stop.
    fn close_if_alone(&self) -> bool {
        let mut activity = self.0.activity.lock();
        if activity.holders > 1 {
            return false;
        }
        activity.closing = true;
        drop(activity);
        self.0.close();
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.holders -= 1;
        activity.last_used = Instant::now();
    }
}

impl Upstream {
    /// Leases an instance that suits `caller` and `purpose`, and starts an instance if necessary.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        caller: &Caller,
        purpose: Purpose<'_>,
    ) -> Result<InstanceLease, Unavailable> {
        // Several attempts are needed, because an instance may end just as it is chosen, or be replaced by
        // one of the right era.
        for attempt in 0..4 {
            let hold = self.choose(caller, purpose)?;
            let state = hold.0.started().await;
            if let InstanceState::Running(link) = &state {
                link.check_session().await;
            }
            match state {
                InstanceState::Running(link) if attempt == 0 && link.is_stale() && hold.close_if_alone() => {}
                InstanceState::Running(link) if !link.tap.retired.is_cancelled() => {
                    if purpose.is_for_client() {
                        link.tap.audience.lock().note_served(self.party_of(&caller.client));
                    }
                    return Ok(InstanceLease { upstream: self.clone(), link, hold, _permit: None });
                }
                InstanceState::Failed(reason) => return Err(reason),
                _ => hold.0.activity.lock().closing = true,
            }
        }
        let reason = self.status().failing.map(|failing| failing.reason);
        Err(Unavailable(reason.unwrap_or_else(|| "it keeps closing the connection".into())))
    }

    /// Takes a hold on a suitable instance, or spawns a new instance if there is none and the limits allow
    /// it.
    fn choose(self: &Arc<Self>, caller: &Caller, purpose: Purpose) -> Result<Hold, Unavailable> {
        const NO_IDENTITY: &str = "it runs one instance a client, and this request has neither a session nor a bearer token to tell its client by";
        if self.tasks.stop.is_cancelled() {
            return Err(Unavailable::removed());
        }
        let client = &caller.client;
        let for_client = purpose.is_for_client();
        let roots = purpose.roots();
        let is_per_client = self.settings.instances == Some(Instances::PerClient);
        let needs_own = is_per_client && for_client && client.kind != ClientKind::Sole;
        let identity = || client.identity().ok_or_else(|| Unavailable(NO_IDENTITY.into()));
        let owner = if needs_own { Some(identity()?) } else { None };
        let exclusive = owner.is_some() || self.is_only_for(client);
        let capabilities = if exclusive { forwardable(&caller.capabilities) } else { every_capability() };

        let window = (for_client && self.sharing == Sharing::AmongWindows).then_some(client.id);

        let mut pool = self.pool.lock();
        let era = self.settings.era.or(pool.only_era).unwrap_or(caller.era());
        let mut others = 0;
        for instance in &pool.instances {
            let mut activity = instance.activity.lock();
            let suits = instance.owner == owner
                && activity.era == era
                && roots.is_none_or(|roots| instance.roots.suits(roots))
                && (activity.served || instance.capabilities == capabilities);
            if !activity.closing && (suits || !for_client) {
                activity.holders += 1;
                activity.served |= for_client;
                activity.windows.extend(window);
                return Ok(Hold(instance.clone()));
            }
            others += usize::from(activity.is_serving());
        }
        // Without the daemon each window would have an instance, so windows are not limited.
        if (owner.is_some() || roots.is_some())
            && window.is_none()
            && others >= self.settings.max_instances.get()
        {
            return Err(Unavailable(format!("it is at its maxInstances limit of {others}; try again later")));
        }
        let failing = self.status().failing;
        if let Some(Failing { retry_at, reason, .. }) = &failing
            && *retry_at > Instant::now() + SHORT_BACK_OFF
        {
            let wait = retry_at.duration_since(Instant::now()).as_secs();
            let message = format!("it keeps failing, and will not be tried for {wait} s: {reason}");
            return Err(Unavailable(message));
        }
        // Instances that were started only to be listed are stopped first, because many servers cannot run
        // twice at once.
        let unused = pool.instances.iter().filter(|instance| !instance.activity.lock().served);
        unused.for_each(|instance| instance.close());
        let predecessors =
            pool.instances.iter().filter(|instance| instance.activity.lock().closing).cloned().collect();
        let clients = IntendedClients { owner, sole_client: exclusive.then_some(caller), purpose };
        let instance = Instance::new(clients, era, capabilities);
        instance.activity.lock().windows.extend(window);
        pool.instances.push(instance.clone());
        let not_before = failing.map(|failing| failing.retry_at);
        self.tasks.tracker.spawn(instance.clone().run(self.clone(), predecessors, not_before));
        Ok(Hold(instance))
    }

    /// Returns the instances that serve only `client`.
    fn instances_of(&self, client: &Arc<Client>) -> Vec<Arc<Instance>> {
        let client = Arc::downgrade(client);
        let pool = self.pool.lock();
        pool.instances.iter().filter(|instance| instance.sole_client.ptr_eq(&client)).cloned().collect()
    }

    /// Stops the instances that no longer serve anyone, now that the session of `client` has ended.
    pub fn client_left(&self, client: &Arc<Client>) {
        if client.kind == ClientKind::Session {
            self.instances_of(client).iter().for_each(|instance| instance.close());
        }
        for instance in &self.pool.lock().instances {
            let mut activity = instance.activity.lock();
            let was_last_window = activity.windows.remove(&client.id) && activity.windows.is_empty();
            drop(activity);
            if was_last_window {
                instance.close();
            }
        }
    }

    /// Tells the legacy instances that serve only `client` that the client's roots have changed.
    pub async fn roots_changed(&self, client: &Arc<Client>) {
        for link in self.instances_of(client).iter().filter_map(|instance| instance.link()) {
            if link.era == Era::Legacy {
                link.notify("notifications/roots/list_changed").await;
            }
        }
    }

    pub fn is_running(&self) -> bool {
        self.pool.lock().instances.iter().any(|instance| instance.link().is_some())
    }
}

/// Returns the client capabilities that are declared to a shared instance. They are declared once for all
/// future callers, so they include everything. A question that a particular caller cannot answer is declined
/// when it comes.
fn every_capability() -> Value {
    json!({
        "roots": {},
        "sampling": {},
        "elicitation": {"form": {}, "url": {}},
        "extensions": {APPS_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
    })
}
