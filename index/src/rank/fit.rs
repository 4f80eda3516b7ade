//! Estimates the fit of a ranking: the log-odds that any document serves the query. The estimate is a logistic
//! regression on signals of the query and of its best hit.

use serde::{Deserialize, Serialize};

use super::{Hit, LEARNED_WEIGHT, MAX_LEARNED, Ranker};
use crate::{product_index::Relation, products::Demand};

/// The unweighted signals of a ranking's fit, or a weight for each signal. A yes-or-no signal is 1 or 0.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct FitSignals {
    constant: f32,
    /// The best hit's similarity in meaning to the query, or that of its learned queries if they are much nearer.
    meaning: f32,
    /// The best hit has phrasings, which bring a document nearer to any request.
    has_phrasings: f32,
    /// The best hit's keyword signal.
    words: f32,
    /// The weighted fraction of the query's terms that occur in at least one document.
    known_words: f32,
    /// No word of the query occurs in the documents, and most are not everyday words either. A model puts such
    /// words near any vague text.
    jargon: f32,
    /// The logarithm of the number of documents. A larger catalog has closer matches by chance.
    size: f32,
    /// The best hit's clause signal. No one document is near all of a query that has several clauses.
    clause: f32,
    /// The best hit is unrelated to a product that the query asks for.
    wrong_product: f32,
}

impl FitSignals {
    fn values(&self) -> [f32; 9] {
        [
            self.constant,
            self.meaning,
            self.has_phrasings,
            self.words,
            self.known_words,
            self.jargon,
            self.size,
            self.clause,
            self.wrong_product,
        ]
    }

    /// Returns the fit that these signals give under `weights`.
    pub(super) fn weigh(&self, weights: &Self) -> f32 {
        self.values().iter().zip(weights.values()).map(|(signal, weight)| signal * weight).sum()
    }
}

impl Ranker<'_> {
    /// Returns the weighted fraction of the query's terms that occur in at least one document.
    pub(super) fn known_words(&self) -> f32 {
        let (mut known, mut all) = (0.0, 0.0);
        for term in &self.query.parts[0].terms {
            all += self.term_weight(term);
            known += if self.index.bm25.has_term(term) { self.term_weight(term) } else { 0.0 };
        }
        known / all.max(f32::EPSILON)
    }

    /// Returns the signals of the fit of a ranking that was made with an embedding model.
    pub(super) fn fit_signals(&self, best: &Hit, known_words: f32) -> FitSignals {
        let asks_for_product = self.query.demanded_products().next().is_some();
        let is_wrong_product = asks_for_product && self.closest_relation(best.document) == Relation::None;
        let is_jargon = known_words == 0.0 && self.index.is_jargon(self.query);
        // A learned query that is only similar, such as another request about the same file, is no evidence.
        let learned = if is_learned(best) { best.evidence.learned / LEARNED_WEIGHT } else { 0.0 };
        let size = self.options.allowed.map_or(self.index.len(), <[usize]>::len);
        FitSignals {
            constant: 1.0,
            meaning: best.evidence.meaning + learned,
            has_phrasings: f32::from(self.index.has_phrasings(best.document)),
            words: best.signals.words,
            known_words,
            jargon: f32::from(is_jargon && !is_learned(best)),
            size: (size as f32).ln(),
            clause: best.signals.clause,
            wrong_product: f32::from(is_wrong_product),
        }
    }

    /// Returns true if the query surely wants a product to which `best` is unrelated. In a query with several
    /// clauses, `best` may serve a clause that does not name the product.
    pub(super) fn is_for_another_product(&self, best: &Hit) -> bool {
        self.query.parts.len() == 1
            && self.query.products.iter().any(|named| named.demand == Demand::Certain)
            && self.closest_relation(best.document) == Relation::None
            && !is_learned(best)
    }
}

/// Returns true if the query was learned for `hit`. The hit then serves the query, whatever the query's words
/// suggest.
fn is_learned(hit: &Hit) -> bool {
    hit.evidence.learned > MAX_LEARNED / 2.0
}
