//! The background thread that keeps the search index up to date with the catalog.
//!
//! The thread embeds in short steps and reads its messages between steps. So a new catalog is searchable by
//! words at once, however much of the previous catalog is still waiting to be embedded.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::Result;
use toolsift_config::IndexKind;
use toolsift_index::{Graph, Index, Phrasings, Query, Space, embed::Embedder};
use toolsift_store::{LearnedQueries, Store, StoredPhrasings, TextKind};

use super::{LiveIndex, Model, NEARLY_DONE, Snapshot, Vectors, graphs, passages, workers::Pace};
use crate::catalog::Catalog;

/// The number of tools that the indexer embeds before it checks for messages again.
const GAPS_PER_STEP: usize = 16;
/// The number of tools whose vectors the indexer looks up in the store at once.
const GAPS_PER_LOOK_UP: usize = 64;
/// How long after a tool call the indexer expects more calls, and so leaves one CPU core free.
const CALL_QUIET_TIME: Duration = Duration::from_secs(2);
/// How often the indexer publishes a new snapshot of the index while it is embedding.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(500);

/// An input to the indexer thread.
pub enum Message {
    Catalog(Arc<Catalog>),
    LearnedQueries(Arc<LearnedQueries>),
    /// The phrasings that `toolsift enrich` has stored have changed.
    Phrasings(StoredPhrasings),
    /// The index must be rebuilt without the built-in phrasebook.
    NoPhrasebook,
    /// A marker that the indexer copies into its snapshots. A snapshot with this version reflects all earlier
    /// messages.
    Version(u64),
    /// A new HNSW graph is ready.
    Graph(Arc<Graph>),
    /// The embedding model's state has changed.
    ModelChanged,
}

/// The state of the indexer thread.
pub struct Indexer {
    store: Arc<Store>,
    /// The absolute path of the config file, which cached HNSW graphs are named after.
    config: Option<PathBuf>,
    catalog: Arc<Catalog>,
    index: Arc<Index>,
    learned: Arc<LearnedQueries>,
    phrasings: Arc<StoredPhrasings>,
    without_phrasebook: bool,
    version: u64,
    /// True if an index or a vector space has been built or replaced since free memory was last returned to
    /// the operating system.
    has_garbage: bool,
    /// The vector space that is being built, once the embedding model is loaded.
    build: Option<SpaceBuild>,
}

/// A vector space, and the work that remains to complete the space.
struct SpaceBuild {
    space: Space,
    /// The positions of the tools that remain to be embedded, in reverse order, because batches are taken from
    /// the end.
    gaps: Vec<usize>,
    /// True if the store has been searched for the vectors of the gaps.
    has_read_store: bool,
    /// The example queries and learned queries that have been applied to the space, by document position.
    applied_queries: HashMap<usize, Vec<String>>,
    /// True if the example queries or learned queries may differ from those that have been applied to the
    /// space.
    has_new_queries: bool,
    is_building_graph: bool,
}

impl SpaceBuild {
    fn new(space: Space) -> Self {
        Self {
            gaps: space.gaps(),
            space,
            has_read_store: false,
            applied_queries: HashMap::new(),
            has_new_queries: true,
            is_building_graph: false,
        }
    }
}

impl Indexer {
    /// Starts the indexer thread, which runs until `live` is dropped.
    pub fn start(live: Weak<LiveIndex>, store: Arc<Store>, config: Option<&Path>, inbox: Receiver<Message>) {
        let indexer = Self {
            store,
            config: config.and_then(|path| std::path::absolute(path).ok()),
            catalog: Arc::default(),
            index: Arc::new(Index::new(Vec::new())),
            learned: Arc::default(),
            phrasings: Arc::default(),
            without_phrasebook: false,
            version: 0,
            has_garbage: false,
            build: None,
        };
        std::thread::spawn(move || indexer.run(&live, &inbox));
    }

    fn run(mut self, live: &Weak<LiveIndex>, inbox: &Receiver<Message>) {
        let mut is_busy = false;
        let mut published_at = Instant::now();
        loop {
            let first = if is_busy { None } else { inbox.recv().ok() };
            let Some(live) = live.upgrade().filter(|_| is_busy || first.is_some()) else { return };
            let messages: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
            let mut must_publish = !messages.is_empty();
            self.handle(messages);
            must_publish |= self.load_stored(&live.model);
            if must_publish {
                self.publish(&live);
            }
            is_busy = self.step(&live);
            if !is_busy || published_at.elapsed() > PUBLISH_INTERVAL {
                self.publish(&live);
                published_at = Instant::now();
            }
            // Trimming a large heap is slow, so memory is not released after small changes such as a learned
            // query.
            if !is_busy && std::mem::take(&mut self.has_garbage) {
                self.store.release_memory();
                toolsift_platform::release_memory();
            }
        }
    }

