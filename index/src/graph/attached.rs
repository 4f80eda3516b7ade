//! A graph, as it relates to one space's documents.

use std::sync::Arc;

use super::{Graph, links::NONE};

pub(super) const BREADTH: usize = 128;
/// A larger graph needs a broader walk for the same recall.
const NODES_PER_BREADTH: usize = 400;
const MAX_BREADTH: usize = 512;
/// About how many vectors a walk reads for each one that it keeps.
const READS_PER_FIND: usize = 10;
/// The coarse order is nearly the exact one, so only this many more than are wanted are scored again.
const SPARE: usize = 16;

pub(crate) struct Attached {
    pub graph: Arc<Graph>,
    /// Each node's document and each document's node, or [`NONE`].
    documents: Vec<u32>,
    nodes: Vec<u32>,
    /// The documents that are not in the graph.
    pub delta: Vec<usize>,
}

impl Attached {
    pub fn new(graph: Arc<Graph>, fingerprints: &[u64]) -> Self {
        let known = graph.fingerprints();
        let (mut documents, mut nodes) = (vec![NONE; known.len()], vec![NONE; fingerprints.len()]);
        let mut sorted: Vec<_> = fingerprints.iter().copied().zip(0u32..).collect();
        sorted.sort_unstable();
        let mut unmatched = known.iter().copied().zip(0u32..).peekable();
        for (fingerprint, document) in sorted {
            while unmatched.next_if(|(other, _)| *other < fingerprint).is_some() {}
            if let Some((_, node)) = unmatched.next_if(|(other, _)| *other == fingerprint) {
                (documents[node as usize], nodes[document as usize]) = (document, node);
            }
        }
        let delta = (0..nodes.len()).filter(|&document| nodes[document] == NONE).collect();
        Self { graph, documents, nodes, delta }
    }

    pub fn node(&self, document: usize) -> Option<usize> {
        self.nodes.get(document).filter(|node| **node != NONE).map(|node| *node as usize)
    }

    /// How many nodes still have a document.
    fn live(&self) -> usize {
        self.nodes.len() - self.delta.len()
    }

    /// The share of documents that have come or gone since the graph was built, if `added` have come.
    pub fn drift(&self, added: usize) -> f32 {
        let gone = self.documents.len() - self.live();
        gone.max(added) as f32 / self.documents.len().max(1) as f32
    }

    /// Documents among which the `count` nearest to `query` are very likely to be. None if the nodes
    /// that are left, or that it may be `among`, are so few that a walk would read more vectors than a scan.
    pub fn candidates(&self, query: &[f32], count: usize, among: Option<&[usize]>) -> Option<Vec<usize>> {
        let (size, wanted) = (self.documents.len(), count.saturating_add(SPARE));
        let breadth = (size / NODES_PER_BREADTH).clamp(BREADTH, MAX_BREADTH).max(wanted);
        let walked = READS_PER_FIND.saturating_mul(breadth).saturating_mul(size);
        let admitted = among.map_or(usize::MAX, <[_]>::len).min(self.live());
        if (among.is_some() || 2 * admitted < size) && admitted.saturating_pow(2) <= walked {
            return None;
        }
        let allows = |document: &usize| among.is_none_or(|among| among.binary_search(document).is_ok());
        let document = |node: u32| Some(self.documents[node as usize]).filter(|found| *found != NONE);
        let admits = |node| document(node).is_some_and(|document| allows(&(document as usize)));
        let found = self.graph.walk(query, breadth, admits).into_iter().take(wanted).filter_map(document);
        Some(
            found
                .map(|document| document as usize)
                .chain(self.delta.iter().copied().filter(allows))
                .collect(),
        )
    }
}
