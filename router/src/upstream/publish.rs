//! Replacing a server's listing.

use std::sync::Arc;

use super::Upstream;
use crate::tool::Listing;

impl Upstream {
    /// Makes `listing` the server's, and waits until the observer has taken it in.
    pub(super) async fn publish(self: &Arc<Self>, listing: Listing) {
        let upstream = self.clone();
        let work = move || {
            let changed = upstream.replace_listing(listing);
            upstream.observer.upgrade().iter().for_each(|observer| observer.listed(&upstream, changed));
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
