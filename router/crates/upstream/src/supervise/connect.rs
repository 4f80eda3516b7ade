//! Leases a connection for a call, and makes sure that the server has the caller's roots first.
//!
//! | The instance serves | The server's `roots/list` is answered |
//! |---|---|
//! | One legacy client | By that client, at once |
//! | One client on protocol 2026-07-28 | With roots obtained during the client's first call. A change is announced |
//! | Any HTTP client, or any of the daemon's windows | With the first caller's roots. A caller with other roots gets another instance |

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::sleep;
use toolsift_protocol::{
    client::{Caller, ClientKind, Roots},
    wire::{Era, Object, Payload},
};
use toolsift_util::limits;

use crate::{InstanceLease, Purpose, RequestError, Sharing, Unavailable, Upstream, link::roots::GivenRoots};

/// How long after its handshake a server has to ask for roots. Most servers never ask, so their first call
/// waits this long.
const TIME_TO_ASK: Duration = Duration::from_millis(500);
/// How long a server that has asked for roots before has to ask again, after a restart or a change of the
/// roots.
const TIME_TO_ASK_AGAIN: Duration = Duration::from_secs(3);
/// The pause before each of the pings that give a server time to apply its roots. No message says when the
/// roots are applied. The pings make the total wait longer on a busy machine.
const PAUSE: Duration = Duration::from_millis(40);
const PAUSES: usize = 5;
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const ROOTS_REFUSED: &str = "it could not be given this client's roots; try again";

impl Upstream {
    /// Leases an instance that suits `caller`, and takes one of the server's permits for calls in flight.
    pub async fn connect(self: &Arc<Self>, caller: &Caller) -> Result<InstanceLease, Unavailable> {
        let at_limit =
            |_| Unavailable(format!("it is at the limit of {} calls in flight", limits::CALLS_PER_SERVER));
        let permit = self.calls.clone().try_acquire_owned().map_err(at_limit)?;
        let mut lease = self.lease_for_requests(caller).await?;
        if lease.wants_roots(caller).await {
            lease = Box::pin(self.with_roots(lease, caller)).await?;
        }
        Ok(InstanceLease { _permit: Some(permit), ..lease })
    }

    /// Leases an instance for `caller`'s requests. Windows share an instance only if their roots are equal, even
    /// if the server has not asked for roots yet, because the server may ask during a call and keep the answer.
    pub(crate) async fn lease_for_requests(
        self: &Arc<Self>,
        caller: &Caller,
    ) -> Result<InstanceLease, Unavailable> {
        if self.sharing == Sharing::Private {
            return self.lease(caller, Purpose::Requests).await;
        }
        let roots = if caller.declares_roots() { caller.roots().await } else { None }.unwrap_or_default();
        // The first instance may have been started only to be listed, and have missed its roots.
        for _ in 0..2 {
            let lease = self.lease(caller, Purpose::RequestsWithRoots(&roots)).await?;
            if lease.offer_roots(caller, &roots).await {
                return Ok(lease);
            }
        }
        Err(Unavailable(ROOTS_REFUSED.into()))
    }

    /// Returns an `input_required` result that asks a modern client for its roots, if the server needs them
    /// and they are unknown. Starts the server, because only a running server shows whether it asks for
    /// roots. A server that windows share always needs them.
    pub async fn roots_question(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Object,
    ) -> Result<Option<Payload>, Unavailable> {
        if caller.era() == Era::Legacy || !caller.declares_roots() {
            return Ok(None);
        }
        if self.sharing == Sharing::Private {
            let lease = self.lease(caller, Purpose::Requests).await?;
            let is_needed = lease.wants_roots(caller).await
                && lease.takes_roots_of(caller)
                && !lease.link.roots.is_direct();
            if !is_needed {
                return Ok(None);
            }
        }
        caller.roots_question(params).await.map_err(|unknown| Unavailable(unknown.to_string()))
    }

