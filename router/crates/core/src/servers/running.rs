//! Telling the store which servers this process runs, for the page.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use toolsift_store::{RUNNING_LIFE, StoredHealth, log_failure};

use super::Servers;
use crate::catalog::Catalog;

const POLL: Duration = Duration::from_secs(1);

impl Servers {
    pub fn report_running(self: &Arc<Self>) {
        let (mut reported, mut at) = (Vec::new(), Instant::now());
        self.shared.tasks.every(POLL, self, move |servers| {
            let mut running = servers.upstreams(&servers.catalog());
            running.retain(|upstream| upstream.is_running());
            let entries: Vec<_> = running.iter().map(|upstream| upstream.config.clone()).collect();
            if entries != reported || (!entries.is_empty() && at.elapsed() > RUNNING_LIFE / 3) {
                let keys: Vec<_> = entries.iter().map(|entry| entry.key()).collect();
                log_failure("note what runs", servers.shared.store.note_running(&keys));
                (reported, at) = (entries, Instant::now());
            }
        });
    }

    /// How each server of the catalog fares in all processes, in order. Blocks.
    pub fn stored_health(&self, catalog: &Catalog) -> Result<Vec<StoredHealth>> {
        let all = self.shared.store.health()?;
        let entries = catalog.servers.iter().map(|server| server.entry.as_ref());
        Ok(entries
            .map(|entry| {
                entry.and_then(|entry| all.get(&self.stored_key(entry))).cloned().unwrap_or_default()
            })
            .collect())
    }
}
