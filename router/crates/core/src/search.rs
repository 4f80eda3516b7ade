//! Searches the catalog. Every search in toolsift goes through [`Searcher::search`], so start reading there.
//!
//! - A search is *confident* if its best hit is good enough to count as a match. That is decided by the
//!   search's *fit*, the log-odds that some tool serves the query.
//! - A match is *unsure* if its fit is only a little above even odds, and *sure* otherwise.
//! - A ranking is *degraded* if it was made without all the vectors that it should have used.
//! - A *learned query* is an earlier query that led to a successful call of a tool. Similar queries then rank
//!   that tool higher.
//! - A *mark* is the user's statement that a tool is the right one for a request. The tool is then first for
//!   that request, and the request also counts as a learned query.
//! - A *companion* is a tool that is likely to be needed together with another tool.
//! - A *selection* is the list of tools that the sidecar chooses for an agent's next request to its model.

mod attribution;
mod companions;
mod indexes;
mod learning;
mod live_index;
mod marks;
mod named;
mod no_match;
mod pairs;
mod phrasings;
mod replica_queue;
mod select;
mod skills;
mod steps;
mod suppliers;
mod top_k;
mod visible_tools;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use indexes::IndexedCatalog;
pub(crate) use indexes::Indexes;
use indexmap::IndexMap;
pub(crate) use learning::Learning;
pub use live_index::{Degraded, LiveIndex, ModelReport, Signals, Snapshot, Wait};
use live_index::{JointIndexes, Ranked, ReadableIndexes};
use moka::sync::Cache;
use named::named_tools;
pub use no_match::NoMatchReason;
use parking_lot::Mutex;
pub use select::{Conversation, SelectionOptions};
pub use suppliers::suppliers;
use tokio::time::timeout;
use toolsift_config::{Mode, Purpose, Settings};
use toolsift_index::{Hit, Query, ScoreBreakdown};
use toolsift_store::Update;
use toolsift_util::limits;
pub use top_k::DEFAULT_LIMIT;
use tracing::{Instrument, Span, field::Empty, info_span};
use visible_tools::VisibleTools;

use crate::{
    catalog::{Catalog, Tool},
    shared::Shared,
};

/// How long a client's search waits for the embedding model to embed the query. After that, the tools are
/// ranked by words alone.
const MODEL_TIMEOUT: Duration = Duration::from_secs(8);

/// How long a search waits for resources and prompts to be ranked before it replies with tools only.
const READABLES_TIMEOUT: Duration = Duration::from_secs(2);

/// The parameters of one search of the catalog.
pub struct SearchRequest<'a> {
    pub query: &'a str,
    /// The maximum number of tools that the search returns.
    pub limit: usize,
    /// The name of the only server whose tools the search may return, or None for all servers.
    pub server: Option<&'a str>,
    pub wait: Wait,
    pub signals: Signals,
}

impl<'a> SearchRequest<'a> {
    /// Returns a search of all servers that ranks by both words and meaning.
    pub fn new(query: &'a str, limit: usize, wait: Wait) -> Self {
        Self { query, limit, server: None, wait, signals: Signals::Fused }
    }
}

/// The tools that a search found, and how well they match the query.
#[derive(Default)]
pub struct SearchResults {
    /// The tools that the search found, best first.
    pub hits: Vec<ToolHit>,
    /// True if the query has a mark or names a tool, or if the best hit is good enough to count as a match.
    pub confident: bool,
    /// True if the search is confident, but its match is unsure.
    pub is_unsure: bool,
    /// The reason why the ranking is worse than usual, such as an embedding model that is still loading.
    pub degraded: Option<Degraded>,
    /// True if the hits' probabilities can be trusted: the ranking is not degraded, and was made with the model
    /// that the weights are fitted for.
    pub is_calibrated: bool,
    /// The log-odds that some tool serves the query. None if no model was used.
    pub fit: Option<f32>,
    /// The likely reason why no tool matches. It is known only if the query names a well-known product.
    pub no_match_reason: Option<NoMatchReason>,
    /// True if at least half of the query's words are neither everyday words nor words of the catalog.
    is_jargon: bool,
}

impl SearchResults {
    /// Returns true if the search is confident, and its match is not unsure.
    pub fn is_sure(&self) -> bool {
        self.confident && !self.is_unsure
    }

    /// Returns how far `hit` is behind the best hit: 0 for the best hit, and about 1 for an unrelated tool.
    pub fn shortfall(&self, hit: &ToolHit) -> f32 {
        self.hits.first().map_or(0.0, |best| (best.score - hit.score) / best.score.max(f32::EPSILON))
    }
}