    /// Returns a lease on an instance that has applied the caller's roots. That is `lease` itself, unless its
    /// instance has other roots.
    async fn with_roots(
        self: &Arc<Self>,
        mut lease: InstanceLease,
        caller: &Caller,
    ) -> Result<InstanceLease, Unavailable> {
        if !lease.link.roots.is_direct() {
            let roots = if lease.takes_roots_of(caller) { caller.roots().await } else { None };
            // The server's only client may keep using the roots that it gave earlier. Any other client must
            // never work in another client's roots.
            if roots.is_none() && self.is_only_for(&caller.client) && caller.declares_roots() {
                return Ok(lease);
            }
            let roots = roots.unwrap_or_default();
            if !lease.offer_roots(caller, &roots).await {
                drop(lease);
                lease = self.lease(caller, Purpose::RequestsWithRoots(&roots)).await?;
                if !lease.offer_roots(caller, &roots).await {
                    return Err(Unavailable(ROOTS_REFUSED.into()));
                }
                // This server is known to ask for roots, so the new instance gets longer to ask.
                let time = if caller.declares_roots() { TIME_TO_ASK_AGAIN } else { Duration::ZERO };
                lease.link.roots.asks_within(time, 0).await;
            }
        }
        lease.settle().await;
        Ok(lease)
    }
}

impl InstanceLease {
    /// Returns true if the server has asked for roots outside a call. A server that has just started is given
    /// a moment to ask.
    async fn wants_roots(&self, caller: &Caller) -> bool {
        let may_ask = caller.declares_roots() && self.link.era == Era::Legacy;
        let time_left = || TIME_TO_ASK.saturating_sub(self.link.opened.elapsed());
        let time = if may_ask { time_left() } else { Duration::ZERO };
        self.link.roots.asks_within(time, 0).await
    }

    /// Returns true if `caller` may set this instance's roots. Roots replace the folders in a server's entry,
    /// so a client with an access token may not set them on a shared instance.
    fn takes_roots_of(&self, caller: &Caller) -> bool {
        caller.declares_roots() && (caller.client.token.is_none() || self.hold.0.is_exclusive)
    }

    /// Tries to give `roots` to this instance. Returns false if these roots need another instance.
    async fn offer_roots(&self, caller: &Caller, roots: &Roots) -> bool {
        // Requests that have only an access token in common may come from several windows with different
        // roots.
        let is_alone = self.hold.0.is_exclusive && caller.client.kind != ClientKind::Request;
        match self.link.roots.offer(roots) {
            GivenRoots::Set(given) if given == *roots => true,
            GivenRoots::Set(_) if is_alone => {
                self.announce(roots).await;
                true
            }
            GivenRoots::Set(_) => false,
            // A restart would lose the server's state, so announcing the roots is tried first.
            GivenRoots::Missed if is_alone && self.announce(roots).await => true,
            GivenRoots::Missed | GivenRoots::NotYet => {
                self.hold.0.close();
                false
            }
        }
    }

    /// Tells the server that its roots have changed. Returns true if the server then asks for the roots.
    async fn announce(&self, roots: &Roots) -> bool {
        let earlier_questions = self.link.roots.questions();
        self.link.roots.replace(roots);
        self.link.notify("notifications/roots/list_changed").await;
        self.link.roots.asks_within(TIME_TO_ASK_AGAIN, earlier_questions).await
    }

    /// Waits until the server's `roots/list` has been answered and the server has had time to apply the
    /// roots.
    async fn settle(&self) {
        let Some(since) = self.link.roots.answered().await else { return };
        if since.elapsed() < PING_TIMEOUT {
            for _ in 0..PAUSES {
                sleep(PAUSE).await;
                if let Err(RequestError::Lost(_)) = self.link.request("ping", json!({}), PING_TIMEOUT).await {
                    break;
                }
            }
        }
        self.link.roots.mark_settled(since);
    }
}
