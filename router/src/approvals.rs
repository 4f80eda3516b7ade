//! What waits for a person: calls that need a yes, and tools that have changed.

mod answer;
mod changes;
mod held;
mod request;

use std::{
    path::Path,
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
    store::{Approval, ApprovalState, Grant, Origin, Store},
};

/// Said with arguments that hold one of the config's secrets.
pub const HOLDS_SECRET: &str =
    "Careful: *** stands for a secret of toolsift's config, which this call would send.";

pub struct Approvals {
    servers: Arc<Servers>,
    /// Where this process's calls come from, but for their host.
    origin: Origin,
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
        let origin = Origin {
            config: servers.config_path().as_deref().map(real_path).unwrap_or_default(),
            folder: real_path(".".as_ref()),
            host: String::new(),
        };
        Self { servers, origin, waiters, changes, unseen: broadcast::Sender::new(16), shared }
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

    /// Whether a waiting call was made under this process's config. For a replica, it is enough that the server is the same.
    pub fn is_own(&self, call: &Approval) -> bool {
        let has_server = || {
            let catalog = self.servers.catalog();
            catalog
                .servers
                .iter()
                .flat_map(|server| &server.entry)
                .any(|entry| entry.identity == call.details.identity)
        };
        call.details.origin.as_ref().is_none_or(|origin| origin.config == self.origin.config)
            || (self.shared.store.is_for_replicas() && has_server())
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

/// A path as an [`Origin`] holds it.
pub fn real_path(path: &Path) -> String {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned()).display().to_string()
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
