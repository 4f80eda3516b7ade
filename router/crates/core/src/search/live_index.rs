//! Keeps a search index of the catalog up to date, and chooses the embedding models that a query's language
//! needs.
//!
//! A background thread (`indexer.rs`) publishes immutable [`Snapshot`]s. A search waits for a usable snapshot
//! in [`LiveIndex::ready`], and `ranking.rs` then ranks the snapshot's tools.

mod documents;
mod fit;
mod graphs;
mod indexer;
mod model;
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
use parking_lot::Mutex;
pub use ranking::{Degraded, Ranked};
use tokio::sync::watch;
use toolsift_config::{Embedding, Mode, Purpose, Settings};
use toolsift_index::{
    Index, Options, Query, Space,
    embed::{ENGLISH_MODEL, MULTILINGUAL_MODEL},
};
use toolsift_store::{LearnedQueries, StoredPhrasings, log_failure};
use toolsift_util::Metrics;

use crate::{catalog::Catalog, shared::Shared};

/// The slot of the main embedding model, which is the English model or the model that the config names.
const MAIN: usize = 0;
/// The slot of the multilingual embedding model. The slot is empty if the config names a model.
const MULTILINGUAL: usize = 1;
/// A client's search waits for embedding to finish only if fewer than this many vectors remain to be
/// computed.
const NEARLY_DONE: usize = 400;
/// The longest time that a client's search waits for the embedding model to load and for tools to be
/// embedded.
const READY_TIMEOUT: Duration = Duration::from_secs(3);

/// Which of the index's documents an embedding model must embed.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Coverage {
    Nothing,
    /// Only the documents in a language that the English model cannot read.
    Foreign,
    All,
}

/// An immutable search index with its vectors and the catalog that the index was built from.
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    pub index: Arc<Index>,
    /// The vectors of each embedding model, by the model's slot.
    vectors: [Option<Vectors>; 2],
    /// The latest [`Message::Version`] that the indexer had handled when this snapshot was published.
    version: u64,
}

impl Snapshot {
    /// Returns a vector space that holds every tool, apart from tools whose text the embedding model refused.
    /// Returns None if no space is complete yet.
    pub fn main_space(&self) -> Option<&Space> {
        let is_complete = |vectors: &&Vectors| {
            vectors.space.embedded_count() == self.index.len()
                || (vectors.coverage == Coverage::All && vectors.pending == 0)
        };
        self.vectors.iter().flatten().find(is_complete).map(|vectors| &vectors.space)
    }

