//! Rate limits for access tokens. All processes count requests together in the store. Each process also
//! counts locally, so that it can refuse a request without the store, and a slow store delays no request for
//! long.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use toolsift_config::Rate;
use toolsift_store::Store;

const STORE_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Rates {
    store: Arc<Store>,
    /// For each access token, the time at which its full allowance is restored, as far as this process knows.
    full_at: Mutex<HashMap<String, Instant>>,
    /// A count in the store that timed out and may still be running. Until it ends, requests are only counted
    /// locally.
    overdue: Mutex<Option<JoinHandle<Option<Duration>>>>,
}

impl Rates {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, full_at: Mutex::default(), overdue: Mutex::default() }
    }

    /// Returns how long an access token must wait before its next request, judging by the local count alone.
    /// Nothing is counted.
    pub fn wait(&self, token: &str, rate: Rate) -> Option<Duration> {
        after_spending(self.full_at.lock().get(token), rate, 1).err()
    }

    /// Counts `requests` against an access token's rate limit. Returns how long to wait if they exceed the
    /// limit.
    pub async fn spend(&self, token: String, rate: Rate, requests: usize) -> Option<Duration> {
        {
            let mut full_at = self.full_at.lock();
            match after_spending(full_at.get(&token), rate, requests) {
                Ok(later) => full_at.insert(token.clone(), later),
                Err(wait) => return Some(wait),
            };
        }
        if self.overdue.lock().as_ref().is_some_and(|count| !count.is_finished()) {
            return None;
        }
        let store = self.store.clone();
        let name = token.clone();
        let mut count = tokio::task::spawn_blocking(move || store.spend(&name, rate, requests).ok()?);
        let Ok(counted) = tokio::time::timeout(STORE_TIMEOUT, &mut count).await else {
            *self.overdue.lock() = Some(count);
            return None;
        };
        let wait = counted.ok()??;
        let full_at = Instant::now() + wait + rate.period.saturating_sub(rate.time_for(requests));
        self.full_at.lock().insert(token, full_at);
        Some(wait)
    }
}

/// Applies the generic cell rate algorithm, as [`Store::spend`] does. Returns the new `full_at`, or as `Err`
/// how long to wait.
fn after_spending(full_at: Option<&Instant>, rate: Rate, requests: usize) -> Result<Instant, Duration> {
    let now = Instant::now();
    let later = full_at.map_or(now, |full_at| now.max(*full_at)) + rate.time_for(requests);
    if later <= now + rate.period { Ok(later) } else { Err(later - (now + rate.period)) }
}
