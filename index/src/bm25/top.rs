//! The best documents for some terms, without reading all who hold the common ones.
//!
//! This is MaxScore (Turtle and Flood, 1995), a window of documents at a time. Once enough good
//! documents are known, the weakest terms together cannot lift another among them. Those terms
//! are then only looked up, for the documents that hold a stronger one.

use crate::space::best;

const WINDOW: usize = 2048;
/// Covers the rounding of sums, so that no bound is too low.
const SLACK: f32 = 1.0001;

/// A term of a query, and what is left of its postings.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    pub postings: &'a [(u32, f32)],
    pub weight: f32,
    /// The most that it adds to any document.
    pub bound: f32,
}

/// A query's terms, strongest first. Scores are always summed in that order, so they always come out the same.
pub(crate) struct Terms<'a> {
    cursors: Vec<Cursor<'a>>,
    documents: usize,
}

impl Cursor<'_> {
    /// What the term adds to `document`. Documents must be asked for in ascending order.
    fn seek(&mut self, document: usize) -> f32 {
        let is_before = |(other, _): &(u32, f32)| (*other as usize) < document;
        let mut reach = 1;
        while self.postings.get(reach).is_some_and(is_before) {
            reach *= 2;
        }
        let passed = self.postings[..reach.min(self.postings.len())].partition_point(is_before);
        self.postings = &self.postings[passed..];
        let found = self.postings.first().filter(|(other, _)| *other as usize == document);
        found.map_or(0.0, |(_, score)| self.weight * score)
    }
}

impl<'a> Terms<'a> {
    pub(super) fn new(mut cursors: Vec<Cursor<'a>>, documents: usize) -> Self {
        cursors.sort_by(|a, b| b.bound.total_cmp(&a.bound));
        Self { cursors, documents }
    }

    /// The score of each of `documents`, which are in ascending order.
    pub fn scores(&self, documents: &[usize]) -> Vec<f32> {
        let mut scores = vec![0.0; documents.len()];
        for mut cursor in self.cursors.iter().cloned() {
            scores.iter_mut().zip(documents).for_each(|(score, &document)| *score += cursor.seek(document));
        }
        scores
    }

    /// The `count` highest scores above zero, highest first. `among` is as in [`Options`](crate::Options).
    pub fn best(&self, count: usize, among: Option<&[usize]>) -> Vec<(usize, f32)> {
        const FEW: usize = 32;
        match among {
            Some(few) if few.len() < self.documents / FEW => best(
                few.iter().copied().zip(self.scores(few)).filter(|(_, score)| *score > 0.0).collect(),
                count,
            ),
            _ => self.skipping(count, WINDOW, |document| {
                among.is_none_or(|among| among.binary_search(&document).is_ok())
            }),
        }
    }

    fn skipping(&self, count: usize, window: usize, allows: impl Fn(usize) -> bool) -> Vec<(usize, f32)> {
        let mut cursors = self.cursors.clone();
        // The most that the terms from each position on can add.
        let mut bounds = vec![0.0; cursors.len() + 1];
        (0..cursors.len())
            .rev()
            .for_each(|term| bounds[term] = bounds[term + 1] + SLACK * cursors[term].bound);
        let (mut found, mut to_beat) = (Vec::new(), 0.0);
        let (mut sums, mut touched) = (vec![0.0; window], vec![0u64; window.div_ceil(64)]);
        for start in (0..self.documents).step_by(window) {
            let strong = bounds.partition_point(|bound| *bound > to_beat);
            let (read, looked_up) = cursors.split_at_mut(strong);
            for cursor in read {
                let mut taken = 0;
                for (document, score) in
                    cursor.postings.iter().take_while(|(document, _)| (*document as usize) < start + window)
                {
                    let at = *document as usize - start;
                    sums[at] += cursor.weight * score;
                    touched[at / 64] |= 1 << (at % 64);
                    taken += 1;
                }
                cursor.postings = &cursor.postings[taken..];
            }
            for (word, bits) in touched.iter_mut().enumerate() {
                while *bits != 0 {
                    let at = 64 * word + bits.trailing_zeros() as usize;
                    *bits &= *bits - 1;
                    let mut score = std::mem::take(&mut sums[at]);
                    for (cursor, bound) in looked_up.iter_mut().zip(&bounds[strong..]) {
                        if SLACK * score + bound <= to_beat {
                            break;
                        }
                        score += cursor.seek(start + at);
                    }
                    if score > to_beat && allows(start + at) {
                        found.push((start + at, score));
                    }
                }
            }
            if found.len() > count {
                found = best(found, count);
                to_beat = found.last().map_or(f32::MAX, |(_, score)| *score);
            }
        }
        best(found, count)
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
            among in prop::collection::btree_set(0..DOCUMENTS, 0..DOCUMENTS),
            count in 0..12usize,
            window in 1..100usize,
        ) {
            let postings: Vec<Vec<_>> = lists.iter().map(|(list, _)| list.iter().map(|(document, score)| (*document, f32::from(*score))).collect()).collect();
            let cursors = postings.iter().zip(&lists).map(|(postings, &(_, weight))| Cursor { postings, weight, bound: 4.0 * weight });
            let terms = Terms::new(cursors.collect(), DOCUMENTS);
            let plain = |document: usize| {
                let held = terms.cursors.iter().filter_map(|term| Some(term.weight * term.postings.iter().find(|(other, _)| *other as usize == document)?.1));
                (document, held.sum::<f32>())
            };
            for among in [Vec::from_iter(0..DOCUMENTS), Vec::from_iter(among)] {
                let expected = best(among.iter().copied().map(plain).filter(|(_, score)| *score > 0.0).collect(), count);
                prop_assert_eq!(&terms.skipping(count, window, |document| among.contains(&document)), &expected);
                prop_assert_eq!(&terms.best(count, Some(&among)), &expected);
                prop_assert_eq!(terms.scores(&among), Vec::from_iter(among.iter().map(|&document| plain(document).1)));
            }
        }
    }
}
