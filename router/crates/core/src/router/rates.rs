//! Tokens' rate limits. All processes count together in the store, and each also counts for itself,
//! so that a refusal needs no store and a slow store holds up no request.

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
    /// When each token's allowance will be whole again, as far as this process knows.
    full_at: Mutex<HashMap<String, Instant>>,
    /// A count that the store was too slow for. Until it ends, the store is not asked.
    overdue: Mutex<Option<JoinHandle<Option<Duration>>>>,
}

impl Rates {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, full_at: Mutex::default(), overdue: Mutex::default() }
    }

    /// How long a token must wait for one request, if this process knows that it must.
    pub fn wait(&self, token: &str, rate: Rate) -> Option<Duration> {
        after_spending(self.full_at.lock().get(token), rate, 1).err()
    }

    /// Counts `requests` against a token's rate, or says how long to wait.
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
        let (store, name) = (self.store.clone(), token.clone());
        let mut count = tokio::task::spawn_blocking(move || store.spend(&name, rate, requests).ok()?);
        let Ok(counted) = tokio::time::timeout(STORE_TIMEOUT, &mut count).await else {
            *self.overdue.lock() = Some(count);
            return None;
        };
        let wait = counted.ok()??;
        self.full_at
            .lock()
            .insert(token, Instant::now() + wait + rate.period.saturating_sub(rate.price(requests)));
        Some(wait)
    }
}

/// The generic cell rate algorithm, as in [`Store::spend`]: the new `full_at`, or how long to wait.
fn after_spending(full_at: Option<&Instant>, rate: Rate, requests: usize) -> Result<Instant, Duration> {
    let now = Instant::now();
    let later = full_at.map_or(now, |full_at| now.max(*full_at)) + rate.price(requests);
    if later <= now + rate.period { Ok(later) } else { Err(later - (now + rate.period)) }
}
