//! Keeps a search index of the catalog, and the vectors of its tools, up to date.
//!
//! A background thread (`indexer.rs`) publishes immutable [`Snapshot`]s. A search waits for a usable snapshot
//! in [`LiveIndex::ready`], and `ranking.rs` then ranks the snapshot's tools.

mod documents;
mod fit;
mod graphs;
mod indexer;
mod model;
mod own_tools;
mod passages;
mod ranking;
mod readables;
mod workers;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    time::Duration,
};

use indexer::{Indexer, Message};
pub use model::ModelReport;
use model::{Model, State};
pub use own_tools::JointIndexes;
pub use ranking::{Degraded, Ranked};
pub use readables::ReadableIndexes;
use tokio::sync::watch;
use toolsift_config::{Embedding, Purpose};
use toolsift_index::{Index, Options, Query, Space, embed::DEFAULT_MODEL};
use toolsift_store::{LearnedQueries, StoredPhrasings, log_failure};
use toolsift_util::Metrics;

use crate::{catalog::Catalog, shared::Shared};

/// A client's search waits for embedding to finish only if fewer than this many tools remain to be embedded.
const NEARLY_DONE: usize = 200;
/// From this many tools, a client's search does not wait for the index of a changed catalog.
const HUGE_CATALOG: usize = 4_000;
/// The longest time that a client's search waits for the embedding model to load and for tools to be
/// embedded.
const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// An immutable search index with its vectors and the catalog that the index was built from.
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    pub index: Arc<Index>,
    /// The phrasings that `toolsift enrich` has stored.
    phrasings: Arc<StoredPhrasings>,
    /// The tools' vectors, once the embedding model is loaded.
    vectors: Option<Vectors>,
    /// The latest [`Message::Version`] that the indexer had handled when this snapshot was published.
    version: u64,
}

impl Snapshot {
    /// Returns how many tools have phrasings that `toolsift enrich` stored.
    pub fn enriched_count(&self) -> usize {
        indexer::stored_phrasings(&self.catalog, &self.phrasings).custom.len()
    }

    /// Returns a vector space that holds every tool, apart from tools whose text the embedding model refused.
    /// Returns None if tools remain to be embedded.
    pub fn complete_space(&self) -> Option<&Space> {
        self.vectors.as_ref().filter(|vectors| vectors.missing == 0).map(|vectors| &vectors.space)
    }

    /// Pairs each tool with its most similar other tool, if their cosine similarity is at least `min_cosine`.
    /// Returns the two tools' positions and the cosine, most similar pair first.
    pub fn similar_pairs(&self, min_cosine: f32) -> Vec<(usize, usize, f32)> {
        let Some(mut space) = self.complete_space().cloned() else { return Vec::new() };
        // Without a graph, finding every tool's nearest neighbour takes quadratic time.
        if self.index.len() >= graphs::MIN_TOOLS_FOR_GRAPH && space.needs_graph() {
            space.attach(Some(Arc::new(space.build_graph())));
        }
        let nearest = |tool| {
            let neighbours = space.nearest(space.vector(tool)?, 2);
            let (other, cosine) = neighbours.into_iter().find(|(other, _)| *other != tool)?;
            (cosine >= min_cosine).then_some((tool.min(other), tool.max(other), cosine))
        };
        let mut pairs: Vec<_> = (0..self.index.len()).filter_map(nearest).collect();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2).then((a.0, a.1).cmp(&(b.0, b.1))));
        pairs.dedup();
        pairs
    }
}

/// The vectors of an index's documents, and how complete the vectors are.
struct Vectors {
    space: Space,
    /// The number of documents that remain to be embedded.
    missing: usize,
    /// True if the learned queries have not been added to the space yet.
    awaits_queries: bool,
    /// True if the config demands an HNSW graph and the graph has not been built yet.
    awaits_graph: bool,
}

impl Vectors {
    /// Returns how many steps of work remain: one for each missing document, and one for the learned queries.
    fn pending(&self) -> usize {
        self.missing + usize::from(self.awaits_queries)
    }
}

