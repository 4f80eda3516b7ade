//! Everything that waits for the user's decision: calls that need approval, and tools whose definition has
//! changed.

mod answer;
mod card;
mod carried;
mod changes;
mod difference;
mod preview;
mod request;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

pub use answer::{ApprovalChannel, ApprovalScope, Decision};
use anyhow::Result;
pub use card::{ApprovalCard, WaitingCall};
pub use carried::revoke_carried_over;
pub use changes::ChangedTool;
pub use difference::MarkedText;
use parking_lot::Mutex;
pub(crate) use request::{ApprovalRequest, Prompt};
use tokio::sync::broadcast;
use toolsift_config::TimeSpan;
use toolsift_secrets::Secrets;
use toolsift_store::{AuditEntry, Grant, Origin, Run, RunEvent, RunKind, RunState, Store};
use toolsift_util::text;

use crate::{runs::Runs, servers::Servers, shared::Shared};

/// How long the process that holds a call has to act on its approval. After that, the process is presumed
/// dead.
const PICKUP_TIME: Duration = Duration::from_secs(3);

/// Tells the user where to answer an approval request. The text follows the word "answer" in a message.
pub const WHERE_TO_ANSWER: &str = "on toolsift's page (`toolsift ui` opens it, if it is not open), or with `toolsift approve` in a terminal";

/// The warning shown with an approval request whose arguments contain a secret from the config.
pub const HOLDS_SECRET: &str =
    "Careful: *** stands for a secret of toolsift's config, which this call would send.";

/// Lists and decides waiting calls, standing approvals and changed tools.
pub struct Approvals {
    servers: Arc<Servers>,
    /// The config file and working folder of this router. The `host` field is empty, and is filled in for
    /// each call.
    origin: Origin,
    runs: Arc<Runs>,
    unseen: broadcast::Sender<UnseenRequest>,
    changes: Mutex<changes::ChangeCache>,
    shared: Shared,
}

/// An approval request that the user may not have been shown.
#[derive(Clone)]
pub struct UnseenRequest {
    pub id: String,
    /// How long the host has to get a decision before toolsift alerts the user itself.
    pub grace: Duration,
}

/// What happened to a waiting call after the user's decision.
#[derive(PartialEq)]
pub enum DecisionEffect {
    /// The approval request had already ended, so the decision had no effect.
    TooLate,
    Declined,
    /// The approved call has been sent, or will be once its server has started.
    Runs,
    /// The approval is stored, and the call runs when the client sends it again.
    Stored,
}

impl Approvals {
    pub(crate) fn new(servers: Arc<Servers>, runs: Arc<Runs>, shared: Shared) -> Self {
        let origin = Origin {
            config: servers.config_path().as_deref().map(real_path).unwrap_or_default(),
            folder: servers.environment().working_folder.as_deref().map(real_path).unwrap_or_default(),
            host: String::new(),
        };
        Self { servers, origin, runs, changes: Mutex::default(), unseen: broadcast::Sender::new(16), shared }
    }

    /// Returns how long a call waits for approval, which is also how long an unused approval stays valid.
    pub fn timeout(&self) -> TimeSpan {
        self.servers.catalog().settings.approval_timeout
    }

    fn timeout_millis(&self) -> i64 {
        self.timeout().0.as_millis() as i64
    }

    /// Returns how long a request waits for its call before it gets a handle. With `None`, there are no
    /// handles, so a call cannot wait for approval in the background.
    pub(crate) fn call_wait(&self) -> Option<Duration> {
        self.servers.catalog().settings.call_wait_for(self.shared.purpose)
    }

    /// Subscribes to the approval requests that the user may need to be alerted to.
    pub fn unseen(&self) -> broadcast::Receiver<UnseenRequest> {
        self.unseen.subscribe()
    }

    /// Asks for the user to be alerted to the approval request `id`, unless it is answered within `grace`.
    pub(crate) fn alert_user(&self, id: &str, grace: Duration) {
        let _ = self.unseen.send(UnseenRequest { id: id.to_owned(), grace });
    }

    /// Returns the calls that wait for approval, oldest first. Blocks on the store.
    pub fn waiting(&self) -> Result<Vec<WaitingCall>> {
        let catalog = self.servers.catalog();
        // Calls whose tool a rule now forbids are hidden. Only unheld calls need this filter, because a held
        // call withdraws itself.
        let is_forbidden = |call: &WaitingCall| {
            !call.run.is_held() && self.is_own(call) && catalog.withholds(&call.run.summary)
        };
        Ok(waiting_calls(&self.shared.store)?.filter(|call| !is_forbidden(call)).collect())
    }

