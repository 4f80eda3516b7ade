//! What lets a script go on from where it stopped.
//!
//! A resumed script runs again from its start. A step is known by what it asks and how often that was
//! asked before, so edited code keeps its steps. Before a write leaves, every answer that the script
//! has had is stored, in order. Given those again, the script asks for the same writes, and gets their
//! first results. Answers after the last write steered none, and are fetched afresh.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{End, Progress, Stop, clock::Clock};
use crate::{
    base::{hash_of, text},
    catalog::Tool,
    runs::{Lease, Runs},
    store::{self, Run, RunKind, State, Store, log_failure},
    wire::Json,
};

const SUMMARY_BYTES: usize = 120;

/// The details of a script's run.
#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub seed: u32,
    /// The script was first sent without a key, so it must not repeat the writes of other unfinished scripts.
    pub is_keyless: bool,
    readings: Vec<i64>,
}

impl Memory {
    /// A script that has no `details` yet gets a new memory.
    pub fn read(details: &str, is_keyless: bool) -> Self {
        serde_json::from_str(details).unwrap_or(Self {
            seed: fastrand::u32(1..),
            is_keyless,
            readings: Vec::new(),
        })
    }
}

/// The details of a step's run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The step's position among the answers that the script got. None until a write may depend on it.
    pub position: Option<usize>,
    /// How many readings of the clock came before it.
    readings: usize,
    /// A hash of a write without what may be a time or a random number. Empty if it cannot hold one.
    likeness: String,
}

#[derive(Clone)]
pub struct Step {
    pub run: Run,
    pub place: Place,
}

impl Step {
    pub fn is_write(&self) -> bool {
        self.run.kind == RunKind::Call
    }

    fn key(&self) -> String {
        self.run.key.clone().unwrap_or_default()
    }

    fn stored(&self) -> Run {
        Run { details: json!(self.place).to_string(), ..self.run.clone() }
    }
}

pub struct Journal {
    pub lease: Lease,
    pub memory: Memory,
    pub clock: Clock,
    /// The steps of earlier attempts that this one has not reached, by key.
    earlier: HashMap<String, Step>,
    unsaved: Vec<Run>,
    /// Every write of every attempt, by key.
    writes: IndexMap<String, (String, State)>,
    /// How often each request has been asked for.
    asked: HashMap<String, usize>,
    /// The keys of the writes that did not run, by request. If the script tries one again, that is the same step.
    refused: HashMap<String, Vec<String>>,
    answers: usize,
    /// The unfinished script whose write this one was about to repeat.
    repeated: Option<Run>,
    runs: Arc<Runs>,
}

impl Journal {
    pub fn new(lease: Lease, memory: Memory, steps: Vec<Run>, runs: Arc<Runs>) -> Self {
        let mut clock = Clock::default();
        clock.readings.clone_from(&memory.readings);
        let (earlier, unsaved, writes, asked, refused, answers, repeated) = Default::default();
        let mut journal =
            Self { lease, memory, clock, earlier, unsaved, writes, asked, refused, answers, repeated, runs };
        for run in steps {
            let step = Step { place: serde_json::from_str(&run.details).unwrap_or_default(), run };
            journal.answers = journal.answers.max(step.place.position.unwrap_or(0));
            journal.list(&step);
            // A write that failed is tried again, unless a later write may depend on its failure.
            if step.run.state != State::Failed || step.place.position.is_some() {
                journal.earlier.insert(step.key(), step);
            }
        }
        journal
    }

    fn list(&mut self, step: &Step) {
        if step.is_write() {
            self.writes.insert(step.key(), (step.run.summary.clone(), step.run.state));
        }
    }

    /// The earlier writes that this attempt has not reached, and whose arguments may hold a time or a random number.
    fn writes_ahead(&self) -> impl Iterator<Item = &Step> {
        self.earlier
            .values()
            .filter(|step| step.is_write() && step.run.state.may_have_run() && step.place.readings > 0)
    }

    /// The time for the script's next turn. It does not pass the time of a write that is still ahead.
    pub fn time(&mut self) -> i64 {
        let limit = self.writes_ahead().map(|step| step.place.readings).min();
        self.clock.offer(limit.unwrap_or(usize::MAX))
    }

    /// The next step with this `request`: an earlier attempt's, or else a new one that is pending.
    pub fn next_step(&mut self, request: String, call: Option<(&Tool, &Json)>) -> Step {
        let key = self.refused.get_mut(&request).and_then(Vec::pop).unwrap_or_else(|| {
            let times = self.asked.entry(request.clone()).and_modify(|times| *times += 1).or_insert(1);
            format!("{request}-{times}")
        });
        if let Some(step) = self.earlier.remove(&key) {
            self.clock.skip_to(if step.is_write() { step.place.readings } else { 0 });
            return step;
        }
        let script = &self.lease.run;
        let run = Run::new(RunKind::Read, store::new_id(), script.owner.clone(), script.holder.clone());
        let mut run = Run { parent: script.id.clone(), key: Some(key), request, ..run };
        let mut place = Place { readings: self.clock.used, ..Place::default() };
        if let Some((tool, arguments)) = call {
            run.identity = tool.server_identity().to_owned();
            if !tool.is_read_only() {
                let shown = self.runs.store().secrets().mask_arguments(arguments);
                run.kind = RunKind::Call;
                run.summary = format!("{} {}", tool.name, text::excerpt(&shown, SUMMARY_BYTES));
                place.likeness = if place.readings > 0 { likeness(tool, arguments) } else { String::new() };
            }
        }
        Step { run, place }
    }

