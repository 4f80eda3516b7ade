//! Simulates learned queries, to estimate how much learning from use would improve the ranking when some of
//! the feedback is wrong.

use anyhow::Result;
use serde::Serialize;
use toolsift_core::search::Signals;
use toolsift_store::LearnedQueries;

use super::{
    cases::Case,
    evaluation::Evaluator,
    metrics::{CaseRanks, mean},
};

/// How many cases each trial uses as simulated tool calls to learn from.
const USES: usize = 100;
/// In every fifth simulated call, the model picks a wrong tool from the first five hits.
const WRONG_EVERY: usize = 5;
/// How many times the simulation runs, each time with another random choice of cases to learn from.
const TRIALS: u64 = 5;

/// How much learning changes hit@1 on the queries that were not learned, in percentage points.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gains {
    pub all: f64,
    /// The change on the queries for which some right tool was called during the simulation.
    pub used_tools: f64,
    /// The change on the queries for which no right tool was called during the simulation.
    pub unused_tools: f64,
}

/// Runs the simulation, and stores nothing. Returns `None` if there are too few cases to keep enough of them
/// unlearned for testing.
pub async fn simulate(evaluator: &Evaluator<'_>, cases: &[&Case]) -> Result<Option<Gains>> {
    if cases.len() < 2 * USES {
        return Ok(None);
    }
    let index = evaluator.router.searcher.index_for(evaluator.catalog);
    index.set_learned_queries(LearnedQueries::new().into());
    let mut before = Vec::new();
    for case in cases {
        before.push((*case, evaluator.search(case, Signals::Fused).await?));
    }
    let mut on_used = Vec::new();
    let mut on_unused = Vec::new();
    for trial in 0..TRIALS {
        let mut random = fastrand::Rng::with_seed(trial);
        random.shuffle(&mut before);
        let mut learned = LearnedQueries::new();
        let mut used = Vec::new();
        for (n, (case, found)) in before[..USES].iter().enumerate() {
            let shown = found.hits.iter().take(5).map(|hit| &hit.tool);
            let wrong: Vec<_> = shown.filter(|tool| !case.relevant.contains(&tool.name)).collect();
            let right = || evaluator.catalog.visible(&case.relevant[0]);
            let chosen = random.choice(wrong).filter(|_| n % WRONG_EVERY == 0).or_else(right);
            let Some(tool) = chosen else { continue };
            if found.is_learned_from_one_call(&tool.id()) {
                learned.entry(tool.id()).or_default().push(case.query.clone());
            }
            used.push(&tool.name);
        }
        index.set_learned_queries(learned.into());
        for (case, found) in &before[USES..] {
            let after = evaluator.search(case, Signals::Fused).await?;
            let change = CaseRanks::new(case, &after).hit(1) - CaseRanks::new(case, found).hit(1);
            let is_used = case.relevant.iter().any(|name| used.contains(&name));
            let changes = if is_used { &mut on_used } else { &mut on_unused };
            changes.push(100.0 * change);
        }
    }
    let all = [&on_used[..], &on_unused].concat();
    let average = |changes: Vec<f64>| mean(changes.into_iter()).unwrap_or(0.0);
    Ok(Some(Gains { all: average(all), used_tools: average(on_used), unused_tools: average(on_unused) }))
}
