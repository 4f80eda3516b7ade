//! Decides whether the best hit of a search is a real match, or only the least bad of unrelated tools.

use toolsift_index::{Index, Options, Query, Ranking, Space};

use super::Model;

/// Sentences that no tool is relevant to. With an embedding model other than the default, a query counts
/// as a match only if it scores at least as well as all of these sentences.
const OFF_TOPIC: [&str; 5] = [
    "The old goat ate thistles behind the barn",
    "Her grandmother hummed softly",
    "Moss covers damp granite boulders",
    "He sneezed twice and apologised",
    "Velvet curtains faded long ago",
];

/// The lowest fit of a sure match under the default model. `training/fit.py` prints how often the best hit is
/// right on either side of this value.
const SURE_FIT: f32 = 2.1;

/// Returns the lowest [`Ranking::fit`] that counts as a match for this embedding model.
pub fn threshold(model: &Model, index: &Index, space: &Space) -> Option<f32> {
    // The fit is calibrated for the default model, so that zero means even odds.
    if model.is_default() {
        return Some(0.0);
    }
    let embedder = model.embedder()?;
    let fit = |text| {
        let query = Query::new(text);
        let meaning = space.interpret(&query, |texts| model.query_vectors(&*embedder, texts)).ok()?;
        index.search(&query, &[meaning], &Options { limit: 1, ..Options::default() }).fit
    };
    OFF_TOPIC.into_iter().filter_map(fit).reduce(f32::max)
}

/// Returns true if the ranking's fit reaches `threshold`. Without an embedding model, returns true if more
/// than half of the query's words occur in the index.
pub fn is_confident(ranking: &Ranking, threshold: Option<f32>) -> bool {
    !ranking.hits.is_empty()
        && !ranking.is_for_another_product
        && ranking.fit.zip(threshold).map_or(ranking.known_words > 0.5, |(fit, threshold)| fit >= threshold)
}

/// Returns true if the default model made `ranking`, and its fit is too low for a sure match.
pub fn is_unsure(ranking: &Ranking, model: &Model) -> bool {
    model.is_default() && ranking.fit.is_some_and(|fit| fit < SURE_FIT)
}
