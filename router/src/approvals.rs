//! What waits for a person: calls that need a yes, and tools that have changed.

mod answer;
mod changes;
mod held;
mod request;

use std::{
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

pub use answer::{Answer, Extent, Place};
use anyhow::Result;
pub use changes::ChangedTool;
pub use held::Held;
use parking_lot::Mutex;
pub use request::Request;
use tokio::sync::broadcast;

use crate::{
    base::{limits, text},
    config::Span,
    servers::Servers,
    shared::Shared,
    store::{Approval, ApprovalState, Grant, Store},
};

/// Said with arguments that hold one of the config's secrets.
pub const HOLDS_SECRET: &str =
    "Careful: *** stands for a secret of toolsift's config, which this call would send.";

pub struct Approvals {
    servers: Arc<Servers>,
    /// How many of this process's calls are waiting.
    waiters: AtomicU32,
    unseen: broadcast::Sender<Unseen>,
    changes: Mutex<changes::KnownChanges>,
    shared: Shared,
}

/// A request that the user may not know of.
#[derive(Clone)]
pub struct Unseen {
    pub id: String,
    /// The host has this long to get an answer first.
    pub grace: Duration,
}

impl Approvals {
    pub fn new(servers: Arc<Servers>, shared: Shared) -> Self {
        let (waiters, changes) = Default::default();
        Self { servers, waiters, changes, unseen: broadcast::Sender::new(16), shared }
    }

    /// How long a request waits for its answer, and an answer for its call.
    pub fn timeout(&self) -> Span {
        self.servers.catalog().settings.approval_timeout
    }

    fn life(&self) -> i64 {
        self.timeout().0.as_millis() as i64
    }

    /// Set if a call may wait for its answer, since its request will get a handle after so long.
    pub fn call_wait(&self) -> Option<Duration> {
        self.servers.catalog().settings.call_wait_for(self.shared.purpose)
    }

    pub fn unseen(&self) -> broadcast::Receiver<Unseen> {
        self.unseen.subscribe()
    }

    /// Newest first. Blocks.
    pub fn waiting(&self) -> Result<Vec<Approval>> {
        let mut calls = self.shared.store.waiting_approvals()?;
        calls.sort_by(|a, b| b.details.call.cmp(&a.details.call));
        Ok(calls)
    }

    /// The first so many characters of a call's arguments. None unless it still waits. Blocks.
    pub fn arguments(&self, approval: &Approval, chars: usize) -> Result<Option<String>> {
        self.shared.store.waiting_arguments(&approval.fingerprint, chars)
    }

    /// Takes a person's answer to a waiting call. False if it no longer waits. Blocks.
    pub fn answer(&self, approval: &Approval, answer: &Answer, place: Place) -> Result<bool> {
        let store = &self.shared.store;
        let state = match answer {
            Answer::No(reason) => ApprovalState::Declined(text::excerpt(reason, limits::REASON_BYTES)),
            Answer::Yes(Extent::Once) => ApprovalState::Approved,
            Answer::Yes(extent) => {
                let is_waiting = store.take_approval(&approval.fingerprint, &ApprovalState::Waiting)?;
                return is_waiting
                    .then(|| grant(store, approval, *extent, place))
                    .transpose()
                    .map(|_| is_waiting);
            }
        };
        store.answer_approval(approval, &state, self.life())
    }

    /// The standing approvals, oldest first. Blocks.
    pub fn standing(&self) -> Result<Vec<Grant>> {
        self.shared.store.grants()
    }

    /// False if it had ended already. Blocks.
    pub fn revoke(&self, grant: &Grant, place: Place) -> Result<bool> {
        self.shared.store.revoke(grant, &place.taken_back())
    }
}

/// Makes a standing approval, and ends the requests that it covers.
fn grant(store: &Store, approval: &Approval, extent: Extent, place: Place) -> Result<()> {
    let Some(grant) = extent.grant(approval) else { return Ok(()) };
    store.grant(&grant, &format!("approved {}, {place}", extent.name()))?;
    let is_covered = |other: &Approval| {
        other.grants().any(|own| (&own.id, &own.definition) == (&grant.id, &grant.definition))
    };
    let mut covered = store.waiting_approvals()?.into_iter().filter(is_covered);
    covered.try_for_each(|other| store.take_approval(&other.fingerprint, &ApprovalState::Waiting).map(drop))
}
