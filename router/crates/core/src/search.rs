//! The one search path, and all that it keeps: the index, its models, and what use has taught.

mod among;
mod companions;
mod doubt;
mod learning;
mod live_index;
mod named;
mod pairing;
mod pairs;
mod phrasings;
mod select;
mod steps;
mod suppliers;
mod top_k;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
pub use doubt::Doubt;
use learning::Learning;
use live_index::Ranked;
pub use live_index::{Degraded, LiveIndex, ModelReport, Signals, Snapshot, Wait};
use named::named_tools;
pub use select::{Conversation, Wanted};
pub use suppliers::suppliers;
use tokio::time::timeout;
use toolsift_config::Settings;
use toolsift_index::{Document, Evidence, Query};
use toolsift_store::{Update, log_failure};
use toolsift_util::limits;
pub use top_k::DEFAULT_LIMIT;

use crate::{
    catalog::{Catalog, Tool},
    shared::Shared,
};

/// Words alone answer if a model, such as a remote one, takes longer than this over a query.
const MODEL_TIMEOUT: Duration = Duration::from_secs(8);

/// The tools that were found do not wait longer for resources and prompts.
const READABLES_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Search<'a> {
    pub query: &'a str,
    pub limit: usize,
    pub server: Option<&'a str>,
    pub wait: Wait,
    pub signals: Signals,
}

impl<'a> Search<'a> {
    pub fn new(query: &'a str, limit: usize, wait: Wait) -> Self {
        Self { query, limit, server: None, wait, signals: Signals::Fused }
    }
}

#[derive(Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    pub confident: bool,
    /// Why the ranking is worse than it will be.
    pub degraded: Option<Degraded>,
    pub fit: Option<f32>,
    /// Why nothing fits, if the query names a product.
    pub doubt: Option<Doubt>,
    /// The query's words are mostly unknown, so only use can tell what it means.
    pub is_jargon: bool,
}

pub struct Hit {
    pub tool: Arc<Tool>,
    pub score: f32,
    /// None for a tool that the query names.
    pub evidence: Option<Evidence>,
    pub matched: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error(
        "The query is longer than the limit of {} characters. Say in a sentence what the tool must do.",
        limits::QUERY_CHARS
    )]
    TooLong,
    #[error("The search failed: {0}")]
    Crashed(tokio::task::JoinError),
}

pub struct Searcher {
    /// Replaced when the config names another model.
    index: ArcSwap<LiveIndex>,
    config: Option<PathBuf>,
    among: among::Among,
    lists: top_k::TopKCache,
    companions: companions::CompanionCache,
    learning: Learning,
    pairs: pairs::Pairs,
    shared: Shared,
}

impl Searcher {
    /// Unless it `learns`, it neither reads nor writes lessons, and its results are repeatable.
    pub fn new(settings: &Settings, config: Option<&Path>, learns: bool, shared: Shared) -> Self {
        let learning = Learning::new(&shared.store, learns);
        let index = LiveIndex::start(settings, config, learning.lessons().clone(), &shared).into();
        let (among, lists, companions, pairs) = <(_, _, _, pairs::Pairs)>::default();
        if learns {
            log_failure("read what was learned", pairs.load(&shared.store));
        }
        Self { index, config: config.map(Into::into), among, lists, companions, learning, pairs, shared }
    }

    pub fn index(&self) -> Arc<LiveIndex> {
        self.index.load_full()
    }

    pub fn set_catalog(&self, catalog: Arc<Catalog>) {
        if !self.index.load().is_for(&catalog.settings.embedding) {
            let lessons = self.learning.lessons();
            self.index.store(LiveIndex::start(
                &catalog.settings,
                self.config.as_deref(),
                lessons.clone(),
                &self.shared,
            ));
        }
        self.learning.set_enabled(catalog.settings.learn);
        self.index.load().set_catalog(catalog);
    }

    /// Takes in what has been written to the store. Blocks.
    pub fn apply_updates(&self, updates: &[Update]) -> anyhow::Result<()> {
        if updates.contains(&Update::Phrasings) {
            self.index.load().set_phrasings(self.shared.store.phrasings()?);
        }
        if updates.contains(&Update::Pairs) && self.learning.is_allowed() {
            self.pairs.load(&self.shared.store)?;
        }
        self.reload_lessons(updates)
    }

