//! Lets the daemon's routers share the servers whose settings allow that, and the memory of equal listings.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::SystemTime,
};

use parking_lot::Mutex;
use toolsift_config::{Instances, NetworkTarget, ServerConfig, ServerSettings, Transport};
use toolsift_protocol::tool::Listing;
use toolsift_upstream::{Observer, Sharing, Upstream};
use toolsift_util::Tasks;

use super::Servers;

/// The upstreams and listings that the routers of one daemon have in common.
pub struct SharedServers {
    upstreams: Mutex<Vec<(Arc<Upstream>, Arc<Users>)>>,
    /// The listing that a router last loaded for each catalog key.
    listings: Mutex<HashMap<String, Weak<Listing>>>,
    tasks: Tasks,
}

/// The routers that use one shared upstream, oldest first.
#[derive(Default)]
struct Users(Mutex<Vec<Weak<Servers>>>);

impl SharedServers {
    pub fn new(tasks: Tasks) -> Arc<Self> {
        Arc::new(Self { upstreams: Mutex::default(), listings: Mutex::default(), tasks })
    }

    /// Returns another router's copy of `listing` if there is one, and otherwise `listing` itself.
    pub(super) fn intern(&self, catalog_key: String, listing: Arc<Listing>) -> Arc<Listing> {
        let mut listings = self.listings.lock();
        if let Some(known) =
            listings.get(&catalog_key).and_then(Weak::upgrade).filter(|known| *known == listing)
        {
            return known;
        }
        listings.retain(|_, known| known.strong_count() > 0);
        listings.insert(catalog_key, Arc::downgrade(&listing));
        listing
    }
}

impl Servers {
    /// Returns the upstream for `entry`, without starting its server. In the daemon, that is another router's
    /// upstream if the server may be shared and would start alike. Pass the upstream to [`Self::release`] later.
    pub(super) fn acquire(
        self: &Arc<Self>,
        entry: &Arc<ServerConfig>,
        settings: ServerSettings,
    ) -> Arc<Upstream> {
        let status = self.stored_status(entry);
        let may_share = settings.instances == Some(Instances::Shared) && entry.transport.is_ok();
        let Some(common) = self.common.as_ref().filter(|_| may_share) else {
            let observer = Arc::<Self>::downgrade(self);
            let tasks = self.shared.tasks.child();
            return Upstream::new(entry.clone(), settings, Sharing::Private, status, observer, tasks);
        };
        let mut upstreams = common.upstreams.lock();
        let is_alike = |other: &Upstream| {
            other.config.starts_like(entry) && other.settings.has_same_lifecycle(&settings)
        };
        let position = upstreams.iter().position(|(other, _)| is_alike(other)).unwrap_or_else(|| {
            let users = Arc::<Users>::default();
            let observer = Arc::<Users>::downgrade(&users);
            let tasks = common.tasks.child();
            let settings = settings.clone();
            let upstream = Upstream::new(
                for_any_window(entry),
                settings,
                Sharing::AmongWindows,
                status,
                observer,
                tasks,
            );
            upstreams.push((upstream, users));
            upstreams.len() - 1
        });
        let (upstream, users) = &upstreams[position];
        users.0.lock().push(Arc::downgrade(self));
        upstream.allow_restart();
        upstream.clone()
    }

    /// Ends this router's use of `upstream`. Returns true if no router uses the upstream any more, so that it
    /// must be shut down.
    pub(super) fn release(&self, upstream: &Arc<Upstream>) -> bool {
        let Some(common) = &self.common else { return true };
        let mut upstreams = common.upstreams.lock();
        let Some(position) = upstreams.iter().position(|(other, _)| Arc::ptr_eq(other, upstream)) else {
            return true;
        };
        let mut users = upstreams[position].1.0.lock();
        users.retain(|user| user.strong_count() > 0 && !std::ptr::eq(user.as_ptr(), self));
        let is_unused = users.is_empty();
        drop(users);
        if is_unused {
            upstreams.swap_remove(position);
        }
        is_unused
    }

    /// Returns the routers that share `upstream`, oldest first. A private upstream has none.
    pub(super) fn sharers(&self, upstream: &Arc<Upstream>) -> Vec<Arc<Self>> {
        let Some(common) = &self.common else { return Vec::new() };
        let upstreams = common.upstreams.lock();
        let shared = upstreams.iter().find(|(other, _)| Arc::ptr_eq(other, upstream));
        shared.map(|(_, users)| users.all()).unwrap_or_default()
    }
}

/// Returns `entry` without the variables that belong to one window alone.
fn for_any_window(entry: &ServerConfig) -> Arc<ServerConfig> {
    let mut entry = entry.clone();
    if let Ok(Transport::Stdio(child)) = &mut entry.transport {
        child.inherited.remove_incidental();
    }
    entry.into()
}

impl Users {
    fn all(&self) -> Vec<Arc<Servers>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn notify_first(&self, notify: impl FnOnce(&Servers)) {
        if let Some(first) = self.all().first() {
            notify(first);
        }
    }
}

/// Passes a change of the listing to every router. One router is enough to record any other event in the store.
impl Observer for Users {
    fn tried(&self, upstream: &Upstream) {
        self.notify_first(|user| user.tried(upstream));
    }

    fn blocked(&self, upstream: &Upstream, target: &NetworkTarget) {
        self.notify_first(|user| user.blocked(upstream, target));
    }

    fn failed(&self, upstream: &Upstream, reason: &str, at: SystemTime) {
        self.notify_first(|user| user.failed(upstream, reason, at));
    }

    fn listing_confirmed(&self, upstream: &Upstream) {
        self.notify_first(|user| user.listing_confirmed(upstream));
    }

    fn listing_changed(&self, upstream: &Upstream) {
        for user in self.all() {
            user.rebuild_for_new_listing();
        }
        self.notify_first(|user| user.store_new_listing(upstream));
    }

    fn list_announced(&self, method: &'static str) {
        for user in self.all() {
            user.list_announced(method);
        }
    }
}
