//! What learning from use would gain, with imperfect feedback.

use anyhow::Result;
use serde::Serialize;
use toolsift_core::search::Signals;
use toolsift_store::Lessons;

use super::{
    Run,
    cases::Case,
    metrics::{Sample, mean},
};

const USES: usize = 100;
/// Every fifth use is of a wrong tool from the first five hits.
const WRONG_EVERY: usize = 5;
const TRIALS: u64 = 5;

/// The change in hit@1 on queries that were not taught, in points.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gains {
    pub all: f64,
    pub used_tools: f64,
    pub unused_tools: f64,
}

/// None if there are too few cases to leave some unseen. Nothing is stored.
pub async fn simulate(run: &Run<'_>, cases: &[&Case]) -> Result<Option<Gains>> {
    if cases.len() < 2 * USES {
        return Ok(None);
    }
    let index = run.router.searcher.index();
    index.set_lessons(Lessons::new().into());
    let mut before = Vec::new();
    for case in cases {
        before.push((*case, run.search(case, Signals::Fused).await?));
    }
    let mut changes = Vec::new();
    for trial in 0..TRIALS {
        let mut random = fastrand::Rng::with_seed(trial);
        random.shuffle(&mut before);
        let (mut lessons, mut used) = (Lessons::new(), Vec::new());
        for (n, (case, found)) in before[..USES].iter().enumerate() {
            let shown = found.hits.iter().take(5).map(|hit| &hit.tool);
            let wrong: Vec<_> = shown.filter(|tool| !case.relevant.contains(&tool.name)).collect();
            let right = || run.catalog.visible(&case.relevant[0]);
            let Some(tool) = random.choice(wrong).filter(|_| n % WRONG_EVERY == 0).or_else(right) else {
                continue;
            };
            if found.plausible().any(|hit| hit.tool.name == tool.name) {
                lessons.entry(tool.id()).or_default().push(case.query.clone());
            }
            used.push(&tool.name);
        }
        index.set_lessons(lessons.into());
        for (case, found) in &before[USES..] {
            let change = Sample::new(case, &run.search(case, Signals::Fused).await?).hit(1)
                - Sample::new(case, found).hit(1);
            changes.push((case.relevant.iter().any(|name| used.contains(&name)), 100.0 * change));
        }
    }
    let over = |groups: &[bool]| {
        mean(changes.iter().filter(|(used, _)| groups.contains(used)).map(|(_, change)| *change))
            .unwrap_or(0.0)
    };
    Ok(Some(Gains { all: over(&[true, false]), used_tools: over(&[true]), unused_tools: over(&[false]) }))
}
