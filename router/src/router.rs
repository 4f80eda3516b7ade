//! The core that every front translates to: one catalog, one search path, one call path.

mod call;
mod changed;
mod confirm;
mod doubt;
mod error;
mod features;
mod follow;
mod journal;
mod learning;
mod once;
mod paging;
mod reload;
mod resolve;
mod search;
mod select;
mod trail;

use std::{
    path::Path,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
pub use call::{Call, Via};
pub use changed::Changed;
pub use doubt::Doubt;
pub use error::CallError;
use futures::future::join_all;
use parking_lot::Mutex;
pub use search::{Found, Hit, Search};
pub use select::{Conversation, DEFAULT_LIMIT};
use tokio::{
    sync::broadcast,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    catalog::{Catalog, Source, saved},
    client::{Caller, Client, ClientKind},
    config::{Config, Mode},
    metrics::Metrics,
    semantic::Semantic,
    store::{self, Store},
    tool::Definition,
    upstream::{FIRST_START, Observer, Parked, Part, Upstream},
};

/// How long a list or a search waits for a change that a server has announced.
const RELIST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Router {
    pub store: Arc<Store>,
    pub semantic: ArcSwap<Semantic>,
    pub purpose: Purpose,
    pub metrics: Metrics,
    /// The command line, or the program that embeds the router. It cannot be asked anything.
    pub local: Caller,
    journal: journal::Journal,
    lists: select::Lists,
    catalog: ArcSwap<Catalog>,
    /// Held while a catalog is built, so that catalogs appear in order.
    setup: Mutex<Setup>,
    changes: broadcast::Sender<Change>,
    parked: Parked,
    learning: learning::Learning,
    /// The last of the store's updates that has been applied.
    store_version: Mutex<i64>,
    /// Set once servers are being indexed: whom for, and until when they are waited for.
    indexing: OnceLock<(Caller, Instant)>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Default)]
struct Setup {
    config: Config,
    sources: Vec<Source>,
    /// Why the config file's latest edit is not in force.
    broken_edit: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Runs for long, in this mode or else the config's.
    Serve(Option<Mode>),
    /// Does one thing and exits.
    Command,
}

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Catalog,
    /// A server sent this `list_changed` notification.
    Announced(&'static str),
}

impl Router {
    /// A router for these servers, from what is stored about them. Nothing is started yet.
    pub fn new(config: Config, store: Arc<Store>, purpose: Purpose) -> Arc<Self> {
        let router = Self::empty(&config, store, purpose, true);
        router.apply(config);
        router.load_lessons();
        if matches!(purpose, Purpose::Serve(_)) {
            router.follow_config();
            router.follow_store();
        }
        router
    }

    /// A router for a saved catalog. It ignores learned usage, so its results are repeatable.
    pub fn from_saved(
        path: &Path,
        config: Config,
        store: Arc<Store>,
        purpose: Purpose,
    ) -> anyhow::Result<Arc<Self>> {
        let sources = saved::read(path)?;
        let router = Self::empty(&config, store, purpose, false);
        *router.setup.lock() = Setup { config, sources, broken_edit: None };
        router.listing_changed();
        Ok(router)
    }

