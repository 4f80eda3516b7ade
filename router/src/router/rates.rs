//! Tokens' rate limits, which all processes count together.

use std::{sync::Arc, time::Duration};

use crate::{config::Rate, store::Store};

pub struct Rates(pub(super) Arc<Store>);

impl Rates {
    /// Counts `requests` against a token's rate, or says how long to wait. While the store is
    /// down, they go uncounted.
    pub async fn spend(&self, token: String, rate: Rate, requests: usize) -> Option<Duration> {
        self.0.run(move |store| store.spend(&token, rate, requests)).await.ok()?
    }
}
