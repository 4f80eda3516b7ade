//! Defines a *run*, which is a piece of work that may outlive its request, with its states and their transitions.
//!
//! The job that is working on a run *holds* the run, and keeps renewing a lease on it to show that the job is alive.

use serde::{Deserialize, Serialize};

use super::{RESULT_TTL_MS, now};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    /// A request's work that continues in the background after the request has been answered.
    Job,
    /// A tool call that has an idempotency key, needs approval, is a slow write, or is a script's write.
    #[default]
    Call,
    Script,
    /// A script's step that changes nothing: a read-only call, a read of a stored result, or a timer.
    Read,
    /// A question that a job asks a client on protocol 2026-07-28.
    Question,
}

/// The stage that a run has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// The call has been stored, but has not been sent to its server.
    #[default]
    Pending,
    /// The run is waiting for a person's approval or answer.
    Waiting,
    Approved,
    Declined,
    /// The run is in progress. A call in this state may have reached its server.
    Running,
    Done,
    /// The call's server answered with an error, or the script stopped before its end.
    Failed,
    /// The call's server asked for input, or the script returned but can still be resumed with its idempotency key.
    Suspended,
    /// The run was started, but toolsift does not know whether the run took effect.
    Unknown,
    /// The run was cancelled. A call in this state was never sent, so its idempotency key is free.
    Cancelled,
}

impl RunState {
    /// The states of a call that has not ended and has not yet been sent to its server.
    pub const UNSENT: [Self; 4] = [Self::Pending, Self::Waiting, Self::Approved, Self::Declined];
    /// The states of a run that has not ended.
    pub(super) const LIVE: [Self; 5] =
        [Self::Pending, Self::Waiting, Self::Approved, Self::Declined, Self::Running];

    pub fn is_unsent(self) -> bool {
        Self::UNSENT.contains(&self)
    }

    pub fn is_live(self) -> bool {
        Self::LIVE.contains(&self)
    }

    /// Returns true if a write call in this state took effect, or may have taken effect.
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::Running | Self::Done | Self::Unknown)
    }
}

/// An event that moves a run to another state. The text in the event is stored as the run's result.
pub enum RunEvent {
    /// The call needs approval. `card` is the request that a person sees, and `arguments` is the call's exact JSON.
    Ask { card: String, arguments: String },
    /// A person approved the call. The text is JSON that says how far the approval extends.
    Approve(String),
    /// A person declined the call. The text is the person's reason.
    Decline(String),
    /// The job that holds the call has seen the approval, and is going on with the call.
    Proceed,
    /// The call is about to be sent to its server.
    Forward,
    /// Cancels a call that has not been sent. Any process may do so, even one that does not hold the call.
    Withdraw,
    /// The run has ended with this state and this result.
    End(RunState, String),
}

impl RunEvent {
    /// Returns the states in which this event is allowed, the state that the event leads to, and the run's new result.
    pub(super) fn transition(&self) -> (&'static [RunState], RunState, &str) {
        match self {
            Self::Ask { card, .. } => (&[RunState::Pending, RunState::Waiting], RunState::Waiting, card),
            Self::Approve(extent) => (&[RunState::Waiting], RunState::Approved, extent),
            Self::Decline(reason) => (&[RunState::Waiting], RunState::Declined, reason),
            Self::Proceed => (&[RunState::Approved], RunState::Pending, ""),
            Self::Forward => (&[RunState::Pending, RunState::Running], RunState::Running, ""),
            Self::Withdraw => (&RunState::UNSENT, RunState::Cancelled, ""),
            Self::End(state, result) => (&RunState::LIVE, *state, result),
        }
    }
}

/// A piece of work that may outlive its request, such as a job, a script or a call that waits for approval.
#[derive(Clone, Default)]
pub struct Run {
    pub id: String,
    pub kind: RunKind,
    /// The name of the access token of the caller that started the run.
    pub owner: String,
    /// For a script's step, the id of the script's run. For a question, the id of its job. Empty for other runs.
    pub parent: String,
    /// The run's idempotency key, which is unique among the runs of the same parent, owner and kind.
    pub key: Option<String>,
    /// The id of the job that holds the run's lease. Empty for a call that the client must repeat after approval.
    pub holder: String,
    /// For a call, the hash of its server's config entry. For a script, the hash that ties the script to its
    /// standing approvals.
    pub identity: String,
    /// A hash of what was requested: a call's tool and arguments, or a script's code.
    pub request: String,
    /// A short description by which replies to the client refer to the run.
    pub summary: String,
    /// JSON with the data that is needed to resume the run. The format depends on the run's kind.
    pub details: String,
    /// The run's state. A run that is stored as `Running`, but whose lease has lapsed, is read as `Unknown`.
    pub state: RunState,
    pub result: String,
    pub created_at: i64,
    pub updated_at: i64,
    /// How many milliseconds the run stays in the store after its last change. A child run also stays for as long
    /// as its parent does.
    pub ttl_ms: i64,
    /// True if the job that holds the run has stopped renewing its lease, and so is presumed dead.
    pub is_lapsed: bool,
}

impl Run {
    pub fn new(kind: RunKind, id: String, owner: String, holder: String) -> Self {
        Self { id, kind, owner, holder, created_at: now(), ttl_ms: RESULT_TTL_MS, ..Self::default() }
    }

    /// Returns true if the run's kind is `Call`. A script's step has that kind only if the step is a write.
    pub fn is_call(&self) -> bool {
        self.kind == RunKind::Call
    }

    /// Returns true if the run belongs to a job, which holds the run's lease.
    pub fn is_held(&self) -> bool {
        !self.holder.is_empty()
    }
}
