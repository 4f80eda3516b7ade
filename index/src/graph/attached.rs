//! Maps between a graph's nodes and the documents of one space, which may have changed since the graph was
//! built.

use std::sync::Arc;

use super::{Graph, links::NONE};
use crate::space::is_allowed;

/// The smallest breadth of a graph walk. The breadth is the number of nearest nodes that the walk keeps track
/// of.
pub(super) const MIN_BREADTH: usize = 128;
/// A walk's breadth is the graph's size divided by this number, since a larger graph needs a broader walk for
/// the same recall.
const NODES_PER_BREADTH: usize = 400;
const MAX_BREADTH: usize = 512;
/// Roughly how many vectors a graph walk reads for each node that it returns.
const READS_PER_RESULT: usize = 10;
/// How many candidates beyond the requested count are rescored at full precision. A few suffice, because
/// 8-bit distances give nearly the exact order.
const EXTRA_CANDIDATES: usize = 16;

/// A graph, with the mapping between its nodes and one space's documents.
pub(crate) struct AttachedGraph {
    pub graph: Arc<Graph>,
    /// For each node, the position of its document, or [`NONE`] if the document was changed or removed.
    documents: Vec<u32>,
    /// For each document, its node, or [`NONE`] if the document is not in the graph.
    nodes: Vec<u32>,
    /// The positions of the documents that are not in the graph, which every search scans exactly.
    pub unindexed: Vec<usize>,
}

impl AttachedGraph {
    /// Matches the graph's nodes to the documents that have these `fingerprints`.
    pub fn new(graph: Arc<Graph>, fingerprints: &[u64]) -> Self {
        let known = graph.fingerprints();
        let mut documents = vec![NONE; known.len()];
        let mut nodes = vec![NONE; fingerprints.len()];
        let mut sorted: Vec<_> = fingerprints.iter().copied().zip(0u32..).collect();
        sorted.sort_unstable();
        let mut unmatched = known.iter().copied().zip(0u32..).peekable();
        for (fingerprint, document) in sorted {
            while unmatched.next_if(|(other, _)| *other < fingerprint).is_some() {}
            if let Some((_, node)) = unmatched.next_if(|(other, _)| *other == fingerprint) {
                (documents[node as usize], nodes[document as usize]) = (document, node);
            }
        }
        let unindexed = (0..nodes.len()).filter(|&document| nodes[document] == NONE).collect();
        Self { graph, documents, nodes, unindexed }
    }

    fn document(&self, node: u32) -> Option<usize> {
        self.documents.get(node as usize).filter(|found| **found != NONE).map(|found| *found as usize)
    }

    pub fn node(&self, document: usize) -> Option<usize> {
        self.nodes.get(document).filter(|node| **node != NONE).map(|node| *node as usize)
    }

    /// Returns how many of the graph's nodes still have a document.
    fn live_nodes(&self) -> usize {
        self.nodes.len() - self.unindexed.len()
    }

    /// Returns how far the graph is out of date: the number of documents `added` or removed since the build,
    /// whichever is larger, as a fraction of the graph's size.
    pub fn drift(&self, added: usize) -> f32 {
        let gone = self.documents.len() - self.live_nodes();
        gone.max(added) as f32 / self.documents.len().max(1) as f32
    }

    /// Returns documents that very likely include the `count` nearest to `query`. Returns `None` if so few
    /// nodes are live, or `allowed`, that a graph walk would read more vectors than an exact scan.
    pub fn candidates(&self, query: &[f32], count: usize, allowed: Option<&[usize]>) -> Option<Vec<usize>> {
        let size = self.documents.len();
        let wanted = count.saturating_add(EXTRA_CANDIDATES);
        let breadth = (size / NODES_PER_BREADTH).clamp(MIN_BREADTH, MAX_BREADTH).max(wanted);
        let walked = READS_PER_RESULT.saturating_mul(breadth).saturating_mul(size);
        let admitted = allowed.map_or(usize::MAX, <[_]>::len).min(self.live_nodes());
        if (allowed.is_some() || 2 * admitted < size) && admitted.saturating_pow(2) <= walked {
            return None;
        }
        let allows = |document: &usize| is_allowed(allowed, *document);
        let admits = |node| self.document(node).as_ref().is_some_and(allows);
        let nearest = self.graph.walk(query, breadth, admits).into_iter().take(wanted);
        let found = nearest.filter_map(|node| self.document(node));
        Some(found.chain(self.unindexed.iter().copied().filter(allows)).collect())
    }
}
