//! Caches a value that is slow to compute from a large catalog. The value is computed in the background, so
//! that no screen waits for it.

use std::sync::Arc;

use parking_lot::Mutex;
use toolsift_core::{catalog::Catalog, router::Router};

/// A value, with the generation of the catalog that it was computed from.
type Computed<T> = (u64, Arc<T>);

pub struct CatalogCache<T> {
    latest: Arc<Mutex<Option<Computed<T>>>>,
    /// Locked while a value is computed, so that only one is computed at a time.
    computing: Arc<tokio::sync::Mutex<()>>,
}

impl<T> Default for CatalogCache<T> {
    fn default() -> Self {
        Self { latest: Arc::default(), computing: Arc::default() }
    }
}

impl<T: Send + Sync + 'static> CatalogCache<T> {
    /// Returns the latest value, or `None` before the first one is ready. Starts `compute` in the background
    /// if the catalog has changed.
    pub fn get(
        &self,
        router: &Router,
        compute: impl FnOnce(&Catalog) -> T + Send + 'static,
    ) -> Option<Arc<T>> {
        let catalog = router.servers.view(&router.local);
        let latest = self.latest.lock().clone();
        if latest.as_ref().is_none_or(|(generation, _)| *generation != catalog.generation)
            && let Ok(lock) = self.computing.clone().try_lock_owned()
        {
            let slot = self.latest.clone();
            std::thread::spawn(move || {
                toolsift_platform::lower_thread_priority(toolsift_platform::Priority::Low);
                let value = Arc::new(compute(&catalog));
                *slot.lock() = Some((catalog.generation, value));
                drop(lock);
            });
        }
        latest.map(|(_, value)| value)
    }
}
