//! Keeping the servers' listings and the store in step. All of it blocks.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use toolsift_config::{Purpose, ServerConfig, ServerSettings, Target};
use toolsift_store::{AuditEntry, Grant, Outcome, Update, log_failure};
use toolsift_upstream::{Observer, Status, Upstream};

use super::{Change, Servers};

impl Servers {
    pub(super) fn new_upstream(
        self: &Arc<Self>,
        entry: &Arc<ServerConfig>,
        settings: ServerSettings,
    ) -> Arc<Upstream> {
        let stored = self.shared.store.catalog(&self.stored_key(entry), &entry.secrets);
        let stored = stored.inspect_err(|error| tracing::warn!(%error, "stored catalog unreadable"));
        let status = stored.ok().flatten().map(|stored| Status::remembered(stored.listing, stored.age));
        let observer = Arc::<Self>::downgrade(self);
        Upstream::new(
            entry.clone(),
            settings,
            status.unwrap_or_default(),
            observer,
            self.shared.tasks.child(),
        )
    }

    /// The key under which a host's process has stored this entry, if the page lacks a variable that the host has.
    pub fn hosts_key(&self, entry: &ServerConfig) -> Option<String> {
        entry.unset_variable().filter(|_| self.shared.purpose == Purpose::Page)?;
        self.shared.store.noted_key(&entry.written).ok()?
    }

    /// The key that this process reads the entry's listing and health under.
    pub fn stored_key(&self, entry: &ServerConfig) -> String {
        self.hosts_key(entry).unwrap_or_else(|| entry.key())
    }

    fn note_key(&self, entry: &ServerConfig) {
        // A host that lacks the variable fails, and the page must show that too.
        if entry.transport.is_ok() || matches!(self.shared.purpose, Purpose::Serve(_)) {
            log_failure("note an entry's key", self.shared.store.note_key(&entry.written, &entry.key()));
        }
    }

    /// Stores the listings that changed while the store was down.
    pub fn save_listings(&self) {
        self.upstreams(&self.catalog()).iter().for_each(|upstream| self.save(upstream, false));
    }

    fn save(&self, upstream: &Upstream, changed: bool) {
        let (entry, own) =
            (&upstream.config, self.unsaved.lock().entry(upstream.name().into()).or_default().clone());
        let mut unsaved = own.lock();
        let Some(listing) = upstream.status().listing.filter(|_| changed || *unsaved) else { return };
        let noted = self.shared.store.accept_new(&entry.name, &entry.secrets, &listing.tools);
        let noted = self.shared.store.note_replaced(entry, &listing).and(noted);
        let saved = self.shared.store.save_catalog(&entry.key(), &listing, &entry.secrets).and(noted);
        let has_changed = |grant: &Grant| {
            let mut namesakes = listing.tools.iter().filter(|tool| tool.name == grant.tool);
            grant.server == entry.name && namesakes.any(|tool| tool.hash() != grant.definition)
        };
        let saved = self.shared.store.revoke_changed(&entry.identity, has_changed).and(saved);
        let saved = self.shared.store.revoke_changed(&entry.identity_in_any_folder, has_changed).and(saved);
        *unsaved = saved.is_err() && self.shared.store.since_outage().as_secs() == 0;
        log_failure("store a catalog", saved);
    }

    /// Takes in what other processes have written.
    pub fn apply_updates(&self, updates: &[Update]) -> Result<()> {
        let (catalog, mut listed) = (self.catalog(), Vec::new());
        // Only replicas and the page must agree. A desktop host's list does not follow another host's servers.
        if (self.shared.store.is_for_replicas() || self.shared.purpose == Purpose::Page)
            && updates.iter().any(|update| matches!(update, Update::Catalog(_)))
        {
            for upstream in self.upstreams(&catalog) {
                let key = self.stored_key(&upstream.config);
                if updates.contains(&Update::Catalog(key.clone())) {
                    let stored = self.shared.store.catalog(&key, &upstream.config.secrets)?;
                    listed.extend(stored.and_then(|stored| Some((upstream, stored.listing?))));
                }
            }
        }
        let mut stale = catalog.settings.hold_changed_tools && updates.contains(&Update::Accepted);
        listed.into_iter().for_each(|(upstream, listing)| stale |= upstream.adopt_listing(listing));
        if stale {
            self.rebuild(&self.setup.lock());
        }
        Ok(())
    }
}

impl Observer for Servers {
    fn tried(&self, upstream: &Upstream) {
        log_failure("note a start", self.shared.store.note_tried(&upstream.config.key()));
    }

    fn blocked(&self, upstream: &Upstream, target: &Target) {
        let (server, secrets) = (upstream.name().to_owned(), &upstream.config.secrets);
        let entry = AuditEntry {
            who: "sandbox".into(),
            arguments: serde_json::json!({"host": secrets.mask_distinctive(&target.to_string())}).to_string(),
            outcome: Outcome::Blocked,
            detail: secrets.mask_distinctive(&toolsift_sandbox::advice(&server, target)),
            name: server.clone(),
            server,
            ..AuditEntry::now()
        };
        tracing::warn!(server = entry.server, "{}", entry.detail);
        log_failure("note a blocked host", self.shared.store.record([&entry].into_iter()));
    }

    fn failed(&self, upstream: &Upstream, reason: &str, at: SystemTime) {
        self.note_key(&upstream.config);
        let at = at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        log_failure("note a failure", self.shared.store.note_failure(&upstream.config.key(), reason, at));
    }

    fn listed(&self, upstream: &Upstream, changed: bool) {
        self.note_key(&upstream.config);
        if !changed {
            // If it were saved again, two replicas whose copies differ would overwrite each other for ever.
            return log_failure("renew a catalog", self.shared.store.renew_catalog(&upstream.config.key()));
        }
        // Listings that come while a catalog is built share the next one.
        self.is_behind.store(true, Ordering::SeqCst);
        let setup = self.setup.lock();
        if self.is_behind.swap(false, Ordering::SeqCst) {
            self.rebuild(&setup);
        }
        drop(setup);
        self.save(upstream, true);
    }

    fn list_announced(&self, method: &'static str) {
        let _ = self.changes.send(Change::Announced(method));
    }
}
