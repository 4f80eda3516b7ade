//! Learns from use. When a client successfully calls a tool that plausibly answers its recent search, the
//! query is stored for that tool, and similar queries then rank the tool higher. `attribution.rs` decides which
//! search a call answers.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use moka::sync::Cache;
use parking_lot::Mutex;
use toolsift_config::Settings;
use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::ToolId,
};
use toolsift_store::{LearnedQueries, Mark, Store, Update, log_failure, request_key};
use toolsift_util::text;

use super::{
    SearchResults, Searcher,
    attribution::{RecentSearch, attribute},
    pairs::Pairs,
    replica_queue::ReplicaQueue,
};
use crate::catalog::Tool;

/// How long after a search a call can still be attributed to that search.
pub const ATTRIBUTION_WINDOW: Duration = Duration::from_secs(10 * 60);
/// The maximum number of clients whose recent searches and calls are remembered.
const MAX_CLIENTS: u64 = 4_096;
/// The number of recent searches that are remembered for each client.
const MAX_RECENT_SEARCHES: usize = 8;
/// The most bytes of a query that are stored as a learned query.
const MAX_QUERY_BYTES: usize = 600;

/// Each client's recent searches or calls, newest first, keyed by the client's identity.
pub type RecentByClient<T> = Cache<String, Arc<Mutex<VecDeque<T>>>>;

/// Creates an empty cache of clients' recent events, which forgets a client that has been idle for
/// [`ATTRIBUTION_WINDOW`].
pub fn recent_by_client<T: Send + 'static>() -> RecentByClient<T> {
    Cache::builder().max_capacity(MAX_CLIENTS).time_to_idle(ATTRIBUTION_WINDOW).build()
}

/// The learned queries, and the recent searches and calls from which more are learned.
pub struct Learning {
    /// False if the router ignores usage whatever the config says, as it does for a saved catalog.
    pub is_allowed: bool,
    /// True if learning is allowed and the config's `learn` setting is on.
    is_enabled: AtomicBool,
    searches: RecentByClient<RecentSearch>,
    replica_queue: ReplicaQueue,
    pub pairs: Pairs,
    /// The learned queries of each tool. No query or mark is added while this lock is held.
    pub queries: Mutex<LearnedQueries>,
    /// The user's marks, newest first. They are outside the lock, because every search reads them.
    pub marks: ArcSwap<Vec<Mark>>,
}

impl Learning {
    /// Returns a state that has no learned queries and never learns from calls.
    pub fn disabled() -> Self {
        Self {
            is_allowed: false,
            is_enabled: AtomicBool::new(false),
            searches: recent_by_client(),
            replica_queue: ReplicaQueue::default(),
            pairs: Pairs::new(),
            queries: Mutex::default(),
            marks: ArcSwap::default(),
        }
    }

    /// Reads what has been learned so far, and allows further learning. Blocks on the store.
    pub fn load(store: &Store) -> Self {
        let learning = Self { is_allowed: true, ..Self::disabled() };
        let loaded = store.learned_queries().map(|all| *learning.queries.lock() = all);
        log_failure("read what was learned", loaded);
        log_failure("read the marks", store.marks().map(|all| learning.marks.store(all.into())));
        log_failure("read what was learned", learning.pairs.load(store));
        learning
    }

    /// Turns learning on or off according to the config's `learn` setting.
    pub fn apply_settings(&self, settings: &Settings) {
        self.is_enabled.store(settings.learn && self.is_allowed, Ordering::Relaxed);
    }

    /// Returns the queries that the index treats as learned: `learned`, and the requests of the marks.
    pub fn with_marks(&self, learned: &LearnedQueries) -> Arc<LearnedQueries> {
        let mut all = learned.clone();
        for mark in self.marks.load().iter() {
            all.entry(mark.id.clone()).or_default().push(mark.query.clone());
        }
        all.into()
    }
}

impl Searcher {
    /// Returns true if `caller` has no session, so that its next request may go to another replica.
    fn may_switch_replica(&self, caller: &Caller) -> bool {
        caller.client.kind == ClientKind::Request && self.shared.store.is_for_replicas()
    }

