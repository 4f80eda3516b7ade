//! One configured server: what it offers, its running instances, and its failures.
//!
//! From the bottom up: `transport` moves bytes, `tap` takes the real messages before rmcp's types
//! can change them, `link` is one connection, `supervise` starts and stops links, and `relay`
//! carries one client's request across, with `task` if the server makes a task of it.

mod audience;
mod delivery;
mod link;
pub mod login;
mod masking;
mod publish;
mod relay;
mod request;
mod subscription;
mod supervise;
mod tap;
mod task;
mod transport;

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

pub use delivery::Delivery;
use parking_lot::Mutex;
pub use relay::Parked;
pub use request::{Failure, Request, Unavailable};
pub use subscription::Subscription;
pub use supervise::{fetch::Part, pool::Lease};
pub use tap::Tap;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use toolsift_config::{ServerConfig, ServerSettings, Target};
use toolsift_protocol::{client::Caller, tool::Listing, wire::Object};
use toolsift_sandbox::Report;
use toolsift_util::{Tasks, limits};
pub use transport::{
    http::{client_for as http_client_for, describe as describe_http_error},
    login::{Credentials, OAuthClient, Provider, is_about_client, is_of_any_tenant},
};

/// A stored catalog older than this is refreshed at once, also by the page, which checks no others.
const CATALOG_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long lists and searches wait for a server that has never been started before.
pub const FIRST_START: Duration = Duration::from_secs(9);
/// How long a request waits for a change that a server has announced.
const RELIST_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Receives the events of upstreams. All but `list_announced` run off the async threads, and may block.
pub trait Observer: Send + Sync {
    /// The server has had its first chance to answer.
    fn tried(&self, upstream: &Upstream);
    /// Its sandbox has kept it from a host.
    fn blocked(&self, upstream: &Upstream, target: &Target);
    fn failed(&self, upstream: &Upstream, reason: &str, at: SystemTime);
    fn listed(&self, upstream: &Upstream, changed: bool);
    /// A server said that a list changed, and it has been fetched again.
    fn list_announced(&self, method: &'static str);
}

pub struct Upstream {
    pub config: Arc<ServerConfig>,
    pub settings: ServerSettings,
    status: watch::Sender<Status>,
    pool: Mutex<supervise::pool::Pool>,
    calls: Arc<Semaphore>,
    observer: Weak<dyn Observer>,
    tasks: Tasks,
}

#[derive(Clone, Default)]
pub struct Status {
    pub listing: Option<Arc<Listing>>,
    /// Whether it has ever been started, by this process or an earlier one, and had time to answer.
    pub tried: bool,
    /// Whether the listing came from the server during this run.
    pub fresh: bool,
    pub failing: Option<Failing>,
    /// How many instances have yet to fetch each [`Part`].
    refreshing: [usize; 2],
    is_outdated: bool,
    /// The check of its stored listing has begun. That happens once in a run.
    rechecked: bool,
}

#[derive(Clone)]
pub struct Failing {
    pub reason: String,
    /// It has started since. The count stays until it answers, as it may die at every call.
    restarted: bool,
    count: u32,
    retry_at: Instant,
}

impl Status {
    /// Why it is not working, unless it has started again since.
    pub fn failure(&self) -> Option<String> {
        self.failing.as_ref().filter(|failing| !failing.restarted).map(|failing| failing.reason.clone())
    }

    /// Whether its listing is a stored one, and the server has neither answered nor failed in this run.
    pub fn is_unchecked(&self) -> bool {
        self.listing.is_some() && !self.fresh && self.failing.is_none()
    }

