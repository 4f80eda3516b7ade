//! Keeping a server's listing and its stored catalog in step.

use std::sync::Arc;

use super::Upstream;
use crate::{store::log_failure, tool::Listing};

impl Upstream {
    /// Makes `listing` the server's catalog, for the observer and in the store.
    pub(super) async fn publish(self: &Arc<Self>, listing: Listing) {
        let upstream = self.clone();
        let work = move || {
            if !upstream.replace_listing(listing) {
                // Saving it again would undo, and be undone by, a replica whose copy of the server differs.
                return log_failure("renew a catalog", upstream.store.renew_catalog(&upstream.config.key()));
            }
            upstream.observer.upgrade().iter().for_each(|observer| observer.listing_changed());
            *upstream.unsaved.lock() = true;
            upstream.save();
        };
        let _ = tokio::task::spawn_blocking(work).await;
    }

    /// True if that is a change.
    fn replace_listing(&self, listing: Listing) -> bool {
        let changed = self.status().listing.is_none_or(|old| *old != listing);
        if changed {
            listing.faults.values().for_each(|fault| tracing::warn!(server = self.name(), "{fault}"));
            self.status.send_modify(|status| status.listing = Some(Arc::new(listing)));
        }
        changed
    }

    /// Stores the listing if it has changed, or if the store was down when it did. Blocks.
    pub fn save(&self) {
        let (mut unsaved, secrets) = (self.unsaved.lock(), &self.config.secrets);
        let Some(listing) = self.status.borrow().listing.clone().filter(|_| *unsaved) else { return };
        let noted = self.store.accept_new(self.name(), secrets, &listing.tools);
        let saved = self.store.save_catalog(&self.config.key(), &listing, secrets).and(noted);
        *unsaved = saved.is_err() && self.store.since_outage().as_secs() == 0;
        log_failure("store a catalog", saved);
    }

    /// Takes the listing that another replica got. A copy of the server that is in use here is
    /// asked instead, since calls go to it. True if the listing has changed.
    pub fn adopt_listing(&self, listing: Listing) -> bool {
        let mut in_use = self.pool.lock().instances.clone();
        in_use.retain(|instance| {
            let activity = instance.activity.lock();
            activity.served && !activity.closing
        });
        in_use.iter().for_each(|instance| instance.list_again(self));
        in_use.is_empty() && self.replace_listing(listing)
    }
}
