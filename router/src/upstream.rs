//! One configured server: what it offers, its running instances, and its failures.
//!
//! From the bottom up: `transport` moves bytes, `tap` takes the real messages before rmcp's types
//! can change them, `link` is one connection, `supervise` starts and stops links, and `relay`
//! carries one client's request across.

mod link;
mod relay;
mod request;
mod stored;
mod subscription;
mod supervise;
mod tap;
mod transport;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
pub use relay::Parked;
pub use request::{Failure, Request, Unavailable};
pub use subscription::Subscription;
pub use supervise::fetch::Part;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub use transport::{
    http::{choose_tls_provider, describe as describe_http_error},
    login::Credentials,
};

use crate::{
    base::limits,
    client::Caller,
    config::{ServerConfig, ServerSettings},
    store::Store,
    tool::Listing,
    wire::Object,
};

/// A stored catalog older than this is refreshed in the background, so that new tools get found.
const CATALOG_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long lists and searches wait for a server that has never been started before.
pub const FIRST_START: Duration = Duration::from_secs(9);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Hears what happens to upstreams.
pub trait Observer: Send + Sync {
    /// A listing has changed. Called off the async threads.
    fn listing_changed(&self);
    /// A server said that a list changed, and it has been fetched again.
    fn list_announced(&self, method: &'static str);
}

pub struct Upstream {
    pub config: Arc<ServerConfig>,
    pub settings: ServerSettings,
    status: watch::Sender<Status>,
    pool: Mutex<supervise::pool::Pool>,
    calls: Arc<Semaphore>,
    store: Arc<Store>,
    /// Whether the listing has changed since it was last stored. Locked while it is being stored.
    unsaved: Mutex<bool>,
    observer: Weak<dyn Observer>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Status {
    pub listing: Option<Arc<Listing>>,
    /// Whether it has ever been started, by this process or an earlier one, and had time to answer.
    pub tried: bool,
    /// Whether the listing came from the server during this run.
    pub fresh: bool,
    pub failing: Option<Failing>,
    /// How many instances owe a fetch of each [`Part`].
    refreshing: [usize; 2],
    listed_long_ago: bool,
}

#[derive(Clone)]
pub struct Failing {
    pub reason: String,
    count: u32,
    retry_at: Instant,
}

impl Status {
    pub fn is_refreshing(&self, part: Part) -> bool {
        self.refreshing[part as usize] > 0
    }
}

impl Upstream {
    /// Reads what is stored about the server. Nothing is started.
    pub fn new(
        config: Arc<ServerConfig>,
        settings: ServerSettings,
        store: Arc<Store>,
        observer: Weak<dyn Observer>,
    ) -> Arc<Self> {
        let stored = store
            .catalog(&config.key())
            .inspect_err(|error| tracing::warn!(%error, "stored catalog unreadable"));
        let status = stored.ok().flatten().map_or_else(Status::default, |stored| Status {
            listing: stored.listing.map(Arc::new),
            tried: true,
            listed_long_ago: stored.age > CATALOG_LIFE,
            ..Default::default()
        });
        Arc::new(Self {
            config,
            settings,
            status: watch::Sender::new(status),
            pool: Mutex::default(),
            calls: Arc::new(Semaphore::new(limits::CALLS_PER_SERVER)),
            store,
            unsaved: Mutex::new(false),
            observer,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub async fn wait_until(&self, condition: impl FnMut(&Status) -> bool) {
        let _ = self.stop.run_until_cancelled(self.status.subscribe().wait_for(condition)).await;
    }

    /// Keeps trying to list the server in the background, if its catalog is unknown or old.
    pub fn index(self: &Arc<Self>, likely_caller: Caller) {
        let (upstream, status) = (self.clone(), self.status());
        if status.listing.is_some() && !status.listed_long_ago {
            return;
        }
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let retry = async {
                let mut pause = Duration::from_secs(2);
                while upstream.relist(&likely_caller).await.is_err() && status.listing.is_none() {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(10 * LONGEST_BACK_OFF);
                }
            };
            let give_up_waiting = async {
                tokio::time::sleep(FIRST_START).await;
                upstream.mark_tried().await;
            };
            tokio::join!(retry, give_up_waiting)
        }));
    }

    /// Starts the server, unless this run has listed it already.
    pub async fn relist(self: &Arc<Self>, caller: &Caller) -> Result<(), Unavailable> {
        if !self.status.borrow().fresh {
            self.lease(caller, false).await?;
        }
        Ok(())
    }

    /// Resolves when no call is in flight.
    pub async fn drain(&self) {
        let _ = self.calls.acquire_many(limits::CALLS_PER_SERVER as u32).await;
    }

    /// Stops every instance.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Notes that the server had its chance to answer, so that no later run waits for it. Merely
    /// starting it is not enough: some clients run the proxy for a moment first, to probe it.
    pub async fn mark_tried(&self) {
        if self.status.send_if_modified(|status| !std::mem::replace(&mut status.tried, true)) {
            let key = self.config.key();
            crate::store::log_failure(
                "note a start",
                self.store.run(move |store| store.note_tried(&key)).await,
            );
        }
    }

    async fn record_failure(&self, reason: &str) {
        self.status.send_modify(|status| {
            if status.failing.as_ref().is_none_or(|failing| failing.reason != reason) {
                tracing::warn!(server = self.name(), "failed: {reason}");
            }
            let count = status.failing.as_ref().map_or(0, |failing| failing.count) + 1;
            // The first restart is immediate: one crash says little.
            let delay = Duration::from_millis(250) * (2u32.pow(count.min(16) - 1) - 1);
            status.failing = Some(Failing {
                reason: reason.to_owned(),
                count,
                retry_at: Instant::now() + delay.min(LONGEST_BACK_OFF),
            });
        });
        self.mark_tried().await;
    }

    fn record_success(&self) {
        self.status.send_if_modified(|status| status.failing.take().is_some());
    }
}

/// The client's capabilities, less those that toolsift cannot carry.
fn forwardable(capabilities: &serde_json::Value) -> serde_json::Value {
    let mut capabilities = capabilities.as_object().cloned().unwrap_or_default();
    capabilities.shift_remove("tasks");
    if let Some(extensions) =
        capabilities.get_mut("extensions").and_then(|extensions| extensions.as_object_mut())
    {
        extensions.retain(|name, _| name == crate::wire::APPS_EXTENSION);
    }
    Object::into(capabilities)
}
