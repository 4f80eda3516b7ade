//! The search indexes of one process. In the daemon, all windows whose tools are alike search one index, and
//! all indexes use one embedding model.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use toolsift_config::Embedding;
use toolsift_store::LearnedQueries;

use super::{Learning, LiveIndex};
use crate::{catalog::Catalog, shared::Shared};

/// The indexes that searchers are using, and what all of them have learned from use.
pub struct Indexes {
    pub(super) learning: Learning,
    in_use: Mutex<Vec<Weak<IndexedCatalog>>>,
    config_path: Option<PathBuf>,
    shared: Shared,
}

/// An index with the latest catalog that it was given. Only searchers hold this value, so its reference count
/// is the number of the index's users.
pub(super) struct IndexedCatalog {
    pub index: Arc<LiveIndex>,
    catalog: Mutex<Arc<Catalog>>,
}

impl IndexedCatalog {
    /// Returns true if this index already serves `catalog`.
    pub fn serves(&self, catalog: &Catalog) -> bool {
        self.catalog.lock().is_indexed_like(catalog)
    }
}

impl Indexes {
    pub fn new(config_path: Option<&Path>, learning: Learning, shared: Shared) -> Arc<Self> {
        Arc::new(Self {
            learning,
            in_use: Mutex::default(),
            config_path: config_path.map(Into::into),
            shared,
        })
    }

    /// Returns an index for a searcher that has no catalog yet.
    pub(super) fn any_for(&self, embedding: &Embedding) -> Arc<IndexedCatalog> {
        let learned = self.learning.queries.lock();
        let existing = self.all().into_iter().find(|other| other.index.is_for(embedding));
        existing.unwrap_or_else(|| self.start(embedding, &learned))
    }

    /// Makes a searcher's `own` index one that holds `catalog`. The searcher joins an index of a like catalog
    /// if there is one. Otherwise its index is updated, or is replaced if other searchers use that index too.
    pub(super) fn follow(&self, own: &Mutex<Arc<IndexedCatalog>>, catalog: Arc<Catalog>) {
        // The lock keeps other searchers from joining or leaving, and a new index from missing a learned query.
        let learned = self.learning.queries.lock();
        let is_alone = Arc::strong_count(&own.lock()) == 1;
        let current = own.lock().clone();
        let mut candidates = self.all();
        candidates.retain(|other| !(is_alone && Arc::ptr_eq(other, &current)));
        if let Some(alike) = candidates.iter().find(|other| other.serves(&catalog)) {
            *own.lock() = alike.clone();
            return;
        }
        let embedding = &catalog.settings.embedding;
        let can_update = is_alone && current.index.is_for(embedding);
        let next = if can_update { current } else { self.start(embedding, &learned) };
        *next.catalog.lock() = catalog.clone();
        next.index.set_catalog(catalog);
        *own.lock() = next;
    }

    /// Passes the learned queries and the marks to every index. `learned` is the content of the locked
    /// [`Learning::queries`].
    pub(super) fn publish(&self, learned: &LearnedQueries) {
        let queries = self.learning.with_marks(learned);
        for indexed in self.all() {
            indexed.index.set_learned_queries(queries.clone());
        }
    }

    fn all(&self) -> Vec<Arc<IndexedCatalog>> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|indexed| indexed.strong_count() > 0);
        in_use.iter().filter_map(Weak::upgrade).collect()
    }

    /// Starts an empty index. It uses the model of an existing index, if one has the same `embedding` settings.
    fn start(&self, embedding: &Embedding, learned: &LearnedQueries) -> Arc<IndexedCatalog> {
        let all = self.all();
        let sibling = all.iter().map(|other| &*other.index).find(|other| other.is_for(embedding));
        let queries = self.learning.with_marks(learned);
        let index = LiveIndex::start(embedding, sibling, self.config_path.as_deref(), queries, &self.shared);
        let indexed = Arc::new(IndexedCatalog { index, catalog: Mutex::default() });
        self.in_use.lock().push(Arc::downgrade(&indexed));
        indexed
    }
}