/// One tool that a search found.
pub struct ToolHit {
    pub tool: Arc<Tool>,
    pub score: f32,
    /// The probability that this tool is the right one, given that some tool is.
    pub probability: f32,
    /// The components of the hit's score. None if the tool was put first because of a mark, or because the
    /// query names it.
    pub evidence: Option<ScoreBreakdown>,
    /// True if the user marked the tool as the right one for the query.
    pub is_marked: bool,
    /// The query's terms that occur in the tool's text.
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
    Crashed(Arc<tokio::task::JoinError>),
}

/// The part of the router that searches.
pub struct Searcher {
    /// The index of this router's catalog, which is one of `indexes`.
    index: Mutex<Arc<IndexedCatalog>>,
    /// The index of the catalog's skills, once there have been any. Skills have an index of their own, so that they
    /// never change a tool's rank.
    skill_index: OnceLock<Mutex<Arc<IndexedCatalog>>>,
    indexes: Arc<Indexes>,
    readables: ReadableIndexes,
    joint_indexes: JointIndexes,
    visible_tools: VisibleTools,
    top_k_lists: top_k::TopKCache,
    companions: companions::CompanionCache,
    shared: Shared,
}

impl Searcher {
    /// Creates a searcher, which needs [`Self::set_catalog`] before its first search.
    pub(crate) fn new(settings: &Settings, indexes: Arc<Indexes>, shared: Shared) -> Self {
        Self {
            index: indexes.any_for(&settings.embedding).into(),
            skill_index: OnceLock::new(),
            indexes,
            readables: ReadableIndexes::default(),
            joint_indexes: JointIndexes::default(),
            visible_tools: VisibleTools::default(),
            top_k_lists: Cache::builder().max_capacity(1_024).time_to_live(top_k::LIST_TTL).build(),
            companions: Cache::new(4_096),
            shared,
        }
    }

    pub fn index(&self) -> Arc<LiveIndex> {
        self.index.lock().index.clone()
    }

    /// Returns the index that searches of `catalog` use, which may be a catalog of skills.
    pub fn index_for(&self, catalog: &Catalog) -> Arc<LiveIndex> {
        let index = self.skill_index.get().filter(|_| catalog.is_of_skills).unwrap_or(&self.index);
        index.lock().index.clone()
    }

    /// Returns the number of tools and skills that remain to be embedded.
    pub fn pending(&self) -> usize {
        std::iter::once(&self.index)
            .chain(self.skill_index.get())
            .map(|index| index.lock().index.pending())
            .sum()
    }

    /// Frees the index of each list of own tools that is no longer cached.
    pub fn release_own_tool_indexes(&self) {
        self.joint_indexes.prune();
    }

    fn learning(&self) -> &Learning {
        &self.indexes.learning
    }

    /// Starts indexing `catalog` in the background, unless an index of a like catalog exists.
    pub fn set_catalog(&self, catalog: Arc<Catalog>) {
        let settings = &catalog.settings;
        self.learning().apply_settings(settings);
        self.indexes.follow(&self.index, catalog.clone());
        self.follow_skills(&catalog);
        // A client that is offered `search_tools` will search, so the tools are embedded before it does.
        let will_search =
            matches!(self.shared.purpose, Purpose::Serve(mode) if mode.unwrap_or(settings.mode) != Mode::All);
        if will_search && (!catalog.tools.is_empty() || catalog.skills.is_some()) {
            self.index().start_loading_model();
        }
    }

    /// Reloads the phrasings, the co-use counts, the learned queries and the marks that `updates` report as
    /// changed. Blocks on the store.
    pub fn apply_updates(&self, updates: &[Update]) -> anyhow::Result<()> {
        if updates.contains(&Update::Phrasings) {
            self.index().set_phrasings(self.shared.store.phrasings()?);
        }
        if updates.contains(&Update::Pairs) && self.learning().is_allowed {
            self.learning().pairs.load(&self.shared.store)?;
        }
        self.reload_learned(updates)
    }

    /// Returns the few resources and prompts of `view` that match `query`, best first.
    pub async fn readables(&self, view: &Arc<Catalog>, query: &str, server: Option<&str>) -> Vec<Arc<Tool>> {
        let found =
            timeout(READABLES_TIMEOUT, self.index().readables(&self.readables, view, query, server)).await;
        let mut found = found.ok().flatten().unwrap_or_default();
        // The index may have been built from a newer catalog, with items that the caller's view lacks.
        found.retain(|item| view.readable(&item.name).is_some());
        found
    }

    /// Ranks the tools of `catalog` for a query. Marked tools come first, and then the tools that the query
    /// names.
    pub async fn search(
        &self,
        catalog: &Arc<Catalog>,
        search: SearchRequest<'_>,
    ) -> Result<SearchResults, SearchError> {
        let span = info_span!("search", limit = search.limit as i64, hits = Empty, confident = Empty);
        let found = self.run(catalog, search).instrument(span.clone()).await?;
        span.record("hits", found.hits.len() as i64).record("confident", found.confident);
        span.in_scope(|| tracing::debug!("the search ended"));
        Ok(found)
    }

