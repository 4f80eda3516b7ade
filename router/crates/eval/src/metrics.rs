//! Ranking metrics, each with a 95% bootstrap interval.

use indexmap::IndexMap;
use serde::Serialize;
use toolsift_core::search::Found;

use super::cases::Case;

const RESAMPLES: usize = 1_000;
/// How deep a model plausibly reads a list of one-line hits.
const DEEP: usize = 15;

/// Where each relevant tool of one case came, from 1.
pub struct Sample {
    pub ranks: Vec<Option<usize>>,
}

impl Sample {
    pub fn new(case: &Case, found: &Found) -> Self {
        let rank = |name: &String| Some(found.hits.iter().position(|hit| hit.tool.name == *name)? + 1);
        Self { ranks: case.relevant.iter().map(rank).collect() }
    }

    fn within(&self, k: usize) -> impl Iterator<Item = usize> {
        self.ranks.iter().flatten().copied().filter(move |rank| *rank <= k)
    }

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

    fn reciprocal_rank(&self) -> f64 {
        self.within(usize::MAX).min().map_or(0.0, |rank| (rank as f64).recip())
    }
}

#[derive(Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    #[serde(skip)]
    resampled: Vec<f64>,
}

impl Estimate {
    fn new(value: f64, resampled: Vec<f64>) -> Self {
        let mut sorted = resampled.clone();
        Self { value, low: quantile(&mut sorted, 0.025), high: quantile(&mut sorted, 0.975), resampled }
    }

    fn of(values: &[f64]) -> Self {
        let mut random = fastrand::Rng::with_seed(values.len() as u64);
        let mut resample =
            || mean(values.iter().map(|_| values[random.usize(..values.len())])).unwrap_or(0.0);
        Self::new(mean(values.iter().copied()).unwrap_or(0.0), (0..RESAMPLES).map(|_| resample()).collect())
    }
}

#[derive(Serialize, Default)]
pub struct Quality {
    #[serde(flatten)]
    pub metrics: IndexMap<String, Estimate>,
    /// Recall at 1, 2, …
    #[serde(rename = "recallCurve")]
    pub recall_curve: Vec<f64>,
}

/// The names of the metrics, in the order that they are shown.
pub fn names(k: usize) -> Vec<String> {
    let mut names = vec![
        "hit@1".into(),
        format!("hit@{k}"),
        format!("ndcg@{k}"),
        format!("recall@{k}"),
        format!("recall@{DEEP}"),
        "mrr".into(),
    ];
    names.dedup();
    names
}

impl Quality {
    pub fn of(samples: &[Sample], k: usize, depth: usize) -> Self {
        let value = |name: &str, sample: &Sample| match name
            .split_once('@')
            .map(|(kind, at)| (kind, at.parse().unwrap_or(k)))
        {
            Some(("hit", at)) => sample.hit(at),
            Some(("ndcg", at)) => sample.ndcg(at),
            Some((_, at)) => sample.recall(at),
            None => sample.reciprocal_rank(),
        };
        let estimate = |name: String| {
            let values: Vec<_> = samples.iter().map(|sample| value(&name, sample)).collect();
            (name, Estimate::of(&values))
        };
        Self {
            metrics: names(k).into_iter().filter(|_| !samples.is_empty()).map(estimate).collect(),
            recall_curve: (1..=depth)
                .filter_map(|k| mean(samples.iter().map(|sample| sample.recall(k))))
                .collect(),
        }
    }

    pub fn mean(sets: &[&Self]) -> Self {
        let Some(first) = sets.first() else { return Self::default() };
        let over_sets = |pick: &dyn Fn(&Self) -> f64| mean(sets.iter().map(|set| pick(set))).unwrap_or(0.0);
        let estimate = |name: &String| {
            let resampled =
                (0..RESAMPLES).map(|i| over_sets(&|set| set.metrics[name].resampled[i])).collect();
            (name.clone(), Estimate::new(over_sets(&|set| set.metrics[name].value), resampled))
        };
        Self {
            metrics: first.metrics.keys().map(estimate).collect(),
            recall_curve: (0..first.recall_curve.len())
                .map(|k| over_sets(&|set| set.recall_curve[k]))
                .collect(),
        }
    }
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// By nearest rank.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(((share * values.len() as f64).ceil() as usize).saturating_sub(1)).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_match_values_worked_out_on_paper() {
        let samples = [Sample { ranks: vec![Some(1)] }, Sample { ranks: vec![Some(3), Some(7), None] }];
        let metrics = Quality::of(&samples, 5, 20).metrics;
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
        let coin = Estimate::of(&[0.0, 1.0].repeat(200));
        assert!((coin.low - 0.451).abs() < 0.01 && (coin.high - 0.549).abs() < 0.01);
    }
}