    fn empty(config: &Config, store: Arc<Store>, purpose: Purpose, learns: bool) -> Arc<Self> {
        // Read first, so that whatever is written while the rest loads counts as an update.
        let store_version = store.version().unwrap_or(0).into();
        Arc::new(Self {
            semantic: start_semantic(config, &store, purpose).into(),
            journal: journal::Journal::start(store.clone()),
            metrics: Metrics::default(),
            local: Client::new(ClientKind::Sole, None, config.profile.clone()).caller(),
            lists: select::Lists::default(),
            store_version,
            store,
            purpose,
            catalog: ArcSwap::default(),
            setup: Mutex::default(),
            changes: broadcast::Sender::new(64),
            parked: Parked::default(),
            learning: learning::Learning::new(learns),
            indexing: OnceLock::new(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    fn upstream(
        self: &Arc<Self>,
        server: &Arc<crate::config::ServerConfig>,
        config: &Config,
    ) -> Arc<Upstream> {
        let observer: Weak<Self> = Arc::downgrade(self);
        Upstream::new(server.clone(), config.settings.server(&server.name), self.store.clone(), observer)
    }

    /// Starts listing the servers whose catalogs are unknown, as `likely_caller` would see them.
    pub fn index_servers(&self, likely_caller: &Caller) -> Instant {
        let start = || {
            let caller = Caller { outbox: None, ..likely_caller.clone() };
            self.catalog().upstreams().for_each(|upstream| upstream.index(caller.clone()));
            (caller, Instant::now() + FIRST_START)
        };
        self.indexing.get_or_init(start).1
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// The part of the catalog that `caller` may use.
    pub fn view(&self, caller: &Caller) -> Arc<Catalog> {
        self.catalog.load().view(&caller.client)
    }

    /// The mode of a view's profile, or else the flag's, or else the config's.
    pub fn mode(&self, view: &Catalog) -> Mode {
        let flag = if let Purpose::Serve(mode) = self.purpose { mode } else { None };
        view.profile().and_then(|profile| profile.mode).or(flag).unwrap_or(view.settings.mode)
    }

    /// The catalog, once servers on their first start and announced changes have had their time.
    pub async fn settled(&self, caller: &Caller, part: Part) -> Arc<Catalog> {
        let (deadline, catalog) = (self.index_servers(caller), self.view(caller));
        let settle = async |upstream: &Arc<Upstream>| {
            let _ = timeout_at(deadline, upstream.wait_until(|status| status.tried)).await;
            let _ = timeout(RELIST_TIMEOUT, upstream.wait_until(|status| !status.is_refreshing(part))).await;
        };
        join_all(catalog.upstreams().map(settle)).await;
        self.view(caller)
    }

    /// Gives servers that listed nothing in an earlier run a moment to answer, or to say why not.
    pub async fn hear_second_tries(&self, caller: &Caller) {
        const TIMEOUT: Duration = Duration::from_secs(1);
        let deadline = self.index_servers(caller) - (FIRST_START - TIMEOUT);
        for upstream in self.view(caller).upstreams() {
            let heard = upstream.wait_until(|status| status.listing.is_some() || status.failing.is_some());
            let _ = timeout_at(deadline, heard).await;
        }
    }

    /// The catalog, once every server has answered or failed. With `afresh`, stored lists won't do.
    pub async fn complete(&self, afresh: bool) -> Arc<Catalog> {
        let (caller, catalog) = (&self.local, self.view(&self.local));
        let list = async |upstream: &Arc<Upstream>| {
            let status = upstream.status();
            if afresh || status.listing.is_none() {
                // A server that did not answer last time either is given less time.
                let time_limit =
                    if status.tried && status.listing.is_none() { 2 * FIRST_START } else { 5 * FIRST_START };
                let _ = timeout(time_limit, upstream.relist(caller)).await;
                upstream.mark_tried().await;
                let _ =
                    timeout(RELIST_TIMEOUT, upstream.wait_until(|status| !status.is_refreshing(Part::Rest)))
                        .await;
            }
        };
        join_all(catalog.upstreams().map(list)).await;
        self.view(caller)
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    pub fn broken_edit(&self) -> Option<String> {
        self.setup.try_lock()?.broken_edit.clone()
    }

    pub fn skipped_servers(&self) -> Vec<(String, crate::config::Skipped)> {
        self.setup.lock().config.skipped.clone()
    }

    /// Stops every server, and finishes pending writes.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        let catalog = self.catalog();
        tokio::join!(join_all(catalog.upstreams().map(|upstream| upstream.shut_down())), self.tasks.wait());
        self.journal.flush().await;
    }

    fn rebuild(&self, setup: &Setup) {
        let previous = self.catalog();
        let settings = setup.config.settings.clone();
        let changed = settings.hold_changed_tools.then(|| self.changed_among(&setup.sources));
        let is_held = |tool: &Arc<Definition>| match &changed {
            Some(Ok(changed)) => changed.iter().any(|changed| Arc::ptr_eq(&changed.definition, tool)),
            // Without the store, only what was let through before is known to be accepted.
            Some(Err(_)) => !previous
                .tools
                .iter()
                .any(|known| known.definition.name == tool.name && known.definition == *tool),
            None => false,
        };
        let catalog = Arc::new(Catalog::build(&setup.sources, settings, &previous, is_held));
        if catalog.has_every_listing() && self.purpose != Purpose::Command {
            catalog.unmatched_rules.iter().for_each(|rule| tracing::warn!("{rule}"));
        }
        self.semantic.load().set_catalog(catalog.clone());
        self.catalog.store(catalog);
        let _ = self.changes.send(Change::Catalog);
    }
}

fn start_semantic(config: &Config, store: &Arc<Store>, purpose: Purpose) -> Arc<Semantic> {
    let searches =
        matches!(purpose, Purpose::Serve(mode) if mode.unwrap_or(config.settings.mode) != Mode::All);
    let semantic =
        Semantic::start(&config.settings.embedding, store.clone(), searches, purpose != Purpose::Command);
    store::log_failure("read phrasings", store.phrasings().map(|written| semantic.set_phrasings(written)));
    semantic
}

impl Observer for Router {
    fn listing_changed(&self) {
        self.rebuild(&self.setup.lock());
    }

    fn list_announced(&self, method: &'static str) {
        let _ = self.changes.send(Change::Announced(method));
    }
}
