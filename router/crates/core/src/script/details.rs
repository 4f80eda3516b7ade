//! The JSON that is stored in the `details` column of a script's run and of its steps' runs.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Run, RunState, Store};

use super::clock::Clock;
use crate::catalog::Catalog;

/// The state that a script keeps between attempts.
#[derive(Serialize, Deserialize)]
pub struct ScriptDetails {
    pub seed: u32,
    pub clock: Clock,
    /// True if the script was first sent without an idempotency key. Such a script may be a retry, so it must
    /// not repeat the writes of other unfinished scripts.
    pub is_keyless: bool,
    /// The id of the other script whose write this script was about to repeat when it was stopped.
    pub stopped_by: Option<String>,
}

/// What the journal stores about a step in order to replay it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepDetails {
    /// The position of the step's result among all results that the script received. The stored value is
    /// `None` until a write may depend on the result.
    pub position: Option<usize>,
    /// How many times the script had read the clock before this step.
    pub readings: usize,
    /// A hash of a write without the parts that may come from `Date` or `Math.random`, used to spot a likely
    /// repeat. `None` if the script had used neither.
    pub likeness: Option<String>,
}

#[derive(Clone)]
pub struct Step {
    pub run: Run,
    pub details: StepDetails,
}

impl Step {
    pub fn from_run(run: Run) -> Self {
        Self { details: serde_json::from_str(&run.details).unwrap_or_default(), run }
    }

    pub fn key(&self) -> String {
        self.run.key.clone().unwrap_or_default()
    }

    /// Returns the step's run with its details filled in, ready to be stored.
    pub fn stored(&self) -> Run {
        Run { details: json!(self.details).to_string(), ..self.run.clone() }
    }
}

/// Returns true if the step called no server, or a server that is in the catalog.
pub fn is_known(step: &Run, catalog: &Catalog) -> bool {
    step.identity.is_empty() || catalog.has_identity(&step.identity)
}

impl ScriptDetails {
    pub fn new(key: Option<&str>) -> Self {
        Self {
            seed: fastrand::u32(1..),
            clock: Clock::default(),
            is_keyless: key.is_none(),
            stopped_by: None,
        }
    }

    /// Copies the writes of the script in `stopped_by` into `script`, so that `script` repeats none of them.
    /// Returns false while the other script is still running.
    pub fn take_over_writes(&mut self, store: &Store, script: &Run, catalog: &Catalog) -> Result<bool> {
        let Some(other) = self.stopped_by.take() else { return Ok(true) };
        if store.run_with_id(&other)?.is_some_and(|other| other.state == RunState::Running) {
            return Ok(false);
        }
        let mut writes = store.steps(&other)?;
        writes.retain(|step| step.is_call() && step.state.may_have_run() && is_known(step, catalog));
        let adopt = |Step { run, details }| {
            let state = if run.state == RunState::Done { RunState::Done } else { RunState::Unknown };
            let json =
                json!(StepDetails { likeness: details.likeness, ..StepDetails::default() }).to_string();
            Run { id: toolsift_store::new_id(), parent: script.id.clone(), state, details: json, ..run }
        };
        store.add_runs(&writes.into_iter().map(Step::from_run).map(adopt).collect::<Vec<_>>()).map(|()| true)
    }
}
