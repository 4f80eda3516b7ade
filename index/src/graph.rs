//! The HNSW graph, for catalogs too large to scan.
//!
//! `hnsw_rs` cannot delete, so a graph is frozen once built. A later [`Space`](crate::Space) keeps
//! using it: its changed documents are scanned exactly, and the nodes that are gone are skipped.

use std::{collections::HashMap, sync::Arc};

use hnsw_rs::prelude::{Distance, Hnsw};

use crate::{Vector, simd::vectorized};

const LINKS: usize = 16;
const BUILD_BREADTH: usize = 128;
const SEARCH_BREADTH: usize = 128;
/// A larger graph needs a broader search for the same recall.
const NODES_PER_BREADTH: usize = 200;
const MAX_SEARCH_BREADTH: usize = 512;
const LAYERS: usize = 16;
/// A unit vector's components are nearly all below 0.3, so this spends the eight bits well.
const SCALE: f32 = 127.0 / 0.3;

/// An approximate nearest-neighbour graph over a space's vectors at one moment.
pub struct Graph {
    hnsw: Hnsw<'static, i8, SquaredDistance>,
    /// Keeps each node's vector alive, since a space recognises it by its address.
    nodes: Vec<Vector>,
}

/// Orders unit vectors as the cosine does, and unlike `DistDot` can never be negative.
struct SquaredDistance;

impl Distance<i8> for SquaredDistance {
    fn eval(&self, a: &[i8], b: &[i8]) -> f32 {
        vectorized(
            #[inline(always)]
            || {
                let mut sum = 0;
                for (a, b) in a.iter().zip(b) {
                    let difference = i32::from(i16::from(*a) - i16::from(*b));
                    sum += difference * difference;
                }
                sum as f32
            },
        )
    }
}

/// The graph holds a quarter-size copy. What it finds is scored again with the exact vectors.
fn quantize(vector: &[f32]) -> Vec<i8> {
    vector.iter().map(|x| (x * SCALE).round() as i8).collect()
}

impl Graph {
    pub(crate) fn build(nodes: Vec<Vector>) -> Self {
        let mut hnsw = Hnsw::new(LINKS, nodes.len(), LAYERS, BUILD_BREADTH, SquaredDistance);
        // Tools come in tight families, which pruning alone would cut off from the rest.
        hnsw.set_keeping_pruned(true);
        nodes.iter().enumerate().for_each(|(node, vector)| hnsw.insert((&quantize(vector), node)));
        Self { hnsw, nodes }
    }
}

/// A graph, as it relates to one space's documents.
#[derive(Clone)]
pub(crate) struct Attached {
    pub graph: Arc<Graph>,
    /// The document that each node stands for, if it is still there.
    documents: Arc<[Option<u32>]>,
    /// The documents that are not in the graph.
    delta: Arc<[u32]>,
}

impl Attached {
    pub fn new(graph: Arc<Graph>, rows: &[Option<Vector>]) -> Self {
        let mut nodes: HashMap<_, _> =
            graph.nodes.iter().enumerate().map(|(node, vector)| (vector.as_ptr(), node)).collect();
        let (mut documents, mut delta) = (vec![None; graph.nodes.len()], Vec::new());
        for (document, row) in (0..).zip(rows) {
            match row.as_ref().and_then(|vector| nodes.remove(&vector.as_ptr())) {
                Some(node) => documents[node] = Some(document),
                None => delta.push(document),
            }
        }
        Self { graph, documents: documents.into(), delta: delta.into() }
    }

    /// The share of documents that have been added or removed since the graph was built.
    pub fn drift(&self) -> f32 {
        let gone = self.documents.iter().filter(|document| document.is_none()).count();
        gone.max(self.delta.len()) as f32 / self.documents.len().max(1) as f32
    }

    /// Documents among which the nearest to `query` are very likely to be.
    pub fn candidates(&self, query: &[f32], count: usize) -> impl Iterator<Item = usize> {
        let breadth =
            (self.documents.len() / NODES_PER_BREADTH).clamp(SEARCH_BREADTH, MAX_SEARCH_BREADTH).max(count);
        let found = self.graph.hnsw.search(&quantize(query), breadth, breadth);
        let found = found.into_iter().filter_map(|neighbour| self.documents[neighbour.d_id]);
        found.chain(self.delta.iter().copied()).map(|document| document as usize)
    }
}
