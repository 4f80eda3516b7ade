//! A run is a piece of work that may outlive its request. This file has its states and their transitions.

use serde::{Deserialize, Serialize};

use super::{RESULT_LIFE, now};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    /// The work of a request that was answered before that work ended.
    Job,
    /// A call that has a key, needs approval, or is a script's write.
    #[default]
    Call,
    Script,
    /// A script's step that changes nothing: a read-only call, a stored result or a timer.
    Read,
    /// A job's question for a client on protocol 2026-07-28.
    Question,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Pending,
    Waiting,
    Approved,
    Declined,
    /// A call in this state may have reached its server.
    Running,
    Done,
    /// The server answered with an error, or the script stopped.
    Failed,
    /// The server asked for input, or the script returned and its key can still resume it.
    Suspended,
    Unknown,
    /// A call in this state was never sent, so its key is free.
    Cancelled,
}

impl State {
    pub const UNSENT: [Self; 4] = [Self::Pending, Self::Waiting, Self::Approved, Self::Declined];
    pub const LIVE: [Self; 5] = [Self::Pending, Self::Waiting, Self::Approved, Self::Declined, Self::Running];

    pub fn is_unsent(self) -> bool {
        Self::UNSENT.contains(&self)
    }

    pub fn is_live(self) -> bool {
        Self::LIVE.contains(&self)
    }

    /// Whether a write in this state took effect, or may have.
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::Running | Self::Done | Self::Unknown)
    }
}

/// A transition. Its text becomes the run's result.
pub enum Event {
    Ask {
        card: String,
        arguments: String,
    },
    Approve(String),
    Decline(String),
    /// The holder has seen the approval.
    Proceed,
    Forward,
    /// Anyone may withdraw a call that has not been sent.
    Withdraw,
    End(State, String),
}

impl Event {
    /// The states that this event may happen in, the state that it leads to, and the run's new result.
    pub(super) fn transition(&self) -> (&'static [State], State, &str) {
        match self {
            Self::Ask { card, .. } => (&[State::Pending, State::Waiting], State::Waiting, card),
            Self::Approve(extent) => (&[State::Waiting], State::Approved, extent),
            Self::Decline(reason) => (&[State::Waiting], State::Declined, reason),
            Self::Proceed => (&[State::Approved], State::Pending, ""),
            Self::Forward => (&[State::Pending, State::Running], State::Running, ""),
            Self::Withdraw => (&State::UNSENT, State::Cancelled, ""),
            Self::End(state, result) => (&State::LIVE, *state, result),
        }
    }
}

#[derive(Clone, Default)]
pub struct Run {
    pub id: String,
    pub kind: RunKind,
    /// The name of the caller's token.
    pub owner: String,
    /// The id of a step's script, or of a question's job. Empty for other runs.
    pub parent: String,
    pub key: Option<String>,
    /// The id of the job that holds the lease. Empty for a call that must be sent again once it is approved.
    pub holder: String,
    /// The identity of a call's server. For a script, the hash that its approvals belong to.
    pub identity: String,
    /// A hash of the tool and its arguments, or of a script's code.
    pub request: String,
    /// What a reply calls the run.
    pub summary: String,
    /// What this kind of run needs in order to resume, as JSON.
    pub details: String,
    /// A run whose holder died while it was running is read as unknown.
    pub state: State,
    pub result: String,
    pub created_at: i64,
    pub updated_at: i64,
    /// How many milliseconds the run is kept after its last change. A child is kept for as long as its parent.
    pub life: i64,
    /// Its holder has stopped renewing the lease.
    pub is_lapsed: bool,
}

impl Run {
    pub fn new(kind: RunKind, id: String, owner: String, holder: String) -> Self {
        Self { id, kind, owner, holder, created_at: now(), life: RESULT_LIFE, ..Self::default() }
    }

    /// Among a script's steps, the calls are its writes.
    pub fn is_call(&self) -> bool {
        self.kind == RunKind::Call
    }

    pub fn is_held(&self) -> bool {
        !self.holder.is_empty()
    }
}
