//! Decides whether the best hit of a search is a real match, or only the least bad of unrelated tools.

use toolsift_index::{
    Index, Options, Query, Ranking, Space,
    embed::{ENGLISH_MODEL, MULTILINGUAL_MODEL},
};

use super::Model;

/// Sentences that no tool is relevant to. With an embedding model that has no tuned threshold, a query counts
/// as a match only if it scores at least as well as all of these sentences.
const OFF_TOPIC: [&str; 5] = [
    "The old goat ate thistles behind the barn",
    "Her grandmother hummed softly",
    "Moss covers damp granite boulders",
    "He sneezed twice and apologised",
    "Velvet curtains faded long ago",
];

impl Model {
    /// Returns true for the default English embedding model, which cannot read most other languages.
    pub fn is_english_only(&self) -> bool {
        self.name == ENGLISH_MODEL
    }
}

/// Returns the lowest [`Ranking::fit`] that counts as a match for this embedding model. `docs/ranking.md`
/// explains how each threshold was chosen.
pub fn threshold(model: &Model, index: &Index, space: &Space) -> Option<f32> {
    match model.name.as_str() {
        // The threshold rises with the number of tools, because a larger catalog has closer matches by
        // chance.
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

/// Returns true if the ranking's fit reaches `threshold`. Without an embedding model, returns true if more
/// than half of the query's words occur in the index.
pub fn is_confident(ranking: &Ranking, threshold: Option<f32>) -> bool {
    !ranking.hits.is_empty()
        && ranking.fit.zip(threshold).map_or(ranking.known_words > 0.5, |(fit, threshold)| fit >= threshold)
}
