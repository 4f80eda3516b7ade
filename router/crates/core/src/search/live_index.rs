//! The index of the catalog, the models behind it, and the choice of model by language.

mod documents;
mod fit;
mod graphs;
mod indexer;
mod model;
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

use graphs::Graphs;
use indexer::{Indexer, Message};
pub use model::ModelReport;
use model::{Model, State};
use parking_lot::Mutex;
use tokio::sync::watch;
use toolsift_config::{Embedding, Mode, Purpose, Settings};
use toolsift_index::{
    Index, Meaning, Options, Query, Ranking, Space,
    embed::{ENGLISH_MODEL, MULTILINGUAL_MODEL},
};
use toolsift_store::{Lessons, OwnPhrasings, log_failure};
use toolsift_util::Metrics;

use crate::{catalog::Catalog, shared::Shared};

/// The English or the user's own model, and the multilingual one.
const MAIN: usize = 0;
const MULTILINGUAL: usize = 1;
/// A client's search waits for embedding only if fewer vectors than this are left to make.
const NEARLY_DONE: usize = 400;
const TIMEOUT: Duration = Duration::from_secs(3);

/// Which documents a model is to embed.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Coverage {
    Nothing,
    /// Those that the English model cannot read.
    Foreign,
    All,
}

/// An index, with the catalog that it was built from. Immutable, and swapped whole.
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    pub index: Arc<Index>,
    vectors: [Option<Vectors>; 2],
    version: u64,
}

impl Snapshot {
    /// A space that holds every tool, but for those that its model refuses.
    pub fn main_space(&self) -> Option<&Space> {
        let is_whole = |vectors: &&Vectors| {
            vectors.space.filled() == self.index.len()
                || (vectors.coverage == Coverage::All && vectors.pending == 0)
        };
        self.vectors.iter().flatten().find(is_whole).map(|vectors| &vectors.space)
    }

    /// Each tool's nearest other, where their cosine is at least `least`. Most alike first.
    pub fn alike(&self, least: f32) -> Vec<(usize, usize, f32)> {
        let Some(mut space) = self.main_space().cloned() else { return Vec::new() };
        // Scanning for each tool would take the square of their number.
        if self.index.len() >= graphs::GRAPH_FROM && space.needs_graph() {
            space.attach(Some(Arc::new(space.build_graph())));
        }
        let nearest = |tool| {
            let (other, cosine) =
                space.nearest(space.vector(tool)?, 2).into_iter().find(|(other, _)| *other != tool)?;
            (cosine >= least).then_some((tool.min(other), tool.max(other), cosine))
        };
        let mut pairs: Vec<_> = (0..self.index.len()).filter_map(nearest).collect();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2).then((a.0, a.1).cmp(&(b.0, b.1))));
        pairs.dedup();
        pairs
    }
}

