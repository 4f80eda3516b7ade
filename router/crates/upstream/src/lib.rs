//! Connects to one configured MCP server (an *upstream*): starts it, lists what it offers, relays requests to
//! it, and restarts it after failures. Start reading at [`Upstream`], then `relay.rs`.
//!
//! | Term | Meaning |
//! |---|---|
//! | Link | One live connection to a server, over a child's pipes or over HTTP |
//! | Instance | A link and the task that supervises it. An upstream may have several, for different clients |
//! | Lease | A handle that keeps an instance from being stopped as idle |
//! | Listing | The tools, prompts and resources that a server offers |
//! | Era | *Modern* is protocol 2026-07-28, and *legacy* is any earlier revision |
//! | Question | A request from a server to a client: elicitation, sampling or `roots/list` |
//! | Tap | The layer below the `rmcp` crate that handles messages before rmcp's types can drop fields |
//!
//! From the bottom up, `transport` moves bytes, `tap` routes messages, `link` is one connection, and
//! `supervise` starts and stops links. `relay` carries a client's request, and `task` follows the request if
//! the server turns it into an MCP task.

mod audience;
mod delivery;
mod link;
mod listing;
pub mod login;
mod masking;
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

use backon::{BackoffBuilder, ExponentialBuilder};
pub use delivery::Delivery;
use parking_lot::Mutex;
pub use relay::ParkedCalls;
pub use request::{RequestError, Unavailable, UpstreamRequest};
pub use subscription::Subscription;
use supervise::pool::Purpose;
pub use supervise::{fetch::ListingPart, pool::InstanceLease};
pub use tap::Tap;
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::Instant,
};
use toolsift_config::{NetworkTarget, ServerConfig, ServerSettings};
pub use toolsift_http::client_for as http_client_for;
use toolsift_protocol::{
    client::{Caller, Client, ClientKind},
    tool::Listing,
};
use toolsift_sandbox::OnBlocked;
use toolsift_util::{Tasks, limits};
pub use transport::{
    http::{describe as describe_http_error, read_body as read_http_body},
    login::Credentials,
};

/// The age at which a stored listing is fetched again as soon as toolsift starts. The local page, which does
/// not check younger listings, also does this.
const MAX_LISTING_AGE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long lists and searches wait for a server that has never been started before.
pub const FIRST_START_TIMEOUT: Duration = Duration::from_secs(9);

/// Receives the events of upstreams. All methods but `list_announced` run off the async threads, and may
/// block.
pub trait Observer: Send + Sync {
    /// Reports that the server has had its first chance to answer, whether or not it did.
    fn tried(&self, upstream: &Upstream);
    /// Reports that the server's sandbox blocked a connection to `target`.
    fn blocked(&self, upstream: &Upstream, target: &NetworkTarget);
    /// Reports that an instance of the server failed to start, or failed while running.
    fn failed(&self, upstream: &Upstream, reason: &str, at: SystemTime);
    /// Reports that the server's listing was fetched, and differs from the previous listing.
    fn listing_changed(&self, upstream: &Upstream);
    /// Reports that the server's listing was fetched, and equals the previous listing.
    fn listing_confirmed(&self, upstream: &Upstream);
    /// Reports that a list has been fetched again after the server sent the `list_changed` notification
    /// `method`.
    fn list_announced(&self, method: &'static str);
}

/// Which routers use an upstream.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// The upstream belongs to one router.
    Private,
    /// The daemon's windows share the upstream. Each window has its own router, and is that router's only client.
    AmongWindows,
}

/// One configured server, with its listing, its running instances and its record of failures.
pub struct Upstream {
    pub config: Arc<ServerConfig>,
    pub settings: ServerSettings,
    pub sharing: Sharing,
    status: watch::Sender<UpstreamStatus>,
    pool: Mutex<supervise::pool::Pool>,
    /// One permit for each call that may be in flight to the server at the same time.
    calls: Arc<Semaphore>,
    observer: Weak<dyn Observer>,
    tasks: Tasks,
}

/// A snapshot of what is known about a server: its listing, and whether it works.
#[derive(Clone, Default)]
pub struct UpstreamStatus {
    pub listing: Option<Arc<Listing>>,
    /// True if this process or an earlier one has started the server and given it time to answer.
    pub tried: bool,
    /// True if this process fetched the listing from the server, and false if the listing came from the
    /// store.
    pub fresh: bool,
    pub failing: Option<Failing>,
    /// For each [`ListingPart`], the number of instances that still have to fetch that part.
    refreshing: [usize; 2],
    /// True if the stored listing is too old, or was made for a client with other capabilities.
    is_outdated: bool,
    /// True once [`Upstream::recheck`] has begun to verify the stored listing, which it does once per
    /// process.
    rechecked: bool,
}

/// A server's current streak of failures, which ends when the server next answers a request.
#[derive(Clone)]
pub struct Failing {
    pub reason: String,
    /// True if the server has started again since its last failure. The streak still counts until the server
    /// answers a request, because the server may crash at every call.
    restarted: bool,
    count: usize,
    /// The earliest time at which the server may be started again.
    retry_at: Instant,
}

impl UpstreamStatus {
    /// Returns the reason for the server's last failure, unless the server has started again since.
    pub fn failure(&self) -> Option<String> {
        self.failing.as_ref().filter(|failing| !failing.restarted).map(|failing| failing.reason.clone())
    }

    /// Returns true if the listing came from the store, and the server has neither answered nor failed in
    /// this process.
    pub fn is_unchecked(&self) -> bool {
        self.listing.is_some() && !self.fresh && self.failing.is_none()
    }