    /// The status that an earlier run stored, `age` ago.
    pub fn remembered(listing: Option<Listing>, age: Duration) -> Self {
        Self {
            listing: listing.map(Arc::new),
            tried: true,
            is_outdated: age > CATALOG_LIFE,
            ..Self::default()
        }
    }
}

impl Upstream {
    /// Nothing is started yet.
    pub fn new(
        config: Arc<ServerConfig>,
        settings: ServerSettings,
        status: Status,
        observer: Weak<dyn Observer>,
        tasks: Tasks,
    ) -> Arc<Self> {
        let (status, calls) =
            (watch::Sender::new(status), Arc::new(Semaphore::new(limits::CALLS_PER_SERVER)));
        Arc::new(Self { config, settings, status, pool: Mutex::default(), calls, observer, tasks })
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub async fn wait_until(&self, condition: impl FnMut(&Status) -> bool) {
        let _ = self.tasks.stop.run_until_cancelled(self.status.subscribe().wait_for(condition)).await;
    }

    /// Whether it has been tried, and has announced no change that is still being fetched.
    pub fn is_settled(&self, part: Part) -> bool {
        let status = self.status.borrow();
        status.tried && status.refreshing[part as usize] == 0
    }

    /// Waits a little for the lists that the server has said are out of date.
    pub async fn wait_for_announced(&self, part: Part) {
        let fetched = self.wait_until(|status| status.refreshing[part as usize] == 0);
        let _ = tokio::time::timeout(RELIST_TIMEOUT, fetched).await;
    }

    /// Keeps trying to list the server in the background, if its catalog is unknown or old.
    pub fn list_in_background(self: &Arc<Self>, likely_caller: Caller) {
        let (upstream, status) = (self.clone(), self.status());
        if status.listing.is_some() && !status.is_outdated {
            return;
        }
        self.tasks.spawn(async move {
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
            tokio::join!(retry, give_up_waiting);
        });
    }

    /// Makes lists wait for the server if its stored listing was made for a client that can do more than `caller`.
    pub fn distrust_listing_unless_for(&self, caller: &Caller) {
        self.status.send_if_modified(|status| {
            let is_wrong = !status.fresh
                && status.listing.as_ref().is_some_and(|listing| !listing.holds_for(&caller.capabilities));
            if is_wrong {
                status.tried = false;
                status.is_outdated = true;
            }
            is_wrong
        });
    }

    /// Lists the server in the background, if only a stored listing is known.
    pub fn recheck(self: &Arc<Self>, caller: &Caller) {
        /// Each start of a launcher takes a core for a second or more.
        const AT_ONCE: usize = 4;
        static STARTS: Semaphore = Semaphore::const_new(AT_ONCE);
        const TIME_TO_STOP: Duration = Duration::from_millis(500);
        let begin =
            |status: &mut Status| status.is_unchecked() && !std::mem::replace(&mut status.rechecked, true);
        if self.status.send_if_modified(begin) {
            let (upstream, caller) = (self.clone(), Caller { outbox: None, ..caller.clone() });
            self.tasks.spawn(async move {
                let turn = STARTS.acquire().await;
                // A server that hangs gives up its turn.
                let _ = tokio::time::timeout(FIRST_START, upstream.relist(&caller)).await;
                drop(turn);
                // An unchanged listing is thrown away, so the last check gives that memory back.
                if STARTS.available_permits() == AT_ONCE {
                    tokio::time::sleep(TIME_TO_STOP).await;
                    let _ = tokio::task::spawn_blocking(toolsift_platform::release_memory).await;
                }
            });
        }
    }

    /// Starts the server, unless this run has listed it already.
    pub async fn relist(self: &Arc<Self>, caller: &Caller) -> Result<(), Unavailable> {
        if !self.status.borrow().fresh {
            self.lease(caller, false).await?;
        }
        Ok(())
    }

    /// Starts the server unless it runs, to see whether it works.
    pub async fn check(self: &Arc<Self>, caller: &Caller) -> Result<(), Unavailable> {
        let lease = self.lease(caller, false).await?;
        // A server that is running may have hung since. Even an error shows that it has not.
        match lease.link.request("tools/list", serde_json::json!({}), self.settings.timeout.0).await {
            Ok(_) | Err(Failure::Rpc(_)) => Ok(()),
            Err(failure) => Err(Unavailable(failure.to_string())),
        }
    }

    /// Resolves when no call is in flight.
    pub async fn drain(&self) {
        let _ = self.calls.acquire_many(limits::CALLS_PER_SERVER as u32).await;
    }

    /// Stops every instance.
    pub async fn shut_down(&self) {
        self.tasks.shut_down().await;
    }

    /// Notes that the server had its chance to answer, so that no later run waits for it. Merely
    /// starting it is not enough: some clients run the proxy for a moment first, to probe it.
    pub async fn mark_tried(self: &Arc<Self>) {
        if self.status.send_if_modified(|status| !std::mem::replace(&mut status.tried, true)) {
            let upstream = self.clone();
            let report =
                move || upstream.observer.upgrade().iter().for_each(|observer| observer.tried(&upstream));
            let _ = tokio::task::spawn_blocking(report).await;
        }
    }

    async fn record_failure(self: &Arc<Self>, reason: &str) {
        self.status.send_modify(|status| {
            if status.failing.as_ref().is_none_or(|failing| failing.reason != reason) {
                tracing::warn!(server = self.name(), "failed: {reason}");
            }
            let count = status.failing.as_ref().map_or(0, |failing| failing.count) + 1;
            // The first restart is immediate, since one crash may be chance.
            let delay = Duration::from_millis(250) * (2u32.pow(count.min(16) - 1) - 1);
            status.failing = Some(Failing {
                reason: reason.to_owned(),
                restarted: false,
                count,
                retry_at: Instant::now() + delay.min(LONGEST_BACK_OFF),
            });
        });
        // Not awaited, so that a slow store does not hold up the calls that are to learn of it.
        let (upstream, reason, at) = (self.clone(), reason.to_owned(), SystemTime::now());
        self.tasks.tracker.spawn_blocking(move || {
            upstream.observer.upgrade().iter().for_each(|observer| observer.failed(&upstream, &reason, at));
        });
        self.mark_tried().await;
    }

    fn report_of_blocked(self: &Arc<Self>) -> Report {
        let upstream = Arc::downgrade(self);
        Arc::new(move |target| {
            let upstream = upstream.upgrade();
            let report = move || {
                upstream
                    .and_then(|own| own.observer.upgrade().map(|observer| observer.blocked(&own, &target)))
            };
            Box::pin(async { drop(tokio::task::spawn_blocking(report).await) })
        })
    }

    fn record_start(&self) {
        self.status.send_modify(|status| {
            (status.fresh, status.tried) = (true, true);
            status.failing.iter_mut().for_each(|failing| failing.restarted = true);
        });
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
        extensions.retain(|name, _| name == toolsift_protocol::wire::APPS_EXTENSION);
    }
    Object::into(capabilities)
}