    /// Reloads the marks and the learned queries that `updates` report as changed, and passes any changes to
    /// the index. Blocks on the store.
    pub(super) fn reload_learned(&self, updates: &[Update]) -> anyhow::Result<()> {
        if !self.learning().is_allowed {
            return Ok(());
        }
        // The store is read under the lock, so that an older list of queries cannot replace a newer list.
        let mut learned = self.learning().queries.lock();
        let mut changed = Vec::new();
        for update in updates {
            let Update::LearnedQueries(id) = update else { continue };
            let queries = self.shared.store.learned_queries_of(id)?;
            if learned.get(id) != Some(&queries) {
                changed.push((id.clone(), queries));
            }
        }
        let has_new_marks = updates.contains(&Update::Marks);
        if has_new_marks {
            self.learning().marks.store(self.shared.store.marks()?.into());
        }
        if has_new_marks || !changed.is_empty() {
            learned.extend(changed);
            self.indexes.publish(&learned);
        }
        Ok(())
    }

    /// Stores which tools were called together, and learns from the calls whose searches may have gone to
    /// other replicas. Blocks on the store.
    pub fn learn_from_queued(&self) {
        log_failure("learn", self.learning().pairs.save(&self.shared.store));
        log_failure("learn", self.learning().replica_queue.flush(&self.shared.store));
    }

    /// Returns the part of `query` that is stored, or None if the query may contain a secret.
    pub(super) fn storable(&self, query: &str) -> Option<String> {
        // More of the query is checked than is stored, because a secret may start in the stored part and end
        // after it.
        let start = &query[..query.floor_char_boundary(8 * MAX_QUERY_BYTES)];
        let is_safe = !self.shared.store.secrets().may_contain_secret(start);
        is_safe.then(|| text::excerpt(start, MAX_QUERY_BYTES))
    }

    /// Returns each learned query that equals `query` apart from case and spacing, with the query's tool.
    pub(super) fn learned_as(&self, query: &str) -> Vec<(ToolId, String)> {
        let request = request_key(&text::excerpt(query, MAX_QUERY_BYTES));
        let learned = self.learning().queries.lock();
        let all = learned.iter().flat_map(|(id, queries)| queries.iter().map(move |query| (id, query)));
        let equal = all.filter(|(_, query)| request_key(query) == request);
        equal.map(|(id, query)| (id.clone(), query.clone())).collect()
    }

    /// Returns the tools that have learned `query` from calls. Returns no tool while learning is off, because
    /// learned queries then have no effect.
    pub fn tools_learned_for(&self, query: &str) -> Vec<ToolId> {
        if !self.learning().is_enabled.load(Ordering::Relaxed) {
            return Vec::new();
        }
        self.learned_as(query).into_iter().map(|(id, _)| id).collect()
    }

    /// Remembers a client's search, so that a later call by the same client can be attributed to the search.
    pub fn remember_search(&self, caller: &Caller, query: &str, found: &SearchResults) {
        // A query that names tools shows nothing about what words mean, and a marked query already has the
        // user's own answer. So neither is learned.
        let is_ranked = found.hits.iter().all(|hit| hit.evidence.is_some());
        if !is_ranked || !self.learning().is_enabled.load(Ordering::Relaxed) {
            return;
        }
        let Some(query) = self.storable(query) else { return };
        let client = caller.client.identity().unwrap_or_default();
        if self.may_switch_replica(caller) {
            return self.learning().replica_queue.add_search(&client, &query, found.candidates());
        }
        let searches = self.learning().searches.get_with(client, Arc::default);
        let mut searches = searches.lock();
        searches.truncate(MAX_RECENT_SEARCHES - 1);
        searches.push_front(RecentSearch::new(query, found));
    }

    /// Learns from a successful call of `tool`, if the call answers one of the caller's recent searches.
    pub fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let client = caller.client.identity().unwrap_or_default();
        let id = tool.id();
        if self.learning().is_enabled.load(Ordering::Relaxed) {
            self.learning().pairs.add_call(&client, id.clone());
            if self.may_switch_replica(caller) {
                return self.learning().replica_queue.add_call(&client, id);
            }
        }
        let Some(searches) = self.learning().searches.get(&client) else { return };
        let Some(lesson) = attribute(&mut searches.lock(), caller, tool) else { return };
        let searcher = self.clone();
        self.shared.tasks.tracker.spawn_blocking(move || {
            let stored = lesson.save(&searcher.shared.store, &id);
            let reload = |()| searcher.reload_learned(&[Update::LearnedQueries(id)]);
            log_failure("learn", stored.and_then(reload));
        });
    }
}