    /// Builds the status of a server whose `listing` an earlier process stored `age` ago.
    pub fn from_stored(listing: Option<Listing>, age: Duration) -> Self {
        let is_outdated = age > MAX_LISTING_AGE;
        Self { listing: listing.map(Arc::new), tried: true, is_outdated, ..Self::default() }
    }
}

impl Upstream {
    /// Creates the upstream without starting its server.
    pub fn new(
        config: Arc<ServerConfig>,
        settings: ServerSettings,
        sharing: Sharing,
        status: UpstreamStatus,
        observer: Weak<dyn Observer>,
        tasks: Tasks,
    ) -> Arc<Self> {
        let status = watch::Sender::new(status);
        let calls = Arc::new(Semaphore::new(limits::CALLS_PER_SERVER));
        Arc::new(Self { config, settings, sharing, status, pool: Mutex::default(), calls, observer, tasks })
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Returns true if `client` is the only client that can ever use this upstream.
    pub fn is_only_for(&self, client: &Client) -> bool {
        client.kind == ClientKind::Sole && self.sharing == Sharing::Private
    }

    pub fn status(&self) -> UpstreamStatus {
        self.status.borrow().clone()
    }

    /// Waits until the server's status meets `condition`, or the upstream is shut down.
    pub async fn wait_until(&self, condition: impl FnMut(&UpstreamStatus) -> bool) {
        let _ = self.tasks.stop.run_until_cancelled(self.status.subscribe().wait_for(condition)).await;
    }

    /// Checks that the server answers a request, and starts the server first if it is not running.
    pub async fn check(self: &Arc<Self>, caller: &Caller) -> Result<(), Unavailable> {
        let lease = self.lease(caller, Purpose::Listing).await?;
        // A running server may have hung since it started. Any reply, even an error, shows that it has not.
        match lease.link.request("tools/list", serde_json::json!({}), self.settings.timeout.0).await {
            Ok(_) | Err(RequestError::Rpc(_)) => Ok(()),
            Err(failure) => Err(Unavailable(failure.to_string())),
        }
    }

    /// Lets a failing server be started again at once, because the user may have mended the cause.
    pub fn allow_restart(&self) {
        self.status.send_if_modified(|status| {
            if let Some(failing) = &mut status.failing {
                failing.retry_at = Instant::now();
            }
            false
        });
    }

    /// Waits until no call to the server is in flight.
    pub async fn drain(&self) {
        let _ = self.calls.acquire_many(limits::CALLS_PER_SERVER as u32).await;
    }

    /// Stops every instance of the server.
    pub async fn shut_down(&self) {
        self.tasks.shut_down().await;
    }

    /// Records that the server has had its chance to answer, so that no later process waits for it. Merely
    /// starting the server does not count, because some hosts run toolsift for only a moment to probe it.
    pub async fn mark_tried(self: &Arc<Self>) {
        if self.status.send_if_modified(|status| !std::mem::replace(&mut status.tried, true)) {
            let upstream = self.clone();
            let _ = spawn_blocking(move || upstream.report(|observer| observer.tried(&upstream))).await;
        }
    }

    /// Calls `notify` with the observer, unless the observer has been dropped.
    fn report(&self, notify: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = self.observer.upgrade() {
            notify(&*observer);
        }
    }

    /// Extends the server's streak of failures, and sets the time before which the server is not restarted.
    async fn record_failure(self: &Arc<Self>, reason: &str) {
        self.status.send_modify(|status| {
            if status.failing.as_ref().is_none_or(|failing| failing.reason != reason) {
                tracing::warn!(server = self.name(), "failed: {reason}");
            }
            let earlier_failures = status.failing.as_ref().map_or(0, |failing| failing.count);
            let retry_at = Instant::now() + restart_delay(earlier_failures);
            let count = earlier_failures + 1;
            status.failing = Some(Failing { reason: reason.to_owned(), restarted: false, count, retry_at });
        });
        let upstream = self.clone();
        let reason = reason.to_owned();
        let time = SystemTime::now();
        let report = move || upstream.report(|observer| observer.failed(&upstream, &reason, time));
        // The report is not awaited, so that a slow store does not delay the calls that wait for this
        // failure.
        self.tasks.tracker.spawn_blocking(report);
        self.mark_tried().await;
    }

    /// Returns the callback through which the server's sandbox reports a blocked connection to the observer.
    fn on_blocked(self: &Arc<Self>) -> OnBlocked {
        let upstream = Arc::downgrade(self);
        Arc::new(move |target| {
            let upstream = upstream.upgrade();
            Box::pin(async move {
                let Some(upstream) = upstream else { return };
                let report = move || upstream.report(|observer| observer.blocked(&upstream, &target));
                let _ = spawn_blocking(report).await;
            })
        })
    }

    fn record_start(&self) {
        self.status.send_modify(|status| {
            status.fresh = true;
            status.tried = true;
            if let Some(failing) = &mut status.failing {
                failing.restarted = true;
            }
        });
    }

    /// Ends the server's streak of failures.
    fn record_success(&self) {
        self.status.send_if_modified(|status| status.failing.take().is_some());
    }
}

/// Returns how long to wait before restarting a failed server: 0 ms, 250 ms, 750 ms and so on, up to a
/// minute. The first restart is immediate, because a single crash may be an accident.
fn restart_delay(earlier_failures: usize) -> Duration {
    const STEP: Duration = Duration::from_millis(250);
    const MAX: Duration = Duration::from_secs(60);
    let doubling = ExponentialBuilder::new().with_min_delay(STEP).with_max_delay(MAX + STEP);
    doubling.without_max_times().build().nth(earlier_failures).map_or(MAX, |delay| delay - STEP)
}
