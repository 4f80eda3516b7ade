//! The messages between toolsift and a script's child process. The two take turns, each sending one line of
//! JSON.
//!
//! toolsift sends a [`Start`], and then one [`Settled`] at a time. After each message, the script runs until
//! it can only wait, and sends a [`Turn`]. So the same results in the same order make the script behave the
//! same way.

use serde::{Deserialize, Serialize};
use toolsift_protocol::wire::Json;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub code: String,
    /// The seed of `Math.random`.
    pub seed: u32,
    /// The time from which `performance.now` counts, in milliseconds since the Unix epoch.
    pub began: i64,
    /// The time that `Date` returns, in milliseconds since the Unix epoch.
    pub now: i64,
}

/// The outcome of the step with this `id`, and the time that the script sees next.
#[derive(Serialize)]
pub struct Settled<'a> {
    pub id: u64,
    pub now: i64,
    pub outcome: &'a StepOutcome,
}

/// The value that awaiting a step returns, or the message of the error that it throws.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepOutcome {
    Value(Json),
    Error(String),
}

/// What a script did between two messages from toolsift.
#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    pub asks: Vec<StepRequest>,
    /// True if the script used `Date`, `performance.now` or `Math.random` in this turn.
    pub has_read_clock: bool,
    /// True if the script has used `Math.random`, in this turn or an earlier one.
    pub has_drawn: bool,
    /// How many timers the script is waiting for.
    pub timers: usize,
    pub end: Option<End>,
}

/// A script's request for a step.
#[derive(Serialize, Deserialize)]
pub struct StepRequest {
    pub id: u64,
    pub kind: StepKind,
    /// The tool's name, the stored result's id, or the timer's delay in milliseconds, depending on `kind`.
    pub name: String,
    pub arguments: Json,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Call,
    Result,
    Timer,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// The script returned this value, as text. `None` stands for `undefined`.
    Returned(Option<String>),
    /// The script threw an error or was stopped. The stack refers to the script's lines as `script:LINE`.
    Failed { message: String, stack: String },
}

impl End {
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), stack: String::new() }
    }
}
