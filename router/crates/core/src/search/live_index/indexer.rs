//! The thread that keeps the index in step with the catalog.
//!
//! It works in short steps and reads its messages between them, so a new catalog is searchable by
//! words at once, however much embedding is left of the last.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, mpsc},
    time::{Duration, Instant},
};

use toolsift_config::IndexKind;
use toolsift_index::{Gap, Graph, Index, Phrasings, Query, Space, embed::Embedder};
use toolsift_store::{Lessons, OwnPhrasings, Store};

use super::{Coverage, Graphs, LiveIndex, Model, NEARLY_DONE, Snapshot, Vectors, workers::Pace};
use crate::catalog::Catalog;

const GAPS_PER_STEP: usize = 24;
const GAPS_PER_LOOK_UP: usize = 64;
/// For this long after a call, more are expected.
const CALLS_LAST: Duration = Duration::from_secs(2);
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

pub enum Message {
    Catalog(Arc<Catalog>),
    Lessons(Arc<Lessons>),
    Phrasings(OwnPhrasings),
    NoPhrasebook,
    /// A search that waits for this version has seen every message before it.
    Version(u64),
    Graph(usize, Arc<Graph>),
    /// A model's state, or what is wanted of it, has changed.
    Model,
}

pub struct Indexer {
    live: Weak<LiveIndex>,
    store: Arc<Store>,
    graphs: Graphs,
    catalog: Arc<Catalog>,
    index: Arc<Index>,
    lessons: Arc<Lessons>,
    written: OwnPhrasings,
    without_phrasebook: bool,
    version: u64,
    /// Whether an index or a space has been made or replaced since memory was last released.
    has_garbage: bool,
    work: [Option<Work>; 2],
}

/// One model's space, and what is left to do on it.
struct Work {
    space: Space,
    coverage: Coverage,
    /// In reverse order, so that the next are taken from the end.
    gaps: Vec<Gap>,
    /// The examples and learned queries that have been applied to each document.
    taught: HashMap<usize, Vec<String>>,
    lessons_applied: bool,
    building_graph: bool,
}

impl Indexer {
    pub fn start(live: Weak<LiveIndex>, store: Arc<Store>, graphs: Graphs, inbox: mpsc::Receiver<Message>) {
        let indexer = Self {
            live,
            store,
            graphs,
            catalog: Arc::default(),
            index: Arc::new(Index::new(Vec::new())),
            lessons: Arc::default(),
            written: OwnPhrasings::new(),
            without_phrasebook: false,
            version: 0,
            has_garbage: false,
            work: [None, None],
        };
        std::thread::spawn(move || indexer.run(&inbox));
    }

    fn run(mut self, inbox: &mpsc::Receiver<Message>) {
        let (mut busy, mut published) = (false, Instant::now());
        loop {
            let first = if busy { None } else { inbox.recv().ok() };
            let Some(live) = self.live.upgrade().filter(|_| busy || first.is_some()) else { return };
            let items: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
            let mut must_publish = !items.is_empty();
            self.handle(items);
            for (slot, model) in live.models.iter().enumerate() {
                must_publish |= self.load_stored(slot, model, live.wanted(slot));
            }
            if must_publish {
                self.publish(&live);
            }
            busy = (0..live.models.len()).any(|slot| self.step(slot, &live));
            if !busy || published.elapsed() > PUBLISH_EVERY {
                self.publish(&live);
                published = Instant::now();
            }
            // Not after a mere lesson, since a large heap takes a while to trim.
            if !busy && std::mem::take(&mut self.has_garbage) {
                self.store.release_memory();
                toolsift_platform::release_memory();
            }
        }
    }

    fn handle(&mut self, items: Vec<Message>) {
        let mut catalog = None;
        for item in items {
            match item {
                Message::Catalog(newer) => catalog = Some(newer),
                Message::Phrasings(written) => {
                    self.written = written;
                    catalog.get_or_insert_with(|| self.catalog.clone());
                }
                Message::NoPhrasebook => {
                    self.without_phrasebook = true;
                    catalog.get_or_insert_with(|| self.catalog.clone());
                }
                Message::Version(version) => self.version = self.version.max(version),
                Message::Lessons(lessons) => {
                    self.lessons = lessons;
                    self.work.iter_mut().flatten().for_each(|work| work.lessons_applied = false);
                }
                Message::Graph(slot, graph) => {
                    if let Some(work) = &mut self.work[slot] {
                        work.space.attach(Some(graph));
                        (work.building_graph, self.has_garbage) = (false, true);
                    }
                }
                Message::Model => {}
            }
        }
        let Some(catalog) = catalog else { return };
        self.index = Arc::new(self.index_of(&catalog));
        (self.catalog, self.has_garbage) = (catalog, true);
        for work in self.work.iter_mut().flatten() {
            work.space = Space::new(&self.index, Some(&work.space));
            (work.coverage, work.lessons_applied) = (Coverage::Nothing, false);
            work.gaps.clear();
            work.taught.clear();
        }
        if let Some(live) = self.live.upgrade().filter(|live| live.eager && !self.index.is_empty()) {
            live.want(&live.needs(&self.index, false));
        }
    }

    fn index_of(&self, catalog: &Catalog) -> Index {
        let mut phrasings = Phrasings::default();
        phrasings.without_phrasebook = self.without_phrasebook;
        for (position, tool) in catalog.tools.iter().enumerate().filter(|_| !self.written.is_empty()) {
            phrasings
                .own
                .extend(self.written.get(&catalog.phrasings_key(tool)).map(|uses| (position, uses.clone())));
        }
        Index::with_phrasings(catalog.tools.iter().map(|tool| tool.document()).collect(), phrasings)
    }

