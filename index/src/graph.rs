//! An approximate nearest-neighbour graph, for catalogs that are too large to scan on each search.
//!
//! A graph never changes once it is built, but a later [`Space`] can keep using it: changed documents are
//! scanned exactly, and the nodes of removed documents are skipped. The graph stores the vectors too, so a
//! space needs no copy of them.

mod attached;
mod links;
mod walk;

use std::path::Path;

pub(crate) use attached::AttachedGraph;
use bytemuck::cast_slice;

use crate::{
    Space,
    cache::{CacheLocation, MappedCache},
    simd::{fold, vectorized},
};

/// The version of a cached graph's format. Increment it when the file's sections change, or when a document's
/// vector is made from different texts.
const FORMAT: u32 = 2;

/// The cache section with the fingerprint of each node's document. Nodes are sorted by fingerprint, which
/// puts them in effectively random order.
const FINGERPRINTS: usize = 0;
/// The cache section with the high byte of each 16-bit vector component. A graph walk reads only these bytes.
const COARSE: usize = 1;
/// The cache section with the low byte of each 16-bit vector component, which is used to rescore a walk's
/// results.
const FINE: usize = 2;
/// The cache section with the quantisation step: the `f32` value of one unit of a 16-bit component.
const STEP: usize = 3;
/// The cache section with each node's links to other nodes.
const LINKS: usize = 4;
/// The largest magnitude of a 16-bit vector component. The upper 8 bits of a component are then at most 127.
const MAX_STEPS: f32 = 127.0 * 256.0;

/// An approximate nearest-neighbour graph over a snapshot of a [`Space`]'s vectors.
pub struct Graph {
    cache: MappedCache,
    /// The number of components in each vector.
    width: usize,
}

/// The place on disk where a [`Graph`] is cached. Processes that open the same file share its memory.
#[derive(Debug, Clone)]
pub struct GraphFile(CacheLocation);

impl GraphFile {
    /// Refers to the graph called `name` in `folder`. A cached graph opens only with the `model` string that
    /// it was built with, so `model` must change whenever the same text would get a different vector.
    pub fn new(folder: &Path, name: &str, model: &str) -> Self {
        Self(CacheLocation::new(folder.to_owned(), name, &format!("{FORMAT} {model}")))
    }

    /// Opens the most recently built graph. Returns `None` if the file is missing, stale or damaged.
    pub fn open(&self) -> Option<Graph> {
        self.0.open().map(Graph::new)
    }

    /// Builds a graph as [`Space::build_graph`] does, and caches the graph if the folder is writable. Each
    /// worker thread first calls `on_thread_start`, which may lower the thread's priority.
    pub fn build(&self, space: &Space, on_thread_start: fn()) -> Graph {
        Graph::build(space, Some(&self.0), on_thread_start)
    }
}

impl Graph {
    fn new(cache: MappedCache) -> Self {
        let width = cache.section::<i8>(COARSE).len() / cache.section::<u64>(FINGERPRINTS).len().max(1);
        Self { cache, width }
    }

    pub(crate) fn build(space: &Space, location: Option<&CacheLocation>, on_thread_start: fn()) -> Self {
        let all = space.fingerprints.iter().copied().zip(0..);
        let mut nodes: Vec<_> = all.filter(|&(_, document)| space.has_vector(document)).collect();
        nodes.sort_unstable();
        let (fingerprints, documents): (Vec<u64>, Vec<usize>) = nodes.into_iter().unzip();
        let vectors = || documents.iter().filter_map(|&document| space.vector(document));
        let width = vectors().next().map_or(1, |vector| vector.len().max(1));
        let largest =
            vectors().map(|vector| fold(&vector, 0.0, |a, b| a.max(b.abs()))).fold(f32::EPSILON, f32::max);
        let step = largest / MAX_STEPS;

        let size = documents.len() * width;
        let (mut coarse, mut fine) = (vec![0i8; size], vec![0i8; size]);
        for (vector, (coarse, fine)) in vectors().zip(coarse.chunks_mut(width).zip(fine.chunks_mut(width))) {
            for (value, (coarse, fine)) in vector.iter().zip(coarse.iter_mut().zip(fine)) {
                (*coarse, *fine) = quantize(*value, step);
            }
        }
        let links = links::build(&coarse, width, on_thread_start);
        let [coarse, fine] = [&coarse, &fine].map(|bytes| cast_slice(bytes));
        let sections = [cast_slice(&fingerprints), coarse, fine, &step.to_ne_bytes(), cast_slice(&links)];
        let cache = location.map(|location| location.store(&sections));
        Self::new(cache.unwrap_or_else(|| MappedCache::in_memory(&sections)))
    }

    fn fingerprints(&self) -> &[u64] {
        self.cache.section(FINGERPRINTS)
    }

    fn step(&self) -> f32 {
        self.cache.section(STEP)[0]
    }

    pub(crate) fn vector(&self, node: usize) -> Vec<f32> {
        let mut vector = Vec::new();
        self.decode(node, &mut vector);
        vector
    }

    /// Decodes the vector of `node` into `vector`, replacing the buffer's contents.
    pub(crate) fn decode(&self, node: usize, vector: &mut Vec<f32>) {
        let [coarse, fine] = [COARSE, FINE].map(|part| &self.cache.section::<i8>(part)[node * self.width..]);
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
}

/// Quantises `value` to a 16-bit number of `step`s, and returns the high (coarse) and low (fine) bytes.
fn quantize(value: f32, step: f32) -> (i8, i8) {
    let steps = ((value / step).clamp(-MAX_STEPS, MAX_STEPS) + 0.5f32.copysign(value)) as i32;
    (((steps + 128) >> 8) as i8, steps as i8)
}

/// Returns the squared Euclidean distance, which orders unit vectors as the cosine does and is never
/// negative.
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