    /// Returns true if a waiting call was made under this process's config file. Among replicas, it is enough
    /// that this process has the call's server.
    pub fn is_own(&self, call: &WaitingCall) -> bool {
        call.card.origin.as_ref().is_none_or(|origin| origin.config == self.origin.config)
            || (self.shared.store.is_for_replicas()
                && self.servers.catalog().has_identity(&call.run.identity))
    }

    /// Returns a waiting call's full arguments, or `None` if the call no longer waits. Blocks on the store.
    pub fn arguments(&self, call: &WaitingCall) -> Result<Option<String>> {
        self.shared.store.waiting_arguments(&call.run.id)
    }

    /// Stores the user's decision on a waiting call, and returns what happened to the call. Blocks on the
    /// store, and until the process that holds an approved call has acted.
    pub fn answer(
        &self,
        WaitingCall { run, card }: &WaitingCall,
        answer: &Decision,
        channel: ApprovalChannel,
    ) -> Result<DecisionEffect> {
        let store = &self.shared.store;
        let run =
            &Run { ttl_ms: if run.is_held() { run.ttl_ms } else { self.timeout_millis() }, ..run.clone() };
        // For a held call, the holding process creates any standing approval, so that approving a call whose
        // process has died grants nothing.
        if !store.advance(run, &answer.event(run.is_held().then_some(channel)))? {
            return Ok(DecisionEffect::TooLate);
        }
        self.runs.wake();
        match answer {
            Decision::Decline(reason) => {
                let note = audit_note(&store.secrets(), &AuditEntry::declined(reason));
                store.annotate(run.id.trim_end_matches(request::UNHELD_SUFFIX), &note)?;
                Ok(DecisionEffect::Declined)
            }
            Decision::Approve(_) if run.is_held() => await_pickup(store, run),
            Decision::Approve(scope) => {
                if *scope != ApprovalScope::Once {
                    // The grants are tied to no job, so that a script that stopped to wait for this approval
                    // is covered when a new job resumes it.
                    let grants =
                        scope.grants(card).into_iter().map(|grant| Grant { job: String::new(), ..grant });
                    grant(store, &grants.collect::<Vec<_>>(), *scope, channel)?;
                    store.advance(run, &RunEvent::Withdraw)?;
                }
                Ok(DecisionEffect::Stored)
            }
        }
    }

    /// Returns the standing approvals, oldest first. Blocks on the store.
    pub fn standing(&self) -> Result<Vec<Grant>> {
        self.shared.store.grants()
    }

    /// Revokes a standing approval. Returns false if it had already ended. Blocks on the store.
    pub fn revoke(&self, grant: &Grant, channel: ApprovalChannel) -> Result<bool> {
        self.shared.store.revoke(grant, &channel.revocation_note())
    }
}

/// Masks the secrets in a note for the audit log, and shortens the note.
pub(crate) fn audit_note(secrets: &Secrets, note: &str) -> String {
    text::excerpt(&secrets.mask_record(note), 300)
}

fn waiting_calls(store: &Store) -> Result<impl Iterator<Item = WaitingCall>> {
    Ok(store.runs_in(RunKind::Call, RunState::Waiting)?.into_iter().map(WaitingCall::from_run))
}

/// Returns `path` in the canonical form that an [`Origin`] stores.
pub fn real_path(path: &Path) -> String {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned()).display().to_string()
}

/// Waits until the process that holds an approved call has sent the call, or has failed to act within
/// `PICKUP_TIME`.
fn await_pickup(store: &Store, run: &Run) -> Result<DecisionEffect> {
    let began = Instant::now();
    loop {
        let is_late = began.elapsed() > PICKUP_TIME;
        match store.run_with_id(&run.id)?.map_or(RunState::Cancelled, |run| run.state) {
            RunState::Cancelled => return Ok(DecisionEffect::TooLate),
            RunState::Approved if is_late => drop(store.advance(run, &RunEvent::Withdraw)?),
            RunState::Approved | RunState::Pending if !is_late => {
                std::thread::sleep(Duration::from_millis(10))
            }
            // A call that is still pending after the deadline is only waiting for its server to start.
            _ => return Ok(DecisionEffect::Runs),
        }
    }
}

/// Stores standing approvals and applies them to the waiting calls that they cover. A held call is approved.
/// An unheld call is withdrawn, and runs when it is sent again.
fn grant(store: &Store, grants: &[Grant], scope: ApprovalScope, channel: ApprovalChannel) -> Result<()> {
    for grant in grants {
        store.grant(grant, &format!("approved {}, {channel}", scope.name()))?;
    }
    let is_granted = |wanted: &Grant| grants.iter().any(|grant| grant.covers(wanted));
    for WaitingCall { run, card } in waiting_calls(store)? {
        if card.covering_grants().any(is_granted) {
            let event = if run.is_held() { Decision::Approve(scope).event(None) } else { RunEvent::Withdraw };
            store.advance(&run, &event)?;
        }
    }
    Ok(())
}
