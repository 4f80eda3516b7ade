//! Chooses the links of each graph node. `hnsw_rs` finds each node's neighbours, and its layers are then
//! merged and pruned into a single layer.

use std::thread;

use hnsw_rs::prelude::{Distance, Hnsw};

use super::distance;

/// The number of link slots that each node has. Unused slots hold [`NONE`].
pub(super) const PER_NODE: usize = 32;
pub(super) const NONE: u32 = u32::MAX;
/// The most links that a node chooses for itself. Its other slots are for reverse links to the nodes that
/// chose it.
const MAX_CHOSEN: usize = 24;
/// How many of a node's nearest neighbours are considered for its links.
const MAX_CANDIDATES: usize = 128;
/// The pruning factor. A node does not link to a candidate if an already linked neighbour is this many times
/// nearer to the candidate than the node is.
const DETOUR: f32 = 1.2;
const HNSW_LINKS: usize = 16;
const HNSW_BREADTH: usize = 100;
const HNSW_LAYERS: usize = 16;
const MAX_THREADS: usize = 8;

struct SquaredDistance;

impl Distance<i8> for SquaredDistance {
    fn eval(&self, a: &[i8], b: &[i8]) -> f32 {
        distance(a, b) as f32
    }
}

/// Returns a flat table with [`PER_NODE`] links for each of the `vectors`, which have `width` components
/// each.
pub(super) fn build(vectors: &[i8], width: usize, on_thread_start: fn()) -> Vec<u32> {
    let vector = |node: u32| &vectors[node as usize * width..][..width];
    let mut candidates = neighbours(vectors, width, on_thread_start);
    add_reverse_links(&mut candidates, 2 * MAX_CANDIDATES);
    for_each_in_parallel(&mut candidates, on_thread_start, |node, own| {
        let mut nearest = Vec::from_iter(own.iter().map(|&to| (distance(vector(node), vector(to)), to)));
        nearest.sort_unstable();
        own.clear();
        // Tools form tight clusters. Linking only to the nearest nodes would cut each cluster off from the
        // rest.
        for &(direct, other) in nearest.iter().take(MAX_CANDIDATES).filter(|(_, other)| *other != node) {
            let leads_there = |&by| DETOUR * distance(vector(by), vector(other)) as f32 <= direct as f32;
            if own.len() < MAX_CHOSEN && !own.iter().any(leads_there) {
                own.push(other);
            }
        }
    });
    add_reverse_links(&mut candidates, PER_NODE);
    candidates.into_iter().flat_map(|own| own.into_iter().chain([NONE; PER_NODE]).take(PER_NODE)).collect()
}

/// Builds an HNSW graph, and returns each node's neighbours from all of its layers.
fn neighbours(vectors: &[i8], width: usize, on_thread_start: fn()) -> Vec<Vec<u32>> {
    let mut found = vec![Vec::new(); vectors.len() / width];
    let Some((_, rest)) = found.split_first_mut() else { return found };
    let mut hnsw = Hnsw::new(HNSW_LINKS, 1 + rest.len(), HNSW_LAYERS, HNSW_BREADTH, SquaredDistance);
    hnsw.set_keeping_pruned(true);
    let insert = |node: usize| hnsw.insert_slice((&vectors[node * width..][..width], node));
    // The first node is inserted alone, since concurrent inserts that each find the graph empty would not be
    // linked.
    insert(0);
    for_each_in_parallel(rest, on_thread_start, |node, _| insert(1 + node as usize));
    for point in hnsw.get_point_indexation() {
        let own = &mut found[point.get_origin_id()];
        *own = point.get_neighborhood_id().iter().flatten().map(|other| other.d_id as u32).collect();
        own.sort_unstable();
        own.dedup();
    }
    found
}

/// Adds the reverse of each link, unless its target already has `max_links` links. Every node's first link is
/// reversed before any node's second link, and so on.
fn add_reverse_links(links: &mut [Vec<u32>], max_links: usize) {
    let counts: Vec<_> = links.iter().map(Vec::len).collect();
    for rank in 0..counts.iter().copied().max().unwrap_or(0) {
        for node in (0..links.len()).filter(|&node| rank < counts[node]) {
            let other = links[node][rank] as usize;
            if links[other].len() < max_links && !links[other].contains(&(node as u32)) {
                links[other].push(node as u32);
            }
        }
    }
}

fn for_each_in_parallel<T: Send>(items: &mut [T], on_thread_start: fn(), work: impl Fn(u32, &mut T) + Sync) {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let queue = parking_lot::Mutex::new((0..).zip(items));
    let next = || queue.lock().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                on_thread_start();
                while let Some((node, item)) = next() {
                    work(node, item);
                }
            });
        }
    });
}
