//! [`Router`] creates and holds the parts that the MCP server, the sidecar, the page and the commands all
//! use.

mod commons;
mod rates;
mod upkeep;

use std::{path::Path, sync::Arc, time::Duration};

pub use commons::Commons;
use parking_lot::Mutex;
use rates::Rates;
use toolsift_config::{Config, IndexKind, Mode, Purpose, Settings};
use toolsift_protocol::client::{Caller, Client, ClientKind};
use toolsift_store::{Store, log_failure};
use toolsift_util::Gauges;

use crate::{
    approvals::Approvals,
    call::Calls,
    catalog::{Catalog, ServerSource, saved},
    history::AuditHistory,
    jobs::Jobs,
    passthrough::Passthrough,
    results::{LongResults, PageLimit},
    runs::Runs,
    script::Scripts,
    search::{Indexes, Learning, Searcher},
    servers::Servers,
    shapes::Shapes,
    shared::Shared,
};

/// Whether a router's ranking uses the marks and the learned queries in the store, and adds to them.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Learned,
    Ignored,
}

/// All the parts of a running toolsift. Each part keeps its fields private, and is used through its methods.
pub struct Router {
    pub servers: Arc<Servers>,
    pub searcher: Arc<Searcher>,
    pub approvals: Arc<Approvals>,
    pub calls: Calls,
    pub passthrough: Passthrough,
    pub history: AuditHistory,
    pub jobs: Jobs,
    pub(crate) results: LongResults,
    pub(crate) scripts: Scripts,
    pub(crate) shapes: Arc<Shapes>,
    pub rates: Rates,
    /// The caller that stands for the command line, or for a program that embeds the router. It cannot answer
    /// questions such as approval forms.
    pub local: Caller,
    runs: Arc<Runs>,
    /// The version of the last update in the store that this router reflects.
    seen_version: Mutex<i64>,
    _commons: Option<Arc<Commons>>,
    shared: Shared,
}

impl Router {
    /// Creates a router for the servers in `config`, from their tool lists in the store. No server is started
    /// yet.
    pub fn new(config: Config, store: Arc<Store>, purpose: Purpose) -> Arc<Self> {
        Self::assemble(config, Vec::new(), Usage::Learned, None, Shared::new(store, purpose)).start()
    }

    /// Creates a router for `toolsift eval`, which ranks the `saved` servers if there are any, and else those of `config`.
    pub fn for_evaluation(
        mut config: Config,
        saved: Option<Vec<ServerSource>>,
        usage: Usage,
        store: Arc<Store>,
    ) -> Arc<Self> {
        if saved.is_some() {
            config.servers.clear();
            config.skipped.clear();
        }
        // Otherwise the figures would depend on whether another process has cached an approximate graph.
        if config.settings.index == IndexKind::Auto {
            Arc::make_mut(&mut config.settings).index = IndexKind::Exact;
        }
        Self::assemble(config, saved.unwrap_or_default(), usage, None, Shared::new(store, Purpose::Command))
    }

    /// Like [`Self::new`], but creates one of the daemon's routers, which have their `commons` in common.
    pub fn in_daemon(config: Config, commons: Arc<Commons>, purpose: Purpose) -> Arc<Self> {
        let metrics = commons.shared.metrics.clone();
        let shared = Shared { metrics, ..Shared::new(commons.shared.store.new_handle(), purpose) };
        Self::assemble(config, Vec::new(), Usage::Learned, Some(commons), shared).start()
    }

    /// Starts the background tasks that the router's purpose needs.
    fn start(self: Arc<Self>) -> Arc<Self> {
        let purpose = self.shared.purpose;
        // Each command of a shell session brings the config with it.
        if !purpose.is_for_commands() {
            self.servers.follow_config();
        }
        if purpose != Purpose::Command {
            upkeep::start(&self);
            self.servers.follow_skills();
        }
        if self.reports_running() {
            self.servers.report_running();
        }
        self
    }

    fn reports_running(&self) -> bool {
        matches!(self.shared.purpose, Purpose::Serve(_) | Purpose::Shell)
    }

    /// Creates a router for a catalog that was saved to a file. The router ignores learned usage, so its
    /// search results are repeatable.
    pub fn from_saved(
        path: &Path,
        settings: Arc<Settings>,
        store: Arc<Store>,
        purpose: Purpose,
    ) -> anyhow::Result<Arc<Self>> {
        let config = Config { settings, ..Config::default() };
        Ok(Self::assemble(config, saved::read(path)?, Usage::Ignored, None, Shared::new(store, purpose)))
    }

