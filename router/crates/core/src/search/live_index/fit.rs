//! Deciding whether anything in the catalog fits a query.

use toolsift_index::{
    Index, Options, Query, Ranking, Space,
    embed::{ENGLISH_MODEL, MULTILINGUAL_MODEL},
};

use super::Model;

/// Sentences that no tool serves. For an unknown model, a query must fit better than they do.
const OFF_TOPIC: [&str; 5] = [
    "The old goat ate thistles behind the barn",
    "Her grandmother hummed softly",
    "Moss covers damp granite boulders",
    "He sneezed twice and apologised",
    "Velvet curtains faded long ago",
];

impl Model {
    pub fn is_english_only(&self) -> bool {
        self.name == ENGLISH_MODEL
    }
}

/// The least [`Ranking::fit`] that counts as a fit. `docs/ranking.md` says how each was set.
pub fn threshold(model: &Model, index: &Index, space: &Space) -> Option<f32> {
    match model.name.as_str() {
        // The more tools there are, the nearer one of them is by chance.
        ENGLISH_MODEL => Some((0.255 + 0.04 * (index.len() as f32).log2()).clamp(0.5, 0.65)),
        MULTILINGUAL_MODEL => Some(0.40),
        _ => {
            let embedder = model.embedder()?;
            let fit = |text| {
                let query = Query::new(text);
                let meaning = space.interpret(&query, |texts| model.query_vectors(&*embedder, texts)).ok()?;
                index.search(&query, &[meaning], &Options { limit: 1, ..Options::default() }).fit
            };
            OFF_TOPIC.into_iter().filter_map(fit).reduce(f32::max)
        }
    }
}

/// Without a model, a query fits if the catalog knows most of its words.
pub fn is_confident(ranking: &Ranking, threshold: Option<f32>) -> bool {
    !ranking.hits.is_empty()
        && ranking.fit.zip(threshold).map_or(ranking.known_words > 0.5, |(fit, threshold)| fit >= threshold)
}
