//! The task that owns one link, from its start to its end.

use std::{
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
    client::{Caller, Client, ClientKind, Roots},
    wire::{Era, Frame, Object},
};

use super::fetch;
use crate::{
    Part, Unavailable, Upstream,
    link::{Link, Opening, handshake::Preference, roots::InstanceRoots},
    masking,
    request::Failure,
    subscription::Subscribers,
};

/// An instance started only to be listed stays at least this long, in case a call follows.
const LINGER: Duration = Duration::from_secs(1);
const PER_CLIENT_IDLE: Duration = Duration::from_secs(30 * 60);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a server that announces changes without pause from taking a core.
const RELIST_PAUSE: Duration = Duration::from_millis(50);

const LIST_CHANGES: [(&str, Part); 3] = [
    ("notifications/tools/list_changed", Part::Tools),
    ("notifications/prompts/list_changed", Part::Rest),
    ("notifications/resources/list_changed", Part::Rest),
];

#[derive(Clone)]
pub enum State {
    Starting,
    Running(Arc<Link>),
    Failed(Unavailable),
    Stopped,
}

/// Whom a new instance is for.
pub struct Clients<'a> {
    pub owner: Option<String>,
    /// Set if no other client will use it.
    pub sole_client: Option<&'a Caller>,
    /// Set if it is only for clients with these roots.
    pub roots: Option<&'a Roots>,
}

pub struct Instance {
    /// The identity of its one client, for a server that runs one instance a client.
    pub owner: Option<String>,
    pub capabilities: Value,
    pub sole_client: Weak<Client>,
    /// No other client uses it.
    pub is_exclusive: bool,
    pub roots: Arc<InstanceRoots>,
    /// It was started for some of several clients, and so stops once they no longer use it.
    is_for_some: bool,
    pub activity: Mutex<Activity>,
    pub subscribers: Subscribers,
    state: watch::Sender<State>,
    lists: Mutex<Lists>,
    relist: Notify,
    stop: CancellationToken,
}

pub struct Activity {
    /// The era asked for, and after the handshake the era agreed.
    pub era: Era,
    pub holders: usize,
    pub last_used: Instant,
    /// It has served a client's request, so it may hold state.
    pub served: bool,
    pub closing: bool,
}

#[derive(Default)]
struct Lists {
    /// Which parts must be fetched, and which the upstream's status counts as pending.
    stale: [bool; 2],
    counted: [bool; 2],
    announced: Vec<(&'static str, Part)>,
    ended: bool,
}

impl Instance {
    /// An instance with its first holder.
    pub fn new(clients: Clients, era: Era, capabilities: Value, served: bool) -> Arc<Self> {
        let Clients { owner, sole_client: caller, roots } = clients;
        let sole_client = caller.map(|caller| Arc::downgrade(&caller.client)).unwrap_or_default();
        let direct = caller.is_some_and(Caller::can_always_be_asked).then(|| sole_client.clone());
        Arc::new(Self {
            is_exclusive: caller.is_some(),
            is_for_some: owner.is_some() || (roots.is_some() && caller.is_none()),
            roots: InstanceRoots::new(direct, roots).into(),
            owner,
            capabilities,
            sole_client,
            activity: Mutex::new(Activity {
                era,
                holders: 1,
                last_used: Instant::now(),
                served,
                closing: false,
            }),
            subscribers: Subscribers::default(),
            state: watch::Sender::new(State::Starting),
            lists: Mutex::default(),
            relist: Notify::new(),
            stop: CancellationToken::new(),
        })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        match &*self.state.borrow() {
            State::Running(link) => Some(link.clone()),
            _ => None,
        }
    }

    pub async fn started(&self) -> State {
        let mut state = self.state.subscribe();
        let started = state.wait_for(|state| !matches!(state, State::Starting)).await;
        started.map_or(State::Stopped, |state| state.clone())
    }

    pub async fn ended(&self) {
        let _ =
            self.state.subscribe().wait_for(|state| matches!(state, State::Failed(_) | State::Stopped)).await;
    }

    pub fn close(&self) {
        self.activity.lock().closing = true;
        self.stop.cancel();
    }

