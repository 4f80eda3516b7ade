//! Owns the upstream of each configured server, and rebuilds the catalog whenever a listing or the config
//! changes.

mod changed;
mod reload;
mod running;
mod sharing;
mod skills;
mod stored;
mod waiting;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use arc_swap::ArcSwap;
pub use changed::ChangedDefinition;
use futures::future::join_all;
use parking_lot::Mutex;
pub(crate) use sharing::SharedServers;
use tokio::{sync::broadcast, time::Instant};
use toolsift_config::{Config, Environment, Skipped};
use toolsift_protocol::{
    client::{Caller, Client},
    tool::Definition,
    wire::{Object, Payload},
};
use toolsift_skills::Library;
use toolsift_upstream::{InstanceLease, Unavailable, Upstream, UpstreamStatus};
pub use waiting::ListingNeed;

use crate::{
    catalog::{Catalog, Server, ServerSource, SkillRoute},
    shared::Shared,
};

/// The configured servers and the current catalog of their tools.
pub struct Servers {
    current: ArcSwap<Current>,
    /// The inputs of the next catalog. The lock is held during each build, so that catalogs are published in
    /// order.
    setup: Mutex<Setup>,
    /// A callback that receives each new catalog before the catalog is published to requests.
    on_catalog: Box<dyn Fn(Arc<Catalog>) + Send + Sync>,
    changes: broadcast::Sender<Change>,
    /// The first caller, and the time at which that caller arrived. Servers are listed in the background with
    /// the first caller's capabilities.
    first_caller: OnceLock<(Caller, Instant)>,
    /// For each server name, true if the server's latest listing has not reached the store yet. A flag stays
    /// locked while its server's listing is being stored.
    unsaved: Mutex<HashMap<String, Arc<Mutex<bool>>>>,
    /// True if a server has sent a new listing that is not in the catalog yet.
    needs_rebuild: AtomicBool,
    /// True once a search has waited for the stored listings to be checked against the servers. Only one
    /// search waits for that check.
    has_awaited_checks: AtomicBool,
    /// What this router has in common with the daemon's other routers. It is `None` outside the daemon.
    common: Option<Arc<SharedServers>>,
    shared: Shared,
}

/// The published catalog, with the upstreams and the config that it was built from. All are replaced together.
#[derive(Default)]
struct Current {
    catalog: Arc<Catalog>,
    upstreams: HashMap<String, Arc<Upstream>>,
    config: Config,
    library: Arc<Library>,
}

/// Everything that a catalog is built from.
#[derive(Default)]
struct Setup {
    config: Config,
    upstreams: Vec<Arc<Upstream>>,
    /// The servers that were read from a saved catalog file.
    saved: Vec<ServerSource>,
    /// The skills in the config's folders.
    library: Arc<Library>,
    /// The error that kept the latest edit of the config file from taking effect.
    broken_edit: Option<String>,
}

/// An event that [`Servers::changes`] broadcasts.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    /// A new catalog has been published.
    Catalog,
    /// A server sent the `list_changed` notification with this method name.
    Announced(&'static str),
}

/// The current state of one server in this process.
pub struct Health {
    pub server: Arc<Server>,
    pub running: bool,
    /// True if the server has been started and given time to answer, by this process or by an earlier
    /// process.
    pub tried: bool,
    /// True if the server has listed its tools to this process, so that the listing is not just a stored
    /// copy.
    pub fresh: bool,
    /// The reason why the server is failing, if it is failing.
    pub failure: Option<String>,
}

impl Servers {
    /// Builds the first catalog from the stored listings of the servers in `config`, plus the servers of a
    /// `saved` catalog. No server is started.
    pub(crate) fn new(
        config: Config,
        saved: Vec<ServerSource>,
        on_catalog: impl Fn(Arc<Catalog>) + Send + Sync + 'static,
        common: Option<Arc<SharedServers>>,
        shared: Shared,
    ) -> Arc<Self> {
        let servers = Arc::new(Self {
            current: ArcSwap::default(),
            setup: Mutex::new(Setup { saved, ..Setup::default() }),
            on_catalog: Box::new(on_catalog),
            changes: broadcast::Sender::new(64),
            first_caller: OnceLock::new(),
            unsaved: Mutex::default(),
            needs_rebuild: false.into(),
            has_awaited_checks: false.into(),
            common,
            shared,
        });
        servers.apply(config);
        servers
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.current.load().catalog.clone()
    }

    /// Returns the part of the current catalog that `caller` may use.
    pub fn view(&self, caller: &Caller) -> Arc<Catalog> {
        self.current.load().catalog.view(&caller.client)
    }

    /// Returns the upstream of `server`. Returns None if the server comes from a saved catalog, or if its
    /// config entry has since been edited or removed.
    pub fn upstream(&self, server: &Server) -> Option<Arc<Upstream>> {
        let entry = server.entry.as_ref()?;
        let upstream = self.current.load().upstreams.get(&server.name)?.clone();
        (Arc::ptr_eq(&upstream.config, entry) || upstream.config == *entry).then_some(upstream)
    }

