//! Sends batches to a language model, several at a time, and stores the phrasings as they arrive.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, stream::FuturesUnordered};
use toolsift_core::router::Router;
use toolsift_store::ToolPhrasings;
use toolsift_util::text;

use super::{Batch, INSTRUCTIONS, read_answer};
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
    /// This number of tools now have phrasings.
    Stored(usize),
    /// The tools with these names got no phrasings, for this reason.
    Failed(&'a [&'a str], &'a str),
}

/// Has `model` write phrasings for `batches`. Each answer is stored as it arrives, so dropping the future
/// loses only the requests in flight. Returns an error if the work stopped before every tool had its turn.
pub async fn write_phrasings(
    router: &Arc<Router>,
    model: &LanguageModel,
    mut batches: Vec<Batch>,
    pace: Pace,
    mut report: impl FnMut(Progress),
) -> Result<()> {
    // In a fixed order, a few batches that always fail could stop every attempt before the others' turn.
    if batches.len() > GIVE_UP_AFTER {
        fastrand::shuffle(&mut batches);
    }
    let catalog = router.servers.catalog();
    let mut waiting = VecDeque::from(batches);
    let mut in_flight = FuturesUnordered::new();
    let mut failures_in_a_row = 0;
    loop {
        while in_flight.len() < pace.jobs
            && let Some(batch) = waiting.pop_front()
        {
            in_flight.push(ask(model, batch, pace.timeout));
        }
        let Some((batch, outcome)) = in_flight.next().await else { return Ok(()) };
        match outcome {
            Ok(phrasings) => {
                failures_in_a_row = 0;
                store(router, &batch, phrasings, &mut report).await?;
            }
            // The batch may be too long for the model, or one of its tools may have caused the refusal.
            Err(ModelError::Refused(_)) if batch.tools.len() > 1 => {
                let [first, second] = batch.halves();
                waiting.push_front(second);
                waiting.push_front(first);
            }
            Err(ModelError::Refused(problem) | ModelError::Failed(problem)) => {
                let problem = catalog.secrets().mask(&problem);
                let names: Vec<_> = batch.tools.iter().map(|tool| tool.full_name.as_str()).collect();
                report(Progress::Failed(&names, &problem));
                failures_in_a_row += 1;
                if failures_in_a_row >= GIVE_UP_AFTER {
                    bail!("{failures_in_a_row} requests in a row failed. The last one: {problem}");
                }
            }
            Err(ModelError::Unusable(problem)) => bail!(catalog.secrets().mask(&problem)),
        }
    }
}

/// Asks about one batch. A successful outcome has an item for each tool, and phrasings for at least one.
async fn ask(
    model: &LanguageModel,
    batch: Batch,
    timeout: Duration,
) -> (Batch, Result<Vec<Option<ToolPhrasings>>, ModelError>) {
    let answer = model.ask(INSTRUCTIONS, &batch.data(), timeout).await;
    let names: Vec<_> = batch.tools.iter().map(|tool| tool.name.as_str()).collect();
    let outcome = answer.and_then(|answer| {
        let phrasings = read_answer(&answer, &names);
        if phrasings.iter().all(Option::is_none) {
            let excerpt = text::excerpt(&answer, 100);
            return Err(ModelError::Refused(format!("the answer has no list of requests: {excerpt}")));
        }
        Ok(phrasings)
    });
    (batch, outcome)
}

async fn store(
    router: &Arc<Router>,
    batch: &Batch,
    phrasings: Vec<Option<ToolPhrasings>>,
    report: &mut impl FnMut(Progress),
) -> Result<()> {
    let mut written = Vec::new();
    let mut missing = Vec::new();
    for (tool, uses) in batch.tools.iter().zip(phrasings) {
        match uses {
            Some(uses) => written.push((tool.key.clone(), uses)),
            None => missing.push(tool.full_name.as_str()),
        }
    }
    let count = written.len();
    let router = router.clone();
    let save = move || written.iter().try_for_each(|(key, uses)| router.searcher.save_phrasings(key, uses));
    tokio::task::spawn_blocking(save).await??;
    report(Progress::Stored(count));
    if !missing.is_empty() {
        report(Progress::Failed(&missing, "its part of the answer is missing, malformed or cut off"));
    }
    Ok(())
}
