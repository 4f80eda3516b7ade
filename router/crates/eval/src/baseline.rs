//! Compares a run, case by case, with the report of an earlier run.

use std::{
    collections::{HashMap, VecDeque},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toolsift_util::text;

use crate::{
    metrics::{CaseRanks, DEPTH},
    paired::{Difference, Verdict},
    record::CaseRecord,
    table::Table,
};

/// The name of the score for whether toolsift rightly says that nothing fits, or rightly does not.
const NOTHING_FITS: &str = "fit judged right";
/// The name of the score for whether the language model chose a right tool, with valid arguments, from the selection.
const CHOSEN: &str = "chosen right";

/// The cases of an earlier report.
pub struct Baseline {
    file: String,
    options: String,
    cases: Vec<CaseRecord>,
}

#[derive(Deserialize)]
struct SavedReport {
    k: usize,
    #[serde(default)]
    options: String,
    sets: Vec<SavedSet>,
}

#[derive(Deserialize)]
struct SavedSet {
    cases: Option<Vec<CaseRecord>>,
}

/// How this run differs from the baseline.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub file: String,
    /// The options that the baseline was made with.
    pub options: String,
    /// How many cases have the same query and labels in both runs. Only these are compared.
    pub paired: usize,
    pub only_in_baseline: usize,
    pub only_in_this_run: usize,
    pub scores: IndexMap<String, Difference>,
    /// The names of the scores that decide whether this run passes. Testing every score would raise false alarms.
    pub deciding: Vec<String>,
    /// The cases that got worse, the largest change first.
    pub worse: Vec<Change>,
    pub better: Vec<Change>,
}

/// A case whose outcome differs between the runs.
#[derive(Serialize)]
pub struct Change {
    pub at: String,
    pub query: String,
    pub expected: String,
    pub before: String,
    pub after: String,
}

impl Baseline {
    /// Reads a report that `eval --json` printed, for a comparison at the cut-off `k`.
    pub fn read(path: &Path, k: usize) -> Result<Self> {
        let file = path.display().to_string();
        let report: SavedReport = serde_json::from_str(&text::read_file(path)?)
            .with_context(|| format!("{file} is not a report as `toolsift eval --json` prints it"))?;
        let depth = report.k.max(DEPTH);
        ensure!(
            k <= depth,
            "{file} has only the first {depth} hits of each case; make it again with --k {k}"
        );
        let sets: Option<Vec<_>> = report.sets.into_iter().map(|set| set.cases).collect();
        let sets =
            sets.with_context(|| format!("{file} does not list its cases; make it again with this version"))?;
        Ok(Self { file, options: report.options, cases: sets.into_iter().flatten().collect() })
    }

    /// Compares a run's `cases` with this baseline, at the cut-off `k`. Fails if the two have no case in common.
    pub fn compare(&self, cases: &[&CaseRecord], k: usize) -> Result<Comparison> {
        let mut earlier = HashMap::<_, VecDeque<_>>::new();
        for case in &self.cases {
            earlier.entry((&case.query, &case.labels)).or_default().push_back(case);
        }
        let mut pairs = Vec::new();
        for &after in cases {
            let before = earlier.get_mut(&(&after.query, &after.labels)).and_then(VecDeque::pop_front);
            pairs.extend(before.map(|before| (before, after)));
        }
        ensure!(!pairs.is_empty(), "{} has no case with the same query and labels as this run", self.file);
        let paired = pairs.len();
        // A label that matches no tool in either run is a typo. One that matches in only one run is a miss in the other.
        pairs.retain(|(before, after)| before.confident.is_some() || after.confident.is_some());

        let ndcg = format!("ndcg@{k}");
        let mut scores = IndexMap::new();
        for name in ["hit@1", &format!("hit@{k}"), &ndcg, NOTHING_FITS, CHOSEN] {
            let both = pairs.iter().filter_map(|(before, after)| score(before, name).zip(score(after, name)));
            scores.extend(Difference::new(both).map(|difference| (name.to_owned(), difference)));
        }
        let ranking = if scores.contains_key(&ndcg) { ndcg.as_str() } else { NOTHING_FITS };
        let deciding = [ranking, CHOSEN].into_iter().filter(|name| scores.contains_key(*name));
        let deciding = deciding.map(str::to_owned).collect();

        let mut changes: Vec<_> =
            pairs.iter().map(|(before, after)| (gain(before, after, k), *before, *after)).collect();
        changes.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
        let listed = |sign: f64| {
            let changes = changes.iter().filter(|(gain, ..)| gain * sign > 0.0);
            changes.map(|(_, before, after)| Change::new(before, after)).collect()
        };
        Ok(Comparison {
            file: self.file.clone(),
            options: self.options.clone(),
            paired,
            only_in_baseline: self.cases.len() - paired,
            only_in_this_run: cases.len() - paired,
            worse: listed(-1.0),
            better: listed(1.0),
            scores,
            deciding,
        })
    }
}

