//! The configured servers: their upstreams, and the catalog that their listings make.

mod changed;
mod reload;
mod running;
mod stored;
mod waiting;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use arc_swap::ArcSwap;
pub use changed::Changed;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::broadcast, time::Instant};
use toolsift_config::{Config, Purpose, Skipped};
use toolsift_protocol::{
    client::{Caller, Client},
    tool::Definition,
    wire::{Object, Payload},
};
use toolsift_upstream::{Lease, Status, Unavailable, Upstream};
pub use waiting::Need;

use crate::{
    catalog::{Catalog, Server, Source},
    shared::Shared,
};

pub struct Servers {
    current: ArcSwap<Current>,
    /// Held while a catalog is built, so that catalogs appear in order.
    setup: Mutex<Setup>,
    /// Gets each catalog before anyone else can see it.
    on_catalog: Box<dyn Fn(Arc<Catalog>) + Send + Sync>,
    changes: broadcast::Sender<Change>,
    /// The first caller, whose capabilities unknown servers are listed with, and when it came.
    first_caller: OnceLock<(Caller, Instant)>,
    /// For each server, whether its latest listing is not in the store yet. Locked while that is being stored.
    unsaved: Mutex<HashMap<String, Arc<Mutex<bool>>>>,
    /// Whether a listing has come that the catalog lacks.
    is_behind: AtomicBool,
    /// Whether a search has waited for the stored lists to be checked.
    has_awaited_checks: AtomicBool,
    shared: Shared,
}

/// A catalog and the upstreams that it was built from, which are replaced together.
#[derive(Default)]
struct Current {
    catalog: Arc<Catalog>,
    upstreams: HashMap<String, Arc<Upstream>>,
}

#[derive(Default)]
struct Setup {
    config: Config,
    upstreams: Vec<Arc<Upstream>>,
    saved: Vec<Source>,
    /// Why the config file's latest edit is not in force.
    broken_edit: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Catalog,
    /// A server sent this `list_changed` notification.
    Announced(&'static str),
}

/// How one server stands at this moment.
pub struct Health {
    pub server: Arc<Server>,
    pub running: bool,
    /// It has had its first chance to answer, in this run or an earlier one.
    pub tried: bool,
    /// It has listed its tools during this run.
    pub fresh: bool,
    pub failure: Option<String>,
}

impl Servers {
    /// The servers of `config`, as the store remembers them, and the `saved` ones. None is started yet.
    pub fn new(
        config: Config,
        saved: Vec<Source>,
        on_catalog: impl Fn(Arc<Catalog>) + Send + Sync + 'static,
        shared: Shared,
    ) -> Arc<Self> {
        let servers = Arc::new(Self {
            current: ArcSwap::default(),
            setup: Mutex::new(Setup { saved, ..Setup::default() }),
            on_catalog: Box::new(on_catalog),
            changes: broadcast::Sender::new(64),
            first_caller: OnceLock::new(),
            unsaved: Mutex::default(),
            is_behind: false.into(),
            has_awaited_checks: false.into(),
            shared,
        });
        servers.apply(config);
        servers
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.current.load().catalog.clone()
    }

    /// The part of the catalog that `caller` may use.
    pub fn view(&self, caller: &Caller) -> Arc<Catalog> {
        self.current.load().catalog.view(&caller.client)
    }

    /// None for a saved server, and for one whose entry has since been edited or removed.
    pub fn upstream(&self, server: &Server) -> Option<Arc<Upstream>> {
        let (current, entry) = (self.current.load(), server.entry.as_ref()?);
        let is_same =
            |upstream: &&Arc<Upstream>| Arc::ptr_eq(&upstream.config, entry) || upstream.config == *entry;
        current.upstreams.get(&server.name).filter(is_same).cloned()
    }

    /// Starts the server if it is not running.
    pub async fn connect(&self, caller: &Caller, server: &Server) -> Result<Lease, Unavailable> {
        match self.upstream(server) {
            Some(upstream) => upstream.connect(caller).await,
            None if server.entry.is_some() => Err(Unavailable::removed()),
            None => Err(Unavailable("it comes from a saved catalog, so nothing runs".into())),
        }
    }

    /// See [`Upstream::roots_question`].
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

    /// In the config's order.
    fn upstreams(&self, view: &Catalog) -> Vec<Arc<Upstream>> {
        view.servers.iter().filter_map(|server| self.upstream(server)).collect()
    }

    pub fn health(&self, view: &Catalog) -> Vec<Health> {
        let health = |server: &Arc<Server>| {
            let upstream = self.upstream(server)?;
            let (running, status) = (upstream.is_running(), upstream.status());
            let Status { tried, fresh, .. } = status;
            Some(Health { server: server.clone(), running, tried, fresh, failure: status.failure() })
        };
        view.servers.iter().filter_map(health).collect()
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    pub fn broken_edit(&self) -> Option<String> {
        self.setup.try_lock()?.broken_edit.clone()
    }

    pub fn config_path(&self) -> Option<PathBuf> {
        self.setup.lock().config.path.clone()
    }

    pub fn skipped(&self) -> Vec<(String, Skipped)> {
        self.setup.lock().config.skipped.clone()
    }

    pub async fn roots_changed(&self, client: &Arc<Client>) {
        join_all(self.upstreams(&self.catalog()).iter().map(|upstream| upstream.roots_changed(client))).await;
    }

    pub fn client_left(&self, client: &Arc<Client>) {
        self.current.load().upstreams.values().for_each(|upstream| upstream.client_left(client));
    }

    pub async fn shut_down(&self) {
        join_all(self.upstreams(&self.catalog()).iter().map(|upstream| upstream.shut_down())).await;
    }

    fn rebuild(&self, setup: &Setup) {
        let (previous, settings, sources) = (self.catalog(), setup.config.settings.clone(), setup.sources());
        let changed = settings.hold_changed_tools.then(|| changed::among(&sources, &self.shared.store));
        let was_let_through = |tool: &Arc<Definition>| {
            previous.tools.iter().any(|known| known.definition.name == tool.name && known.definition == *tool)
        };
        let is_held = |tool: &Arc<Definition>| match &changed {
            Some(Ok(changed)) => changed.iter().any(|changed| Arc::ptr_eq(&changed.definition, tool)),
            // Without the store, nothing else is known to have been accepted.
            Some(Err(_)) => !was_let_through(tool),
            None => false,
        };
        let catalog =
            Arc::new(Catalog::build(&sources, settings, self.shared.store.secrets(), &previous, is_held));
        if catalog.has_every_listing() && matches!(self.shared.purpose, Purpose::Serve(_)) {
            catalog.unmatched_rules.iter().for_each(|rule| tracing::warn!("{rule}"));
        }
        (self.on_catalog)(catalog.clone());
        let upstreams = setup.upstreams.iter().map(|upstream| (upstream.name().to_owned(), upstream.clone()));
        self.current.store(Arc::new(Current { catalog, upstreams: upstreams.collect() }));
        let _ = self.changes.send(Change::Catalog);
    }
}

impl Setup {
    fn sources(&self) -> Vec<Source> {
        let source = |upstream: &Arc<Upstream>| Source {
            name: upstream.name().to_owned(),
            entry: Some(upstream.config.clone()),
            listing: upstream.status().listing,
        };
        self.upstreams.iter().map(source).chain(self.saved.iter().cloned()).collect()
    }
}
