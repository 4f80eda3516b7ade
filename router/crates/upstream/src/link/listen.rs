//! Keeping a 2026-07-28 server's `subscriptions/listen` request open.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use toolsift_protocol::wire::ErrorCode;

use super::Link;
use crate::Failure;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Link {
    /// Listens for `notifications` until the handle is dropped. Gateways cut long requests, so one
    /// that ends is sent again. Then `reopened` is called, to catch up with what was missed.
    pub async fn listen(
        self: &Arc<Self>,
        notifications: Value,
        reopened: impl Fn() + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let (link, params) = (self.clone(), json!({"notifications": notifications}));
        let mut exchange = link.begin("subscriptions/listen", params.clone()).await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut pause = SHORTEST_PAUSE;
            loop {
                let (began, outcome) = (Instant::now(), exchange.outcome().await);
                let is_unknown =
                    matches!(outcome, Err(Failure::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND);
                if is_unknown || link.tap.retired.is_cancelled() {
                    return;
                }
                pause = (2 * pause).saturating_sub(began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                sleep(pause).await;
                exchange = link.begin("subscriptions/listen", params.clone()).await;
                reopened();
            }
        }))
    }
}
