//! Indexes a client's own tools together with the catalog.
//!
//! Each list of own tools gets a *joint index* of the catalog's tools and its own, because scores from separate
//! indexes could not be compared: a word's weight depends on how many tools have the word. The joint index shares
//! the catalog's vectors, so only the own tools are embedded.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    task::{JoinError, spawn_blocking},
    time::{Instant, timeout_at},
};
use toolsift_index::{Index, Space, embed::Embedder};
use toolsift_protocol::client::{OwnTools, PerOwnTools};
use toolsift_store::{TextKind, log_failure};
use toolsift_util::limits;

use super::{LiveIndex, Model, Snapshot, State, Vectors, indexer::stored_phrasings, workers::Pace};
use crate::search::SearchError;

/// How long searches wait for the model to load, and then for a new list to be embedded. Later searches rank the
/// own tools by words until their vectors are ready.
const EMBEDDING_TIMEOUT: Duration = Duration::from_secs(20);
/// The number of tools that are embedded between two checks of whether their list is still in use.
const BATCH_SIZE: usize = 64;

/// Limits how many joint indexes are built or embedded at once, and with that the memory that a burst of new lists
/// takes. The two stages have separate limits, so that a list can be searched by words while others are embedded.
static INDEXING: Semaphore = Semaphore::const_new(2);
static EMBEDDING: Semaphore = Semaphore::const_new(2);

/// Work that runs once on a blocking thread, and that any number of searches can await.
type Work<T> = Shared<BoxFuture<'static, Result<T, Arc<JoinError>>>>;

pub type JointIndexes = PerOwnTools<Arc<JointIndex>>;

pub struct JointIndex {
    /// The index of the catalog that this index extends.
    base_index: Weak<Index>,
    created_at: Instant,
    /// The joint index without any vectors.
    words: Work<Arc<Snapshot>>,
    embedding: Mutex<Option<Embedding>>,
    /// The latest joint snapshot that has the own tools' vectors, with the catalog's snapshot that it extends.
    latest: Mutex<Option<(Weak<Snapshot>, Arc<Snapshot>)>>,
}

/// The work of embedding a list of own tools.
#[derive(Clone)]
struct Embedding {
    deadline: Instant,
    /// A space of the joint index that holds only the own tools' vectors, or None if the model failed.
    space: Work<Option<Arc<Space>>>,
}

fn start<T: Clone + Send + 'static>(
    turns: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> Work<T> {
    let task = tokio::spawn(async move {
        let _turn = turns.acquire().await;
        spawn_blocking(work).await
    });
    task.map(|joined| joined?).map_err(Arc::new).boxed().shared()
}

impl LiveIndex {
    /// Returns `base` with the tools of `own` added at its end.
    pub(in crate::search) async fn with_own_tools(
        &self,
        indexes: &JointIndexes,
        base: Arc<Snapshot>,
        own: &Arc<OwnTools>,
    ) -> Result<Arc<Snapshot>, SearchError> {
        let extends_base = |joint: &Arc<JointIndex>| joint.base_index.as_ptr() == Arc::as_ptr(&base.index);
        let joint = indexes.get(own, extends_base, || JointIndex::start(&base, own));
        if let Some((_, snapshot)) =
            joint.latest.lock().as_ref().filter(|(of, _)| of.as_ptr() == Arc::as_ptr(&base))
        {
            return Ok(snapshot.clone());
        }

        // An empty catalog never loads the model.
        self.model.start_loading();
        let words = joint.words.clone().await.map_err(SearchError::Crashed)?;
        let mut states = self.model.state.subscribe();
        let loaded = states.wait_for(|state| !matches!(state, State::Loading)).map(drop);
        let _ = timeout_at(joint.created_at + EMBEDDING_TIMEOUT, loaded).await;
        let Some(embedder) = self.model.embedder() else { return Ok(words) };
        let own_space = joint.own_space(&self.model, &embedder, &words.index, own).await;

        let own_count = own.listing.tools.len();
        let combine = move || {
            let is_embedded = own_space.is_some();
            let mut space =
                own_space.map_or_else(|| Space::for_model(&words.index, &*embedder), Arc::unwrap_or_clone);
            if let Some(vectors) = &base.vectors {
                space.adopt(&vectors.space);
            }
            let missing_in_base = base.vectors.as_ref().map_or(base.index.len(), |vectors| vectors.missing);
            let missing = missing_in_base + if is_embedded { 0 } else { own_count };
            let snapshot = Arc::new(Snapshot {
                catalog: words.catalog.clone(),
                index: words.index.clone(),
                phrasings: words.phrasings.clone(),
                vectors: Some(Vectors { space, missing, awaits_queries: false, awaits_graph: false }),
                version: base.version,
            });
            if is_embedded {
                *joint.latest.lock() = Some((Arc::downgrade(&base), snapshot.clone()));
            }
            snapshot
        };
        spawn_blocking(combine).await.map_err(|error| SearchError::Crashed(error.into()))
    }
}