/// How long a search waits for the index and the embedding model to be ready.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    /// The search waits a few seconds at most, and never for a download, because a client is waiting.
    Briefly,
    /// The search waits until the model is loaded and every tool is embedded, however long that takes.
    ForFullIndex,
}

impl Wait {
    /// Returns `limit` for a client's search, and an unlimited duration for a search that waits for the full
    /// index.
    pub(super) fn cap(self, limit: Duration) -> Duration {
        if self == Self::Briefly { limit } else { Duration::MAX }
    }
}

/// Which kinds of similarity a search ranks tools by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Signals {
    /// The search ranks by both matching words and embeddings.
    Fused,
    WordsOnly,
    MeaningOnly,
}

/// A search index that a background thread keeps up to date with the catalog.
pub struct LiveIndex {
    model: Arc<Model>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// The indexer's inbox. The indexer thread ends when this value is dropped.
    indexer: Arc<mpsc::Sender<Message>>,
    /// The generation of the latest catalog that was sent to the indexer.
    generation: AtomicU64,
    /// The number of messages sent to the indexer whose effect a search must wait for.
    version: AtomicU64,
    /// True if this process serves clients or the local page, whose requests take priority over indexing.
    is_long_lived: bool,
    metrics: Arc<Metrics>,
}

impl LiveIndex {
    /// Creates an empty index and starts its indexer thread. The embedding model is not loaded until it is
    /// needed. A `sibling` is an index with the same `embedding` settings, whose model is used.
    pub(super) fn start(
        embedding: &Embedding,
        sibling: Option<&Self>,
        config: Option<&Path>,
        learned: Arc<LearnedQueries>,
        shared: &Shared,
    ) -> Arc<Self> {
        let (indexer, inbox) = mpsc::channel();
        let indexer = Arc::new(indexer);
        let name = embedding.model.as_deref().unwrap_or(DEFAULT_MODEL);
        let model =
            sibling.map_or_else(|| Model::new(name, embedding, shared), |sibling| sibling.model.clone());
        model.add_indexer(&indexer);
        let index = Arc::new(Index::new(Vec::new()));
        let empty =
            Snapshot { catalog: Arc::default(), index, phrasings: Arc::default(), vectors: None, version: 0 };
        let live = Arc::new(Self {
            model,
            snapshot: watch::Sender::new(Arc::new(empty)),
            indexer,
            generation: 0.into(),
            version: 0.into(),
            is_long_lived: shared.purpose != Purpose::Command,
            metrics: shared.metrics.clone(),
        });
        let phrasings = shared.store.phrasings();
        log_failure("read phrasings", phrasings.map(|phrasings| live.set_phrasings(phrasings)));
        live.set_learned_queries(learned);
        Indexer::start(Arc::downgrade(&live), shared.store.clone(), config, inbox);
        live
    }

    /// Returns true if this index was started with these embedding settings.
    pub(super) fn is_for(&self, settings: &Embedding) -> bool {
        self.model.settings == *settings
    }

    /// Returns a report on the embedding model, if the model is loaded or has failed.
    pub fn model_report(&self) -> Option<ModelReport> {
        self.model.report()
    }

    /// Lets the next search try again to load a model that has failed, as a new process would.
    pub fn allow_retry(&self) {
        self.model.state.send_if_modified(|state| {
            let has_failed = matches!(state, State::Failed { .. });
            if has_failed {
                *state = State::Unloaded;
            }
            has_failed
        });
    }

    pub(super) fn start_loading_model(&self) {
        self.model.start_loading();
    }

