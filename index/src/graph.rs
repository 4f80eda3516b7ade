//! The nearest-neighbour graph, for catalogs too large to scan.
//!
//! A graph is frozen once built. A later [`Space`] keeps using it: its changed documents are scanned
//! exactly, and the nodes that are gone are passed over. It holds its vectors, so a space needs no copy.

mod attached;
mod links;
mod walk;

use std::{path::Path, sync::OnceLock};

pub(crate) use attached::Attached;
use bytemuck::cast_slice;

use crate::{
    Space, Vector,
    kept::{Kept, Place},
    simd::{fold, vectorized},
};

/// Counts the changes to the sections, and to how a document's texts make its vector.
const FORMAT: u32 = 1;

/// Nodes are in the order of their documents' fingerprints, which is as good as random.
const FINGERPRINTS: usize = 0;
/// A component is 256 coarse steps and a fine one. A walk reads only the coarse, and its finds are scored with both.
const COARSE: usize = 1;
const FINE: usize = 2;
/// What a fine step is worth.
const STEP: usize = 3;
const LINKS: usize = 4;
const MAX_STEPS: f32 = 127.0 * 256.0;

/// An approximate nearest-neighbour graph over a space's vectors at one moment.
pub struct Graph {
    kept: Kept,
    width: usize,
    /// The vectors that [`Space::vector`] has lent out.
    lent: OnceLock<Box<[OnceLock<Vector>]>>,
}

/// Where a [`Graph`] is kept between runs. Processes that open the same one share its memory.
#[derive(Debug, Clone)]
pub struct GraphFile(Place);

impl GraphFile {
    /// A `folder` holds one graph for each `name`. It is opened only for the `model` that it was
    /// built with, which must change whenever the same text would get another vector.
    pub fn new(folder: &Path, name: &str, model: &str) -> Self {
        Self(Place::new(folder.to_owned(), name, &format!("{FORMAT} {model}")))
    }

    /// The graph that was last built, if its file is sound.
    pub fn open(&self) -> Option<Graph> {
        self.0.open().map(Graph::new)
    }

    /// Like [`Space::build_graph`], and keeps the graph if the folder can be written.
    /// Each thread that it starts calls `on_thread` first, which may lower its priority.
    pub fn build(&self, space: &Space, on_thread: fn()) -> Graph {
        Graph::build(space, Some(&self.0), on_thread)
    }
}

impl Graph {
    fn new(kept: Kept) -> Self {
        let width = kept.section::<i8>(COARSE).len() / kept.section::<u64>(FINGERPRINTS).len().max(1);
        Self { kept, width, lent: OnceLock::new() }
    }

    pub(crate) fn build(space: &Space, place: Option<&Place>, on_thread: fn()) -> Self {
        let mut documents: Vec<_> =
            (0..space.fingerprints.len()).filter(|&document| space.has(document)).collect();
        documents.sort_by_key(|&document| space.fingerprints[document]);
        let fingerprints: Vec<_> = documents.iter().map(|&document| space.fingerprints[document]).collect();
        let rows = || documents.iter().filter_map(|&document| space.row(document));
        let width = rows().next().map_or(1, |row| row.len().max(1));
        let largest = rows().map(|row| fold(&row, 0.0, |a, b| a.max(b.abs()))).fold(f32::EPSILON, f32::max);
        let step = largest / MAX_STEPS;

        let size = documents.len() * width;
        let (mut coarse, mut fine) = (vec![0i8; size], vec![0i8; size]);
        for (row, (coarse, fine)) in rows().zip(coarse.chunks_mut(width).zip(fine.chunks_mut(width))) {
            for (value, (coarse, fine)) in row.iter().zip(coarse.iter_mut().zip(fine)) {
                (*coarse, *fine) = quantize(*value, step);
            }
        }
        let (links, step) = (links::build(&coarse, width, on_thread), step.to_ne_bytes());
        let sections = [
            cast_slice(&fingerprints),
            cast_slice(&coarse),
            cast_slice(&fine),
            &step[..],
            cast_slice(&links),
        ];
        Self::new(place.map_or_else(|| Kept::in_memory(&sections), |place| place.keep(&sections)))
    }

    fn fingerprints(&self) -> &[u64] {
        self.kept.section(FINGERPRINTS)
    }

    fn step(&self) -> f32 {
        self.kept.section(STEP)[0]
    }

    /// Writes a node's vector over `vector`.
    pub(crate) fn decode(&self, node: usize, vector: &mut Vec<f32>) {
        let [coarse, fine] = [COARSE, FINE].map(|part| &self.kept.section::<i8>(part)[node * self.width..]);
        let step = self.step();
        vector.resize(self.width, 0.0);
        vectorized(
            #[inline(always)]
            || {
                for (value, (coarse, fine)) in vector.iter_mut().zip(coarse.iter().zip(fine)) {
                    *value = (256 * i32::from(*coarse) + i32::from(*fine)) as f32 * step;
                }
            },
        );
    }

    pub(crate) fn vector(&self, node: usize) -> Vec<f32> {
        let mut vector = Vec::new();
        self.decode(node, &mut vector);
        vector
    }

    /// A vector that lives as long as the graph.
    pub(crate) fn lend(&self, node: usize) -> &Vector {
        let lent = self.lent.get_or_init(|| self.fingerprints().iter().map(|_| OnceLock::new()).collect());
        lent[node].get_or_init(|| self.vector(node).into())
    }
}

/// The coarse and the fine steps of `value`.
fn quantize(value: f32, step: f32) -> (i8, i8) {
    let steps = ((value / step).clamp(-MAX_STEPS, MAX_STEPS) + 0.5f32.copysign(value)) as i32;
    (((steps + 128) >> 8) as i8, steps as i8)
}

/// The squared distance, which orders unit vectors as the cosine does, and is never negative.
#[inline(always)]
fn distance(a: &[i8], b: &[i8]) -> u32 {
    vectorized(
        #[inline(always)]
        || {
            let mut sum = 0;
            for (a, b) in a.iter().zip(b) {
                let difference = i32::from(i16::from(*a) - i16::from(*b));
                sum += difference * difference;
            }
            sum as u32
        },
    )
}

#[cfg(test)]
mod tests;
