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

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;
    use crate::{Document, Index, Space};

    /// Far more than one search visits, so that a badly linked graph loses neighbours.
    const TOOLS: usize = 20 * SEARCH_BREADTH;

    /// A unit vector that depends only on `text`.
    fn vector_of(text: &str) -> Vector {
        let component = |position: usize| {
            let mut hasher = DefaultHasher::new();
            (text, position).hash(&mut hasher);
            hasher.finish() as i32 as f32 / i32::MAX as f32
        };
        let mut vector: Vec<_> = (0..96).map(component).collect();
        crate::simd::normalize(&mut vector);
        vector.into()
    }

    /// Tools come in families of twenty, which share their first sentence.
    fn tool(number: usize, version: usize) -> Document {
        let description = format!("Family {}. Version {version}", number / 20 + 1_000 * version);
        Document { name: format!("tool{number}"), description, ..Document::default() }
    }

    fn space_of(tools: Vec<Document>, earlier: Option<&Space>) -> Space {
        let index = Index::new(tools);
        let mut space = Space::new(&index, earlier);
        let embed = |texts: &[&str]| Ok::<_, ()>(texts.iter().map(|text| Some(vector_of(text))).collect());
        space.fill(&index, &space.gaps(), embed).unwrap();
        space
    }

    /// The share of a plain scan's nearest ten that `space` finds.
    fn recall(space: &Space, queries: &[Vector]) -> f32 {
        let found = |query: &Vector| {
            let cosine =
                |tool| space.vector(tool).unwrap().iter().zip(&**query).map(|(a, b)| a * b).sum::<f32>();
            let mut scan: Vec<_> = (0..space.filled()).map(|tool| (tool, cosine(tool))).collect();
            scan.sort_by(|a, b| b.1.total_cmp(&a.1));
            let nearest = space.nearest(query, 10);
            scan[..10].iter().filter(|(tool, _)| nearest.iter().any(|(found, _)| found == tool)).count()
        };
        queries.iter().map(found).sum::<usize>() as f32 / (10 * queries.len()) as f32
    }

    #[test]
    fn finds_what_a_scan_finds_also_after_tools_change_or_go() {
        let mut before = space_of((0..TOOLS).map(|number| tool(number, 0)).collect(), None);
        let graph = Arc::new(before.build_graph());
        before.attach(Some(graph.clone()));
        let vectors =
            |space: &Space, step| -> Vec<_> { space.rows.iter().flatten().step_by(step).cloned().collect() };
        let queries = vectors(&before, 25);
        assert!(Attached::new(graph, &before.rows).candidates(&queries[0], 10).count() <= SEARCH_BREADTH);
        assert!(recall(&before, &queries) >= 0.98);

        // One in fifty goes, which moves all the later ones, and one in fifty changes.
        let kept = (0..TOOLS).filter(|number| number % 50 != 0);
        let after =
            space_of(kept.map(|number| tool(number, usize::from(number % 50 == 1))).collect(), Some(&before));
        assert!(!after.needs_graph());
        // The old queries include every tool that went, and the new ones every tool that changed.
        let changed = vectors(&after, 49);
        assert!(recall(&after, &queries) >= 0.98 && recall(&after, &changed) >= 0.98);
        for (position, vector) in changed.iter().enumerate() {
            assert_eq!(after.nearest(vector, 1)[0].0, 49 * position);
        }

        let mostly_changed = (0..TOOLS).map(|number| tool(number, number % 2)).collect();
        assert!(space_of(mostly_changed, Some(&before)).needs_graph());
    }
}