    /// Returns the generation of the latest catalog that this index was given.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    pub(super) fn set_catalog(&self, catalog: Arc<Catalog>) {
        self.generation.store(catalog.generation, Ordering::SeqCst);
        let _ = self.indexer.send(Message::Catalog(catalog));
    }

    /// Replaces the learned queries of all tools. Later searches wait until the indexer has received them.
    pub fn set_learned_queries(&self, learned: Arc<LearnedQueries>) {
        self.send_versioned(Message::LearnedQueries(learned));
    }

    pub(super) fn set_phrasings(&self, phrasings: StoredPhrasings) {
        // Searches do not wait for new phrasings, because a running `toolsift enrich` stores more every
        // second.
        let _ = self.indexer.send(Message::Phrasings(phrasings));
    }

    /// Rebuilds the index without the built-in phrasebook, so that `toolsift eval` can measure the
    /// phrasebook's effect.
    pub fn leave_out_phrasebook(&self) {
        self.send_versioned(Message::NoPhrasebook);
    }

    /// Sends `message` to the indexer, and makes later searches wait until the indexer has handled the
    /// message.
    fn send_versioned(&self, message: Message) {
        let _ = self.indexer.send(message);
        let _ = self.indexer.send(Message::Version(self.version.fetch_add(1, Ordering::SeqCst) + 1));
    }

    /// Starts loading the embedding model, waits for the index as long as `wait` allows, and returns the
    /// snapshot to search.
    pub async fn ready(&self, wait: Wait) -> Arc<Snapshot> {
        let generation = self.generation();
        let version = self.version.load(Ordering::SeqCst);
        let mut has_requested = false;
        let is_ready = |snapshot: &Snapshot| {
            // Indexing a huge catalog is slow, so a client's search uses the previous catalog's index
            // meanwhile.
            let may_lag = wait == Wait::Briefly && snapshot.index.len() > HUGE_CATALOG;
            if snapshot.catalog.generation < generation && !may_lag {
                return false;
            }
            if !snapshot.index.is_empty() && !std::mem::replace(&mut has_requested, true) {
                self.model.start_loading();
            }
            snapshot.version >= version && !self.is_worth_waiting(snapshot, wait)
        };
        let _ = tokio::time::timeout(wait.cap(READY_TIMEOUT), self.wait_until(is_ready)).await;
        // The wait for the first index of words has no timeout, because there is nothing to search without
        // it.
        self.wait_until(|latest| !latest.index.is_empty() || latest.catalog.generation >= generation).await
    }

    /// Returns the first published snapshot that satisfies `condition`. Unlike `watch::Receiver::wait_for`,
    /// this function holds no lock on the channel while `condition` runs.
    async fn wait_until(&self, mut condition: impl FnMut(&Snapshot) -> bool) -> Arc<Snapshot> {
        let mut snapshots = self.snapshot.subscribe();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            if condition(&snapshot) {
                return snapshot;
            }
            let _ = snapshots.changed().await;
        }
    }

    /// Returns true if the vectors of `snapshot` are not complete yet, and can be completed within the time
    /// that `wait` allows.
    fn is_worth_waiting(&self, snapshot: &Snapshot, wait: Wait) -> bool {
        match (&*self.model.state.borrow(), &snapshot.vectors) {
            _ if snapshot.index.is_empty() => false,
            (State::Failed { .. } | State::Unloaded, _) => false,
            (State::Downloading(_), _) => wait == Wait::ForFullIndex,
            (State::Loading, _) | (State::Ready(_), None) => true,
            (_, Some(vectors)) if wait == Wait::Briefly => (1..NEARLY_DONE).contains(&vectors.pending()),
            (_, Some(vectors)) => vectors.pending() > 0 || vectors.awaits_graph,
        }
    }

    /// Returns true if the index uses the embedding model that the ranking's weights are fitted for.
    pub(super) fn has_default_model(&self) -> bool {
        self.model.is_default()
    }

    /// Returns the number of tools that remain to be embedded.
    pub fn pending(&self) -> usize {
        self.snapshot.borrow().vectors.as_ref().map_or(0, |vectors| vectors.missing)
    }

    /// Ranks the tools of `snapshot`, by meaning too if the embedding model is ready. `among` limits the ranking to
    /// the tools at those positions. Blocks while the query is embedded.
    pub(super) fn rank(
        &self,
        snapshot: &Snapshot,
        query: &Query,
        limit: usize,
        among: Option<&[usize]>,
        signals: Signals,
    ) -> Ranked {
        let options = Options { limit, allowed: among, words: signals != Signals::MeaningOnly };
        if signals == Signals::WordsOnly || snapshot.index.is_empty() {
            return ranking::rank_by_words(&snapshot.index, query, &options);
        }
        ranking::rank(&snapshot.index, query, &options, &self.model, snapshot.vectors.as_ref())
    }
}