    /// Stores these writes with all that led to them, and holds them. It fails with a [`Stop`] if one may be a repeat.
    pub async fn begin(&mut self, writes: &[&Step]) -> Result<Vec<Lease>> {
        for write in writes {
            if self.writes_ahead().any(|earlier| earlier.place.likeness == write.place.likeness) {
                bail!(Stop::Unclear(write.run.summary.clone()));
            }
        }
        self.memory.readings.clone_from(&self.clock.readings);
        let script = Run { details: json!(self.memory).to_string(), ..Run::clone(&self.lease.run) };
        let new: Vec<_> = writes.iter().map(|write| write.stored()).collect();
        let (answered, runs, is_keyless) =
            (std::mem::take(&mut self.unsaved), self.runs.clone(), self.memory.is_keyless);
        let save = move |store: &Store| {
            Ok(match store.save_steps(&script, &answered, &new, if is_keyless { &new } else { &[] })? {
                Some(repeated) => Err(repeated),
                None => Ok(new.into_iter().map(|run| runs.hold(run)).collect()),
            })
        };
        self.runs.store().run(save).await?.map_err(|(script, step)| {
            self.repeated = Some(script);
            Stop::Repeat(step.summary).into()
        })
    }

    /// Notes a step that has ended, though the script may never get its answer.
    pub fn note(&mut self, step: &Step) {
        self.list(step);
        if step.is_write() && step.run.state == State::Cancelled {
            self.refused.entry(step.run.request.clone()).or_default().push(step.key());
        }
    }

    /// Gives a step its position, as the script gets its answer.
    pub fn answer(&mut self, mut step: Step) {
        self.note(&step);
        if step.place.position.is_none() && step.run.state != State::Cancelled {
            self.answers += 1;
            step.place.position = Some(self.answers);
            self.unsaved.push(step.stored());
        }
    }

    /// Ends the script's run, and says which key goes on from here.
    pub async fn close(mut self, end: &End) -> Progress {
        let has_refusals = self.refused.values().any(|keys| !keys.is_empty());
        let (state, result) = match end {
            _ if self.writes.is_empty() => (State::Cancelled, String::new()),
            End::Returned(_) if has_refusals => {
                // The script has dealt with the writes that failed, so they are not tried again.
                self.unsaved.retain(|step| step.kind == RunKind::Call);
                log_failure("store a script's steps", self.begin(&[]).await.map(drop));
                (State::Suspended, String::new())
            }
            End::Returned(_) => (State::Done, json!(end).to_string()),
            End::Failed { .. } => (State::Failed, String::new()),
        };
        if let Some(other) = self.repeated.take() {
            let script = self.lease.run.clone();
            if let Ok(progress) =
                self.runs.store().run(move |store| hand_over(store, &script, other, self.memory)).await
            {
                // Its writes are now the other script's, so it no longer counts as unfinished.
                self.lease.end(if state == State::Failed { State::Suspended } else { state }, result).await;
                return progress;
            }
        }
        self.lease.end(state, result).await;
        Progress {
            key: self.lease.run.key.clone().unwrap_or_default(),
            writes: self.writes.into_values().collect(),
        }
    }
}

/// Gives the steps of `script` to the `other` one, whose write it has come to, so that one key resumes both.
fn hand_over(store: &Store, script: &Run, other: Run, memory: Memory) -> Result<Progress> {
    let mut steps = store.steps(&script.id)?;
    if steps.iter().any(|step| step.kind == RunKind::Call && step.state.may_have_run()) {
        steps.retain(|step| step.state != State::Cancelled);
        for step in &mut steps {
            step.id = store::new_id();
            step.parent.clone_from(&other.id);
        }
        store.add_runs(&steps)?;
        // The other script's time and seed matter only if it has used them.
        let theirs = Memory::read(&other.details, true);
        let merged = Memory { is_keyless: true, ..if theirs.readings.is_empty() { memory } else { theirs } };
        store.set_details(&other.id, &json!(merged).to_string())?;
    }
    Ok(Progress::of(&other, &store.steps(&other.id)?))
}

/// A time or a random number is written as a word of several characters with a digit in it.
fn likeness(tool: &Tool, arguments: &Json) -> String {
    let words = arguments.text().split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !".:".contains(c));
    let fixed: String =
        words.filter(|word| word.len() < 6 || !word.contains(|c: char| c.is_ascii_digit())).collect();
    hash_of(format!("{} {fixed}", tool.name))
}
