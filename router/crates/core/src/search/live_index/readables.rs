//! Ranking resources and prompts. They have an index of their own, so they never move a tool's rank,
//! and it is made at the first search, so they cost nothing before.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::timeout};
use toolsift_index::{Index, Options, Query, Space};
use toolsift_store::Store;

use super::{LiveIndex, Model, fit};
use crate::catalog::{Catalog, Scope, Tool};

/// More are found by their words alone.
const MOST_EMBEDDED: usize = 2_000;
const GAPS_PER_STEP: usize = 64;
const EMBEDDING_WAIT: Duration = Duration::from_secs(1);
const MOST_HITS: usize = 3;
/// A hit that scores this much below the best is left out.
const MARGIN: f32 = 0.15;

type Later<T> = Shared<BoxFuture<'static, Option<Arc<T>>>>;

/// The latest of each view, with its catalog's generation.
#[derive(Default)]
pub struct Readables(Mutex<HashMap<Scope, (u64, Later<Indexed>)>>);

struct Indexed {
    items: Vec<Arc<Tool>>,
    index: Index,
    /// By model.
    spaces: [OnceLock<Later<Space>>; 2],
}

fn later<T: Send + Sync + 'static>(make: impl FnOnce() -> Option<T> + Send + 'static) -> Later<T> {
    spawn_blocking(make).map(|made| made.ok()?.map(Arc::new)).boxed().shared()
}

impl LiveIndex {
    /// The resources and prompts of `catalog` that fit, best first.
    pub async fn readables(
        &self,
        catalog: &Arc<Catalog>,
        text: &str,
        server: Option<&str>,
        store: &Arc<Store>,
    ) -> Option<Vec<Arc<Tool>>> {
        let indexed = self.indexed(catalog).await?;
        let query = Query::new(text);
        let slot = self
            .needs(&self.snapshot.borrow().index, query.needs_multilingual())
            .last()
            .map(|(slot, _)| *slot);
        let mut meaning = None;
        if let Some(slot) = slot
            .filter(|slot| self.models[*slot].embedder().is_some() && indexed.items.len() <= MOST_EMBEDDED)
        {
            let (own, model, store) = (Arc::downgrade(&indexed), self.models[slot].clone(), store.clone());
            let space =
                indexed.spaces[slot].get_or_init(|| later(move || embed(&own, &model, &store))).clone();
            meaning = timeout(EMBEDDING_WAIT, space)
                .await
                .ok()
                .flatten()
                .map(|space| (self.models[slot].clone(), space));
        }
        let server = server.map(str::to_owned);
        spawn_blocking(move || indexed.rank(query, meaning, server.as_deref())).await.ok()
    }

    fn indexed(&self, catalog: &Arc<Catalog>) -> Later<Indexed> {
        let mut views = self.readables.0.lock();
        views.retain(|_, (generation, _)| *generation >= catalog.generation);
        let own = catalog.clone();
        let build = move || {
            let items = Some(own.readables().to_vec()).filter(|items| !items.is_empty())?;
            let index = Index::new(items.iter().map(|item| item.document()).collect());
            Some(Indexed { items, index, spaces: Default::default() })
        };
        views.entry(catalog.scope.clone()).or_insert_with(|| (catalog.generation, later(build))).1.clone()
    }
}

/// Stops once the index has been replaced.
fn embed(indexed: &std::sync::Weak<Indexed>, model: &Model, store: &Store) -> Option<Space> {
    let (embedder, mut space) = (model.embedder()?, Space::new(&indexed.upgrade()?.index, None));
    for gaps in space.gaps().chunks(GAPS_PER_STEP) {
        space
            .fill(&indexed.upgrade()?.index, gaps, |texts| {
                model.stored_or_new_vectors(&embedder, store, texts, false)
            })
            .ok()?;
    }
    Some(space)
}

impl Indexed {
    fn rank(
        &self,
        query: Query,
        model: Option<(Arc<Model>, Arc<Space>)>,
        server: Option<&str>,
    ) -> Vec<Arc<Tool>> {
        let meaning = model.as_ref().and_then(|(model, space)| {
            let embedder = model.embedder()?;
            let meaning = space.interpret(&query, |texts| model.query_vectors(&*embedder, texts)).ok()?;
            Some((meaning, fit::threshold(model, &self.index, space)))
        });
        let (meaning, threshold) = meaning.unzip();
        let is_of = |server, place: &usize| self.items[*place].server.name == server;
        let among: Option<Vec<_>> =
            server.map(|server| (0..self.items.len()).filter(|place| is_of(server, place)).collect());
        let options = Options { limit: MOST_HITS, among: among.as_deref(), words: true };
        let ranking = self.index.search(&query, meaning.as_slice(), &options);
        let best = ranking.hits.first().filter(|_| fit::is_confident(&ranking, threshold.flatten()));
        let hits =
            ranking.hits.iter().filter(|hit| best.is_some_and(|best| hit.score >= best.score - MARGIN));
        hits.map(|hit| self.items[hit.document].clone()).collect()
    }
}
