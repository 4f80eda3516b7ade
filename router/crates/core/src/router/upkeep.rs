//! Background tasks that apply other processes' updates from the store, and delete expired data.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use toolsift_store::{Store, log_failure};

use super::Router;

/// How often a store that is not shared by replicas is polled, and how often the upkeep of any store runs.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

/// Starts the background tasks.
pub fn start(router: &Arc<Router>) {
    let mut swept: Option<Instant> = None;
    router.shared.tasks.every(POLL_INTERVAL, router, move |router| {
        router.shared.store.recover();
        router.servers.save_listings();
        log_failure("note the use of vectors", router.shared.store.renew_vectors());
        if swept.is_none_or(|swept| swept.elapsed() > SWEEP_EVERY) {
            swept = Some(Instant::now());
            log_failure("sweep the store", sweep(router));
        }
    });
    let period =
        if router.shared.store.is_for_replicas() { toolsift_store::POLL_INTERVAL } else { POLL_INTERVAL };
    router.shared.tasks.every(period, router, move |router| {
        router.searcher.learn_from_queued();
        router.apply_updates();
    });
}

/// Deletes expired rows, old audit entries and learned queries that contain a secret. Returns how many rows
/// were deleted.
pub fn forget_expired(store: &Store, audit_retention: Duration) -> anyhow::Result<u64> {
    let oldest_kept = toolsift_store::now() - audit_retention.as_millis() as i64;
    Ok(store.sweep()? + store.forget_audit_before(oldest_kept)? + store.forget_secret_queries()?)
}

fn sweep(router: &Router) -> anyhow::Result<()> {
    let store = &router.shared.store;
    let catalog = router.servers.catalog();
    forget_expired(store, catalog.settings.audit_retention.0)?;
    let entries = catalog.servers.iter().flat_map(|server| &server.entry);
    store.sweep_catalogs(&entries.map(|entry| entry.catalog_key()).collect::<Vec<_>>())?;
    store.sweep_vectors()?;
    store.reclaim()
}
