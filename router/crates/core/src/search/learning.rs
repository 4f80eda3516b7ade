//! Learns from use. When a client successfully calls a tool that plausibly answers its recent search, the
//! query is stored for that tool, and similar queries then rank the tool higher.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use moka::sync::Cache;
use parking_lot::Mutex;
use toolsift_config::Settings;
use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::ToolId,
};
use toolsift_store::{LearnedQueries, Store, Update, log_failure};
use toolsift_util::text;

use super::{SearchResults, Searcher, ToolHit, pairs::Pairs, replica_queue::ReplicaQueue};
use crate::catalog::Tool;

/// How long after a search a call can still be attributed to that search.
pub const ATTRIBUTION_WINDOW: Duration = Duration::from_secs(10 * 60);
/// The maximum number of clients whose recent searches and calls are remembered.
const MAX_CLIENTS: u64 = 4_096;
/// The number of recent searches that are remembered for each client.
const MAX_RECENT_SEARCHES: usize = 8;
/// The most bytes of a query that are stored as a learned query.
const MAX_QUERY_BYTES: usize = 600;
/// The fraction of the best hit's score that a tool must reach for a call of the tool to count as an answer
/// to the search.
const MIN_SCORE_RATIO: f32 = 0.8;
/// The verbs that, in a tool's name, show that the tool only looks things up.
const LOOKUP_VERBS: [&str; 5] = ["find", "get", "list", "read", "search"];

/// Each client's recent searches or calls, newest first, keyed by the client's identity.
pub type RecentByClient<T> = Cache<String, Arc<Mutex<VecDeque<T>>>>;

/// Creates an empty cache of clients' recent events, which forgets a client that has been idle for
/// [`ATTRIBUTION_WINDOW`].
pub fn recent_by_client<T: Send + 'static>() -> RecentByClient<T> {
    Cache::builder().max_capacity(MAX_CLIENTS).time_to_idle(ATTRIBUTION_WINDOW).build()
}

/// The learned queries, and the recent searches and calls from which more are learned.
pub struct Learning {
    /// False if the router uses a saved catalog, which never learns, whatever the config says.
    pub is_allowed: bool,
    /// True if learning is allowed and the config's `learn` setting is on.
    is_enabled: AtomicBool,
    searches: RecentByClient<RecentSearch>,
    /// The pairs of a jargon query and the next tool called that have occurred once. A pair is learned when
    /// it occurs a second time.
    seen_once: Cache<(String, ToolId), ()>,
    replica_queue: ReplicaQueue,
    pub pairs: Pairs,
    /// The learned queries of each tool. No query is added while this lock is held.
    pub queries: Mutex<Arc<LearnedQueries>>,
}

struct RecentSearch {
    query: String,
    time: Instant,
    /// The names of the tools that plausibly answer the search and have not been called since.
    candidates: Vec<String>,
    /// True if the query's words were unknown, so that whichever tool is called next may be the answer.
    accepts_any_tool: bool,
}

impl SearchResults {
    /// Returns the hits for which a call would count as an answer to this search.
    pub fn plausible_hits(&self) -> impl Iterator<Item = &ToolHit> {
        let is_lookup = |hit: &ToolHit| {
            let name = toolsift_index::words(&hit.tool.definition.name);
            hit.tool.is_read_only() || name.iter().any(|word| LOOKUP_VERBS.contains(&word.as_str()))
        };
        // Few searches are confident without an embedding model, so one matching word is enough in that case.
        let is_match =
            |best: &&ToolHit| self.confident || (self.degraded.is_some() && !best.matched.is_empty());
        let best = self.hits.first().filter(is_match);
        // A model often looks things up before it writes, so a look-up tool does not answer a search whose
        // best hit is a writing tool.
        self.hits.iter().filter(move |hit| {
            best.is_some_and(|best| {
                hit.score >= MIN_SCORE_RATIO * best.score && (is_lookup(best) || !is_lookup(hit))
            })
        })
    }
}

impl Learning {
    /// Returns a state that has no learned queries and never learns from calls.
    pub fn disabled() -> Self {
        Self {
            is_allowed: false,
            is_enabled: AtomicBool::new(false),
            searches: recent_by_client(),
            seen_once: Cache::new(MAX_CLIENTS),
            replica_queue: ReplicaQueue::default(),
            pairs: Pairs::new(),
            queries: Mutex::default(),
        }
    }

    /// Reads what has been learned so far, and allows further learning. Blocks on the store.
    pub fn load(store: &Store) -> Self {
        let learning = Self { is_allowed: true, ..Self::disabled() };
        let loaded = store.learned_queries().map(|all| *learning.queries.lock() = all.into());
        log_failure("read what was learned", loaded);
        log_failure("read what was learned", learning.pairs.load(store));
        learning
    }

    /// Turns learning on or off according to the config's `learn` setting.
    pub fn apply_settings(&self, settings: &Settings) {
        self.is_enabled.store(settings.learn && self.is_allowed, Ordering::Relaxed);
    }
}

impl Searcher {
    /// Returns true if `caller` has no session, so that its next request may go to another replica.
    fn may_switch_replica(&self, caller: &Caller) -> bool {
        caller.client.kind == ClientKind::Request && self.shared.store.is_for_replicas()
    }