    /// Applies a batch of messages, and rebuilds the word index at most once for the whole batch.
    fn handle(&mut self, messages: Vec<Message>) {
        let mut must_reindex = false;
        for message in messages {
            must_reindex |= match &message {
                // Each router that shares the index passes on the same phrasings.
                Message::Phrasings(phrasings) => *phrasings != *self.phrasings,
                other => matches!(other, Message::Catalog(_) | Message::NoPhrasebook),
            };
            match message {
                Message::Catalog(catalog) => self.catalog = catalog,
                Message::Phrasings(phrasings) => self.phrasings = phrasings.into(),
                Message::NoPhrasebook => self.without_phrasebook = true,
                Message::Version(version) => self.version = self.version.max(version),
                Message::LearnedQueries(learned) => {
                    self.learned = learned;
                    if let Some(build) = &mut self.build {
                        build.has_new_queries = true;
                    }
                }
                Message::Graph(graph) => {
                    let Some(build) = &mut self.build else { continue };
                    build.space.attach(Some(graph));
                    build.is_building_graph = false;
                    self.has_garbage = true;
                }
                Message::ModelChanged => {}
            }
        }
        if must_reindex {
            self.reindex();
        }
    }

    /// Rebuilds the word index from the catalog, and starts the vector space again from the vectors that are
    /// still valid.
    fn reindex(&mut self) {
        let mut phrasings = stored_phrasings(&self.catalog, &self.phrasings);
        phrasings.without_phrasebook = self.without_phrasebook || self.catalog.is_of_skills;
        if self.catalog.is_of_skills {
            phrasings.custom =
                self.catalog.tools.iter().map(|skill| passages::of_skill(skill)).enumerate().collect();
        }
        self.index = Arc::new(Index::with_phrasings(self.catalog.documents(), phrasings));
        self.has_garbage = true;
        if let Some(build) = &mut self.build {
            let space = Space::new(&self.index, Some(&build.space));
            *build = SpaceBuild { is_building_graph: build.is_building_graph, ..SpaceBuild::new(space) };
        }
    }

    /// If the index or the model is new, loads the stored vectors, notes which tools have none, and returns true.
    fn load_stored(&mut self, model: &Arc<Model>) -> bool {
        let Some(embedder) = model.embedder() else { return false };
        let index = &self.index;
        let build = self.build.get_or_insert_with(|| SpaceBuild::new(Space::for_model(index, &*embedder)));
        if std::mem::replace(&mut build.has_read_store, true) {
            return false;
        }
        // A cached graph holds nearly every vector, and opening it is much faster than reading the vectors
        // from the store.
        if graphs::is_used_for(&self.catalog)
            && 2 * build.space.embedded_count() < index.len()
            && let Some(file) = graphs::cache_file(self.config.as_deref(), model, &*embedder)
            && let Some(graph) = file.open()
        {
            graphs::renew_vectors(build.space.clone(), index.clone(), model.clone());
            build.space.attach(Some(Arc::new(graph)));
        }
        let look_up =
            |texts: &[&str]| self.store.vectors(embedder.id(), &model.prefixed(texts, TextKind::Document));
        for batch in build.space.gaps().chunks(GAPS_PER_LOOK_UP) {
            let _ = build.space.fill(index, batch, look_up);
        }
        build.gaps = build.space.gaps();
        build.gaps.reverse();
        self.has_garbage = true;
        true
    }

    /// Does one short piece of the remaining work. Returns false if no work was left or the model failed.
    fn step(&mut self, live: &LiveIndex) -> bool {
        let model = &live.model;
        let Some(embedder) = model.embedder() else { return false };
        let Some(mut build) = self.build.take_if(|build| build.has_read_store) else { return false };
        let has_work = !build.gaps.is_empty() || build.has_new_queries;
        let outcome = if !build.gaps.is_empty() {
            let rest = build.gaps.len().saturating_sub(GAPS_PER_STEP);
            let pace = pace(live, rest);
            let embed = |texts: &[&str]| model.vectors(&embedder, texts, TextKind::Document, pace);
            build.space.fill(&self.index, &build.gaps[rest..], embed).map(|()| build.gaps.truncate(rest))
        } else if build.has_new_queries {
            self.apply_queries(&mut build, model, &embedder)
        } else {
            self.update_graph(&mut build, &*embedder, live);
            Ok(())
        };
        self.build = Some(build);
        outcome.inspect_err(|error| model.fail(error)).is_ok() && has_work
    }

