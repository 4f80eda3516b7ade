//! How well anything fits a query.

use super::{Evidence, LESSON_LIMIT, Search, highest};
use crate::{actions, language::Language, offers::Tie, products::Role};

const WORDS_WEIGHT: f32 = 0.5;
/// What it adds if the catalog knows every word of the query.
const KNOWN_WORDS_WEIGHT: f32 = 0.15;
/// A document is near any request that sounds like its phrasings, or names its product, whether or
/// not it can serve it. Each costs this share of its lead over the mean cosine.
const PHRASED_DISCOUNT: f32 = 0.2;
const PRODUCT_DISCOUNT: f32 = 0.15;
/// What it costs a document to be for another product than the one that is surely wanted, or perhaps
/// wanted; and only to mention the right one.
const WRONG_MEANS: f32 = 0.7;
const WRONG_PRODUCT: f32 = 0.25;
const ONLY_MENTIONS: f32 = 0.1;
/// What it costs a document to have no word for the operation that is asked for.
const WRONG_ACTION: f32 = 0.4;

impl Search<'_> {
    pub(super) fn known_words(&self) -> f32 {
        let (mut known, mut all) = (0.0, 0.0);
        for term in &self.query.parts[0].terms {
            all += self.term_weight(term);
            known += if self.index.bm25.knows(term) { self.term_weight(term) } else { 0.0 };
        }
        known / all.max(f32::EPSILON)
    }

    /// `evidence` is of the whole query, for each of the `candidates`.
    pub(super) fn fit(&self, evidence: &[Evidence], candidates: &[usize], known_words: f32) -> Option<f32> {
        let (mean, role) = (self.meanings.last()?.means[0], self.demands().map(|named| named.role).max());
        let is_nonsense = known_words == 0.0 && self.index.is_jargon(self.query);
        let action = actions::asked_for(self.query.keywords.iter().map(|(word, _)| word.as_str()));
        // In "delete a Slack message", it is no help that another server can delete.
        let is_served = || candidates.iter().any(|&document| self.closest_tie(document) == Tie::Serves);
        let role = role.map(|role| if action.is_some() && is_served() { Role::Means } else { role });
        let fit = |(evidence, &document): (&Evidence, &usize)| {
            let lead = (evidence.meaning - mean).max(0.0);
            let phrased = if self.index.has_phrasings(document) { PHRASED_DISCOUNT * lead } else { 0.0 };
            let product = match (role, self.closest_tie(document)) {
                (None, _) => 0.0,
                (_, Tie::Serves) => PRODUCT_DISCOUNT * lead,
                (_, Tie::Mentions) => ONLY_MENTIONS,
                (Some(Role::Means), Tie::None) => WRONG_MEANS,
                (_, Tie::None) => WRONG_PRODUCT,
            };
            // A document in another language may say it in a word of its own.
            let lacks = |terms: &[String]| {
                self.index.languages[document] < Language::Other
                    && !terms.iter().any(|term| self.index.bm25.holds(document, term))
            };
            let action = if action.is_some_and(lacks) { WRONG_ACTION } else { 0.0 };
            // A model puts unknown words near anything vague. Only use can tell what they mean.
            let is_chance = is_nonsense && evidence.learned < LESSON_LIMIT / 2.0;
            let meaning = if is_chance { 0.0 } else { evidence.meaning };
            meaning + evidence.learned + WORDS_WEIGHT * evidence.words - phrased - product - action
        };
        // A query that is near the catalog as a whole is more likely to be meant for it. But one that
        // shares no word with it, such as "now the same for Berlin", may only be vague.
        let nearness = if known_words == 0.0 { mean / 2.0 } else { mean };
        Some(highest(evidence.iter().zip(candidates).map(fit)) + nearness + KNOWN_WORDS_WEIGHT * known_words)
    }
}
