//! A client's *own tools*, which toolsift ranks together with the servers' tools, and never runs.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::tool::{Definition, Listing};

/// One list of own tools. Requests share a list only if they send the same tools under the same access token.
pub struct OwnTools {
    pub id: u64,
    /// The name of the access token that sent the list.
    pub token: Option<String>,
    pub listing: Arc<Listing>,
}

impl OwnTools {
    pub fn new(token: Option<String>, tools: Vec<Arc<Definition>>) -> Arc<Self> {
        let listing = Arc::new(Listing { tools: tools.into(), ..Listing::default() });
        Arc::new(Self { id: super::next_id(), token, listing })
    }
}

/// A cache with one value for each list of own tools. A value is dropped at the first look-up after its list
/// has been, so whoever keeps the lists also limits this cache.
pub struct PerOwnTools<T>(Mutex<Vec<(Weak<OwnTools>, T)>>);

impl<T> Default for PerOwnTools<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> PerOwnTools<T> {
    /// Drops the values whose lists have been dropped.
    pub fn prune(&self) {
        self.0.lock().retain(|(list, _)| list.strong_count() > 0);
    }

    /// Returns the value for `own`. If there is none that `is_current` accepts, `make` creates it.
    pub fn get(&self, own: &Arc<OwnTools>, is_current: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> T {
        let own = Arc::downgrade(own);
        let mut entries = self.0.lock();
        entries.retain(|(list, value)| list.strong_count() > 0 && (!list.ptr_eq(&own) || is_current(value)));
        if let Some((_, value)) = entries.iter().find(|(list, _)| list.ptr_eq(&own)) {
            return value.clone();
        }
        let value = make();
        entries.push((own, value.clone()));
        value
    }
}