    /// Embeds the example queries and learned queries of each tool whose queries have changed, so that
    /// similar searches rank the tool higher.
    fn apply_queries(
        &self,
        build: &mut SpaceBuild,
        model: &Model,
        embedder: &Arc<dyn Embedder>,
    ) -> Result<()> {
        let learned =
            Some(&self.learned).filter(|learned| self.catalog.settings.learn && !learned.is_empty());
        for (position, tool) in self.catalog.tools.iter().enumerate() {
            let learned = learned.and_then(|learned| learned.get(&tool.id())).into_iter().flatten();
            let requests = tool.examples().iter().chain(learned);
            if requests.clone().eq(build.applied_queries.get(&position).into_iter().flatten()) {
                continue;
            }
            let queries: Vec<_> = requests.clone().map(|text| Query::new(text)).collect();
            let texts: Vec<_> = queries.iter().map(Query::text).collect();
            let vectors = model.vectors(embedder, &texts, TextKind::Query, Pace::Awaited)?;
            build.space.set_learned_queries(position, &vectors.into_iter().flatten().collect::<Vec<_>>());
            build.applied_queries.insert(position, requests.cloned().collect());
        }
        build.has_new_queries = false;
        Ok(())
    }

    /// Starts building an HNSW graph if the space needs a new graph, or detaches the graph if the space
    /// should have none.
    fn update_graph(&self, build: &mut SpaceBuild, embedder: &dyn Embedder, live: &LiveIndex) {
        // A command ends too soon for a graph to pay off, so a command builds one only if the config demands
        // it.
        let may_build = live.is_long_lived || self.catalog.settings.index == IndexKind::Hnsw;
        if !graphs::is_used_for(&self.catalog) {
            build.space.attach(None);
        } else if may_build && !build.is_building_graph && build.space.needs_graph() {
            build.is_building_graph = true;
            let file = graphs::cache_file(self.config.as_deref(), &live.model, embedder);
            let inbox = live.indexer.clone();
            let done = move |graph| drop(inbox.send(Message::Graph(graph)));
            graphs::build(build.space.clone(), file, done);
        }
    }

    /// Publishes the current index and vectors as the snapshot that searches use.
    fn publish(&self, live: &LiveIndex) {
        let demands_graph = self.catalog.settings.index == IndexKind::Hnsw && !self.index.is_empty();
        let vectors = |build: &SpaceBuild| Vectors {
            space: build.space.clone(),
            missing: build.gaps.len(),
            awaits_queries: build.has_new_queries,
            awaits_graph: demands_graph && build.space.needs_graph(),
        };
        live.snapshot.send_replace(Arc::new(Snapshot {
            catalog: self.catalog.clone(),
            index: self.index.clone(),
            phrasings: self.phrasings.clone(),
            vectors: self.build.as_ref().map(vectors),
            version: self.version,
        }));
    }
}

/// Returns those of the `stored` phrasings that belong to tools of `catalog`.
pub(super) fn stored_phrasings(catalog: &Catalog, stored: &StoredPhrasings) -> Phrasings {
    let mut phrasings = Phrasings::default();
    // A phrasings key is a hash of the tool's text, so keys are computed only if any phrasings are stored.
    if !stored.is_empty() {
        for (position, tool) in catalog.tools.iter().enumerate() {
            let uses = stored.get(&catalog.phrasings_key(tool));
            phrasings.custom.extend(uses.map(|uses| (position, uses.clone())));
        }
    }
    phrasings
}

/// Returns how much CPU the next batch of tools may take to embed, if `remaining` tools are left after it.
fn pace(live: &LiveIndex, remaining: usize) -> Pace {
    match live.metrics.last_call() {
        // A command always waits for the vectors, and a client's search waits when few tools remain.
        _ if !live.is_long_lived || remaining <= NEARLY_DONE => Pace::Awaited,
        Some(call) if call.elapsed() < CALL_QUIET_TIME => Pace::BesideCalls,
        _ => Pace::Background,
    }
}
