//! What the routers of one daemon have in common.

use std::{path::Path, sync::Arc};

use toolsift_config::Purpose;
use toolsift_store::Store;

use crate::{
    search::{Indexes, Learning},
    servers::SharedServers,
    shared::Shared,
};

/// The store's connections, the embedding model, the search indexes and the shared servers of one daemon. Each
/// router keeps this value alive, and dropping it stops whatever still runs.
pub struct Commons {
    pub(super) indexes: Arc<Indexes>,
    pub(super) servers: Arc<SharedServers>,
    pub(super) shared: Shared,
}

impl Commons {
    /// Creates the commons for the routers of the config at `config_path`. Blocks on the store.
    pub fn new(config_path: &Path, store: Arc<Store>) -> Arc<Self> {
        let learning = Learning::load(&store);
        let shared = Shared::new(store, Purpose::Serve(None));
        let indexes = Indexes::new(Some(config_path), learning, shared.clone());
        Arc::new(Self { indexes, servers: SharedServers::new(shared.tasks.clone()), shared })
    }
}

impl Drop for Commons {
    fn drop(&mut self) {
        self.shared.tasks.stop.cancel();
    }
}
