//! Computes ranking metrics, each with a 95% bootstrap confidence interval.

use indexmap::IndexMap;
use serde::Serialize;
use toolsift_core::search::SearchResults;

use super::cases::Case;

/// How many hits of each search are scored, unless `k` is larger.
pub(crate) const DEPTH: usize = 20;
const RESAMPLES: usize = 1_000;
/// The cut-off of the second recall metric: about how many one-line hits a model reads.
const DEEP: usize = 15;

/// The rank of each relevant tool in the hits of one case. Ranks start at 1, and `None` means that the tool
/// was not found.
pub(crate) struct CaseRanks {
    pub ranks: Vec<Option<usize>>,
}

impl CaseRanks {
    pub fn new(case: &Case, found: &SearchResults) -> Self {
        let rank = |name: &String| Some(found.hits.iter().position(|hit| hit.tool.name == *name)? + 1);
        Self { ranks: case.relevant.iter().map(rank).collect() }
    }

    fn within(&self, k: usize) -> impl Iterator<Item = usize> {
        self.ranks.iter().flatten().copied().filter(move |rank| *rank <= k)
    }

    /// Returns 1 if any relevant tool is among the first `k` hits, and otherwise 0.
    pub fn hit(&self, k: usize) -> f64 {
        f64::from(self.within(k).next().is_some())
    }

    fn recall(&self, k: usize) -> f64 {
        self.within(k).count() as f64 / self.ranks.len() as f64
    }

    fn ndcg(&self, k: usize) -> f64 {
        let gain = |rank: usize| (rank as f64 + 1.0).log2().recip();
        self.within(k).map(gain).sum::<f64>() / (1..=k.min(self.ranks.len())).map(gain).sum::<f64>()
    }

    /// Returns this case's value of a metric, given one of the [`names`].
    pub fn score(&self, metric: &str) -> f64 {
        match metric.split_once('@').and_then(|(kind, k)| Some((kind, k.parse().ok()?))) {
            Some(("hit", k)) => self.hit(k),
            Some(("ndcg", k)) => self.ndcg(k),
            Some((_, k)) => self.recall(k),
            None => self.within(usize::MAX).min().map_or(0.0, |rank| (rank as f64).recip()),
        }
    }
}

/// The mean of a metric, with the bounds of its 95% confidence interval.
#[derive(Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// The mean of each bootstrap resample. These are kept to compute the interval of a mean over several
    /// sets.
    #[serde(skip)]
    resampled: Vec<f64>,
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.3} ({:.2}-{:.2})", self.value, self.low, self.high)
    }
}

impl Estimate {
    fn new(value: f64, resampled: Vec<f64>) -> Self {
        let mut sorted = resampled.clone();
        Self { value, low: quantile(&mut sorted, 0.025), high: quantile(&mut sorted, 0.975), resampled }
    }

    /// Estimates the mean of `values` by resampling. The seed is fixed, so the same values always give the
    /// same interval.
    pub(crate) fn bootstrap(values: &[f64]) -> Self {
        let mut random = fastrand::Rng::with_seed(values.len() as u64);
        let mut resample =
            || mean(values.iter().map(|_| values[random.usize(..values.len())])).unwrap_or(0.0);
        Self::new(mean(values.iter().copied()).unwrap_or(0.0), (0..RESAMPLES).map(|_| resample()).collect())
    }
}

/// The metrics of one ranking over a set of cases.
#[derive(Serialize, Default)]
pub struct Quality {
    #[serde(flatten)]
    pub metrics: IndexMap<String, Estimate>,
    /// The mean recall at each cut-off, starting with recall@1.
    #[serde(rename = "recallCurve")]
    pub recall_curve: Vec<f64>,
}

/// Returns the names of the metrics for the cut-off `k`, in the order in which reports show them.
pub fn names(k: usize) -> Vec<String> {
    let at_k = ["hit", "ndcg", "recall"].map(|kind| format!("{kind}@{k}"));
    let mut names = [&["hit@1".into()][..], &at_k, &[format!("recall@{DEEP}"), "mrr".into()]].concat();
    names.dedup();
    names
}

impl Quality {
    /// Computes every metric for the cut-off `k`, and the recall curve up to the cut-off `depth`.
    pub(crate) fn new(samples: &[CaseRanks], k: usize, depth: usize) -> Self {
        let estimate = |name: String| {
            let values: Vec<_> = samples.iter().map(|sample| sample.score(&name)).collect();
            (name, Estimate::bootstrap(&values))
        };
        let metrics = names(k).into_iter().filter(|_| !samples.is_empty()).map(estimate).collect();
        let recall = |k| mean(samples.iter().map(|sample| sample.recall(k)));
        Self { metrics, recall_curve: (1..=depth).filter_map(recall).collect() }
    }

    /// Averages the metrics of several sets, with equal weight for each set.
    pub(crate) fn mean(sets: &[&Self]) -> Self {
        let Some(first) = sets.first() else { return Self::default() };
        let over_sets = |pick: &dyn Fn(&Self) -> f64| mean(sets.iter().map(|set| pick(set))).unwrap_or(0.0);
        let estimate = |name: &String| {
            let resampled =
                (0..RESAMPLES).map(|i| over_sets(&|set| set.metrics[name].resampled[i])).collect();
            (name.clone(), Estimate::new(over_sets(&|set| set.metrics[name].value), resampled))
        };
        let metrics = first.metrics.keys().map(estimate).collect();
        let recall = |index: usize| over_sets(&|set| set.recall_curve[index]);
        Self { metrics, recall_curve: (0..first.recall_curve.len()).map(recall).collect() }
    }
}

#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p95: f64,
}

impl Latency {
    pub(crate) fn new(millis: &mut [f64]) -> Self {
        Self { p50: quantile(millis, 0.5), p95: quantile(millis, 0.95) }
    }
}

pub(crate) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// Sorts `values`, and returns the quantile at `share` by the nearest-rank method. Returns 0 if there are no
/// values.
pub(crate) fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(((share * values.len() as f64).ceil() as usize).saturating_sub(1)).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_match_values_worked_out_on_paper() {
        let samples = [CaseRanks { ranks: vec![Some(1)] }, CaseRanks { ranks: vec![Some(3), Some(7), None] }];
        let metrics = Quality::new(&samples, 5, 20).metrics;
        // The second case's nDCG is (1/2) / (1 + 0.6309 + 1/2).
        for (name, expected) in [
            ("hit@1", 0.5),
            ("hit@5", 1.0),
            ("ndcg@5", 0.6173),
            ("recall@5", 0.6667),
            ("recall@15", 0.8333),
            ("mrr", 0.6667),
        ] {
            assert!((metrics[name].value - expected).abs() < 1e-4, "{name}");
        }
    }

    #[test]
    fn an_interval_agrees_with_the_normal_approximation() {
        let coin = Estimate::bootstrap(&[0.0, 1.0].repeat(200));
        assert!((coin.low - 0.451).abs() < 0.01 && (coin.high - 0.549).abs() < 0.01);
    }
}
