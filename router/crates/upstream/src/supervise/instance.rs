//! One instance of a server: the task that opens a link, keeps its listing current, and closes the link when
//! it is idle or has failed.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use toolsift_protocol::{
    client::{Caller, Client, ClientKind},
    wire::{Era, Frame, Object},
};

use super::{fetch, pool::Purpose, skills};
use crate::{
    ListingPart, RequestError, Unavailable, Upstream,
    audience::Party,
    link::{LinkOptions, ServerLink, handshake::EraPreference, roots::InstanceRoots},
    masking,
    subscription::Subscribers,
};

/// The shortest time for which an instance that was started only to be listed keeps running, in case a call
/// follows.
const LINGER: Duration = Duration::from_secs(1);
/// The default idle timeout of an instance that serves only some of the clients.
const PER_CLIENT_IDLE: Duration = Duration::from_secs(30 * 60);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause between refetches of a listing, so that a server that constantly announces changes cannot occupy
/// a core.
const RELIST_PAUSE: Duration = Duration::from_millis(50);

const LIST_CHANGES: [(&str, ListingPart); 3] = [
    ("notifications/tools/list_changed", ListingPart::Tools),
    ("notifications/prompts/list_changed", ListingPart::PromptsAndResources),
    ("notifications/resources/list_changed", ListingPart::PromptsAndResources),
];

#[derive(Clone)]
pub enum InstanceState {
    Starting,
    Running(Arc<ServerLink>),
    Failed(Unavailable),
    Stopped,
}

/// Who will use a new instance of a server, and for what purpose.
pub struct IntendedClients<'a> {
    /// The identity of the instance's client, if the server runs one instance per client.
    pub owner: Option<String>,
    /// The caller, if no other client will use the instance.
    pub sole_client: Option<&'a Caller>,
    pub purpose: Purpose<'a>,
}

/// One running copy of a server, or one session with a remote server.
pub struct Instance {
    /// The identity of the instance's client, if the server runs one instance per client.
    pub owner: Option<String>,
    pub capabilities: Value,
    pub sole_client: Weak<Client>,
    /// True if only one client uses the instance.
    pub is_exclusive: bool,
    pub roots: Arc<InstanceRoots>,
    /// True if the instance was started for only some of several clients, and so stops when they leave it
    /// idle.
    is_for_some_clients: bool,
    pub activity: Mutex<Activity>,
    pub subscribers: Subscribers,
    state: watch::Sender<InstanceState>,
    lists: Mutex<ListState>,
    relist: Notify,
    stop: CancellationToken,
}

/// How an instance is being used. The pool reads this to choose an instance for a caller.
pub struct Activity {
    /// The protocol era that was requested, or after the handshake, the era that was agreed.
    pub era: Era,
    /// The number of leases on the instance, including those that are waiting for it to start.
    pub holders: usize,
    pub last_used: Instant,
    /// True if the instance has been leased for a client's request, so that the server may hold that client's
    /// state.
    pub served: bool,
    pub closing: bool,
    /// The client ids of the open windows and shell sessions that have used the instance, if they share it.
    pub windows: HashSet<u64>,
}

impl Activity {
    /// Returns true if the instance has served a client and is not closing.
    pub fn is_serving(&self) -> bool {
        self.served && !self.closing
    }
}

/// Tracks which parts of the listing an instance must fetch. The arrays are indexed by [`ListingPart`].
#[derive(Default)]
struct ListState {
    /// True for each part whose fetch has yet to begin.
    stale: [bool; 2],
    /// True for each part that the upstream's status counts as pending, which lasts until the fetch has
    /// ended.
    counted: [bool; 2],
    /// The `list_changed` notifications to report to the observer once their lists have been fetched.
    announced: Vec<(&'static str, ListingPart)>,
    /// True once the instance has ended, after which no part becomes stale.
    ended: bool,
}

impl Instance {
    /// Creates an instance that is not running yet, and counts its creator as the first holder.
    pub fn new(clients: IntendedClients, era: Era, capabilities: Value) -> Arc<Self> {
        let IntendedClients { owner, sole_client: caller, purpose } = clients;
        let roots = purpose.roots();
        let served = purpose.is_for_client();
        let activity = Activity {
            era,
            holders: 1,
            last_used: Instant::now(),
            served,
            closing: false,
            windows: HashSet::new(),
        };
        let sole_client = caller.map(|caller| Arc::downgrade(&caller.client)).unwrap_or_default();
        let direct = caller.is_some_and(Caller::can_always_be_asked).then(|| sole_client.clone());
        Arc::new(Self {
            is_exclusive: caller.is_some(),
            is_for_some_clients: owner.is_some() || (roots.is_some() && caller.is_none()),
            roots: InstanceRoots::new(direct, roots).into(),
            owner,
            capabilities,
            sole_client,
            activity: Mutex::new(activity),
            subscribers: Subscribers::default(),
            state: watch::Sender::new(InstanceState::Starting),
            lists: Mutex::default(),
            relist: Notify::new(),
            stop: CancellationToken::new(),
        })
    }