    async fn run(
        &self,
        catalog: &Arc<Catalog>,
        search: SearchRequest<'_>,
    ) -> Result<SearchResults, SearchError> {
        let SearchRequest { query: text, limit, server, wait, signals } = search;
        if text.chars().nth(limits::QUERY_CHARS).is_some() {
            return Err(SearchError::TooLong);
        }
        if text.trim().is_empty() {
            return Ok(SearchResults::default());
        }

        // Wait for the index, and correct the query's typos against the indexed words.
        let began = std::time::Instant::now();
        let query = Query::new(text);
        let index = self.index_for(catalog);
        let generation = index.generation();
        let mut snapshot = index.ready(wait).await;
        if let Some(own) = catalog.own_tools() {
            snapshot = index.with_own_tools(&self.joint_indexes, snapshot, &own).await?;
        }
        let query = Arc::new(snapshot.index.correct_typos(query));
        let visible = self.visible_tools.positions(&snapshot.catalog, catalog, server);

        // Rank off the async threads, and fall back to words alone if the model hangs or crashes.
        let rank = |signals| {
            let owned = (index.clone(), snapshot.clone(), query.clone(), visible.clone(), Span::current());
            tokio::task::spawn_blocking(move || {
                let (index, snapshot, query, visible, span) = owned;
                span.in_scope(|| index.rank(&snapshot, &query, limit, visible.as_deref(), signals))
            })
        };
        let Ranked { ranking, confident, is_unsure, degraded } =
            match timeout(wait.cap(MODEL_TIMEOUT), rank(signals)).await {
                Ok(Ok(ranked)) => ranked,
                _ => {
                    let ranked =
                        rank(Signals::WordsOnly).await.map_err(|error| SearchError::Crashed(error.into()))?;
                    Ranked { degraded: Some(Degraded::TimedOut), ..ranked }
                }
            };
        let is_behind = snapshot.catalog.generation < generation;
        let degraded = degraded.or(is_behind.then_some(Degraded::Behind));

        // Put the marked tools first, and then the tools that the query names. The index and the marks may hold
        // tools that the caller's catalog lacks, so each tool is looked up in that catalog.
        let admit = |tool: &Arc<Tool>| {
            let same = catalog.visible(&tool.name).filter(|same| same.is_own() == tool.is_own());
            same.filter(|tool| server.is_none_or(|server| tool.server.name == server))
        };
        let marked = self.tools_marked_for(text);
        let placed = marked.iter().filter_map(|id| catalog.with_id(id)).chain(named_tools(catalog, text));
        let placed: IndexMap<_, _> = placed.filter_map(admit).map(|tool| (&tool.name, tool)).collect();
        let score = ranking.hits.first().map_or(0.0, |best| best.score) + 1.0;
        let placed_hits = placed.values().map(|&tool| ToolHit {
            tool: tool.clone(),
            score,
            probability: 1.0,
            evidence: None,
            is_marked: marked.contains(&tool.id()),
            matched: Vec::new(),
        });
        let is_unplaced = |tool: &&Arc<Tool>| !placed.contains_key(&tool.name);
        let ranked_hits = ranking.hits.iter().filter_map(|hit| {
            let tool = admit(&snapshot.catalog.tools[hit.document]).filter(is_unplaced)?.clone();
            let terms = snapshot.index.matched_terms(&query, hit.document);
            let matched = terms.into_iter().map(str::to_owned).collect();
            let Hit { score, probability, evidence, .. } = *hit;
            Some(ToolHit { tool, score, probability, evidence: Some(evidence), is_marked: false, matched })
        });
        let confident = confident || !placed.is_empty();
        let fit = if confident { "fit" } else { "no-fit" };
        if !catalog.is_of_skills {
            self.shared
                .metrics
                .record_search(if degraded.is_some() { "degraded" } else { fit }, began.elapsed());
        }

        // Only a full-quality search of every server's tools can show that a tool does not exist.
        let is_exhaustive = degraded.is_none() && server.is_none() && catalog.has_every_listing();
        let doubt = if is_exhaustive && !confident {
            NoMatchReason::find(&snapshot, &query, visible.as_deref())
        } else {
            None
        };
        let hits = placed_hits.chain(ranked_hits).take(limit).collect();
        let is_jargon = snapshot.index.is_jargon(&query);
        let fit = ranking.fit;
        let is_calibrated = degraded.is_none() && fit.is_some() && index.has_default_model();
        let is_unsure = is_unsure && placed.is_empty();
        Ok(SearchResults {
            hits,
            confident,
            is_unsure,
            degraded,
            is_calibrated,
            fit,
            no_match_reason: doubt,
            is_jargon,
        })
    }
}
