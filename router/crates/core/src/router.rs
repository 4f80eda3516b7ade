//! [`Router`] creates and holds the parts that the MCP server, the sidecar, the page and the commands all
//! use.

mod rates;
mod upkeep;

use std::{path::Path, sync::Arc, time::Duration};

use rates::Rates;
use toolsift_config::{Config, Mode, Purpose, Settings};
use toolsift_protocol::client::{Caller, Client, ClientKind};
use toolsift_store::{Store, log_failure};
use toolsift_util::{Gauges, Tasks};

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
    search::{Learning, Searcher},
    servers::Servers,
    shapes::Shapes,
    shared::Shared,
};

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
    shared: Shared,
}

impl Router {
    /// Creates a router for the servers in `config`, from their tool lists in the store. No server is started
    /// yet.
    pub fn new(config: Config, store: Arc<Store>, purpose: Purpose) -> Arc<Self> {
        // The version is read first, so that anything written to the store while the router loads is later
        // seen as an update.
        let version = store.version().unwrap_or(0);
        let router = Self::assemble(config, None, store, purpose);
        if purpose != Purpose::Command {
            router.servers.follow_config();
            upkeep::start(&router, version);
        }
        if let Purpose::Serve(_) = purpose {
            router.servers.report_running();
        }
        router
    }

    /// Creates a router for a catalog that was saved to a file. The router ignores learned usage, so its
    /// search results are repeatable.
    pub fn from_saved(
        path: &Path,
        settings: Arc<Settings>,
        store: Arc<Store>,
        purpose: Purpose,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Self::assemble(Config { settings, ..Config::default() }, Some(saved::read(path)?), store, purpose))
    }

    fn assemble(
        config: Config,
        saved: Option<Vec<ServerSource>>,
        store: Arc<Store>,
        purpose: Purpose,
    ) -> Arc<Self> {
        let shared =
            Shared { store: store.clone(), metrics: Arc::default(), tasks: Tasks::default(), purpose };
        let local = Client::new(ClientKind::Sole, None, config.profile.clone()).caller();
        let learning = if saved.is_none() { Learning::load(&store) } else { Learning::disabled() };
        let searcher = Searcher::new(&config.settings, config.path.as_deref(), learning, shared.clone());
        let searcher = Arc::new(searcher);
        let follower = searcher.clone();
        let on_catalog = move |catalog| follower.set_catalog(catalog);
        let servers = Servers::new(config, saved.unwrap_or_default(), on_catalog, shared.clone());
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
        limit.filter(|_| self.shared.purpose != Purpose::Command)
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

    /// Stops every server, and finishes pending writes.
    pub async fn shut_down(&self) {
        self.jobs.shut_down().await;
        tokio::join!(self.shared.tasks.shut_down(), self.servers.shut_down());
        self.runs.flush().await;
        self.calls.flush().await;
        if let Purpose::Serve(_) = self.shared.purpose {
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