    pub fn link(&self) -> Option<Arc<ServerLink>> {
        match &*self.state.borrow() {
            InstanceState::Running(link) => Some(link.clone()),
            _ => None,
        }
    }

    /// Waits until the instance has started or failed to start, and returns its state.
    pub async fn started(&self) -> InstanceState {
        let mut state = self.state.subscribe();
        let started = state.wait_for(|state| !matches!(state, InstanceState::Starting)).await;
        started.map_or(InstanceState::Stopped, |state| state.clone())
    }

    pub async fn ended(&self) {
        let has_ended = |state: &_| matches!(state, InstanceState::Failed(_) | InstanceState::Stopped);
        let _ = self.state.subscribe().wait_for(has_ended).await;
    }

    /// Tells the instance to stop, without waiting for it to end.
    pub fn close(&self) {
        self.activity.lock().closing = true;
        self.stop.cancel();
    }

    /// Waits until this instance or its whole upstream is told to stop.
    async fn stopped(&self, upstream: &Upstream) {
        self.stop.run_until_cancelled(upstream.tasks.stop.cancelled()).await;
    }

    fn is_stopping(&self, upstream: &Upstream) -> bool {
        self.stop.is_cancelled() || upstream.tasks.stop.is_cancelled()
    }

    /// Runs the instance from start to end. The start waits until all `predecessors` have ended and
    /// `not_before` has passed.
    pub async fn run(
        self: Arc<Self>,
        upstream: Arc<Upstream>,
        predecessors: Vec<Arc<Self>>,
        not_before: Option<Instant>,
    ) {
        for predecessor in predecessors {
            predecessor.ended().await;
        }
        if let Some(time) = not_before {
            sleep_until(time).await;
        }
        let began = Instant::now();
        let mut failure = match self.open(&upstream).await {
            Ok(link) => {
                let failure = tokio::select! {
                    biased;
                    () = self.stopped(&upstream) => None,
                    failure = self.serve(&upstream, &link, began) => failure,
                };
                self.activity.lock().closing = true;
                let failure = match failure {
                    Some(reason) => Some(Unavailable(link.explain(&reason, &Party::Anonymous).await)),
                    None => None,
                };
                if let Some(lines) = link.withheld_stderr().filter(|_| failure.is_some()) {
                    tracing::warn!(server = upstream.name(), "its last stderr lines:{lines}");
                }
                // A failed link to a remote server stays open, because its calls in flight may still be
                // answered.
                if link.is_child() || failure.is_none() {
                    link.close().await;
                }
                failure
            }
            Err(reason) => Some(reason),
        };
        failure.take_if(|_| self.is_stopping(&upstream));
        if let Some(Unavailable(reason)) = &failure {
            upstream.record_failure(reason).await;
        }
        self.lists.lock().ended = true;
        [ListingPart::Tools, ListingPart::PromptsAndResources]
            .into_iter()
            .for_each(|part| self.set_stale(&upstream, part, false));
        upstream.pool.lock().instances.retain(|instance| !Arc::ptr_eq(instance, &self));
        self.state.send_replace(failure.map_or(InstanceState::Stopped, InstanceState::Failed));
    }

