//! Choosing each node's links. `hnsw_rs` finds its neighbours, and its layers are then made into one.

use std::thread;

use hnsw_rs::prelude::{Distance, Hnsw};

use super::distance;

/// Each node has room for this many, and [`NONE`] fills the rest.
pub(super) const PER_NODE: usize = 32;
pub(super) const NONE: u32 = u32::MAX;
/// How many links a node chooses. The remaining room is for links back to those that chose it.
const CHOSEN: usize = 24;
const CANDIDATES: usize = 128;
/// A candidate is left out if a chosen neighbour is this many times nearer to it than the node is.
const DETOUR: f32 = 1.2;
const HNSW_LINKS: usize = 16;
const HNSW_BREADTH: usize = 100;
const HNSW_LAYERS: usize = 16;
const MAX_THREADS: usize = 8;

struct Squared;

impl Distance<i8> for Squared {
    fn eval(&self, a: &[i8], b: &[i8]) -> f32 {
        distance(a, b) as f32
    }
}

/// [`PER_NODE`] links for each of the `vectors`.
pub(super) fn build(vectors: &[i8], width: usize, on_thread: fn()) -> Vec<u32> {
    let vector = |node: u32| &vectors[node as usize * width..][..width];
    let mut candidates = neighbours(vectors, width, on_thread);
    add_links_back(&mut candidates, 2 * CANDIDATES);
    for_each_in_parallel(&mut candidates, on_thread, |node, own| {
        let mut nearest: Vec<_> =
            own.iter().map(|&other| (distance(vector(node), vector(other)), other)).collect();
        nearest.sort_unstable();
        own.clear();
        // Tools come in tight families. Links to the nearest alone would cut those off from the rest.
        for &(direct, other) in nearest.iter().take(CANDIDATES).filter(|(_, other)| *other != node) {
            let leads_there =
                |&by: &u32| DETOUR * distance(vector(by), vector(other)) as f32 <= direct as f32;
            if own.len() < CHOSEN && !own.iter().any(leads_there) {
                own.push(other);
            }
        }
    });
    add_links_back(&mut candidates, PER_NODE);
    candidates.into_iter().flat_map(|own| own.into_iter().chain([NONE; PER_NODE]).take(PER_NODE)).collect()
}

/// Each node's neighbours in all layers of an HNSW.
fn neighbours(vectors: &[i8], width: usize, on_thread: fn()) -> Vec<Vec<u32>> {
    let mut found = vec![Vec::new(); vectors.len() / width];
    let Some((_, rest)) = found.split_first_mut() else { return found };
    let mut hnsw = Hnsw::new(HNSW_LINKS, 1 + rest.len(), HNSW_LAYERS, HNSW_BREADTH, Squared);
    hnsw.set_keeping_pruned(true);
    let insert = |node: usize| hnsw.insert_slice((&vectors[node * width..][..width], node));
    // Alone, since nodes that each find the graph empty would not be linked.
    insert(0);
    for_each_in_parallel(rest, on_thread, |node, _| insert(1 + node as usize));
    for point in hnsw.get_point_indexation() {
        let own = &mut found[point.get_origin_id()];
        *own = point.get_neighborhood_id().iter().flatten().map(|other| other.d_id as u32).collect();
        own.sort_unstable();
        own.dedup();
    }
    found
}

/// Gives each link one in the other direction, as far as a node has `room`. Each node's first links are served first.
fn add_links_back(links: &mut [Vec<u32>], room: usize) {
    let counts: Vec<_> = links.iter().map(Vec::len).collect();
    for rank in 0..counts.iter().copied().max().unwrap_or(0) {
        for node in (0..links.len()).filter(|&node| rank < counts[node]) {
            let other = links[node][rank] as usize;
            if links[other].len() < room && !links[other].contains(&(node as u32)) {
                links[other].push(node as u32);
            }
        }
    }
}

fn for_each_in_parallel<T: Send>(items: &mut [T], on_thread: fn(), work: impl Fn(u32, &mut T) + Sync) {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let queue = parking_lot::Mutex::new((0..).zip(items));
    let next = || queue.lock().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                on_thread();
                std::iter::from_fn(next).for_each(|(node, item)| work(node, item));
            });
        }
    });
}