/// Returns a case's value of the score `name`, or `None` if the score does not apply to the case.
fn score(case: &CaseRecord, name: &str) -> Option<f64> {
    let is_answerable = !case.labels.is_empty();
    match name {
        NOTHING_FITS => Some(f64::from(case.confident? == is_answerable)),
        CHOSEN => case.choices.as_ref()?.selection.score(),
        _ => is_answerable.then(|| CaseRanks { ranks: case.ranks.clone() }.score(name)),
    }
}

/// Returns how much better a case did `after`, by the first of its scores that changed.
fn gain(before: &CaseRecord, after: &CaseRecord, k: usize) -> f64 {
    let ranking = if after.labels.is_empty() { NOTHING_FITS } else { &format!("ndcg@{k}") };
    let gains =
        [CHOSEN, ranking].into_iter().filter_map(|name| Some(score(after, name)? - score(before, name)?));
    gains.into_iter().find(|gain| *gain != 0.0).unwrap_or(0.0)
}

impl Change {
    fn new(before: &CaseRecord, after: &CaseRecord) -> Self {
        let CaseRecord { at, query, .. } = after;
        Self {
            at: at.clone(),
            query: query.clone(),
            expected: after.expected(),
            before: outcome(before),
            after: outcome(after),
        }
    }
}

/// Describes what a run made of a case, such as "rank 3, behind git__git_log".
fn outcome(case: &CaseRecord) -> String {
    let first = case.first.as_deref().unwrap_or("nothing");
    let rank = |rank: &Option<usize>| rank.map_or("none".into(), |rank| rank.to_string());
    let ranks = Vec::from_iter(case.ranks.iter().map(rank)).join(" and ");
    let ranking = match case.confident {
        None => "no such tool".into(),
        Some(false) if case.labels.is_empty() => "nothing fits".into(),
        Some(true) if case.labels.is_empty() => format!("offers {first}"),
        _ if case.ranks.contains(&Some(1)) => format!("rank {ranks}"),
        _ if case.ranks.iter().all(Option::is_none) => format!("not found, {first} is first"),
        _ => format!("rank {ranks}, {first} is first"),
    };
    match &case.choices {
        Some(choices) => format!("{ranking}; the model {}", choices.selection.describe()),
        None => ranking,
    }
}

impl Comparison {
    /// Returns a message for each deciding score that is significantly worse than in the baseline.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        let worse = self.deciding.iter().filter(|name| self.scores[*name].verdict == Verdict::Worse);
        worse.map(|name| self.conclusion(name))
    }

    fn conclusion(&self, name: &str) -> String {
        let score = &self.scores[name];
        format!(
            "{name} went from {:.3} to {:.3}, which is {}.",
            score.before,
            score.after,
            score.conclusion()
        )
    }

    /// Returns the sentences that summarise the comparison, for both the terminal and the HTML report.
    pub fn facts(&self) -> Vec<String> {
        let Self { paired, only_in_baseline, only_in_this_run, .. } = self;
        let mut facts = vec![format!("The baseline is from: eval {}", self.options)];
        facts.extend(self.deciding.iter().map(|name| self.conclusion(name)));
        facts.push(format!(
            "Of {}, {} got better and {} worse, counting those that no tool fits.",
            text::count(*paired, "case"),
            self.better.len(),
            self.worse.len()
        ));
        if only_in_baseline + only_in_this_run > 0 {
            facts.push(format!(
                "Not compared, as their queries or labels differ: {only_in_baseline} of the baseline's cases, and {only_in_this_run} of this run's."
            ));
        }
        facts
    }

    pub fn table(&self) -> Table {
        let row = |(name, score): (&String, &Difference)| {
            let change = &score.change;
            vec![
                name.clone(),
                format!("{:.3}", score.before),
                format!("{:.3}", score.after),
                format!("{:+.3} ({:+.2} to {:+.2})", change.value, change.low, change.high),
                score.better.to_string(),
                score.worse.to_string(),
                format!("{:.3}", score.p),
            ]
        };
        Table::new(
            ["score", "baseline", "this run", "change", "better", "worse", "p"],
            self.scores.iter().map(row),
        )
    }
}