    /// Reloads the learned queries of the tools that `updates` name, and passes any changes to the index.
    /// Blocks on the store.
    pub(super) fn reload_learned_queries(&self, updates: &[Update]) -> anyhow::Result<()> {
        // The store is read under the lock, so that an older list of queries cannot replace a newer list.
        let mut learned = self.learning.queries.lock();
        let mut changed = Vec::new();
        for update in updates {
            let Update::LearnedQueries(id) = update else { continue };
            let queries = self.shared.store.learned_queries_of(id)?;
            if learned.get(id) != Some(&queries) {
                changed.push((id.clone(), queries));
            }
        }
        if !changed.is_empty() {
            Arc::make_mut(&mut learned).extend(changed);
            self.index.load().set_learned_queries(learned.clone());
        }
        Ok(())
    }

    /// Stores which tools were called together, and learns from the calls whose searches may have gone to
    /// other replicas. Blocks on the store.
    pub fn learn_from_queued(&self) {
        log_failure("learn", self.learning.pairs.save(&self.shared.store));
        log_failure("learn", self.learning.replica_queue.flush(&self.shared.store));
    }

    /// Stores `query` as a learned query of the tool, at a user's request. Blocks on the store.
    pub fn learn_query(&self, id: ToolId, query: &str) -> anyhow::Result<()> {
        let query = text::excerpt(query, MAX_QUERY_BYTES);
        if self.shared.store.secrets().may_contain_secret(&query) {
            anyhow::bail!("This request may hold a password or a key, so it is not stored.");
        }
        self.shared.store.learn(&id, &query)?;
        self.reload_learned_queries(&[Update::LearnedQueries(id)])
    }

    /// Removes `query` from the tool's learned queries. Blocks on the store.
    pub fn forget_query(&self, id: ToolId, query: &str) -> anyhow::Result<()> {
        self.shared.store.forget_query(&id, &text::excerpt(query, MAX_QUERY_BYTES))?;
        self.reload_learned_queries(&[Update::LearnedQueries(id)])
    }

    /// Returns the tools that have exactly `query` among their learned queries.
    pub fn tools_learned_for(&self, query: &str) -> Vec<ToolId> {
        let learned = self.learning.queries.lock().clone();
        let query = text::excerpt(query, MAX_QUERY_BYTES);
        learned.iter().filter(|(_, queries)| queries.contains(&query)).map(|(id, _)| id.clone()).collect()
    }

    /// Remembers a client's search, so that a later call by the same client can be attributed to the search.
    pub fn remember_search(&self, caller: &Caller, query: &str, found: &SearchResults) {
        // A query that names tools shows nothing about what words mean, so the query is not learned.
        let names_tools = found.hits.iter().any(|hit| hit.evidence.is_none());
        if names_tools || !self.learning.is_enabled.load(Ordering::Relaxed) {
            return;
        }
        // More of the query is checked than is stored, because a secret may start in the stored part and end
        // after it.
        if self
            .shared
            .store
            .secrets()
            .may_contain_secret(&query[..query.floor_char_boundary(8 * MAX_QUERY_BYTES)])
        {
            return;
        }
        let client = caller.client.identity().unwrap_or_default();
        let query = text::excerpt(query, MAX_QUERY_BYTES);
        if self.may_switch_replica(caller) {
            let tools = found.plausible_hits().map(|hit| hit.tool.id());
            return self.learning.replica_queue.add_search(&client, &query, tools);
        }
        let candidates = found.plausible_hits().map(|hit| hit.tool.name.clone()).collect();
        let accepts_any_tool = found.is_jargon && !found.confident && found.no_match_reason.is_none();
        let searches = self.learning.searches.get_with(client, Arc::default);
        let mut searches = searches.lock();
        searches.truncate(MAX_RECENT_SEARCHES - 1);
        searches.push_front(RecentSearch { query, time: Instant::now(), candidates, accepts_any_tool });
    }

    /// Learns from a successful call of `tool`. The call is attributed to the caller's latest search that the
    /// tool plausibly answers, or else to the very latest search if that search's words were unknown.
    pub fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let client = caller.client.identity().unwrap_or_default();
        if self.learning.is_enabled.load(Ordering::Relaxed) {
            self.learning.pairs.add_call(&client, tool.id());
            if self.may_switch_replica(caller) {
                return self.learning.replica_queue.add_call(&client, tool.id());
            }
        }
        let Some(searches) = self.learning.searches.get(&client) else { return };
        let mut searches = searches.lock();
        searches.retain(|search| search.time.elapsed() < ATTRIBUTION_WINDOW);
        // A pinned tool is called without any search. And without a session, the latest search may be another
        // user's.
        let may_follow = !tool.pinned && caller.client.kind != ClientKind::Request;
        let latest = searches.front().filter(|latest| latest.accepts_any_tool && may_follow).map(|_| 0);
        let answered = searches.iter().position(|search| search.candidates.contains(&tool.name));
        let Some(position) = answered.or(latest) else { return };
        let search = &mut searches[position];
        search.candidates.retain(|name| *name != tool.name);
        search.accepts_any_tool = false;
        let pair = (search.query.clone(), tool.id());
        // A tool that the search did not find may be a coincidence, so the pair must occur twice to be
        // learned.
        if answered.is_none() && self.learning.seen_once.entry_by_ref(&pair).or_insert(()).is_fresh() {
            return;
        }
        let searcher = self.clone();
        self.shared.tasks.tracker.spawn_blocking(move || {
            let (query, id) = pair;
            let stored = searcher.shared.store.learn(&id, &query);
            let reload = |()| searcher.reload_learned_queries(&[Update::LearnedQueries(id)]);
            log_failure("learn", stored.and_then(reload));
        });
    }
}
