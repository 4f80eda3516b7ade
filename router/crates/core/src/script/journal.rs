//! The journal of a script's steps, which lets a stopped script resume.
//!
//! A resumed script runs again from its start. A step is identified by its request and by how many times the
//! script made that request before, so edited code still finds its earlier steps. Before a write is sent, all
//! results that the script has received are stored, in order. Given the same results again, the script asks
//! for the same writes and gets their first results. Results after the last write influenced no write, so
//! they are fetched again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde_json::json;
use toolsift_protocol::wire::Json;
use toolsift_store::{Run, RunKind, RunState, Store, log_failure};
use toolsift_util::{sha256_hex, text};

use super::{
    End, ScriptProgress, Stop,
    details::{ScriptDetails, Step, StepDetails, is_known},
};
use crate::{
    catalog::{Catalog, Tool},
    runs::RunLease,
};

const SUMMARY_BYTES: usize = 120;

pub struct ScriptJournal {
    pub lease: RunLease,
    pub details: ScriptDetails,
    steps: StepLog,
    catalog: Arc<Catalog>,
}

#[derive(Default)]
struct StepLog {
    /// The steps of earlier attempts that this attempt has not reached yet, by step key.
    earlier: HashMap<String, Step>,
    /// The steps whose results the script has received since its last write. They are stored before the next
    /// write.
    unsaved: Vec<Run>,
    /// The summary and state of every write of every attempt, by step key.
    writes: IndexMap<String, (String, RunState)>,
    /// How many times this attempt has made each request.
    asked: HashMap<String, usize>,
    /// The step keys of the writes that were refused, by request. If the script retries such a write, the
    /// retry reuses the key.
    refused: HashMap<String, Vec<String>>,
    /// The highest position that any step's result has been given.
    answers: usize,
    /// True if an earlier attempt stored steps, in which case the model may already know the script's
    /// idempotency key.
    is_resumed: bool,
}

impl StepLog {
    fn list_write(&mut self, step: &Step) {
        if step.run.is_call() {
            self.writes.insert(step.key(), (step.run.summary.clone(), step.run.state));
        }
    }

    /// Returns the writes of earlier attempts that may have taken effect, and that this attempt has not
    /// reached yet.
    fn writes_ahead(&self) -> impl Iterator<Item = &StepDetails> {
        let ahead = self.earlier.values().filter(|step| step.run.is_call() && step.run.state.may_have_run());
        ahead.map(|step| &step.details)
    }
}

impl ScriptJournal {
    pub fn new(lease: RunLease, details: ScriptDetails, stored: Vec<Run>, catalog: Arc<Catalog>) -> Self {
        let mut steps = StepLog { is_resumed: !stored.is_empty(), ..StepLog::default() };
        for step in stored.into_iter().map(Step::from_run) {
            steps.answers = steps.answers.max(step.details.position.unwrap_or(0));
            if step.run.state != RunState::Cancelled {
                steps.list_write(&step);
            }
            steps.earlier.insert(step.key(), step);
        }
        Self { lease, details, steps, catalog }
    }

    /// Returns the time that the script sees in its next turn. The clock does not advance past the time of an
    /// earlier attempt's write that this attempt has yet to reach.
    pub fn time(&mut self) -> i64 {
        let readings = self.steps.writes_ahead().map(|write| write.readings);
        let limit = readings.filter(|readings| *readings > 0).min();
        self.details.clock.offer(limit.unwrap_or(usize::MAX))
    }

    /// Returns the step for the script's next `request`: the matching step of an earlier attempt, or else a
    /// new pending step.
    pub fn next_step(&mut self, request: String, call: Option<(&Tool, &Json)>) -> Step {
        let steps = &mut self.steps;
        let clock = &mut self.details.clock;
        let key = steps.refused.get_mut(&request).and_then(Vec::pop).unwrap_or_else(|| {
            let times = steps.asked.entry(request.clone()).and_modify(|times| *times += 1).or_insert(1);
            format!("{request}-{times}")
        });
        // A write that failed in an earlier attempt is retried, unless a later write may depend on that
        // failure.
        let is_settled = |step: &Step| match step.run.state {
            RunState::Cancelled => false,
            RunState::Failed => step.details.position.is_some(),
            _ => true,
        };
        if let Some(step) = steps.earlier.remove(&key).filter(is_settled) {
            clock.skip_to(if step.run.is_call() { step.details.readings } else { 0 });
            return step;
        }
        let script = &self.lease.run;
        let run =
            Run::new(RunKind::Read, toolsift_store::new_id(), script.owner.clone(), script.holder.clone());
        let mut run = Run { parent: script.id.clone(), key: Some(key), request, ..run };
        let mut details = StepDetails { readings: clock.used, ..StepDetails::default() };
        if let Some((tool, arguments)) = call {
            run.identity = tool.server_identity().to_owned();
            if !tool.is_read_only() {
                let shown = self.catalog.secrets().mask_arguments(arguments);
                run.kind = RunKind::Call;
                run.summary = format!("{} {}", tool.name, text::excerpt(&shown, SUMMARY_BYTES));
                // A random number can end up in any argument, so after `Math.random` only the tool's name is
                // compared.
                let fixed = || if clock.has_drawn { String::new() } else { without_times(arguments) };
                details.likeness = (clock.used > 0).then(|| sha256_hex(format!("{} {}", tool.name, fixed())));
            }
        }
        Step { run, details }
    }

