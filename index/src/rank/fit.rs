//! Estimates the fit of a ranking: how well the best document serves the query. A low fit means that probably
//! no tool does.

use super::{MAX_LEARNED, Ranker, ScoreBreakdown, max_or_zero};
use crate::{actions, product_index::Relation, products::Demand};

/// The weight of a document's keyword score in the fit.
const WORDS_WEIGHT: f32 = 0.5;
/// What is added to the fit if every term of the query occurs in the catalog.
const KNOWN_WORDS_WEIGHT: f32 = 0.15;
/// The fraction of its lead over the mean cosine that a document with phrasings loses in the fit. Such a
/// document is near any request that sounds like its phrasings, whether or not it can serve the request.
const PHRASED_DISCOUNT: f32 = 0.2;
/// The fraction of its lead over the mean cosine that a document for the named product loses in the fit. Such
/// a document is near any request that names the product, whether or not it can serve the request.
const PRODUCT_DISCOUNT: f32 = 0.15;
/// The fit penalty for a document that is unrelated to a product which the query surely wants.
const WRONG_CERTAIN_PRODUCT: f32 = 0.7;
/// The fit penalty for a document that is unrelated to a product which the query may want.
const WRONG_POSSIBLE_PRODUCT: f32 = 0.25;
/// The fit penalty for a document that mentions the wanted product but is not a tool for it.
const ONLY_MENTIONS: f32 = 0.1;
/// The fit penalty for a document that has no word for the operation, such as deleting, that the query asks
/// for.
const WRONG_ACTION: f32 = 0.4;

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

    /// Returns the ranking's fit, or `None` without an embedding model. `evidence` holds each candidate's
    /// scores for the whole query.
    pub(super) fn fit(
        &self,
        evidence: &[ScoreBreakdown],
        candidates: &[usize],
        known_words: f32,
    ) -> Option<f32> {
        let mean = self.meanings.last()?.mean_cosines[0];
        let mut demand = self.query.demanded_products().map(|named| named.demand).max();
        let is_nonsense = known_words == 0.0 && self.index.is_jargon(self.query);
        let action = actions::required_terms(self.query.keywords.iter().map(|keyword| keyword.word.as_str()));
        // If the named product has tools, only those tools can do the operation. For "delete a Slack
        // message", another server's delete tool is no help.
        let serves = |&document: &usize| self.closest_relation(document) == Relation::Serves;
        if demand.is_some() && action.is_some() && candidates.iter().any(serves) {
            demand = Some(Demand::Certain);
        }
        let fit = |(evidence, &document): (&ScoreBreakdown, &usize)| {
            let lead = (evidence.meaning - mean).max(0.0);
            let phrased = if self.index.has_phrasings(document) { PHRASED_DISCOUNT * lead } else { 0.0 };
            let product = match (demand, self.closest_relation(document)) {
                (None, _) => 0.0,
                (_, Relation::Serves) => PRODUCT_DISCOUNT * lead,
                (_, Relation::Mentions) => ONLY_MENTIONS,
                (Some(Demand::Certain), Relation::None) => WRONG_CERTAIN_PRODUCT,
                (_, Relation::None) => WRONG_POSSIBLE_PRODUCT,
            };
            // A document in another language may name the operation with a word that the English list lacks.
            let has = |term: &String| self.index.bm25.document_has_term(document, term);
            let lacks = |terms: &[String]| !self.index.needs_multilingual(document) && !terms.iter().any(has);
            let action = if action.is_some_and(lacks) { WRONG_ACTION } else { 0.0 };
            // A model puts unknown words near any vague text, so their cosine counts only if learned queries
            // support the match.
            let is_chance = is_nonsense && evidence.learned < MAX_LEARNED / 2.0;
            let meaning = if is_chance { 0.0 } else { evidence.meaning };
            meaning + evidence.learned + WORDS_WEIGHT * evidence.words - phrased - product - action
        };
        // A query that is near the catalog as a whole is more likely to be meant for this catalog. But a
        // query that shares no word with the catalog, such as "now the same for Berlin", may be near only
        // because it is vague.
        let nearness = if known_words == 0.0 { mean / 2.0 } else { mean };
        let best = max_or_zero(evidence.iter().zip(candidates).map(fit));
        Some(best + nearness + KNOWN_WORDS_WEIGHT * known_words)
    }
}