    /// If more is wanted of a model than before, reads what the store has of it, and returns true.
    fn load_stored(&mut self, slot: usize, model: &Arc<Model>, wanted: Coverage) -> bool {
        let Some(embedder) = model.embedder() else { return false };
        let index = &self.index;
        let work = self.work[slot].get_or_insert_with(|| Work {
            space: Space::new(index, None),
            coverage: Coverage::Nothing,
            gaps: Vec::new(),
            taught: HashMap::new(),
            lessons_applied: false,
            building_graph: false,
        });
        if work.coverage >= wanted {
            return false;
        }
        // A kept graph holds nearly every vector, and is far quicker to open than they are to look up.
        if wanted == Coverage::All
            && Graphs::is_used_for(&self.catalog)
            && 2 * work.space.filled() < index.len()
            && let Some(graph) = self.graphs.file(model, &*embedder).and_then(|file| file.open())
        {
            Graphs::renew_vectors(work.space.clone(), index.clone(), model.clone(), self.store.clone());
            work.space.attach(Some(Arc::new(graph)));
        }
        let gaps = |space: &Space| {
            if wanted == Coverage::All { space.gaps() } else { space.multilingual_gaps(index) }
        };
        for gaps in gaps(&work.space).chunks(GAPS_PER_LOOK_UP) {
            let _ = work
                .space
                .fill(index, gaps, |texts| self.store.vectors(embedder.id(), &model.prefixed(texts, false)));
        }
        (work.gaps, work.coverage) = (gaps(&work.space), wanted);
        work.gaps.reverse();
        self.has_garbage = true;
        true
    }

    /// Does a little of what is left for one model. False if nothing is.
    fn step(&mut self, slot: usize, live: &LiveIndex) -> bool {
        let model = &live.models[slot];
        let (Some(embedder), Some(mut work)) =
            (model.embedder(), self.work[slot].take_if(|_| model.embedder().is_some()))
        else {
            return false;
        };
        let outcome = if !work.gaps.is_empty() {
            self.embed_some(&mut work, model, &embedder, live).map(|()| true)
        } else if !work.lessons_applied {
            self.teach(&mut work, model, &embedder).map(|()| true)
        } else {
            self.update_graph(slot, &mut work, &*embedder, live);
            Ok(false)
        };
        self.work[slot] = Some(work);
        outcome.inspect_err(|error| model.fail(error)).unwrap_or(false)
    }

    fn embed_some(
        &self,
        work: &mut Work,
        model: &Model,
        embedder: &Arc<dyn Embedder>,
        live: &LiveIndex,
    ) -> anyhow::Result<()> {
        let rest = work.gaps.len().saturating_sub(GAPS_PER_STEP);
        let pace = match live.metrics.last_call() {
            // A client's search waits only for the last few.
            _ if !live.long_lived || rest <= NEARLY_DONE => Pace::Awaited,
            Some(call) if call.elapsed() < CALLS_LAST => Pace::BesideCalls,
            _ => Pace::Background,
        };
        work.space.fill(&self.index, &work.gaps[rest..], |texts| {
            model.vectors_at(pace, embedder, &self.store, texts, false)
        })?;
        work.gaps.truncate(rest);
        Ok(())
    }

    fn teach(&self, work: &mut Work, model: &Model, embedder: &Arc<dyn Embedder>) -> anyhow::Result<()> {
        let lessons =
            Some(&self.lessons).filter(|lessons| self.catalog.settings.learn && !lessons.is_empty());
        for (position, tool) in self.catalog.tools.iter().enumerate() {
            let learned = lessons.and_then(|lessons| lessons.get(&tool.id())).into_iter().flatten();
            let requests = tool.examples().iter().chain(learned);
            if requests.clone().eq(work.taught.get(&position).into_iter().flatten()) {
                continue;
            }
            let queries: Vec<_> = requests.clone().map(|text| Query::new(text)).collect();
            // The English model gives meaningless vectors for languages that it cannot read.
            let can_read = |query: &&Query| !(query.needs_multilingual() && model.is_english_only());
            let texts: Vec<_> = queries.iter().filter(can_read).map(Query::text).collect();
            let vectors = model.stored_or_new_vectors(embedder, &self.store, &texts, true)?;
            work.space.teach(position, &vectors.into_iter().flatten().collect::<Vec<_>>());
            work.taught.insert(position, requests.cloned().collect());
        }
        work.lessons_applied = true;
        Ok(())
    }

    fn update_graph(&self, slot: usize, work: &mut Work, embedder: &dyn Embedder, live: &LiveIndex) {
        if !Graphs::is_used_for(&self.catalog) || work.coverage != Coverage::All {
            work.space.attach(None);
        } else if self.graphs.is_built_for(&self.catalog) && !work.building_graph && work.space.needs_graph()
        {
            work.building_graph = true;
            let (file, inbox) = (self.graphs.file(&live.models[slot], embedder), live.indexer.clone());
            Graphs::build(work.space.clone(), file, move |graph| {
                drop(inbox.send(Message::Graph(slot, graph)))
            });
        }
    }

    fn publish(&self, live: &LiveIndex) {
        let vectors = |work: &Work| Vectors {
            space: work.space.clone(),
            coverage: work.coverage,
            pending: work.gaps.len() + usize::from(!work.lessons_applied),
            awaits_graph: self.catalog.settings.index == IndexKind::Hnsw
                && work.coverage == Coverage::All
                && !self.index.is_empty()
                && work.space.needs_graph(),
        };
        let vectors = self.work.each_ref().map(|work| work.as_ref().map(vectors));
        let snapshot = Snapshot {
            catalog: self.catalog.clone(),
            index: self.index.clone(),
            vectors,
            version: self.version,
        };
        live.snapshot.send_replace(Arc::new(snapshot));
    }
}
