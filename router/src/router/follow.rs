//! Keeping up with what other processes write to the store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::Router;
use crate::store::{self, Update};

/// One read of an index, when nothing has changed.
pub const POLL: Duration = Duration::from_millis(250);
const POLL_ALONE: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

impl Router {
    pub(super) fn follow_store(self: &Arc<Self>) {
        let mut swept: Option<Instant> = None;
        self.every(POLL_ALONE, move |router| {
            router.catalog().upstreams().for_each(|upstream| upstream.save());
            if swept.is_none_or(|swept| swept.elapsed() > SWEEP_EVERY) {
                swept = Some(Instant::now());
                let oldest = store::now() - router.catalog().settings.audit_retention.0.as_millis() as i64;
                store::log_failure(
                    "sweep the store",
                    router.store.sweep().and_then(|()| router.store.forget_audit_before(oldest)),
                );
            }
        });
        self.every(if self.store.is_for_replicas() { POLL } else { POLL_ALONE }, |router| {
            store::log_failure("learn", router.learning.trail.exchange(&router.store));
            router.catch_up();
        });
    }

    /// Applies what has been written since the last time. Blocks.
    pub(super) fn catch_up(&self) {
        let mut seen = self.store_version.lock();
        let applied = self.store.updates_since(*seen).and_then(|(updates, version)| {
            self.apply_updates(&updates)?;
            *seen = version;
            Ok(())
        });
        store::log_failure("read the store's updates", applied);
    }

    fn apply_updates(&self, updates: &[Update]) -> Result<()> {
        let (catalog, mut taught, mut keys, mut stale) = (self.catalog(), Vec::new(), Vec::new(), false);
        for update in updates {
            match update {
                Update::Lessons(id) => taught.push((id.clone(), self.store.lessons_of(id)?)),
                // A desktop host's list is not changed by what another host does with its servers.
                Update::Catalog(key) => keys.extend(self.store.is_for_replicas().then_some(key)),
                Update::Accepted => stale |= catalog.settings.hold_changed_tools,
                Update::Phrasings => self.semantic.load().set_phrasings(self.store.phrasings()?),
            }
        }
        if !taught.is_empty() {
            let lessons = self.learning.revise(taught);
            self.semantic.load().set_lessons(lessons);
        }
        let mut listed = Vec::new();
        for upstream in
            catalog.upstreams().filter(|upstream| !keys.is_empty() && keys.contains(&&upstream.config.key()))
        {
            listed.extend(
                self.store
                    .catalog(&upstream.config.key())?
                    .and_then(|stored| stored.listing)
                    .map(|listing| (upstream, listing)),
            );
        }
        listed.into_iter().for_each(|(upstream, listing)| stale |= upstream.adopt_listing(listing));
        if stale {
            self.rebuild(&self.setup.lock());
        }
        Ok(())
    }
}
