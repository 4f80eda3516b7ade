//! Records in the store which servers this process is running, so that the local page can show them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use toolsift_store::{RUNNING_TTL, StoredHealth, log_failure};
use toolsift_upstream::Upstream;

use super::Servers;
use crate::catalog::{Catalog, Server};

/// How often this process checks which of its servers are running.
const POLL: Duration = Duration::from_secs(1);

impl Servers {
    /// Returns the upstreams that have a running instance.
    pub fn running(&self) -> Vec<Arc<Upstream>> {
        self.upstreams(&self.catalog()).into_iter().filter(|upstream| upstream.is_running()).collect()
    }

    /// Starts a background task that stores the set of running servers whenever the set changes, and again
    /// before the stored set expires.
    pub fn report_running(self: &Arc<Self>) {
        let mut reported = Vec::new();
        let mut reported_at = Instant::now();
        self.shared.tasks.every(POLL, self, move |servers| {
            // A shared server runs once, so only the first of its routers reports it.
            let is_own = |upstream: &_| {
                servers.sharers(upstream).first().is_none_or(|first| Arc::ptr_eq(first, servers))
            };
            let running = servers.running().into_iter().filter(is_own);
            let entries: Vec<_> = running.map(|upstream| upstream.config.clone()).collect();
            if entries != reported || (!entries.is_empty() && reported_at.elapsed() > RUNNING_TTL / 3) {
                let keys: Vec<_> = entries.iter().map(|entry| entry.catalog_key()).collect();
                log_failure("note what runs", servers.shared.store.save_running(&keys));
                reported = entries;
                reported_at = Instant::now();
            }
        });
    }

    /// Returns the health of each server of `catalog` across all processes, in the catalog's order. Blocks on
    /// the store.
    pub fn stored_health(&self, catalog: &Catalog) -> Result<Vec<StoredHealth>> {
        let all = self.shared.store.health()?;
        let health = |server: &Server| all.get(&self.stored_key(server.entry.as_ref()?)).cloned();
        Ok(catalog.servers.iter().map(|server| health(server).unwrap_or_default()).collect())
    }
}
