//! Replacing a server's listing.

use std::sync::Arc;

use toolsift_protocol::tool::Listing;

use super::{Part, Upstream};

impl Upstream {
    /// Makes one part of `listing` the server's, and waits until the observer has taken it in.
    pub(super) async fn publish(self: &Arc<Self>, listing: Listing, part: Part) {
        let upstream = self.clone();
        let work = move || {
            let changed = upstream.replace_listing(|current| part.merge(listing, current));
            upstream.observer.upgrade().iter().for_each(|observer| observer.listed(&upstream, changed));
        };
        let _ = tokio::task::spawn_blocking(work).await;
    }

    /// True if that is a change.
    fn replace_listing(&self, change: impl FnOnce(Listing) -> Listing) -> bool {
        self.status.send_if_modified(|status| {
            let listing = change(status.listing.as_deref().cloned().unwrap_or_default());
            let changed = status.listing.as_deref() != Some(&listing);
            if changed {
                listing.faults.values().for_each(|fault| tracing::warn!(server = self.name(), "{fault}"));
                status.listing = Some(Arc::new(listing));
            }
            changed
        })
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
        in_use.is_empty() && self.replace_listing(|_| listing)
    }
}
