//! Decides when to repeat a request to a service that answers that it is busy.

use std::time::Duration;

use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};

/// The delay before each retry, in milliseconds. A `Retry-After` header replaces the delay.
const DELAYS_MS: [u64; 5] = [250, 1_000, 2_000, 5_000, 20_000];
const MAX_DELAY: Duration = Duration::from_secs(20);

/// Returns how long to wait before repeating a request that has been repeated `retries` times. Returns `None`
/// if the service is not busy, or if no retry is left.
pub(super) fn retry_delay(status: StatusCode, headers: &HeaderMap, retries: usize) -> Option<Duration> {
    let is_busy = matches!(status.as_u16(), 429 | 502..=504);
    let usual = Duration::from_millis(*DELAYS_MS.get(retries).filter(|_| is_busy)?);
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Some(asked.map_or(usual, Duration::from_secs).min(MAX_DELAY))
}