    /// Returns a connection to `server` for `caller`, and starts the server if it is not running.
    pub async fn connect(&self, caller: &Caller, server: &Server) -> Result<InstanceLease, Unavailable> {
        match self.upstream(server) {
            Some(upstream) => upstream.connect(caller).await,
            None if server.entry.is_some() => Err(Unavailable::removed()),
            None => Err(Unavailable("it comes from a saved catalog, so nothing runs".into())),
        }
    }

    /// Returns a result that asks `caller` for its roots, if `server` needs the roots before a call. See
    /// [`Upstream::roots_question`].
    pub async fn roots_question(
        &self,
        caller: &Caller,
        server: &Server,
        params: &Object,
    ) -> Result<Option<Payload>, Unavailable> {
        match self.upstream(server).filter(|_| caller.declares_roots()) {
            Some(upstream) => Box::pin(upstream.roots_question(caller, params)).await,
            None => Ok(None),
        }
    }

    /// Returns the upstreams of the servers in `view`, in the config's order.
    fn upstreams(&self, view: &Catalog) -> Vec<Arc<Upstream>> {
        view.servers.iter().filter_map(|server| self.upstream(server)).collect()
    }

    /// Returns the state of each server in `view` that has an upstream.
    pub fn health(&self, view: &Catalog) -> Vec<Health> {
        let health = |server: &Arc<Server>| {
            let upstream = self.upstream(server)?;
            let running = upstream.is_running();
            let status @ UpstreamStatus { tried, fresh, .. } = upstream.status();
            Some(Health { server: server.clone(), running, tried, fresh, failure: status.failure() })
        };
        view.servers.iter().filter_map(health).collect()
    }

    /// Subscribes to new catalogs and to the servers' `list_changed` notifications.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    /// Returns the error that kept the latest config edit from taking effect. Returns None instead of waiting
    /// while a catalog is being built.
    pub fn reload_error(&self) -> Option<String> {
        self.setup.try_lock()?.broken_edit.clone()
    }

    pub fn config_path(&self) -> Option<PathBuf> {
        self.current.load().config.path.clone()
    }

    /// Returns the variables and the working folder of the window or command that this router serves.
    pub fn environment(&self) -> Arc<Environment> {
        self.current.load().config.environment.clone()
    }

    /// Returns the name of each config entry that is not used, with the reason.
    pub fn skipped(&self) -> Vec<(String, Skipped)> {
        self.current.load().config.skipped.clone()
    }

    /// Lets every failing server be started again at once, as a new process would.
    pub fn allow_restarts(&self) {
        for upstream in self.current.load().upstreams.values() {
            upstream.allow_restart();
        }
    }

    pub async fn roots_changed(&self, client: &Arc<Client>) {
        join_all(self.upstreams(&self.catalog()).iter().map(|upstream| upstream.roots_changed(client))).await;
    }

    pub fn client_left(&self, client: &Arc<Client>) {
        for upstream in self.current.load().upstreams.values() {
            upstream.client_left(client);
        }
    }

    /// Stops every server that no other router uses.
    pub async fn shut_down(&self) {
        let mut upstreams = self.upstreams(&self.catalog());
        upstreams.retain(|upstream| self.release(upstream));
        join_all(upstreams.iter().map(|upstream| upstream.shut_down())).await;
    }

    /// Builds a new catalog from `setup`, publishes the catalog, and notifies subscribers.
    fn rebuild(&self, setup: &Setup) {
        let store = &self.shared.store;
        let previous = self.catalog();
        let settings = setup.config.settings.clone();
        let sources = setup.sources();
        let changed = settings.hold_changed_tools.then(|| changed::find(&sources, store));
        let is_held = |tool: &Arc<Definition>| match &changed {
            Some(Ok(changed)) => changed.iter().any(|changed| Arc::ptr_eq(&changed.definition, tool)),
            // While the store is down, only the definitions in the previous catalog are known to be accepted.
            Some(Err(_)) => {
                let is_known_skill =
                    |route: SkillRoute| route.is_permitted && route.skill.definition == *tool;
                !previous.tools.iter().any(|old| old.definition.name == tool.name && old.definition == *tool)
                    && !previous.skill_routes().any(is_known_skill)
            }
            None => false,
        };
        let catalog =
            Arc::new(Catalog::build(&sources, &setup.library, settings, store.secrets(), &previous, is_held));
        if catalog.has_every_listing() && self.shared.is_serving() {
            for warning in &catalog.unmatched_rules {
                tracing::warn!("{warning}");
            }
        }
        (self.on_catalog)(catalog.clone());
        let upstreams = setup.upstreams.iter().map(|upstream| (upstream.name().to_owned(), upstream.clone()));
        let config = setup.config.clone();
        self.current.store(Arc::new(Current {
            catalog,
            upstreams: upstreams.collect(),
            config,
            library: setup.library.clone(),
        }));
        let _ = self.changes.send(Change::Catalog);
    }
}

impl Setup {
    fn sources(&self) -> Vec<ServerSource> {
        let source = |upstream: &Arc<Upstream>| ServerSource {
            name: upstream.name().to_owned(),
            entry: Some(upstream.config.clone()),
            listing: upstream.status().listing,
        };
        self.upstreams.iter().map(source).chain(self.saved.iter().cloned()).collect()
    }
}