    /// Stores `writes` together with the results that led to them, and returns a lease on each write. Fails
    /// with a [`Stop`] if a write may be a repeat.
    pub async fn begin_writes(&mut self, writes: &[&Step]) -> Result<Vec<RunLease>> {
        for write in writes.iter().filter(|write| write.details.likeness.is_some()) {
            if self.steps.writes_ahead().any(|earlier| earlier.likeness == write.details.likeness) {
                bail!(Stop::Unclear(write.run.summary.clone()));
            }
        }
        let script = Run { details: json!(self.details).to_string(), ..Run::clone(&self.lease.run) };
        let new: Vec<_> = writes.iter().map(|write| write.stored()).collect();
        let answered = std::mem::take(&mut self.steps.unsaved);
        let runs = self.lease.runs.clone();
        let is_keyless = self.details.is_keyless;
        let save = move |store: &Store| {
            Ok(match store.save_steps(&script, &answered, &new, if is_keyless { &new } else { &[] })? {
                Some(equal) => Err(equal),
                None => Ok(new.into_iter().map(|run| runs.hold(run)).collect()),
            })
        };
        let equal = match self.lease.runs.store().run(save).await? {
            Ok(leases) => return Ok(leases),
            // The equal write has no known server, as in a script that an earlier release stored, so no key
            // can resume its script.
            Err(equal) if !is_known(&equal, &self.catalog) => bail!(Stop::Unclear(equal.summary)),
            Err(equal) => equal,
        };
        self.details.stopped_by = Some(equal.parent);
        let seconds = toolsift_store::since(equal.updated_at).as_secs();
        let age = humantime::format_duration(Duration::from_secs(seconds));
        let when = match equal.state.is_unsent() {
            true => "another script is about to make the same call".into(),
            false => format!("an unfinished script made the same call {age} ago"),
        };
        bail!(Stop::Repeat(equal.summary, when))
    }

    /// Records that a step has ended, whether or not the script ever receives its result.
    pub fn note_end(&mut self, step: &Step) {
        self.steps.list_write(step);
        if step.run.state == RunState::Cancelled {
            self.steps.refused.entry(step.run.request.clone()).or_default().push(step.key());
        }
    }

    /// Records that the script receives a step's result now, which fixes the step's position in the order of
    /// results.
    pub fn note_delivery(&mut self, mut step: Step) {
        self.note_end(&step);
        if step.details.position.is_none() && step.run.state != RunState::Cancelled {
            self.steps.answers += 1;
            step.details.position = Some(self.steps.answers);
            self.steps.unsaved.push(step.stored());
        }
    }

    /// Ends the script's run, and returns its writes and the idempotency key that resumes it.
    pub async fn close(mut self, end: &End) -> ScriptProgress {
        let is_blank = self.steps.writes.is_empty() && !self.steps.is_resumed;
        if is_blank && let Some(progress) = self.progress_of_other().await {
            self.lease.end(RunState::Cancelled, String::new()).await;
            return progress;
        }
        // Code that skips earlier writes may be a different script, so it must not mark their key as
        // finished.
        let has_more = self.steps.refused.values().flatten().next().is_some()
            || self.steps.writes_ahead().next().is_some();
        let state = match end {
            _ if is_blank && self.details.stopped_by.is_none() => RunState::Cancelled,
            End::Returned(_) if has_more => RunState::Suspended,
            End::Returned(_) => RunState::Done,
            End::Failed { .. } => RunState::Failed,
        };
        // Saving with no new writes stores `stopped_by`, and records that the script has already handled its
        // failed writes.
        if state == RunState::Suspended || self.details.stopped_by.is_some() {
            self.steps.unsaved.retain(Run::is_call);
            log_failure("store a script's steps", self.begin_writes(&[]).await.map(drop));
        }
        let result = if state == RunState::Done { json!(end).to_string() } else { String::new() };
        self.lease.end(state, result).await;
        let key = self.lease.run.key.clone().unwrap_or_default();
        ScriptProgress { key, writes: self.steps.writes.into_values().collect() }
    }

    /// Returns the progress of the other script whose write stopped this script, if the other script can be
    /// resumed under this config.
    async fn progress_of_other(&self) -> Option<ScriptProgress> {
        let id = self.details.stopped_by.clone()?;
        let read = move |store: &Store| Ok((store.run_with_id(&id)?, store.steps(&id)?));
        let (script, steps) = self.lease.runs.store().run(read).await.ok()?;
        let can_resume = steps.iter().all(|step| is_known(step, &self.catalog));
        script.filter(|_| can_resume).map(|script| ScriptProgress::new(&script, &steps))
    }
}

/// Returns the arguments' text without the words that may be timestamps: those of six or more bytes that
/// contain a digit.
fn without_times(arguments: &Json) -> String {
    let words = arguments.text().split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !".:".contains(c));
    words.filter(|word| word.len() < 6 || !word.contains(|c: char| c.is_ascii_digit())).collect()
}
