//! Decides when a vector space gets an HNSW graph for approximate search, builds the graph, and caches the
//! graph in a file for later processes.

use std::{path::Path, sync::Arc};

use toolsift_config::IndexKind;
use toolsift_index::{Graph, GraphFile, Index, Space, embed::Embedder};
use toolsift_platform::{Priority, lower_thread_priority};
use toolsift_store::{TextKind, log_failure};

use super::Model;
use crate::catalog::Catalog;

/// The number of tools from which an HNSW graph is used by default. With fewer tools, an exact scan is just
/// as fast (see `docs/performance.md`).
pub const MIN_TOOLS_FOR_GRAPH: usize = 10_000;

/// Returns true if searches of `catalog` should use an HNSW graph instead of an exact scan.
pub fn is_used_for(catalog: &Catalog) -> bool {
    match catalog.settings.index {
        _ if catalog.is_of_skills => false,
        IndexKind::Auto => catalog.tools.len() >= MIN_TOOLS_FOR_GRAPH,
        IndexKind::Hnsw => !catalog.tools.is_empty(),
        IndexKind::Exact => false,
    }
}

/// Returns the cache file of the HNSW graph for one embedding model and one config file. `config` is the
/// config file's absolute path. Without a config file, graphs are not cached.
pub fn cache_file(config: Option<&Path>, model: &Model, embedder: &dyn Embedder) -> Option<GraphFile> {
    let name = format!("{} {}", config?.display(), model.name);
    let vectors = format!("{}\n{}", embedder.id(), model.settings.document_prefix);
    Some(GraphFile::new(&toolsift_platform::data_folder().join("graphs"), &name, &vectors))
}

/// Loads or builds an HNSW graph for `space` on background threads, and passes the graph to `done`.
pub fn build(space: Space, file: Option<GraphFile>, done: impl FnOnce(Arc<Graph>) + Send + 'static) {
    // The priority is low but not idle, because a busy replica needs its graph most.
    let lower_priority = || lower_thread_priority(Priority::Low);
    std::thread::spawn(move || {
        lower_priority();
        let is_current = |graph: &Arc<Graph>| {
            let mut space = space.clone();
            space.attach(Some(graph.clone()));
            !space.needs_graph()
        };
        let build =
            || file.as_ref().map_or_else(|| space.build_graph(), |file| file.build(&space, lower_priority));
        // Another toolsift process may have cached a suitable graph since this process started.
        let cached = file.as_ref().and_then(GraphFile::open).map(Arc::new).filter(is_current);
        let graph = cached.unwrap_or_else(|| Arc::new(build()));
        drop(space);
        done(graph);
    });
}

/// Keeps the stored vectors that `unfilled` lacks from expiring.
///
/// The store deletes vectors that go unread, and a process that starts from a cached graph reads few vectors.
/// So a background thread samples the vectors, and reads them all if any sample is due for renewal.
pub fn renew_vectors(mut unfilled: Space, index: Arc<Index>, model: Arc<Model>) {
    const SAMPLES: usize = 32;
    const BATCH_SIZE: usize = 64;
    let Some(embedder) = model.embedder() else { return };
    std::thread::spawn(move || {
        lower_thread_priority(Priority::Low);
        let gaps = unfilled.gaps();
        // `fill` is called only to learn the texts of the gaps, so it is given no vectors.
        let mut with_texts = |gaps: &[usize], read: &mut dyn FnMut(&[String]) -> anyhow::Result<()>| {
            let prefixed = |texts: &[&str]| model.prefixed(texts, TextKind::Document);
            unfilled.fill(&index, gaps, |texts| read(&prefixed(texts)).map(|()| Vec::new()))
        };
        let sample: Vec<_> = gaps.iter().copied().step_by(gaps.len() / SAMPLES + 1).collect();
        let mut is_due = false;
        let mut check =
            |texts: &[String]| model.store.vectors_need_renewal(embedder.id(), texts).map(|due| is_due = due);
        let mut outcome = with_texts(&sample, &mut check);
        if is_due {
            let mut renew = |texts: &[String]| model.store.vectors(embedder.id(), texts).map(drop);
            outcome = gaps.chunks(BATCH_SIZE).try_for_each(|batch| with_texts(batch, &mut renew));
        }
        log_failure("note the use of vectors", outcome);
    });
}
