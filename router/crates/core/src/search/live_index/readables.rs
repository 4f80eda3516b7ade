//! Ranks resources and prompts. They have a separate index, so they never affect the rank of a tool. That
//! index is built at the first search, so it costs nothing until then.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::timeout};
use toolsift_index::{Index, Options, Query};

use super::{LiveIndex, Model, Vectors, ranking};
use crate::catalog::{Catalog, Tool, ViewScope};

/// The most resources and prompts that are embedded. If a view has more, they are ranked by words alone.
const MAX_EMBEDDED: usize = 2_000;
/// The number of items that are embedded between two checks of whether the index is still in use.
const BATCH_SIZE: usize = 64;
/// How long a search waits for resources and prompts to be embedded before it ranks them by words alone.
const EMBEDDING_TIMEOUT: Duration = Duration::from_secs(1);
/// The most resources and prompts that one search returns.
const MAX_HITS: usize = 3;
/// How far below the best hit's score a resource or prompt may score and still be returned.
const MARGIN: f32 = 0.15;

/// A value that a background thread computes once, and that any number of searches can await.
type SharedTask<T> = Shared<BoxFuture<'static, Option<Arc<T>>>>;

/// The latest index of resources and prompts for each view, with the generation of the catalog that the index
/// was built from.
pub type ReadableIndexes = Mutex<HashMap<ViewScope, (u64, SharedTask<ReadableIndex>)>>;

/// The search index of one view's resources and prompts.
pub struct ReadableIndex {
    items: Vec<Arc<Tool>>,
    index: Arc<Index>,
    /// The items' vectors, which are computed on first use.
    vectors: OnceLock<SharedTask<Vectors>>,
}

fn spawn_shared<T: Send + Sync + 'static>(
    make: impl FnOnce() -> Option<T> + Send + 'static,
) -> SharedTask<T> {
    spawn_blocking(make).map(|made| made.ok()?.map(Arc::new)).boxed().shared()
}

impl LiveIndex {
    /// Returns the resources and prompts of `view` that match the query `text`, best first. Returns None if
    /// the view has no resources or prompts.
    pub(in crate::search) async fn readables(
        &self,
        indexes: &ReadableIndexes,
        view: &Arc<Catalog>,
        text: &str,
        server: Option<&str>,
    ) -> Option<Vec<Arc<Tool>>> {
        let readables = Self::readable_index(indexes, view).await?;
        let query = Query::new(text);
        let model = self.model.clone();
        let mut vectors = None;
        if model.embedder().is_some() && readables.items.len() <= MAX_EMBEDDED {
            let embedding = readables.vectors.get_or_init(|| readables.embed(model.clone())).clone();
            vectors = timeout(EMBEDDING_TIMEOUT, embedding).await.ok().flatten();
        }
        let server = server.map(str::to_owned);
        spawn_blocking(move || readables.rank(&query, &model, vectors.as_deref(), server)).await.ok()
    }

    /// Returns the index of the resources and prompts of `view`, and starts building the index if it does not
    /// exist yet.
    fn readable_index(indexes: &ReadableIndexes, view: &Arc<Catalog>) -> SharedTask<ReadableIndex> {
        let mut indexes = indexes.lock();
        indexes.retain(|_, (generation, _)| *generation >= view.generation);
        let catalog = view.clone();
        let build = move || {
            let items = Some(catalog.readables().to_vec()).filter(|items| !items.is_empty())?;
            let index = Arc::new(Index::new(items.iter().map(|item| item.document()).collect()));
            Some(ReadableIndex { items, index, vectors: Default::default() })
        };
        indexes.entry(view.scope.clone()).or_insert_with(|| (view.generation, spawn_shared(build))).1.clone()
    }
}

impl ReadableIndex {
    /// Starts embedding the resources and prompts in the background. The work stops early if this index is
    /// dropped.
    fn embed(self: &Arc<Self>, model: Arc<Model>) -> SharedTask<Vectors> {
        let index = self.index.clone();
        let owner = Arc::downgrade(self);
        let check_in_use = move |_, _| owner.upgrade().map(drop).context("the index was replaced");
        spawn_shared(move || model.embed_index(&model.embedder()?, &index, BATCH_SIZE, check_in_use).ok())
    }

    /// Returns the best few resources and prompts, or nothing if even the best is not a real match. Blocks
    /// while the query is embedded.
    fn rank(
        &self,
        query: &Query,
        model: &Model,
        vectors: Option<&Vectors>,
        server: Option<String>,
    ) -> Vec<Arc<Tool>> {
        let positions = 0..self.items.len();
        let among: Option<Vec<_>> =
            server.map(|name| positions.filter(|item| self.items[*item].server.name == name).collect());
        let options = Options { limit: MAX_HITS, allowed: among.as_deref(), words: true };
        let ranked = ranking::rank(&self.index, query, &options, model, vectors);
        let Some(best) = ranked.ranking.hits.first().filter(|_| ranked.confident) else { return Vec::new() };
        let hits = ranked.ranking.hits.iter().filter(|hit| hit.score >= best.score - MARGIN);
        hits.map(|hit| self.items[hit.document].clone()).collect()
    }
}
