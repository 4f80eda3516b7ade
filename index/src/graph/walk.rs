//! Searches the graph by following links toward the query's vector.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{COARSE, Graph, LINKS, distance, links, quantize};
use crate::simd::prefetch;

const CACHE_LINE: usize = 64;

impl Graph {
    /// Returns the `breadth` nearest nodes that a best-first walk visits and that `admits` accepts, nearest
    /// first.
    pub(super) fn walk(&self, query: &[f32], breadth: usize, admits: impl Fn(u32) -> bool) -> Vec<u32> {
        let count = self.fingerprints().len();
        let step = self.step();
        let vectors = self.cache.section::<i8>(COARSE);
        let links = self.cache.section::<u32>(LINKS).as_chunks::<{ links::PER_NODE }>().0;
        let vector = |node: u32| &vectors[node as usize * self.width..][..self.width];
        let query: Vec<_> = query.iter().map(|value| quantize(*value, step).0).collect();

        let mut seen = vec![0u64; count.div_ceil(64)];
        let mut is_new = |node: &u32| {
            let word = &mut seen[*node as usize / 64];
            let bit = 1 << (node % 64);
            std::mem::replace(word, *word | bit) & bit == 0
        };
        let mut found = BinaryHeap::new();
        let mut to_follow = BinaryHeap::new();
        let is_too_far = |found: &BinaryHeap<(u32, u32)>, distance| {
            found.len() >= breadth && found.peek().is_some_and(|(furthest, _)| distance > *furthest)
        };
        // Nodes are in random order, so starting from the first few does the job of an HNSW graph's upper
        // layers.
        let mut next: Vec<_> = (0..count.isqrt() as u32).filter(&mut is_new).collect();
        loop {
            for node in next.drain(..) {
                let distance = distance(&query, vector(node));
                if is_too_far(&found, distance) {
                    continue;
                }
                prefetch(&links[node as usize]);
                to_follow.push(Reverse((distance, node)));
                if admits(node) {
                    found.push((distance, node));
                }
                if found.len() > breadth {
                    found.pop();
                }
            }
            match to_follow.pop() {
                Some(Reverse((distance, node))) if !is_too_far(&found, distance) => {
                    let own = links[node as usize].iter().copied().take_while(|link| *link != links::NONE);
                    next.extend(own.filter(&mut is_new));
                }
                _ => return found.into_sorted_vec().into_iter().map(|(_, node)| node).collect(),
            }
            // A walk spends far longer waiting for memory than computing, so all vectors of the next step are
            // prefetched together.
            for &node in &next {
                for line in vector(node).chunks(CACHE_LINE) {
                    prefetch(line.as_ptr());
                }
            }
        }
    }
}
