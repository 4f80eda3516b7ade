//! What is stored about a script and its steps, beside their results.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Run, State, Store};

use super::clock::Clock;
use crate::catalog::Catalog;

/// The details of a script's run.
#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub seed: u32,
    pub clock: Clock,
    /// The script was first sent without a key, so it must not repeat the writes of other unfinished scripts.
    pub is_keyless: bool,
    /// The id of the other script whose write it was stopped at.
    pub stopped_by: Option<String>,
}

/// The details of a step's run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The step's position among the answers that the script got. None until a write may depend on it.
    pub position: Option<usize>,
    /// How many readings of the clock came before it.
    pub readings: usize,
    /// A hash of a write without what may come from `Date` or `Math.random`. None if nothing can.
    pub likeness: Option<String>,
}

#[derive(Clone)]
pub struct Step {
    pub run: Run,
    pub place: Place,
}

impl Step {
    pub fn of(run: Run) -> Self {
        Self { place: serde_json::from_str(&run.details).unwrap_or_default(), run }
    }

    pub fn key(&self) -> String {
        self.run.key.clone().unwrap_or_default()
    }

    pub fn stored(&self) -> Run {
        Run { details: json!(self.place).to_string(), ..self.run.clone() }
    }
}

/// Whether the step called no server, or one that the catalog has.
pub fn is_known(step: &Run, catalog: &Catalog) -> bool {
    step.identity.is_empty() || catalog.has_identity(&step.identity)
}

impl Memory {
    pub fn new(is_keyless: bool) -> Self {
        Self { seed: fastrand::u32(1..), clock: Clock::default(), is_keyless, stopped_by: None }
    }

    /// Gives `script` the writes of the one that stopped it, so that it repeats none of them. False while that one is running.
    pub fn take_over_writes(&mut self, store: &Store, script: &Run, catalog: &Catalog) -> Result<bool> {
        let Some(other) = self.stopped_by.take() else { return Ok(true) };
        if store.run_with_id(&other)?.is_some_and(|other| other.state == State::Running) {
            return Ok(false);
        }
        let mut writes = store.steps(&other)?;
        writes.retain(|step| step.is_call() && step.state.may_have_run() && is_known(step, catalog));
        let adopt = |Step { run, place }| {
            let state = if run.state == State::Done { State::Done } else { State::Unknown };
            let details = json!(Place { likeness: place.likeness, ..Place::default() }).to_string();
            Run { id: toolsift_store::new_id(), parent: script.id.clone(), state, details, ..run }
        };
        store.add_runs(&writes.into_iter().map(Step::of).map(adopt).collect::<Vec<_>>()).map(|()| true)
    }
}