    async fn stopped(&self, upstream: &Upstream) {
        self.stop.run_until_cancelled(upstream.tasks.stop.cancelled()).await;
    }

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
                    Some(reason) => Some(Unavailable(link.explain(&reason, &None).await)),
                    None => None,
                };
                if let Some(lines) = link.withheld_stderr().filter(|_| failure.is_some()) {
                    tracing::warn!(server = upstream.name(), "its last stderr lines:{lines}");
                }
                // A remote link that failed stays open, since its calls in flight may still be answered.
                if link.is_child() || failure.is_none() {
                    link.close().await;
                }
                failure
            }
            Err(reason) => Some(reason),
        };
        failure.take_if(|_| self.stop.is_cancelled() || upstream.tasks.stop.is_cancelled());
        if let Some(Unavailable(reason)) = &failure {
            upstream.record_failure(reason).await;
        }
        self.lists.lock().ended = true;
        [Part::Tools, Part::Rest].into_iter().for_each(|part| self.set_stale(&upstream, part, false));
        upstream.pool.lock().instances.retain(|instance| !Arc::ptr_eq(instance, &self));
        self.state.send_replace(failure.map_or(State::Stopped, State::Failed));
    }

    async fn open(self: &Arc<Self>, upstream: &Arc<Upstream>) -> Result<Arc<Link>, Unavailable> {
        let open = |era| {
            let (instance, of) = (Arc::downgrade(self), Arc::downgrade(upstream));
            let opening = Opening {
                preference: Preference { era, forced: upstream.settings.era.is_some() },
                capabilities: self.capabilities.clone(),
                sole_client: self.sole_client.clone(),
                roots: self.roots.clone(),
                listener: Box::new(move |method, params| {
                    if let (Some(instance), Some(upstream)) = (instance.upgrade(), of.upgrade()) {
                        instance.handle_notification(&upstream, &method, params);
                    }
                }),
                time_limit: upstream.settings.start_timeout,
                on_blocked: upstream.report_of_blocked(),
            };
            Link::open(&upstream.config, opening, self.stopped(upstream))
        };
        let (wanted, began) = (self.activity.lock().era, Instant::now());
        let mut link = open(wanted).await;
        // Some legacy servers exit when they are probed.
        let may_be_the_probe = wanted == Era::Modern
            && upstream.settings.era.is_none()
            && began.elapsed() < upstream.settings.start_timeout.0;
        if link.is_err()
            && may_be_the_probe
            && !upstream.tasks.stop.is_cancelled()
            && !self.stop.is_cancelled()
        {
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

    /// Runs until the instance is idle, or has failed for the reason returned.
    async fn serve(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        link: &Arc<Link>,
        began: Instant,
    ) -> Option<String> {
        // A modern server sends changes only to a `listen` request. Sending that before listing misses none.
        let _listening = match link.era {
            Era::Modern => self.listen(upstream, link).await,
            Era::Legacy => None,
        };
        self.set_stale(upstream, Part::Rest, true);
        if let Err(failure) = self.refresh(upstream, link, Part::Tools).await {
            return Some(format!("it could not list its tools: {failure}"));
        }
        if link.era == Era::Legacy && link.tap.greeting()["capabilities"]["logging"].is_object() {
            // Clients choose their own levels, so the proxy asks for all and filters.
            let _ = link.request("logging/setLevel", json!({"level": "debug"}), LINGER).await;
        }
        tracing::info!(server = upstream.name(), era = ?link.era, "started");
        self.state.send_replace(State::Running(link.clone()));
        upstream.record_start();
        tokio::select! {
            () = link.tap.retired.cancelled() => link.tap.end_reason(),
            () = self.follow_lists(upstream, link) => None,
            () = self.idle(upstream, began.elapsed()) => None,
            () = frozen(upstream, link), if link.is_child() => {
                let reason = "it froze: it answered no health check";
                link.tap.close(reason);
                Some(reason.to_owned())
            }
        }
    }

    async fn listen(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        link: &Arc<Link>,
    ) -> Option<AbortOnDropHandle<()>> {
        let lists =
            ["tools", "prompts", "resources"].into_iter().filter(|list| link.offers(list, "listChanged"));
        let filter: Object = lists.map(|list| (format!("{list}ListChanged"), true.into())).collect();
        if filter.is_empty() {
            return None;
        }
        let (instance, upstream) = (self.clone(), upstream.clone());
        Some(link.listen(filter.into(), move || instance.list_again(&upstream)).await)
    }

    /// Takes a notification that belongs to no call.
    fn handle_notification(&self, upstream: &Upstream, method: &str, mut params: Object) {
        if let Some(&(method, part)) = LIST_CHANGES.iter().find(|(known, _)| *known == method) {
            self.set_stale(upstream, part, true);
            let mut lists = self.lists.lock();
            if self.link().is_some() && !lists.announced.contains(&(method, part)) {
                lists.announced.push((method, part));
            }
        } else if method == "notifications/resources/updated" {
            self.subscribers.updated(params);
        } else if let Some(sole_client) =
            self.sole_client.upgrade().filter(|sole_client| sole_client.kind != ClientKind::Request)
        {
            let sole_client = sole_client.caller();
            let wanted = method == "notifications/elicitation/complete"
                || (method == "notifications/message" && sole_client.wants_log(&params));
            let is_legacy = sole_client.client.state.lock().revision.is_some();
            if let Some(outbox) = sole_client.outbox.filter(|_| wanted && is_legacy) {
                masking::notification(&upstream.config.secrets, &mut params);
                outbox.offer(Frame::notification(method, params));
            }
        }
    }

    pub fn list_again(&self, upstream: &Upstream) {
        [Part::Tools, Part::Rest].into_iter().for_each(|part| self.set_stale(upstream, part, true));
    }

    fn set_stale(&self, upstream: &Upstream, part: Part, stale: bool) {
        let (mut lists, part) = (self.lists.lock(), part as usize);
        let stale = stale && !lists.ended;
        lists.stale[part] = stale;
        if std::mem::replace(&mut lists.counted[part], stale) != stale {
            upstream.status.send_modify(|status| {
                status.refreshing[part] = status.refreshing[part] + usize::from(stale) - usize::from(!stale)
            });
        }
        if stale {
            self.relist.notify_one();
        }
    }

    async fn follow_lists(&self, upstream: &Arc<Upstream>, link: &Arc<Link>) {
        loop {
            self.relist.notified().await;
            for part in [Part::Tools, Part::Rest] {
                if self.lists.lock().stale[part as usize] && self.refresh(upstream, link, part).await.is_err()
                {
                    tracing::warn!(server = upstream.name(), "relisting failed; keeping the old list");
                }
            }
            sleep(RELIST_PAUSE).await;
        }
    }

    async fn refresh(&self, upstream: &Arc<Upstream>, link: &Arc<Link>, part: Part) -> Result<(), Failure> {
        let announced: Vec<_> = {
            let mut lists = self.lists.lock();
            lists.stale[part as usize] = false;
            lists.announced.extract_if(.., |(_, of)| *of == part).collect()
        };
        let mut listing = upstream.status().listing.map(Arc::unwrap_or_clone).unwrap_or_default();
        let outcome = fetch::refresh(&mut listing, part, link, upstream.settings.start_timeout.0).await;
        if part == Part::Tools {
            listing.note_capabilities(&self.capabilities, upstream.status().listing.as_deref());
        }
        if outcome.is_ok() {
            upstream.publish(listing, part).await;
            if let Some(observer) = upstream.observer.upgrade() {
                announced.iter().for_each(|(method, _)| observer.list_announced(method));
            }
        }
        let announced_again = self.lists.lock().stale[part as usize];
        self.set_stale(upstream, part, announced_again);
        outcome
    }

    /// Resolves once the instance should stop for want of use.
    async fn idle(&self, upstream: &Upstream, start_time: Duration) {
        self.activity.lock().last_used = Instant::now();
        let default = self.is_for_some.then_some(PER_CLIENT_IDLE);
        let when_served = upstream.settings.idle_timeout.map(|span| span.0).or(default);
        loop {
            let listing = self.lists.lock().counted.contains(&true);
            let wait = {
                let mut activity = self.activity.lock();
                // The slower a server is to start, the more a second start would cost.
                let allowed = if activity.served { when_served } else { Some(LINGER.max(start_time)) };
                match allowed {
                    Some(allowed) if activity.holders > 0 || listing => Some(allowed.min(LINGER)),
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

/// Resolves when a child stops answering. One that is busy with a call is never judged.
async fn frozen(upstream: &Upstream, link: &Arc<Link>) {
    let interval = upstream.settings.health_interval.0;
    loop {
        let suspected = tokio::time::timeout(interval, link.check_health.notified()).await.is_ok();
        let is_busy = || !suspected && link.tap.oldest_call().is_some();
        if is_busy() {
            continue;
        }
        let heard = link.tap.frames_heard();
        let time_limit = PING_TIMEOUT.min(interval).min(upstream.settings.timeout.0);
        // Some servers that work well ignore the first of these.
        for method in [if link.era == Era::Legacy { "ping" } else { "server/discover" }, "tools/list"] {
            if link.tap.frames_heard() == heard && !is_busy() {
                let _ = link.request(method, json!({}), time_limit).await;
            }
        }
        let mut abandoned = link.abandoned.lock();
        abandoned.take_if(|since| suspected || since.elapsed() > upstream.settings.timeout.0);
        let may_be_finishing = abandoned.is_some();
        drop(abandoned);
        if link.tap.frames_heard() > heard {
            upstream.record_success();
        } else if !is_busy() && !may_be_finishing {
            return;
        }
    }
}
