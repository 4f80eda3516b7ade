//! Keeps a `subscriptions/listen` request open to a server on protocol 2026-07-28.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use toolsift_protocol::wire::ErrorCode;

use super::ServerLink;
use crate::RequestError;

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

impl ServerLink {
    /// Listens for `notifications` until the returned handle is dropped. Gateways cut long requests, so the
    /// request is resent whenever it ends. `reopened` is called after each resend, so that the caller can
    /// catch up on missed changes.
    pub async fn listen(
        self: &Arc<Self>,
        notifications: Value,
        reopened: impl Fn() + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let link = self.clone();
        let params = json!({"notifications": notifications});
        let mut exchange = link.begin("subscriptions/listen", params.clone()).await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut pause = MIN_PAUSE;
            loop {
                let began = Instant::now();
                let outcome = exchange.outcome().await;
                let is_unknown = matches!(outcome, Err(RequestError::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND);
                if is_unknown || link.tap.retired.is_cancelled() {
                    return;
                }
                // The pause doubles, less the time for which the request stayed open. `backon` cannot shorten
                // a delay.
                pause = (2 * pause).saturating_sub(began.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE);
                sleep(pause).await;
                exchange = link.begin("subscriptions/listen", params.clone()).await;
                reopened();
            }
        }))
    }
}
