//! Compares two scores of the same cases, and says whether the difference could be chance.
//!
//! The test is the paired permutation test: if neither side were better, each case's change would be as likely to have
//! the opposite sign. For scores of 0 and 1, this is McNemar's exact test.

use serde::Serialize;

use crate::metrics::{Estimate, mean};

/// The p-value below which a difference counts as real.
const SIGNIFICANCE: f64 = 0.05;
/// The largest difference in a mean score that does not matter.
const NEGLIGIBLE: f64 = 0.03;
/// The fewest cases that can rule out a difference. If none of `n` cases changed, up to `3 / n` of all cases still may.
const MIN_CASES_FOR_SAME: usize = (3.0 / NEGLIGIBLE) as usize;
/// The most changed cases for which every assignment of signs is tried. Beyond that, as many are drawn at random.
const MAX_EXACT: usize = 16;
/// The sum of the normal quantiles for the 5% level and for a power of 80%.
const POWER_FACTOR: f64 = 2.8;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Better,
    Worse,
    /// There are enough cases to say that any difference is negligible.
    Same,
    TooFewCases,
}

/// How a score changed from one side to the other.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub cases: usize,
    pub before: f64,
    pub after: f64,
    /// The mean change, with its confidence interval.
    pub change: Estimate,
    /// How many cases scored higher after.
    pub better: usize,
    pub worse: usize,
    /// The two-sided p-value.
    pub p: f64,
    pub verdict: Verdict,
    /// About how many cases would settle the question, if there are too few.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cases_needed: Option<usize>,
}

impl Difference {
    /// Compares each case's score before with its score after. Returns `None` if there is no case.
    pub(crate) fn new(scores: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let scores: Vec<_> = scores.collect();
        let changes: Vec<_> = scores.iter().map(|(before, after)| after - before).collect();
        let mean_square = mean(changes.iter().map(|change| change * change))?;
        let change = Estimate::bootstrap(&changes);
        let p = p_value(&changes);
        let is_negligible = -NEGLIGIBLE <= change.low && change.high <= NEGLIGIBLE;
        let verdict = match p < SIGNIFICANCE {
            true if change.value > 0.0 => Verdict::Better,
            true => Verdict::Worse,
            false if is_negligible && scores.len() >= MIN_CASES_FOR_SAME => Verdict::Same,
            false => Verdict::TooFewCases,
        };
        let needed = match mean_square > 0.0 {
            true => {
                (mean_square * (POWER_FACTOR / change.value.abs().max(NEGLIGIBLE)).powi(2)).ceil() as usize
            }
            false => MIN_CASES_FOR_SAME,
        };
        Some(Self {
            cases: scores.len(),
            before: mean(scores.iter().map(|(before, _)| *before))?,
            after: mean(scores.iter().map(|(_, after)| *after))?,
            better: changes.iter().filter(|change| **change > 0.0).count(),
            worse: changes.iter().filter(|change| **change < 0.0).count(),
            cases_needed: (verdict == Verdict::TooFewCases)
                .then_some(needed.max(scores.len() * 3 / 2).next_multiple_of(10)),
            change,
            p,
            verdict,
        })
    }

    /// Returns the verdict as the end of a sentence, such as "significantly worse (p = 0.002)".
    pub fn conclusion(&self) -> String {
        let Self { cases, better, worse, .. } = self;
        let p = if self.p < 0.001 { "p < 0.001".to_owned() } else { format!("p = {:.3}", self.p) };
        match self.verdict {
            Verdict::Better => format!("significantly better ({p})"),
            Verdict::Worse => format!("significantly worse ({p})"),
            Verdict::Same => format!("the same, to within {NEGLIGIBLE} ({p})"),
            Verdict::TooFewCases if better + worse == 0 => {
                format!(
                    "unchanged in all {cases} cases, though those are too few cases to tell that no other would change"
                )
            }
            Verdict::TooFewCases => format!(
                "undecided: there are too few cases to tell, as {better} of {cases} got better and {worse} worse ({p}). \
                 It would take about {} cases",
                self.cases_needed.unwrap_or_default()
            ),
        }
    }
}

/// Returns the probability that random signs give `changes` a sum at least as far from zero as their own.
fn p_value(changes: &[f64]) -> f64 {
    // Sorting makes the outcome of the random draws independent of the order of the cases.
    let mut sizes: Vec<_> = changes.iter().map(|change| change.abs()).filter(|size| *size > 0.0).collect();
    sizes.sort_by(f64::total_cmp);
    let observed = changes.iter().sum::<f64>().abs() - 1e-9;
    let is_exact = sizes.len() <= MAX_EXACT;
    let trials = 1_usize << sizes.len().min(MAX_EXACT);
    let mut random = fastrand::Rng::with_seed(0);
    let is_as_far = |trial: &usize| {
        let signed = |(case, size): (usize, &f64)| {
            let is_flipped = if is_exact { trial >> case & 1 == 1 } else { random.bool() };
            if is_flipped { -size } else { *size }
        };
        sizes.iter().enumerate().map(signed).sum::<f64>().abs() >= observed
    };
    // With random draws, the observed signs count as one more draw, so that the p-value is never zero.
    let observed_draw = usize::from(!is_exact);
    ((0..trials).filter(is_as_far).count() + observed_draw) as f64 / (trials + observed_draw) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(better: usize, worse: usize, same: usize) -> Difference {
        let scores = [[(0.0, 1.0)].repeat(better), [(1.0, 0.0)].repeat(worse), [(1.0, 1.0)].repeat(same)];
        Difference::new(scores.concat().into_iter()).unwrap()
    }

    #[test]
    fn p_values_match_the_binomial_distribution() {
        assert_eq!(difference(0, 6, 24).p, 2.0 / 64.0);
        assert_eq!(difference(1, 4, 25).p, 12.0 / 32.0);
        assert_eq!(difference(0, 0, 30).p, 1.0);
        assert!((difference(40, 60, 0).p - 0.0569).abs() < 0.003);
    }

    #[test]
    fn few_cases_show_neither_a_difference_nor_its_absence() {
        let counts = [(0, 6, 24), (6, 0, 24), (0, 3, 27), (0, 0, 30), (10, 10, 80), (2, 2, 996)];
        let verdicts = counts.map(|(better, worse, same)| difference(better, worse, same).verdict);
        let unclear = Verdict::TooFewCases;
        assert_eq!(verdicts, [Verdict::Worse, Verdict::Better, unclear, unclear, unclear, Verdict::Same]);
        assert_eq!(difference(0, 3, 27).cases_needed, Some(80));
    }

    #[test]
    fn equally_good_runs_seldom_count_as_different() {
        let mut random = fastrand::Rng::with_seed(1);
        let is_alarm = |_: &usize| p_value(&[(); 10].map(|()| random.f64() - random.f64())) < SIGNIFICANCE;
        let alarms = (0..1_000).filter(is_alarm).count();
        assert!((25..=70).contains(&alarms), "{alarms}");
    }
}
