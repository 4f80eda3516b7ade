//! The signals that a ranking and its fit are made of, and their weights, which `training/fit.py` fits.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::fit::FitSignals;

static FITTED: LazyLock<Weights> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/weights.json")).expect("the built-in weights are valid")
});

/// The fitted numbers of the ranking. The default is the built-in weights.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Weights {
    pub(super) ranking: RankSignals,
    pub(super) fit: FitSignals,
    /// The difference in score that makes one document e times as likely to be right as another.
    pub(super) temperature: f32,
}

impl Default for Weights {
    fn default() -> Self {
        *FITTED
    }
}

/// The unweighted signals of one document for one query, or a weight for each signal.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RankSignals {
    /// The cosine of the query and the document's own text.
    pub(super) meaning: f32,
    /// How much nearer the query is to the document's nearest use case than to the document's own text.
    pub(super) phrasings: f32,
    /// The document's BM25F score, relative to the best.
    pub(super) words: f32,
    /// The fraction of the document's name that the query contains.
    pub(super) name: f32,
    /// How much better the document scores for its best clause of the query than for the whole query.
    pub(super) clause: f32,
    /// One if the document is a tool for a product that the query names.
    pub(super) product: f32,
}

/// What each ranking signal added to a document's score.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct ScoreBreakdown {
    /// The similarity in meaning of the query to the document and its phrasings.
    pub meaning: f32,
    /// The bonus for keywords that the query and the document share.
    pub words: f32,
    /// The bonus for words of the document's name that the query contains.
    pub name: f32,
    /// The bonus for similarity to past queries that led to this document.
    pub learned: f32,
    /// In a query with several clauses, the bonus for matching one clause well, or the penalty for matching
    /// none.
    pub clause: f32,
    /// The bonus for being a tool for a product that the query names.
    pub product: f32,
    /// The penalty for being deprecated, or the bonus for replacing a deprecated document.
    pub deprecated: f32,
}

impl RankSignals {
    /// Returns the parts of a score that these signals give under `weights`.
    pub(super) fn weigh(&self, weights: &Self) -> ScoreBreakdown {
        ScoreBreakdown {
            meaning: self.meaning * weights.meaning + self.phrasings * weights.phrasings,
            words: self.words * weights.words,
            name: self.name * weights.name,
            clause: self.clause * weights.clause,
            product: self.product * weights.product,
            ..ScoreBreakdown::default()
        }
    }
}

impl ScoreBreakdown {
    pub(super) fn total(&self) -> f32 {
        let Self { meaning, words, name, learned, clause, product, deprecated } = self;
        meaning + words + name + learned + clause + product + deprecated
    }
}
