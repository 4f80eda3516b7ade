//! Getting a connection whose server has the caller's roots.
//!
//! | The instance serves | Its server's `roots/list` is answered |
//! |---|---|
//! | One legacy client | By that client, at once |
//! | One client on protocol 2026-07-28 | With the roots that its first call is asked for. A change is announced |
//! | Any HTTP client | With its first caller's roots. A caller with other roots gets another instance |

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::sleep;
use toolsift_protocol::{
    client::{Caller, ClientKind, Roots},
    wire::{Era, Object, Payload},
};
use toolsift_util::limits;

use super::pool::Lease;
use crate::{Failure, Unavailable, Upstream, link::roots::Given};

/// How long a server has to ask for roots after its handshake. Most never do, and their first call waits this long.
const TIME_TO_ASK: Duration = Duration::from_millis(500);
/// The same for a server that has asked before, after a restart or a change of the roots.
const TIME_TO_ASK_AGAIN: Duration = Duration::from_secs(3);
/// Nothing tells when a server has applied its roots. It gets several pauses, each followed by a ping,
/// so that a busy machine gives it longer.
const PAUSE: Duration = Duration::from_millis(40);
const PAUSES: usize = 5;
const PING_TIMEOUT: Duration = Duration::from_secs(1);

impl Upstream {
    /// A connection that suits `caller`, and a place among the server's calls in flight.
    pub async fn connect(self: &Arc<Self>, caller: &Caller) -> Result<Lease, Unavailable> {
        let at_limit =
            |_| Unavailable(format!("it is at the limit of {} calls in flight", limits::CALLS_PER_SERVER));
        let permit = self.calls.clone().try_acquire_owned().map_err(at_limit)?;
        let mut lease = self.lease(caller, true).await?;
        if lease.wants_roots(caller).await {
            lease = Box::pin(self.with_roots(lease, caller)).await?;
        }
        Ok(Lease { _permit: Some(permit), ..lease })
    }

    /// Starts the server. Gives the result that asks `caller` for its roots, if they are needed and only a result can ask.
    pub async fn roots_question(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Object,
    ) -> Result<Option<Payload>, Unavailable> {
        if caller.era() == Era::Legacy || !caller.declares_roots() {
            return Ok(None);
        }
        let lease = self.lease(caller, true).await?;
        let is_needed =
            lease.wants_roots(caller).await && lease.takes_roots_of(caller) && !lease.link.roots.is_direct();
        if !is_needed {
            return Ok(None);
        }
        caller.roots_question(params).await.map_err(|unknown| Unavailable(unknown.to_string()))
    }

    async fn with_roots(self: &Arc<Self>, mut lease: Lease, caller: &Caller) -> Result<Lease, Unavailable> {
        if !lease.link.roots.is_direct() {
            let roots = if lease.takes_roots_of(caller) { caller.roots().await } else { None };
            // The only client of an instance may keep what it gave before. Any other must not work in another's roots.
            if roots.is_none() && caller.client.kind == ClientKind::Sole && caller.declares_roots() {
                return Ok(lease);
            }
            let roots = roots.unwrap_or_default();
            if !lease.give(caller, &roots).await {
                drop(lease);
                lease = self.lease_with_roots(caller, &roots).await?;
                if !lease.give(caller, &roots).await {
                    return Err(Unavailable("it could not be given this client's roots; try again".into()));
                }
                // This server is known to ask, however long it takes.
                let time = if caller.declares_roots() { TIME_TO_ASK_AGAIN } else { Duration::ZERO };
                lease.link.roots.asks_within(time, 0).await;
            }
        }
        lease.settle().await;
        Ok(lease)
    }
}

impl Lease {
    /// Whether the server has asked for roots outside a call. One that has just started gets a moment to.
    async fn wants_roots(&self, caller: &Caller) -> bool {
        let may_ask = caller.declares_roots() && self.link.era == Era::Legacy;
        let time =
            if may_ask { TIME_TO_ASK.saturating_sub(self.link.opened.elapsed()) } else { Duration::ZERO };
        self.link.roots.asks_within(time, 0).await
    }

    /// Roots replace the folders in a server's entry, so a token's holder may not set them for a shared server.
    fn takes_roots_of(&self, caller: &Caller) -> bool {
        caller.declares_roots() && (caller.client.token.is_none() || self.hold.0.is_exclusive)
    }

    /// False if another instance is needed for these `roots`.
    async fn give(&self, caller: &Caller, roots: &Roots) -> bool {
        // Requests that share only a token may come from several windows at once.
        let is_alone = self.hold.0.is_exclusive && caller.client.kind != ClientKind::Request;
        match self.link.roots.offer(roots) {
            Given::These(given) if given == *roots => true,
            Given::These(_) if is_alone => {
                self.announce(roots).await;
                true
            }
            Given::These(_) => false,
            // A restart would lose the server's state, so that comes last.
            Given::Missed if is_alone && self.announce(roots).await => true,
            Given::Missed | Given::NotYet => {
                self.hold.0.close();
                false
            }
        }
    }

    /// Tells the server that its roots have changed. True if it asks for them.
    async fn announce(&self, roots: &Roots) -> bool {
        let earlier_questions = self.link.roots.questions();
        self.link.roots.replace(roots);
        self.link.notify("notifications/roots/list_changed").await;
        self.link.roots.asks_within(TIME_TO_ASK_AGAIN, earlier_questions).await
    }

    /// Waits until the server has had its answer, and the time to apply it.
    async fn settle(&self) {
        let Some(since) = self.link.roots.answered().await else { return };
        if since.elapsed() < PING_TIMEOUT {
            for _ in 0..PAUSES {
                sleep(PAUSE).await;
                if let Err(Failure::Lost(_)) = self.link.request("ping", json!({}), PING_TIMEOUT).await {
                    break;
                }
            }
        }
        self.link.roots.mark_settled(since);
    }
}
