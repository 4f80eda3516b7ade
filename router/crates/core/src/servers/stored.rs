//! Saves the servers' listings and failures to the store, and loads what other processes have saved. The
//! functions here block on the store.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use parking_lot::Mutex;
use toolsift_config::{NetworkTarget, Purpose, ServerConfig};
use toolsift_store::{AuditEntry, AuditOutcome, Grant, Update, log_failure};
use toolsift_upstream::{Observer, Upstream, UpstreamStatus};

use super::{Change, Servers};

impl Servers {
    /// Returns the status that a new upstream for `entry` starts with, which has the server's stored listing if
    /// there is one.
    pub(super) fn stored_status(&self, entry: &ServerConfig) -> UpstreamStatus {
        let key = self.stored_key(entry);
        let stored = self.shared.store.catalog(&key, &entry.secrets);
        let stored = stored.inspect_err(|error| tracing::warn!(%error, "stored catalog unreadable"));
        let Some(stored) = stored.ok().flatten() else { return UpstreamStatus::default() };
        let mut status = UpstreamStatus::from_stored(stored.listing, stored.age);
        if let Some(common) = &self.common {
            status.listing = status.listing.map(|listing| common.intern(key, listing));
        }
        status
    }

    /// Returns the store key that a host's toolsift process uses for `entry`. Returns None unless this
    /// process serves the local page and lacks an environment variable that the entry needs.
    pub fn key_in_host_process(&self, entry: &ServerConfig) -> Option<String> {
        entry.unset_variable().filter(|_| self.shared.purpose == Purpose::Page)?;
        self.shared.store.expanded_key(&entry.unexpanded_hash).ok()?
    }

    /// Returns the key under which this process reads the entry's listing and health from the store.
    pub fn stored_key(&self, entry: &ServerConfig) -> String {
        self.key_in_host_process(entry).unwrap_or_else(|| entry.catalog_key())
    }

    /// Stores the key that `entry` has in this process, so that the local page can find the entry's data
    /// without having the host's environment variables.
    fn note_key(&self, entry: &ServerConfig) {
        // A host's process stores its key even when a variable is missing, so that the page shows the
        // failure.
        if entry.transport.is_ok() || self.shared.is_serving() {
            log_failure(
                "note an entry's key",
                self.shared.store.save_expanded_key(&entry.unexpanded_hash, &entry.catalog_key()),
            );
        }
    }

    /// Stores the listings that could not be saved while the store was down.
    pub fn save_listings(&self) {
        for upstream in self.upstreams(&self.catalog()) {
            let flag = self.unsaved_flag(&upstream);
            let mut is_unsaved = flag.lock();
            if *is_unsaved {
                self.save_listing(&upstream, &mut is_unsaved);
            }
        }
    }

    fn unsaved_flag(&self, upstream: &Upstream) -> Arc<Mutex<bool>> {
        self.unsaved.lock().entry(upstream.name().into()).or_default().clone()
    }

    /// Stores the upstream's listing, and revokes the standing approvals of tools that have changed. Sets
    /// `is_unsaved` to true if the save must be retried because the store is down.
    fn save_listing(&self, upstream: &Upstream, is_unsaved: &mut bool) {
        let store = &self.shared.store;
        let entry = &upstream.config;
        let Some(listing) = upstream.status().listing else { return };
        let has_changed = |grant: &Grant| {
            let mut same_name = listing.tools.iter().filter(|tool| tool.name == grant.tool);
            grant.server == entry.name && same_name.any(|tool| tool.hash() != grant.definition)
        };
        // Each write is attempted even if an earlier write has failed.
        let mut saved =
            store.accept_new(&entry.name, &entry.secrets, &Vec::from_iter(listing.reviewed().cloned()));
        saved = store.save_replaced(entry, &listing).and(saved);
        saved = store.save_catalog(&entry.catalog_key(), &listing, &entry.secrets).and(saved);
        saved =
            store.revoke_changed(&[&entry.identity, &entry.identity_in_any_folder], has_changed).and(saved);
        *is_unsaved = saved.is_err() && store.since_outage().as_secs() == 0;
        log_failure("store a catalog", saved);
    }

