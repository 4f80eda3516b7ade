//! Decides how many of a search's hits the reply shows, and in how much detail. The clearer the best hit is, the
//! less the reply says about the others.

use std::ops::RangeInclusive;

use super::{DEFAULT_DEPTH, DEFAULT_LIMIT, IN_FULL};
use crate::search::SearchResults;

/// The lowest probability at which a hit is shown with all its arguments.
const IN_FULL_PROBABILITY: f32 = 0.25;
/// The lowest probability at which a hit gets a line of its own.
const LISTED_PROBABILITY: f32 = 0.03;
/// The lowest probability at which a hit is named.
const NAMED_PROBABILITY: f32 = 0.000_5;
/// The fewest hits that get a line of their own.
const MIN_LISTED: usize = 3;

/// How many hits, counted from the best, get each level of detail.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The hits that are shown with all their arguments, if the reply's budget allows.
    pub in_full: usize,
    /// The hits that have at least a line of their own.
    pub listed: usize,
    /// The hits that are at least named.
    pub named: usize,
}

impl Layout {
    /// Returns the layout for `found`. A model that gave a `limit` gets a line for that many hits.
    pub fn new(found: &SearchResults, limit: Option<usize>) -> Self {
        // The probabilities assume that some tool fits.
        let is_calibrated = found.is_calibrated && found.confident;
        let count = |min_probability: f32, range: RangeInclusive<usize>| {
            let likely =
                found.hits.iter().take_while(|hit| !is_calibrated || hit.probability >= min_probability);
            likely.count().clamp(*range.start(), *range.end()).min(found.hits.len())
        };
        let asked = limit.map(|limit| limit.min(found.hits.len()));
        Self {
            in_full: if found.confident { count(IN_FULL_PROBABILITY, 1..=IN_FULL) } else { 1 },
            listed: asked.unwrap_or(count(LISTED_PROBABILITY, MIN_LISTED..=DEFAULT_LIMIT)),
            named: asked.unwrap_or(count(NAMED_PROBABILITY, DEFAULT_LIMIT..=DEFAULT_DEPTH)),
        }
    }
}