    /// The few resources and prompts of `catalog` that fit.
    pub async fn readables(
        &self,
        catalog: &Arc<Catalog>,
        query: &str,
        server: Option<&str>,
    ) -> Vec<Arc<Tool>> {
        let index = self.index();
        let found = index.readables(catalog, query, server, &self.shared.store);
        let mut found = timeout(READABLES_TIMEOUT, found).await.ok().flatten().unwrap_or_default();
        // The index may be of a newer catalog than the caller's.
        found.retain(|item| catalog.readable(&item.name).is_some());
        found
    }

    /// Ranks what is not a catalog, such as a Registry's servers. `progress` gets how many vectors are made, and of how many.
    pub async fn rank_documents(
        &self,
        documents: Vec<Document>,
        query: &str,
        limit: usize,
        progress: impl Fn(usize, usize) + Send + 'static,
    ) -> anyhow::Result<Ranked> {
        self.index().rank_documents(documents, (query, limit), self.shared.store.clone(), progress).await
    }

    /// Ranks the tools of `catalog`.
    pub async fn search(&self, catalog: &Arc<Catalog>, search: Search<'_>) -> Result<Found, SearchError> {
        let Search { query: text, limit, server, wait, signals } = search;
        if text.chars().nth(limits::QUERY_CHARS).is_some() {
            return Err(SearchError::TooLong);
        }
        if text.trim().is_empty() {
            return Ok(Found::default());
        }
        let (began, query) = (std::time::Instant::now(), Query::new(text));
        let index = self.index();
        let snapshot = index.ready(query.needs_multilingual(), wait).await;
        let query = Arc::new(snapshot.index.mend(query));
        let admit = |tool: &Tool| {
            catalog.visible(&tool.name).filter(|tool| server.is_none_or(|server| tool.server.name == server))
        };
        let indexed = &snapshot.catalog.tools;
        let among = self.among.of(&snapshot.catalog, catalog, server);

        let rank = |signals| {
            let (index, snapshot, query, among) =
                (index.clone(), snapshot.clone(), query.clone(), among.clone());
            tokio::task::spawn_blocking(move || {
                index.rank(&snapshot, &query, limit, among.as_deref(), signals)
            })
        };
        let time_limit = if wait == Wait::Briefly { MODEL_TIMEOUT } else { Duration::MAX };
        let Ranked { ranking, confident, degraded } = match timeout(time_limit, rank(signals)).await {
            Ok(Ok(ranked)) => ranked,
            _ => {
                let ranked = rank(Signals::WordsOnly).await.map_err(SearchError::Crashed)?;
                Ranked { degraded: Some(Degraded::TimedOut), ..ranked }
            }
        };

        let is_behind = snapshot.catalog.generation < catalog.generation;
        let degraded = degraded.or(is_behind.then_some(Degraded::Behind));
        self.shared.metrics.searched(confident, degraded.is_some(), began.elapsed());
        let named: Vec<_> = named_tools(catalog, text).into_iter().filter_map(|tool| admit(tool)).collect();
        let above_all = ranking.hits.first().map_or(0.0, |best| best.score) + 1.0;
        let first = named.iter().map(|&tool| Hit {
            tool: tool.clone(),
            score: above_all,
            evidence: None,
            matched: Vec::new(),
        });
        let ranked = ranking.hits.iter().filter_map(|hit| {
            let tool = admit(&indexed[hit.document])
                .filter(|tool| !named.iter().any(|named| Arc::ptr_eq(named, tool)))?;
            let matched =
                snapshot.index.matched_terms(&query, hit.document).into_iter().map(str::to_owned).collect();
            Some(Hit { tool: tool.clone(), score: hit.score, evidence: Some(hit.evidence), matched })
        });
        // Only a finished search of every tool can show that one is not here.
        let is_certain = degraded.is_none() && server.is_none() && catalog.has_every_listing();
        let products = match is_certain && !confident && named.is_empty() {
            true => snapshot.index.named_products(&query, among.as_deref()),
            false => Vec::new(),
        };
        Ok(Found {
            hits: first.chain(ranked).take(limit).collect(),
            confident: confident || !named.is_empty(),
            doubt: Doubt::of(&snapshot.catalog, &products),
            is_jargon: snapshot.index.is_jargon(&query),
            degraded,
            fit: ranking.fit,
        })
    }
}