    /// Opens the instance's link. Closes the instance again if the server chose another era, which another
    /// instance already serves.
    async fn open(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<Arc<ServerLink>, Unavailable> {
        if upstream.config.waits_for_keychain() {
            // This start will fail, but the config is read again, so the next start may have the missing key.
            toolsift_platform::keychain::request_retry();
        }
        let open = |era| {
            let instance = Arc::downgrade(self);
            let parent = Arc::downgrade(upstream);
            let options = LinkOptions {
                preference: EraPreference { era, forced: upstream.settings.era.is_some() },
                capabilities: self.capabilities.clone(),
                sole_client: self.sole_client.clone(),
                roots: self.roots.clone(),
                listener: Box::new(move |method, params| {
                    if let (Some(instance), Some(upstream)) = (instance.upgrade(), parent.upgrade()) {
                        instance.handle_notification(&upstream, &method, params);
                    }
                }),
                time_limit: upstream.settings.start_timeout,
                on_blocked: upstream.on_blocked(),
            };
            ServerLink::open(&upstream.config, options, self.stopped(upstream))
        };
        let wanted = self.activity.lock().era;
        let began = Instant::now();
        let mut link = open(wanted).await;
        // Some legacy servers exit when they receive `server/discover`, so they get a second start without
        // that probe.
        let may_be_the_probe = wanted == Era::Modern
            && upstream.settings.era.is_none()
            && began.elapsed() < upstream.settings.start_timeout.0;
        if link.is_err() && may_be_the_probe && !self.is_stopping(upstream) {
            link = open(Era::Legacy).await;
        }
        let link = Arc::new(link?);
        if link.era != wanted {
            let mut pool = upstream.pool.lock();
            pool.only_era = Some(link.era);
            let serves_already = |other: &Arc<Self>| {
                let activity = other.activity.lock();
                other.owner == self.owner && activity.era == link.era && !activity.closing
            };
            if pool.instances.iter().any(serves_already) {
                self.close();
            }
            self.activity.lock().era = link.era;
        }
        Ok(link)
    }

    /// Lists the server and then monitors the link. Returns `None` when the instance is idle, or the reason
    /// if the link fails.
    async fn serve(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        link: &Arc<ServerLink>,
        began: Instant,
    ) -> Option<String> {
        // A modern server announces changes only through `subscriptions/listen`. Listening before listing
        // misses no change.
        let _listening = match link.era {
            Era::Modern => self.listen(upstream, link).await,
            Era::Legacy => None,
        };
        self.set_stale(upstream, ListingPart::PromptsAndResources, true);
        if let Err(failure) = self.refresh(upstream, link, ListingPart::Tools).await {
            return Some(format!("it could not list its tools: {failure}"));
        }
        if link.era == Era::Legacy && link.tap.handshake_result()["capabilities"]["logging"].is_object() {
            // Each client chooses its own log level, so toolsift asks for all messages and filters them per
            // client.
            let _ = link.request("logging/setLevel", json!({"level": "debug"}), LINGER).await;
        }
        tracing::info!(server = upstream.name(), era = ?link.era, "started");
        self.state.send_replace(InstanceState::Running(link.clone()));
        upstream.record_start();
        tokio::select! {
            () = link.tap.retired.cancelled() => link.tap.end_reason(),
            () = self.follow_lists(upstream, link) => None,
            () = self.idle(upstream, began.elapsed()) => None,
            () = wait_until_frozen(upstream, link), if link.is_child() => {
                let reason = "it froze: it answered no health check";
                link.tap.close(reason);
                Some(reason.to_owned())
            }
        }
    }

    /// Subscribes to changes in the lists of a modern server. Returns `None` if the server announces no such
    /// changes.
    async fn listen(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        link: &Arc<ServerLink>,
    ) -> Option<AbortOnDropHandle<()>> {
        let lists =
            ["tools", "prompts", "resources"].into_iter().filter(|list| link.offers(list, "listChanged"));
        let filter: Object = lists.map(|list| (format!("{list}ListChanged"), true.into())).collect();
        if filter.is_empty() {
            return None;
        }
        let instance = self.clone();
        let upstream = upstream.clone();
        Some(link.listen(filter.into(), move || instance.list_again(&upstream)).await)
    }

    /// Handles a notification that belongs to no call: a list change, a resource update, or a message for the
    /// only client.
    fn handle_notification(&self, upstream: &Upstream, method: &str, mut params: Object) {
        if let Some(&(method, part)) = LIST_CHANGES.iter().find(|(known, _)| *known == method) {
            self.set_stale(upstream, part, true);
            let mut lists = self.lists.lock();
            if self.link().is_some() && !lists.announced.contains(&(method, part)) {
                lists.announced.push((method, part));
            }
        } else if method == "notifications/resources/updated" {
            self.subscribers.updated(params);
        } else if let Some(client) = self.sole_client.upgrade()
            && client.kind != ClientKind::Request
        {
            let sole_client = client.caller();
            let wanted = method == "notifications/elicitation/complete"
                || (method == "notifications/message" && sole_client.wants_log(&params));
            let is_legacy = sole_client.client.state.lock().revision.is_some();
            if let Some(outbox) = sole_client.outbox.filter(|_| wanted && is_legacy) {
                masking::notification(&upstream.config.secrets, &mut params);
                outbox.send_or_drop(Frame::notification(method, params));
            }
        }
    }

    /// Schedules a new fetch of the server's whole listing.
    pub fn list_again(&self, upstream: &Upstream) {
        [ListingPart::Tools, ListingPart::PromptsAndResources]
            .into_iter()
            .for_each(|part| self.set_stale(upstream, part, true));
    }

    /// Sets whether `part` must be fetched, and keeps the count of pending fetches in the upstream's status
    /// in step.
    fn set_stale(&self, upstream: &Upstream, part: ListingPart, stale: bool) {
        let mut lists = self.lists.lock();
        let part = part as usize;
        let stale = stale && !lists.ended;
        lists.stale[part] = stale;
        match (std::mem::replace(&mut lists.counted[part], stale), stale) {
            (false, true) => upstream.status.send_modify(|status| status.refreshing[part] += 1),
            (true, false) => upstream.status.send_modify(|status| status.refreshing[part] -= 1),
            _ => {}
        }
        if stale {
            self.relist.notify_one();
        }
    }

    /// Fetches each part of the listing whenever it becomes stale. Never returns.
    async fn follow_lists(&self, upstream: &Arc<Upstream>, link: &Arc<ServerLink>) {
        loop {
            self.relist.notified().await;
            for part in [ListingPart::Tools, ListingPart::PromptsAndResources] {
                let is_stale = self.lists.lock().stale[part as usize];
                if is_stale && self.refresh(upstream, link, part).await.is_err() {
                    tracing::warn!(server = upstream.name(), "relisting failed; keeping the old list");
                }
            }
            sleep(RELIST_PAUSE).await;
        }
    }

    /// Fetches one `part` of the listing and publishes it.
    async fn refresh(
        &self,
        upstream: &Arc<Upstream>,
        link: &Arc<ServerLink>,
        part: ListingPart,
    ) -> Result<(), RequestError> {
        let announced: Vec<_> = {
            let mut lists = self.lists.lock();
            lists.stale[part as usize] = false;
            lists.announced.extract_if(.., |(_, of)| *of == part).collect()
        };
        let mut listing = upstream.status().listing.map(Arc::unwrap_or_clone).unwrap_or_default();
        let outcome = fetch::refresh(&mut listing, part, link, upstream.settings.start_timeout.0).await;
        match part {
            ListingPart::Tools => {
                listing.note_capabilities(&self.capabilities, upstream.status().listing.as_deref());
            }
            ListingPart::PromptsAndResources => {
                skills::refresh(&mut listing, upstream, link).await;
            }
        }
        if outcome.is_ok() {
            upstream.publish(listing, part).await;
            for (method, _) in announced {
                upstream.report(|observer| observer.list_announced(method));
            }
        }
        let announced_again = self.lists.lock().stale[part as usize];
        self.set_stale(upstream, part, announced_again);
        outcome
    }

    /// Waits until the instance has been unused for long enough to stop, and marks it as closing.
    /// `start_time` is how long the server took to start.
    async fn idle(&self, upstream: &Upstream, start_time: Duration) {
        self.activity.lock().last_used = Instant::now();
        let default = self.is_for_some_clients.then_some(PER_CLIENT_IDLE);
        let when_served = upstream.settings.idle_timeout.map(|span| span.0).or(default);
        loop {
            let is_listing = self.lists.lock().counted.contains(&true);
            let wait = {
                let mut activity = self.activity.lock();
                // A server that is slow to start lingers longer, because starting it again would cost more.
                let allowed = if activity.served { when_served } else { Some(LINGER.max(start_time)) };
                match allowed {
                    Some(allowed) if activity.holders > 0 || is_listing => Some(allowed.min(LINGER)),
                    Some(allowed) if activity.last_used.elapsed() >= allowed => {
                        return activity.closing = true;
                    }
                    allowed => allowed.map(|allowed| allowed.saturating_sub(activity.last_used.elapsed())),
                }
            };
            sleep(wait.unwrap_or(Duration::MAX)).await;
        }
    }
}

/// Runs periodic health checks, and returns when a child process stops answering. A child that is busy with a
/// call is not checked, unless its oldest call has timed out.
async fn wait_until_frozen(upstream: &Upstream, link: &Arc<ServerLink>) {
    let interval = upstream.settings.health_interval.0;
    loop {
        let suspected = tokio::time::timeout(interval, link.check_health.notified()).await.is_ok();
        let is_busy = || !suspected && link.tap.oldest_call().is_some();
        if is_busy() {
            continue;
        }
        let received = link.tap.frames_received();
        let time_limit = PING_TIMEOUT.min(interval).min(upstream.settings.timeout.0);
        // Some healthy servers ignore `ping` or `server/discover`, so `tools/list` is tried as well.
        for method in [if link.era == Era::Legacy { "ping" } else { "server/discover" }, "tools/list"] {
            if link.tap.frames_received() == received && !is_busy() {
                let _ = link.request(method, json!({}), time_limit).await;
            }
        }
        let mut abandoned = link.abandoned.lock();
        abandoned.take_if(|since| suspected || since.elapsed() > upstream.settings.timeout.0);
        let may_be_finishing = abandoned.is_some();
        drop(abandoned);
        if link.tap.frames_received() > received {
            upstream.record_success();
        } else if !is_busy() && !may_be_finishing {
            return;
        }
    }
}
