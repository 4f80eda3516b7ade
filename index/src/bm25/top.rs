//! Finds the highest-scoring documents for a keyword query without reading every posting of its common terms.
//!
//! The algorithm is MaxScore (Turtle and Flood, 1995), run on one window of documents at a time. Once enough
//! good documents are known, the weakest terms together cannot lift another document into the top results.
//! Those terms are then only looked up for documents that contain a stronger term.

use crate::space::{is_allowed, top_k};

/// How many consecutive documents are scored together before the score threshold is updated.
const WINDOW: usize = 2048;
/// A factor on upper bounds of scores, so that floating-point rounding never makes a bound too low.
const SLACK: f32 = 1.0001;

/// A term of a query, with the part of the term's posting list that has not been read yet.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    pub postings: &'a [(u32, f32)],
    pub weight: f32,
    /// The most that this term adds to any document's score.
    pub bound: f32,
}

/// A keyword query's terms, strongest first. Scores are always summed in this order, so that every way of
/// computing a score rounds alike.
pub(crate) struct Bm25Query<'a> {
    cursors: Vec<Cursor<'a>>,
    document_count: usize,
}

impl Cursor<'_> {
    /// Advances to `document` and returns what this term adds to the document's score. Calls must ask for
    /// documents in ascending order.
    fn seek(&mut self, document: usize) -> f32 {
        let is_before = |(other, _): &(u32, f32)| (*other as usize) < document;
        let mut end = 1;
        while self.postings.get(end).is_some_and(is_before) {
            end *= 2;
        }
        let passed = self.postings[..end.min(self.postings.len())].partition_point(is_before);
        self.postings = &self.postings[passed..];
        let found = self.postings.first().filter(|(other, _)| *other as usize == document);
        found.map_or(0.0, |(_, score)| self.weight * score)
    }
}

impl<'a> Bm25Query<'a> {
    pub(super) fn new(mut cursors: Vec<Cursor<'a>>, document_count: usize) -> Self {
        cursors.sort_by(|a, b| b.bound.total_cmp(&a.bound));
        Self { cursors, document_count }
    }

    /// Returns the score of each of `documents`, which must be in ascending order.
    pub fn scores(&self, documents: &[usize]) -> Vec<f32> {
        let mut scores = vec![0.0; documents.len()];
        for mut cursor in self.cursors.iter().cloned() {
            for (score, &document) in scores.iter_mut().zip(documents) {
                *score += cursor.seek(document);
            }
        }
        scores
    }

    /// Returns up to `count` matching documents with their scores, highest first. `allowed`, if given, lists
    /// the only documents to consider, in ascending order.
    pub fn top_k(&self, count: usize, allowed: Option<&[usize]>) -> Vec<(usize, f32)> {
        // Scoring each allowed document is cheaper than reading the postings if under 1/32 of all documents
        // are allowed.
        if let Some(few) = allowed.filter(|allowed| allowed.len() < self.document_count / 32) {
            let scored = few.iter().copied().zip(self.scores(few));
            return top_k(scored.filter(|(_, score)| *score > 0.0).collect(), count);
        }
        self.max_score(count, WINDOW, |document| is_allowed(allowed, document))
    }

    /// Runs MaxScore, and returns the `count` best of the documents that `allows` accepts.
    fn max_score(&self, count: usize, window: usize, allows: impl Fn(usize) -> bool) -> Vec<(usize, f32)> {
        let mut cursors = self.cursors.clone();
        // `bounds[i]` is the most that term `i` and all weaker terms can add to a score together.
        let mut bounds = vec![0.0; cursors.len() + 1];
        for term in (0..cursors.len()).rev() {
            bounds[term] = bounds[term + 1] + SLACK * cursors[term].bound;
        }
        let mut found = Vec::new();
        let mut threshold = 0.0;
        let mut sums = vec![0.0; window];
        let mut touched = vec![0u64; window.div_ceil(64)];
        for start in (0..self.document_count).step_by(window) {
            let strong = bounds.partition_point(|bound| *bound > threshold);
            let (read, looked_up) = cursors.split_at_mut(strong);
            for cursor in read {
                let in_window = |(document, _): &&(u32, f32)| (*document as usize) < start + window;
                let mut taken = 0;
                for (document, score) in cursor.postings.iter().take_while(in_window) {
                    let offset = *document as usize - start;
                    sums[offset] += cursor.weight * score;
                    touched[offset / 64] |= 1 << (offset % 64);
                    taken += 1;
                }
                cursor.postings = &cursor.postings[taken..];
            }
            for (word, bits) in touched.iter_mut().enumerate() {
                while *bits != 0 {
                    let offset = 64 * word + bits.trailing_zeros() as usize;
                    *bits &= *bits - 1;
                    let mut score = std::mem::take(&mut sums[offset]);
                    for (cursor, bound) in looked_up.iter_mut().zip(&bounds[strong..]) {
                        if SLACK * score + bound <= threshold {
                            break;
                        }
                        score += cursor.seek(start + offset);
                    }
                    if score > threshold && allows(start + offset) {
                        found.push((start + offset, score));
                    }
                }
            }
            if found.len() > count {
                found = top_k(found, count);
                threshold = found.last().map_or(f32::MAX, |(_, score)| *score);
            }
        }
        top_k(found, count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DOCUMENTS: usize = 300;

    proptest! {
        #[test]
        fn skipping_loses_no_document_and_no_tie(
            lists in prop::collection::vec((prop::collection::btree_map(0..DOCUMENTS as u32, 1..5u8, 1..200), 0.1..9.0f32), 0..8),
            allowed in prop::collection::btree_set(0..DOCUMENTS, 0..DOCUMENTS),
            count in 0..12usize,
            window in 1..100usize,
        ) {
            let postings: Vec<Vec<_>> = lists.iter().map(|(list, _)| list.iter().map(|(document, score)| (*document, f32::from(*score))).collect()).collect();
            let cursors = postings.iter().zip(&lists).map(|(postings, &(_, weight))| Cursor { postings, weight, bound: 4.0 * weight });
            let terms = Bm25Query::new(cursors.collect(), DOCUMENTS);
            let plain = |document: usize| {
                let held = terms.cursors.iter().filter_map(|term| Some(term.weight * term.postings.iter().find(|(other, _)| *other as usize == document)?.1));
                (document, held.sum::<f32>())
            };
            for allowed in [Vec::from_iter(0..DOCUMENTS), Vec::from_iter(allowed)] {
                let expected = top_k(allowed.iter().copied().map(plain).filter(|(_, score)| *score > 0.0).collect(), count);
                prop_assert_eq!(&terms.max_score(count, window, |document| allowed.contains(&document)), &expected);
                prop_assert_eq!(&terms.top_k(count, Some(&allowed)), &expected);
                prop_assert_eq!(terms.scores(&allowed), Vec::from_iter(allowed.iter().map(|&document| plain(document).1)));
            }
        }
    }
}
