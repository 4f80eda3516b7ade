//! When a space has a graph, and where that is kept between runs.

use std::{path::Path, sync::Arc};

use toolsift_config::IndexKind;
use toolsift_index::{Gap, Graph, GraphFile, Index, Space, embed::Embedder};
use toolsift_platform::Priority;
use toolsift_store::{Store, log_failure};

use super::Model;
use crate::catalog::Catalog;

/// Below this many tools a search is as quick by exact scan; see `docs/performance.md`.
pub const GRAPH_FROM: usize = 10_000;

pub struct Graphs {
    /// The config file, which names the kept graphs. Without one, none is kept.
    config: Option<String>,
    /// Whether the process runs long enough for a graph to be worth building.
    long_lived: bool,
}

impl Graphs {
    pub fn new(config: Option<&Path>, long_lived: bool) -> Self {
        let config = config.and_then(|path| std::path::absolute(path).ok());
        Self { config: config.map(|path| path.display().to_string()), long_lived }
    }

    pub fn is_used_for(catalog: &Catalog) -> bool {
        match catalog.settings.index {
            IndexKind::Auto => catalog.tools.len() >= GRAPH_FROM,
            IndexKind::Hnsw => !catalog.tools.is_empty(),
            IndexKind::Exact => false,
        }
    }

    pub fn is_built_for(&self, catalog: &Catalog) -> bool {
        self.long_lived || catalog.settings.index == IndexKind::Hnsw
    }

    pub fn file(&self, model: &Model, embedder: &dyn Embedder) -> Option<GraphFile> {
        let name = format!("{} {}", self.config.as_ref()?, model.name);
        let vectors = format!("{}\n{}", embedder.id(), model.settings.document_prefix);
        Some(GraphFile::new(&toolsift_platform::data_folder().join("graphs"), &name, &vectors))
    }

    /// Gets a graph that fits `space` on threads of its own, and gives it to `done`.
    pub fn build(space: Space, file: Option<GraphFile>, done: impl FnOnce(Arc<Graph>) + Send + 'static) {
        // Not idle, since a busy replica is the one that needs its graph most.
        let give_way = || toolsift_platform::lower_thread_priority(Priority::Low);
        std::thread::spawn(move || {
            give_way();
            let fits = |graph: &Arc<Graph>| {
                let mut space = space.clone();
                space.attach(Some(graph.clone()));
                !space.needs_graph()
            };
            let build =
                || file.as_ref().map_or_else(|| space.build_graph(), |file| file.build(&space, give_way));
            // Another window may have built one since this one started.
            let kept = file.as_ref().and_then(GraphFile::open).map(Arc::new).filter(fits);
            let graph = kept.unwrap_or_else(|| Arc::new(build()));
            drop(space);
            done(graph);
        });
    }

    /// The store drops vectors that nothing reads, and a start with a kept graph reads few. So once
    /// some of those that `unfilled` lacks are due, they are all read, in the background.
    pub fn renew_vectors(mut unfilled: Space, index: Arc<Index>, model: Arc<Model>, store: Arc<Store>) {
        const SAMPLES: usize = 32;
        const GAPS_PER_READ: usize = 64;
        let Some(embedder) = model.embedder() else { return };
        std::thread::spawn(move || {
            toolsift_platform::lower_thread_priority(Priority::Low);
            let (gaps, id) = (unfilled.gaps(), embedder.id());
            let mut with_texts = |gaps: &[Gap], read: &mut dyn FnMut(&[String]) -> anyhow::Result<()>| {
                unfilled.fill(&index, gaps, |texts| read(&model.prefixed(texts, false)).map(|()| Vec::new()))
            };
            let sample: Vec<_> = gaps.iter().copied().step_by(gaps.len() / SAMPLES + 1).collect();
            let mut is_due = false;
            let sampled = with_texts(&sample, &mut |texts| store.are_due(id, texts).map(|due| is_due = due));
            let mut due = gaps.chunks(GAPS_PER_READ).filter(|_| is_due);
            let renewed =
                due.try_for_each(|gaps| with_texts(gaps, &mut |texts| store.vectors(id, texts).map(drop)));
            log_failure("note the use of vectors", sampled.and(renewed));
        });
    }
}