    pub(super) fn rebuild_for_new_listing(&self) {
        // All listings that arrive while a catalog is being built are covered by a single further rebuild.
        self.needs_rebuild.store(true, Ordering::SeqCst);
        let setup = self.setup.lock();
        if self.needs_rebuild.swap(false, Ordering::SeqCst) {
            self.rebuild(&setup);
        }
    }

    pub(super) fn store_new_listing(&self, upstream: &Upstream) {
        self.note_key(&upstream.config);
        self.save_listing(upstream, &mut self.unsaved_flag(upstream).lock());
    }

    /// Rebuilds the catalog if other processes have stored new listings or accepted changed tools.
    pub fn apply_updates(&self, updates: &[Update]) -> Result<()> {
        let catalog = self.catalog();
        let mut listings = Vec::new();
        // A window does not adopt listings, because one host's tool list must not change because of another
        // host's servers.
        let adopts_listings = self.shared.store.is_for_replicas() || !self.shared.is_serving();
        if adopts_listings && updates.iter().any(|update| matches!(update, Update::Catalog(_))) {
            for upstream in self.upstreams(&catalog) {
                let key = self.stored_key(&upstream.config);
                if updates.contains(&Update::Catalog(key.clone())) {
                    let stored = self.shared.store.catalog(&key, &upstream.config.secrets)?;
                    listings.extend(stored.and_then(|stored| Some((upstream, stored.listing?))));
                }
            }
        }
        let mut is_stale = catalog.settings.hold_changed_tools && updates.contains(&Update::Accepted);
        for (upstream, listing) in listings {
            if upstream.adopt_listing(listing) {
                is_stale = true;
                for sharer in self.sharers(&upstream) {
                    sharer.rebuild_for_new_listing();
                }
            }
        }
        if is_stale {
            self.rebuild(&self.setup.lock());
        }
        Ok(())
    }
}

impl Observer for Servers {
    fn tried(&self, upstream: &Upstream) {
        log_failure("note a start", self.shared.store.mark_tried(&upstream.config.catalog_key()));
    }

    fn blocked(&self, upstream: &Upstream, target: &NetworkTarget) {
        let secrets = &upstream.config.secrets;
        let entry = AuditEntry {
            who: "sandbox".into(),
            arguments: serde_json::json!({"host": secrets.mask_distinctive(&target.to_string())}).to_string(),
            outcome: AuditOutcome::Blocked,
            detail: secrets.mask_distinctive(&toolsift_sandbox::advice_on_blocked(upstream.name(), target)),
            name: upstream.name().to_owned(),
            server: upstream.name().to_owned(),
            ..AuditEntry::now()
        };
        tracing::warn!(server = entry.server, "{}", entry.detail);
        log_failure("note a blocked host", self.shared.store.record([&entry].into_iter()));
    }

    fn failed(&self, upstream: &Upstream, reason: &str, at: SystemTime) {
        self.note_key(&upstream.config);
        let at = at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        log_failure(
            "note a failure",
            self.shared.store.save_failure(&upstream.config.catalog_key(), reason, at),
        );
    }

    fn listing_confirmed(&self, upstream: &Upstream) {
        self.note_key(&upstream.config);
        // An unchanged listing is not saved again, or two replicas with different listings would overwrite
        // each other forever.
        log_failure("renew a catalog", self.shared.store.renew_catalog(&upstream.config.catalog_key()));
    }

    fn listing_changed(&self, upstream: &Upstream) {
        self.rebuild_for_new_listing();
        self.store_new_listing(upstream);
    }

    fn list_announced(&self, method: &'static str) {
        let _ = self.changes.send(Change::Announced(method));
    }
}