    /// Pairs each tool with its most similar other tool, if their cosine similarity is at least `min_cosine`.
    /// Returns the two tools' positions and the cosine, most similar pair first.
    pub fn similar_pairs(&self, min_cosine: f32) -> Vec<(usize, usize, f32)> {
        let Some(mut space) = self.main_space().cloned() else { return Vec::new() };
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

/// One embedding model's vectors for the documents of an index, and how complete the vectors are.
struct Vectors {
    space: Space,
    /// The documents that the model has been asked to embed.
    coverage: Coverage,
    /// The number of vectors that remain to be computed, plus one until the learned queries have been added to
    /// the vectors.
    pending: usize,
    /// True if the config demands an HNSW graph and the graph has not been built yet.
    awaits_graph: bool,
}

/// The language of a query, which decides the embedding model that the query needs.
#[derive(Clone, Copy, PartialEq)]
pub enum QueryLanguage {
    /// The English model can read the query, with the help of the glossary if the query is in Chinese.
    EnglishOrChinese,
    /// Only the multilingual model can read the query.
    Other,
}

impl QueryLanguage {
    pub fn from_query(query: &Query) -> Self {
        if query.needs_multilingual() { Self::Other } else { Self::EnglishOrChinese }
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
    /// The embedding models, by slot.
    models: Vec<Arc<Model>>,
    /// The documents that each embedding model has been asked to embed, by the model's slot.
    wanted: Mutex<[Coverage; 2]>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    readables: readables::ReadableIndexes,
    indexer: mpsc::Sender<Message>,
    /// The generation of the latest catalog that was sent to the indexer.
    generation: AtomicU64,
    /// The number of messages sent to the indexer whose effect a search must wait for.
    version: AtomicU64,
    /// True if tools are embedded as soon as they are indexed, without waiting for the first search.
    is_eager: bool,
    /// True if this process serves clients or the local page, whose requests take priority over indexing.
    is_long_lived: bool,
    metrics: Arc<Metrics>,
}

impl LiveIndex {
    /// Creates an empty index and starts its indexer thread. No embedding model is loaded until one is
    /// needed.
    pub(super) fn start(
        settings: &Settings,
        config: Option<&Path>,
        learned: Arc<LearnedQueries>,
        shared: &Shared,
    ) -> Arc<Self> {
        let (indexer, inbox) = mpsc::channel();
        let configured = settings.embedding.model.as_deref();
        let names = configured.map_or(vec![ENGLISH_MODEL, MULTILINGUAL_MODEL], |name| vec![name]);
        let new_model = |name| Model::new(name, &settings.embedding, shared, indexer.clone());
        let index = Arc::new(Index::new(Vec::new()));
        let empty = Snapshot { catalog: Arc::default(), index, vectors: [None, None], version: 0 };
        let live = Arc::new(Self {
            models: names.into_iter().map(new_model).collect(),
            wanted: Mutex::new([Coverage::Nothing; 2]),
            snapshot: watch::Sender::new(Arc::new(empty)),
            readables: Default::default(),
            indexer,
            generation: 0.into(),
            version: 0.into(),
            is_eager: matches!(shared.purpose, Purpose::Serve(mode) if mode.unwrap_or(settings.mode) != Mode::All),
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
        self.models[MAIN].settings == *settings
    }

    /// Returns a report on each embedding model that is loaded or has failed.
    pub fn models(&self) -> Vec<ModelReport> {
        self.models.iter().filter_map(|model| model.report()).collect()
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

    /// Returns the slot of each embedding model that a query needs, with the documents that the model must
    /// embed. The model that covers all documents comes last.
    fn needed_models(&self, index: &Index, language: QueryLanguage) -> Vec<(usize, Coverage)> {
        let foreign = index.multilingual_count();
        if index.is_empty() {
            Vec::new()
        } else if self.models.len() == 1 {
            vec![(MAIN, Coverage::All)]
        } else if language == QueryLanguage::Other || 2 * foreign > index.len() {
            vec![(MULTILINGUAL, Coverage::All)]
        } else if foreign >= 5 || 50 * foreign >= index.len() {
            // Each tool is scored by the model that can read its language. Fewer foreign tools than this
            // would not be worth downloading the multilingual model for.
            vec![(MULTILINGUAL, Coverage::Foreign), (MAIN, Coverage::All)]
        } else {
            vec![(MAIN, Coverage::All)]
        }
    }

    /// Starts loading the embedding models in `needs`, and has the indexer embed the documents that each
    /// model must cover.
    fn request_models(&self, needs: &[(usize, Coverage)]) {
        for &(slot, coverage) in needs {
            self.models[slot].start_loading();
            let wanted = &mut self.wanted.lock()[slot];
            if *wanted < coverage {
                *wanted = coverage;
                let _ = self.indexer.send(Message::ModelChanged);
            }
        }
    }

    /// Starts the embedding models that a query needs, waits for the index as long as `wait` allows, and
    /// returns the snapshot to search.
    pub async fn ready(&self, language: QueryLanguage, wait: Wait) -> Arc<Snapshot> {
        let generation = self.generation.load(Ordering::SeqCst);
        let version = self.version.load(Ordering::SeqCst);
        let mut has_requested = false;
        let is_ready = |snapshot: &Snapshot| {
            // Indexing a huge catalog is slow, so a client's search uses the previous catalog's index
            // meanwhile.
            let may_lag = wait == Wait::Briefly && snapshot.index.len() > 10 * NEARLY_DONE;
            if snapshot.catalog.generation < generation && !may_lag {
                return false;
            }
            let needs = self.needed_models(&snapshot.index, language);
            if !std::mem::replace(&mut has_requested, true) {
                self.request_models(&needs);
            }
            snapshot.version >= version
                && !needs.iter().any(|need| self.is_worth_waiting(snapshot, *need, wait))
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

    /// Returns true if the model in `slot` is not done yet, and can be done within the time that `wait`
    /// allows.
    fn is_worth_waiting(&self, snapshot: &Snapshot, (slot, coverage): (usize, Coverage), wait: Wait) -> bool {
        let vectors = snapshot.vectors[slot].as_ref().filter(|vectors| vectors.coverage >= coverage);
        match (&*self.models[slot].state.borrow(), vectors) {
            (State::Failed { .. } | State::Unloaded, _) => false,
            (State::Downloading(_), _) => wait == Wait::ForFullIndex,
            (State::Loading, _) | (State::Ready(_), None) => true,
            (_, Some(vectors)) if wait == Wait::Briefly => (1..NEARLY_DONE).contains(&vectors.pending),
            (_, Some(vectors)) => vectors.pending > 0 || vectors.awaits_graph,
        }
    }

    /// Returns the number of vectors that remain to be computed, over all embedding models.
    pub fn pending(&self) -> usize {
        self.snapshot.borrow().vectors.iter().flatten().map(|vectors| vectors.pending).sum()
    }

    /// Ranks the tools of `snapshot` with whichever embedding models are ready. `among` limits the ranking to
    /// the tools at those positions. Blocks while the query is embedded.
    pub(super) fn rank(
        &self,
        snapshot: &Snapshot,
        query: &Query,
        limit: usize,
        among: Option<&[usize]>,
        signals: Signals,
    ) -> Ranked {
        let needs = match signals {
            Signals::WordsOnly => Vec::new(),
            _ => self.needed_models(&snapshot.index, QueryLanguage::from_query(query)),
        };
        let input =
            |(slot, needed): (usize, _)| (&*self.models[slot], snapshot.vectors[slot].as_ref(), needed);
        let options = Options { limit, allowed: among, words: signals != Signals::MeaningOnly };
        ranking::rank(&snapshot.index, query, &options, needs.into_iter().map(input))
    }
}
