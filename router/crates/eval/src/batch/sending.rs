//! Sends batches to a language model, several at a time, and hands over each answer as it arrives.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, stream::FuturesUnordered};
use toolsift_secrets::Secrets;
use toolsift_util::text;

use super::{Batch, BatchTool};
use crate::language_model::{LanguageModel, ModelError};

/// How many batches in a row may fail whole, before the model is blamed and the work stops.
const GIVE_UP_AFTER: usize = 8;

#[derive(Clone, Copy)]
pub struct Pace {
    /// How many requests are in flight at once.
    pub jobs: usize,
    /// How long one request may take.
    pub timeout: Duration,
}

impl Pace {
    /// The timeout is long because a local model on a laptop can need minutes for a batch.
    pub const DEFAULT: Self = Self { jobs: 4, timeout: Duration::from_secs(600) };
}

/// What became of some tools.
pub enum Progress<'a> {
    /// This number of tools have got what was asked for.
    Written(usize),
    /// The tools with these names got nothing, for this reason.
    Failed(&'a [&'a str], &'a str),
}

/// What a language model is asked to write for each tool, and what becomes of it.
pub trait Task {
    /// What is written for one tool.
    type Written;
    fn instructions(&self) -> &str;
    /// Returns what the answer has for each of `names`, in the same order.
    fn read(&self, answer: &str, names: &[&str]) -> Vec<Option<Self::Written>>;
    fn keep(&self, written: Vec<(&BatchTool, Self::Written)>) -> impl Future<Output = Result<()>> + Send;
}

/// Has `model` do `task` for `batches`. Each answer is kept as it arrives, so dropping the future loses only the
/// requests in flight. Returns an error if the work stopped before every tool had its turn. `secrets` are masked in
/// error messages.
pub async fn send(
    task: &impl Task,
    model: &LanguageModel,
    mut batches: Vec<Batch>,
    pace: Pace,
    secrets: &Secrets,
    mut report: impl FnMut(Progress),
) -> Result<()> {
    // In a fixed order, a few batches that always fail could stop every attempt before the others' turn.
    if batches.len() > GIVE_UP_AFTER {
        fastrand::shuffle(&mut batches);
    }
    let mut waiting = VecDeque::from(batches);
    let mut in_flight = FuturesUnordered::new();
    let mut failures_in_a_row = 0;
    loop {
        while in_flight.len() < pace.jobs
            && let Some(batch) = waiting.pop_front()
        {
            in_flight.push(ask(task, model, batch, pace.timeout));
        }
        let Some((batch, outcome)) = in_flight.next().await else { return Ok(()) };
        match outcome {
            Ok(parts) => {
                failures_in_a_row = 0;
                keep(task, &batch, parts, &mut report).await?;
            }
            // The batch may be too long for the model, or one of its tools may have caused the refusal.
            Err(ModelError::Refused(_)) if batch.tools.len() > 1 => {
                let [first, second] = batch.halves();
                waiting.push_front(second);
                waiting.push_front(first);
            }
            Err(ModelError::Refused(problem) | ModelError::Failed(problem)) => {
                let problem = secrets.mask(&problem);
                let names: Vec<_> = batch.tools.iter().map(|tool| tool.full_name.as_str()).collect();
                report(Progress::Failed(&names, &problem));
                failures_in_a_row += 1;
                if failures_in_a_row >= GIVE_UP_AFTER {
                    bail!("{failures_in_a_row} requests in a row failed. The last one: {problem}");
                }
            }
            Err(ModelError::Unusable(problem)) => bail!(secrets.mask(&problem)),
        }
    }
}

/// Asks about one batch. A successful outcome has an item for each tool, and a part for at least one.
async fn ask<T: Task>(
    task: &T,
    model: &LanguageModel,
    batch: Batch,
    timeout: Duration,
) -> (Batch, Result<Vec<Option<T::Written>>, ModelError>) {
    let answer = model.ask(task.instructions(), &batch.data(), timeout).await;
    let outcome = answer.and_then(|answer| {
        let parts = task.read(&answer, &batch.names());
        if parts.iter().all(Option::is_none) {
            let excerpt = text::excerpt(&answer, 100);
            return Err(ModelError::Refused(format!("the answer has no list of requests: {excerpt}")));
        }
        Ok(parts)
    });
    (batch, outcome)
}

async fn keep<T: Task>(
    task: &T,
    batch: &Batch,
    parts: Vec<Option<T::Written>>,
    report: &mut impl FnMut(Progress),
) -> Result<()> {
    let mut written = Vec::new();
    let mut missing = Vec::new();
    for (tool, part) in batch.tools.iter().zip(parts) {
        match part {
            Some(part) => written.push((tool, part)),
            None => missing.push(tool.full_name.as_str()),
        }
    }
    let count = written.len();
    task.keep(written).await?;
    report(Progress::Written(count));
    if !missing.is_empty() {
        report(Progress::Failed(&missing, "its part of the answer is missing, malformed or cut off"));
    }
    Ok(())
}