    fn assemble(
        config: Config,
        saved: Vec<ServerSource>,
        usage: Usage,
        commons: Option<Arc<Commons>>,
        shared: Shared,
    ) -> Arc<Self> {
        let store = shared.store.clone();
        // The version is read first, so that anything written to the store while the router loads is later
        // seen as an update.
        let seen_version = store.version().unwrap_or(0).into();
        let local = Client::new(ClientKind::Sole, None, config.profile.clone()).caller();
        let indexes = commons.as_ref().map(|commons| commons.indexes.clone()).unwrap_or_else(|| {
            let learning =
                if usage == Usage::Learned { Learning::load(&store) } else { Learning::disabled() };
            Indexes::new(config.path.as_deref(), learning, shared.clone())
        });
        let searcher = Arc::new(Searcher::new(&config.settings, indexes, shared.clone()));
        let follower = searcher.clone();
        let on_catalog = move |catalog| follower.set_catalog(catalog);
        let common = commons.as_ref().map(|commons| commons.servers.clone());
        let servers = Servers::new(config, saved, on_catalog, common, shared.clone());
        let runs = Runs::new(shared.clone());
        let approvals = Arc::new(Approvals::new(servers.clone(), runs.clone(), shared.clone()));
        let shapes = Arc::new(Shapes::new(shared.clone()));
        let calls = Calls::new(
            servers.clone(),
            approvals.clone(),
            searcher.clone(),
            shapes.clone(),
            runs.clone(),
            shared.clone(),
        );
        Arc::new(Self {
            passthrough: Passthrough::new(servers.clone()),
            history: AuditHistory(store.clone()),
            jobs: Jobs::new(runs.clone(), &shared),
            results: LongResults(store.clone()),
            scripts: Scripts::new(runs.clone()),
            rates: Rates::new(store),
            servers,
            searcher,
            approvals,
            calls,
            shapes,
            local,
            runs,
            seen_version,
            _commons: commons,
            shared,
        })
    }

    /// Returns the mode in which tools are listed for `view`. The view's profile takes priority, then the
    /// command-line flag, then the config.
    pub fn mode(&self, view: &Catalog) -> Mode {
        let flag = if let Purpose::Serve(mode) = self.shared.purpose { mode } else { None };
        view.profile().and_then(|profile| profile.mode).or(flag).unwrap_or(view.settings.mode)
    }

    /// Returns how long a request waits for its call before it gets a handle, or `None` if it waits until the
    /// call ends.
    pub(crate) fn call_wait(&self) -> Option<Duration> {
        self.approvals.call_wait()
    }

    /// Returns the size above which `caller`'s results are paged. A command has no limit, because it prints
    /// whole results.
    pub(crate) fn result_limit(&self, caller: &Caller) -> Option<PageLimit> {
        let limit = PageLimit::new(&self.servers.catalog().settings, caller.result_handling());
        limit.filter(|_| !self.shared.purpose.is_for_commands())
    }

    /// Returns the local caller's catalog once every server has listed its tools. See
    /// [`Servers::fully_listed`].
    pub async fn fully_listed(&self) -> Arc<Catalog> {
        self.servers.fully_listed(&self.local).await
    }

    /// Checks that the store works. See [`Store::check`].
    pub async fn check_store(&self) -> anyhow::Result<()> {
        self.shared.store.run(Store::check).await
    }

    /// Returns the metrics in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let catalog = self.servers.catalog();
        let health = self.servers.health(&catalog);
        let server_states = health.iter().map(|health| {
            let idle_state = if health.failure.is_some() { "failing" } else { "stopped" };
            (health.server.name.as_str(), if health.running { "running" } else { idle_state })
        });
        self.shared.metrics.encode(Gauges {
            tools: catalog.tools.len(),
            store_is_up: !self.shared.store.is_down(),
            server_states: server_states.collect(),
        })
    }

    /// Applies what other processes have changed in the store since the last call. Blocks on the store.
    pub fn apply_updates(&self) {
        let mut seen = self.seen_version.lock();
        let applied = self.shared.store.updates_since(*seen).and_then(|(updates, version)| {
            self.searcher.apply_updates(&updates)?;
            self.servers.apply_updates(&updates).map(|()| *seen = version)
        });
        log_failure("read the store's updates", applied);
    }

    /// Waits until the runs and the audit entries of all calls that have ended are in the store.
    pub async fn flush(&self) {
        self.runs.flush().await;
        self.calls.flush().await;
    }

    /// Stops every server, and finishes pending writes.
    pub async fn shut_down(&self) {
        self.jobs.shut_down().await;
        self.servers.client_left(&self.local.client);
        tokio::join!(self.shared.tasks.shut_down(), self.servers.shut_down());
        self.flush().await;
        if self.reports_running() {
            log_failure("note what runs", self.shared.store.run(|store| store.save_running(&[])).await);
        }
        // A user who only runs commands has no serving process that would delete expired rows, so each
        // command does.
        if self.shared.purpose == Purpose::Command {
            let retention = self.servers.catalog().settings.audit_retention.0;
            let sweep = move |store: &Store| {
                if upkeep::forget_expired(store, retention)? > 0 { store.reclaim() } else { Ok(()) }
            };
            log_failure("sweep the store", self.shared.store.run(sweep).await);
        }
        log_failure("note the use of vectors", self.shared.store.run(Store::renew_vectors).await);
    }
}

/// Dropping the router stops its background tasks and its servers, without waiting for them.
impl Drop for Router {
    fn drop(&mut self) {
        self.shared.tasks.stop.cancel();
    }
}