impl JointIndex {
    /// Starts indexing the words of `base`'s tools and of `own`.
    fn start(base: &Snapshot, own: &Arc<OwnTools>) -> Arc<Self> {
        let base_catalog = base.catalog.clone();
        let phrasings = base.phrasings.clone();
        let own = own.clone();
        let build = move || {
            let catalog = Arc::new(base_catalog.followed_by(&own));
            let index = Index::with_phrasings(catalog.documents(), stored_phrasings(&catalog, &phrasings));
            Arc::new(Snapshot { catalog, index: index.into(), phrasings, vectors: None, version: 0 })
        };
        Arc::new(Self {
            base_index: Arc::downgrade(&base.index),
            created_at: Instant::now(),
            words: start(&INDEXING, build),
            embedding: Mutex::default(),
            latest: Mutex::default(),
        })
    }

    /// Returns a space of the joint `index` with the own tools' vectors. Returns None if they are not ready in time.
    async fn own_space(
        &self,
        model: &Arc<Model>,
        embedder: &Arc<dyn Embedder>,
        index: &Arc<Index>,
        own: &Arc<OwnTools>,
    ) -> Option<Arc<Space>> {
        let begin = || {
            let (model, embedder, index, own) =
                (model.clone(), embedder.clone(), index.clone(), Arc::downgrade(own));
            let embed = move || embed_own_tools(&model, &embedder, &index, &own).ok().map(Arc::new);
            Embedding { deadline: Instant::now() + EMBEDDING_TIMEOUT, space: start(&EMBEDDING, embed) }
        };
        let Embedding { deadline, space } = self.embedding.lock().get_or_insert_with(begin).clone();
        let space = timeout_at(deadline, space).await.ok()?.ok().flatten();
        if space.is_none() {
            // The next search with a working model tries again.
            self.embedding.lock().take();
        }
        space
    }
}

/// Embeds the own tools, which are the last documents of `index`. Stops early if their list is dropped. Blocks.
fn embed_own_tools(
    model: &Model,
    embedder: &Arc<dyn Embedder>,
    index: &Index,
    own: &Weak<OwnTools>,
) -> Result<Space> {
    let in_use = || own.upgrade().context("the list is no longer in use");
    let token = in_use()?.token.clone().unwrap_or_default();
    let positions: Vec<_> = (index.len() - in_use()?.listing.tools.len()..index.len()).collect();
    let mut space = Space::for_model(index, &**embedder);
    for batch in positions.chunks(BATCH_SIZE) {
        in_use()?;
        let embed = |texts: &[&str]| model.vectors(embedder, texts, TextKind::OwnTool(&token), Pace::Awaited);
        space.fill(index, batch, embed).inspect_err(|error| model.fail(error))?;
        log_failure("delete old vectors", model.store.trim_own_tool_vectors(limits::OWN_TOOL_VECTORS));
    }
    Ok(space)
}
