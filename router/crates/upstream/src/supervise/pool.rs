//! Choosing the instance that serves a caller, and starting it on first use.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use toolsift_config::Instances;
use toolsift_protocol::{
    client::{Caller, Client, ClientKind, Roots},
    wire::{APPS_EXTENSION, Era},
};

use super::instance::{Clients, Instance, State};
use crate::{Unavailable, Upstream, forwardable, link::Link};

/// A caller waits out a back-off this short. After that, the server fails fast.
const SHORT_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pool {
    pub instances: Vec<Arc<Instance>>,
    /// Set once the server has shown that it speaks one era only.
    pub only_era: Option<Era>,
}

/// Keeps an instance from being stopped as idle.
pub struct Lease {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) link: Arc<Link>,
    pub(crate) hold: Hold,
    pub(crate) _permit: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Hold(pub Arc<Instance>);

impl Hold {
    /// Stops the instance, unless another call holds it. True if it did.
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
    /// With `for_client` false the instance is wanted for its lists alone, and any will do.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        caller: &Caller,
        for_client: bool,
    ) -> Result<Lease, Unavailable> {
        self.lease_where(caller, for_client, None).await
    }

    /// An instance that has these `roots`, or can still be given them.
    pub(super) async fn lease_with_roots(
        self: &Arc<Self>,
        caller: &Caller,
        roots: &Roots,
    ) -> Result<Lease, Unavailable> {
        self.lease_where(caller, true, Some(roots)).await
    }

    async fn lease_where(
        self: &Arc<Self>,
        caller: &Caller,
        for_client: bool,
        roots: Option<&Roots>,
    ) -> Result<Lease, Unavailable> {
        // An instance may end just as it is chosen, or be replaced by one of the right era.
        for attempt in 0..4 {
            let hold = self.choose(caller, for_client, roots)?;
            let state = hold.0.started().await;
            if let State::Running(link) = &state {
                link.check_session().await;
            }
            match state {
                State::Running(link) if attempt == 0 && link.is_stale() && hold.close_if_alone() => {}
                State::Running(link) if !link.tap.retired.is_cancelled() => {
                    if for_client {
                        link.tap.audience.lock().note_served(&caller.client.token);
                    }
                    return Ok(Lease { upstream: self.clone(), link, hold, _permit: None });
                }
                State::Failed(reason) => return Err(reason),
                _ => hold.0.activity.lock().closing = true,
            }
        }
        let reason = self.status().failing.map(|failing| failing.reason);
        Err(Unavailable(reason.unwrap_or_else(|| "it keeps closing the connection".into())))
    }

    fn choose(
        self: &Arc<Self>,
        caller: &Caller,
        for_client: bool,
        roots: Option<&Roots>,
    ) -> Result<Hold, Unavailable> {
        if self.tasks.stop.is_cancelled() {
            return Err(Unavailable::removed());
        }
        let client = &caller.client;
        let owner = match self.settings.instances {
            Instances::PerClient if for_client && client.kind != ClientKind::Sole => Some(client.identity().ok_or_else(|| Unavailable(
                "it runs one instance a client, and this request has neither a session nor a bearer token to tell its client by".into(),
            ))?),
            _ => None,
        };
        let exclusive = owner.is_some() || client.kind == ClientKind::Sole;
        let capabilities = if exclusive { forwardable(&caller.capabilities) } else { every_capability() };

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
                return Ok(Hold(instance.clone()));
            }
            others += usize::from(activity.served && !activity.closing);
        }
        if (owner.is_some() || roots.is_some()) && others >= self.settings.max_instances.get() {
            return Err(Unavailable(format!("it is at its maxInstances limit of {others}; try again later")));
        }
        let failing = self.status().failing;
        if let Some(failing) =
            failing.as_ref().filter(|failing| failing.retry_at > Instant::now() + SHORT_BACK_OFF)
        {
            let wait = failing.retry_at.duration_since(Instant::now()).as_secs();
            let reason = &failing.reason;
            return Err(Unavailable(format!(
                "it keeps failing, and will not be tried for {wait} s: {reason}"
            )));
        }
        // An instance that was started only to be listed is stopped first, since many servers cannot run twice.
        let unused = pool.instances.iter().filter(|instance| !instance.activity.lock().served);
        unused.for_each(|instance| instance.close());
        let predecessors =
            pool.instances.iter().filter(|instance| instance.activity.lock().closing).cloned().collect();
        let clients = Clients { owner, sole_client: exclusive.then_some(caller), roots };
        let instance = Instance::new(clients, era, capabilities, for_client);
        pool.instances.push(instance.clone());
        let not_before = failing.map(|failing| failing.retry_at);
        self.tasks.tracker.spawn(instance.clone().run(self.clone(), predecessors, not_before));
        Ok(Hold(instance))
    }

    fn instances_of(&self, client: &Arc<Client>) -> Vec<Arc<Instance>> {
        let (pool, client) = (self.pool.lock(), Arc::downgrade(client));
        pool.instances.iter().filter(|instance| instance.sole_client.ptr_eq(&client)).cloned().collect()
    }

    /// Stops the instances that served only this session.
    pub fn client_left(&self, client: &Arc<Client>) {
        self.instances_of(client).iter().for_each(|instance| instance.close());
    }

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

/// A shared instance learns capabilities once, for all its callers. A request that its caller
/// cannot take is declined then.
fn every_capability() -> Value {
    json!({
        "roots": {},
        "sampling": {},
        "elicitation": {"form": {}, "url": {}},
        "extensions": {APPS_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
    })
}