struct Vectors {
    space: Space,
    coverage: Coverage,
    pending: usize,
    awaits_graph: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    /// A client is waiting: a few seconds at most, and never for a download.
    Briefly,
    ForFullIndex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Signals {
    Fused,
    WordsOnly,
    MeaningOnly,
}

pub struct Ranked {
    pub ranking: Ranking,
    pub confident: bool,
    pub degraded: Option<Degraded>,
}

/// Why a ranking is worse than it will be. A `&str` names the model.
#[derive(Debug, thiserror::Error)]
pub enum Degraded {
    #[error("the {0} is loading")]
    Loading(&'static str),
    #[error("the {0} is downloading{progress}", progress = .1.map_or(String::new(), |(done, all)| format!(" ({done} of {all} MB)")))]
    Downloading(&'static str, Option<(u64, u64)>),
    #[error("the {0} is unavailable: {1}")]
    Unavailable(&'static str, String),
    #[error("{0}")]
    Failed(anyhow::Error),
    #[error("the embedding model did not answer")]
    TimedOut,
    #[error("only {done} of {all} tools are embedded so far")]
    Embedding { done: usize, all: usize },
    #[error("the latest tools are still being indexed")]
    Behind,
}

pub struct LiveIndex {
    models: Vec<Arc<Model>>,
    wanted: Mutex<[Coverage; 2]>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    readables: readables::Readables,
    indexer: mpsc::Sender<Message>,
    generation: AtomicU64,
    /// Counts the messages that searches wait for.
    version: AtomicU64,
    /// Whether to embed before anyone searches.
    eager: bool,
    /// Whether the process serves others, who go before its indexing.
    long_lived: bool,
    metrics: Arc<Metrics>,
}

impl LiveIndex {
    pub fn start(
        all_settings: &Settings,
        config: Option<&Path>,
        lessons: Arc<Lessons>,
        shared: &Shared,
    ) -> Arc<Self> {
        let (settings, store, purpose) = (&all_settings.embedding, shared.store.clone(), shared.purpose);
        let (indexer, inbox) = mpsc::channel();
        let names =
            settings.model.as_deref().map_or(vec![ENGLISH_MODEL, MULTILINGUAL_MODEL], |name| vec![name]);
        let model = |name| {
            let indexer = indexer.clone();
            Model::new(name, settings, shared.tasks.stop.clone(), move || drop(indexer.send(Message::Model)))
        };
        let empty = Snapshot {
            catalog: Arc::default(),
            index: Arc::new(Index::new(Vec::new())),
            vectors: [None, None],
            version: 0,
        };
        let live = Arc::new(Self {
            models: names.into_iter().map(model).collect(),
            wanted: Mutex::new([Coverage::Nothing; 2]),
            snapshot: watch::Sender::new(Arc::new(empty)),
            readables: Default::default(),
            indexer,
            generation: 0.into(),
            version: 0.into(),
            eager: matches!(purpose, Purpose::Serve(mode) if mode.unwrap_or(all_settings.mode) != Mode::All),
            long_lived: purpose != Purpose::Command,
            metrics: shared.metrics.clone(),
        });
        log_failure("read phrasings", store.phrasings().map(|written| live.set_phrasings(written)));
        live.set_lessons(lessons);
        Indexer::start(Arc::downgrade(&live), store, Graphs::new(config, live.long_lived), inbox);
        live
    }

    pub fn is_for(&self, settings: &Embedding) -> bool {
        self.models[MAIN].settings == *settings
    }

    /// Those that are loaded or have failed.
    pub fn models(&self) -> Vec<ModelReport> {
        self.models.iter().filter_map(|model| model.report()).collect()
    }

    pub(super) fn set_catalog(&self, catalog: Arc<Catalog>) {
        self.generation.store(catalog.generation, Ordering::SeqCst);
        let _ = self.indexer.send(Message::Catalog(catalog));
    }

    pub fn set_lessons(&self, lessons: Arc<Lessons>) {
        self.send_and_count(Message::Lessons(lessons));
    }

    pub(super) fn set_phrasings(&self, written: OwnPhrasings) {
        // No search waits for these, since `enrich` sends more every second.
        let _ = self.indexer.send(Message::Phrasings(written));
    }

    pub fn leave_out_phrasebook(&self) {
        self.send_and_count(Message::NoPhrasebook);
    }

    /// Sends a message that later searches wait for.
    fn send_and_count(&self, message: Message) {
        let _ = self.indexer.send(message);
        let _ = self.indexer.send(Message::Version(self.version.fetch_add(1, Ordering::SeqCst) + 1));
    }

    fn wanted(&self, slot: usize) -> Coverage {
        self.wanted.lock()[slot]
    }

    /// The models that a query needs, the main one last.
    fn needs(&self, index: &Index, multilingual_query: bool) -> Vec<(usize, Coverage)> {
        let foreign = index.multilingual_count();
        if index.is_empty() {
            Vec::new()
        } else if self.models.len() == 1 {
            vec![(MAIN, Coverage::All)]
        } else if multilingual_query || 2 * foreign > index.len() {
            vec![(MULTILINGUAL, Coverage::All)]
        } else if foreign >= 5 || 50 * foreign >= index.len() {
            // Each tool is judged by the model that reads it. A few are not worth downloading a model for.
            vec![(MULTILINGUAL, Coverage::Foreign), (MAIN, Coverage::All)]
        } else {
            vec![(MAIN, Coverage::All)]
        }
    }

    fn want(&self, needs: &[(usize, Coverage)]) {
        for &(slot, coverage) in needs {
            self.models[slot].want();
            let wanted = &mut self.wanted.lock()[slot];
            if *wanted < coverage {
                *wanted = coverage;
                let _ = self.indexer.send(Message::Model);
            }
        }
    }

    /// The snapshot to search, once it is as ready for such a query as `wait` asks.
    pub async fn ready(&self, multilingual_query: bool, wait: Wait) -> Arc<Snapshot> {
        let (generation, version) =
            (self.generation.load(Ordering::SeqCst), self.version.load(Ordering::SeqCst));
        let mut snapshots = self.snapshot.subscribe();
        let settle = async {
            let mut asked = false;
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                // Indexing a huge catalog takes a while, so a client is answered from the one before it.
                let is_usable = snapshot.catalog.generation >= generation
                    || (wait == Wait::Briefly && snapshot.index.len() > 10 * NEARLY_DONE);
                if is_usable {
                    let needs = self.needs(&snapshot.index, multilingual_query);
                    if !std::mem::replace(&mut asked, true) {
                        self.want(&needs);
                    }
                    if snapshot.version >= version
                        && !needs.iter().any(|need| self.is_worth_waiting(&snapshot, *need, wait))
                    {
                        return;
                    }
                }
                let _ = snapshots.changed().await;
            }
        };
        let _ =
            tokio::time::timeout(if wait == Wait::Briefly { TIMEOUT } else { Duration::MAX }, settle).await;
        // With no words indexed yet there is nothing to answer from.
        let _ = snapshots
            .wait_for(|snapshot| !snapshot.index.is_empty() || snapshot.catalog.generation >= generation)
            .await;
        self.snapshot.borrow().clone()
    }

    fn is_worth_waiting(&self, snapshot: &Snapshot, (slot, coverage): (usize, Coverage), wait: Wait) -> bool {
        let vectors = snapshot.vectors[slot].as_ref().filter(|vectors| vectors.coverage >= coverage);
        match (&*self.models[slot].state.borrow(), vectors) {
            (State::Failed { .. } | State::Unwanted, _) => false,
            (State::Downloading(_), _) => wait == Wait::ForFullIndex,
            (State::Loading, _) | (State::Ready(_), None) => true,
            (State::Ready(_), Some(vectors)) if wait == Wait::Briefly => {
                (1..NEARLY_DONE).contains(&vectors.pending)
            }
            (State::Ready(_), Some(vectors)) => vectors.pending > 0 || vectors.awaits_graph,
        }
    }

    /// How many vectors are still to be made.
    pub fn pending(&self) -> usize {
        self.snapshot.borrow().vectors.iter().flatten().map(|vectors| vectors.pending).sum()
    }

    /// Ranks with whatever is ready. Blocks.
    pub(super) fn rank(
        &self,
        snapshot: &Snapshot,
        query: &Query,
        limit: usize,
        among: Option<&[usize]>,
        signals: Signals,
    ) -> Ranked {
        let needs = if signals == Signals::WordsOnly {
            Vec::new()
        } else {
            self.needs(&snapshot.index, query.needs_multilingual())
        };
        let (mut meanings, mut degraded, mut main) = (Vec::new(), None, None);
        for (slot, coverage) in needs {
            match self.interpret(snapshot, slot, query) {
                Ok((meaning, vectors)) => {
                    if vectors.pending > 1 || vectors.coverage < coverage {
                        let (done, all) = (vectors.space.filled(), snapshot.index.len());
                        degraded = Some(Degraded::Embedding { done, all });
                    }
                    meanings.push(if coverage == Coverage::Foreign {
                        meaning.for_multilingual_documents()
                    } else {
                        meaning
                    });
                    main = Some((slot, &vectors.space)).filter(|_| coverage == Coverage::All);
                }
                Err(reason) => degraded = Some(reason),
            }
        }
        if main.is_none() {
            meanings.clear();
        }
        let options = Options { limit, among, words: signals != Signals::MeaningOnly };
        let ranking = snapshot.index.search(query, &meanings, &options);
        let threshold = main
            .filter(|_| degraded.is_none())
            .and_then(|(slot, space)| fit::threshold(&self.models[slot], &snapshot.index, space));
        Ranked { confident: fit::is_confident(&ranking, threshold), ranking, degraded }
    }

    fn interpret<'a>(
        &self,
        snapshot: &'a Snapshot,
        slot: usize,
        query: &Query,
    ) -> Result<(Meaning<'a>, &'a Vectors), Degraded> {
        let model = &self.models[slot];
        let kind = if slot == MULTILINGUAL { "multilingual model" } else { "embedding model" };
        let state = model.state.borrow().clone();
        match (state, &snapshot.vectors[slot]) {
            (State::Ready(embedder), Some(vectors)) => {
                let meaning = vectors.space.interpret(query, |texts| model.query_vectors(&*embedder, texts));
                Ok((meaning.map_err(Degraded::Failed)?, vectors))
            }
            (State::Downloading(bar), _) => {
                let megabytes =
                    bar.length().filter(|all| *all > 0).map(|all| (bar.position() >> 20, all >> 20));
                Err(Degraded::Downloading(kind, megabytes))
            }
            (State::Failed { reason, .. }, _) => Err(Degraded::Unavailable(kind, reason)),
            _ => Err(Degraded::Loading(kind)),
        }
    }
}
