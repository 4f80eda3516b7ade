//! What toolsift and a script's process say to each other: one line of JSON each, in turn.
//!
//! toolsift sends a [`Start`], and then one [`Settled`] at a time. After each, the script runs
//! until it can only wait, and sends a [`Turn`]. So the same answers in the same order give the same run.

use serde::{Deserialize, Serialize};
use toolsift_protocol::wire::Json;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub code: String,
    /// For `Math.random`.
    pub seed: u32,
    /// For `performance.now`, in milliseconds.
    pub began: i64,
    /// For `Date`, in milliseconds.
    pub now: i64,
}

#[derive(Serialize)]
pub struct Settled<'a> {
    pub id: u64,
    pub now: i64,
    pub outcome: &'a Outcome,
}

/// What an `await` gives, or throws.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Value(Json),
    Error(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    pub asks: Vec<Ask>,
    /// It has used `Date`, `performance.now` or `Math.random` in this turn.
    pub has_read_clock: bool,
    /// It has used `Math.random`, in this turn or before.
    pub has_drawn: bool,
    /// How many timers it is waiting for.
    pub timers: usize,
    pub end: Option<End>,
}

#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub id: u64,
    pub kind: Kind,
    /// A tool's name, a result's id, or a timer's milliseconds.
    pub name: String,
    pub arguments: Json,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Call,
    Result,
    Timer,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// As text. None for `undefined`.
    Returned(Option<String>),
    /// The stack names the script's lines as `script:LINE`.
    Failed { message: String, stack: String },
}

impl End {
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), stack: String::new() }
    }
}
