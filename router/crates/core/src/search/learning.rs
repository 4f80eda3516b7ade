//! Learning from use: a successful call that plausibly answers a search teaches the index.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::ToolId,
};
use toolsift_store::{Lessons, Store, Update};
use toolsift_util::text;

use super::{Found, Hit, Searcher, pairing::Pairing};
use crate::catalog::Tool;

/// How long after a search a call still counts as following it.
pub const MEMORY: Duration = Duration::from_secs(10 * 60);
pub const CLIENTS_KEPT: u64 = 4_096;
const SEARCHES_KEPT: usize = 8;
const QUERY_BYTES: usize = 600;
/// A tool that scores less than this share of the best was called for some other reason.
const PLAUSIBLE_SHARE: f32 = 0.8;
const LOOKING_VERBS: [&str; 5] = ["find", "get", "list", "read", "search"];

pub struct Learning {
    /// False for a saved catalog.
    allowed: bool,
    /// The config's `learn`.
    enabled: AtomicBool,
    recent: moka::sync::Cache<String, Arc<Mutex<VecDeque<Recent>>>>,
    /// Calls that have followed a search in unknown words once. They are learned when seen again.
    seen_once: moka::sync::Cache<(String, ToolId), ()>,
    pairing: Pairing,
    lessons: Mutex<Arc<Lessons>>,
    /// The store is shared with replicas.
    has_replicas: bool,
}

struct Recent {
    query: String,
    at: Instant,
    /// The tools that may answer it, and have not been called since.
    candidates: Vec<String>,
    /// Its words were unknown, so whichever tool is called next may be its answer.
    accepts_any_tool: bool,
}

impl Found {
    /// Nothing fits because its words are unknown, and not because no tool can do it.
    fn accepts_any_tool(&self) -> bool {
        self.is_jargon && !self.confident && self.doubt.is_none()
    }

    /// The hits that would plausibly answer the search, if they were called.
    pub fn plausible(&self) -> impl Iterator<Item = &Hit> {
        let only_looks = |hit: &Hit| {
            let name = toolsift_index::words(&hit.tool.definition.name);
            hit.tool.is_read_only() || name.iter().any(|word| LOOKING_VERBS.contains(&word.as_str()))
        };
        // Without a model, few searches are confident, so it is enough that some word matches.
        let fits = |best: &&Hit| self.confident || (self.degraded.is_some() && !best.matched.is_empty());
        let best = self.hits.first().filter(fits);
        // A model looks things up on its way to a change, so a look-up does not answer a search for one.
        self.hits.iter().filter(move |hit| {
            best.is_some_and(|best| {
                hit.score >= PLAUSIBLE_SHARE * best.score && (only_looks(best) || !only_looks(hit))
            })
        })
    }
}

impl Learning {
    pub fn new(store: &Store, allowed: bool) -> Self {
        let recent = moka::sync::Cache::builder().max_capacity(CLIENTS_KEPT).time_to_idle(MEMORY).build();
        let seen_once = moka::sync::Cache::new(CLIENTS_KEPT);
        let (enabled, pairing, mut lessons) = <(_, _, Mutex<_>)>::default();
        if allowed {
            let loaded = store.lessons().map(|all| lessons = Mutex::new(all.into()));
            toolsift_store::log_failure("read what was learned", loaded);
        }
        Self { allowed, enabled, recent, seen_once, pairing, lessons, has_replicas: store.is_for_replicas() }
    }

    /// No lesson is added while the guard is held.
    pub fn lessons(&self) -> MutexGuard<'_, Arc<Lessons>> {
        self.lessons.lock()
    }

    pub fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled && self.allowed, Ordering::Relaxed);
    }

    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    fn is_enabled(&self) -> bool {
        self.enabled.load(Ordering::Relaxed)
    }

    fn may_switch_replica(&self, caller: &Caller) -> bool {
        caller.client.kind == ClientKind::Request && self.has_replicas
    }
}

impl Searcher {
    /// Blocks.
    pub(super) fn reload_lessons(&self, updates: &[Update]) -> anyhow::Result<()> {
        // Read under the lock, so that an older list cannot replace a newer one.
        let (mut lessons, mut changed) = (self.learning.lessons.lock(), Vec::new());
        for update in updates {
            let Update::Lessons(id) = update else { continue };
            let queries = self.shared.store.lessons_of(id)?;
            changed.extend((lessons.get(id) != Some(&queries)).then(|| (id.clone(), queries)));
        }
        if !changed.is_empty() {
            Arc::make_mut(&mut lessons).extend(changed);
            self.index.load().set_lessons(lessons.clone());
        }
        Ok(())
    }

    /// Stores which tools were used together, and learns from the calls whose searches went to other replicas. Blocks.
    pub fn learn_from_queued(&self) {
        toolsift_store::log_failure("learn", self.pairs.save(&self.shared.store));
        toolsift_store::log_failure("learn", self.learning.pairing.exchange(&self.shared.store));
    }

    /// Learns, at a person's word, that this tool answers `query`, or forgets that it does. Blocks.
    pub fn teach(&self, id: ToolId, query: &str, is_right: bool) -> anyhow::Result<()> {
        let (store, query) = (&self.shared.store, text::excerpt(query, QUERY_BYTES));
        anyhow::ensure!(
            !is_right || !store.secrets().may_be_in(&query),
            "This request may hold a password or a key, so it is not stored."
        );
        if is_right { store.learn(&id, &query) } else { store.forget_lesson(&id, &query) }?;
        self.reload_lessons(&[Update::Lessons(id)])
    }

    /// The tools that have been learned for just this query.
    pub fn taught(&self, query: &str) -> Vec<ToolId> {
        let (lessons, query) = (self.learning.lessons().clone(), text::excerpt(query, QUERY_BYTES));
        lessons.iter().filter(|(_, queries)| queries.contains(&query)).map(|(id, _)| id.clone()).collect()
    }

    pub fn remember_search(&self, caller: &Caller, query: &str, found: &Found) {
        // A search for names says nothing about what words mean.
        if !self.learning.is_enabled() || found.hits.iter().any(|hit| hit.evidence.is_none()) {
            return;
        }
        // Only its start is kept, but a secret may begin there and end later.
        if self.shared.store.secrets().may_be_in(&query[..query.floor_char_boundary(8 * QUERY_BYTES)]) {
            return;
        }
        let (who, query) = (caller.client.identity().unwrap_or_default(), text::excerpt(query, QUERY_BYTES));
        if self.learning.may_switch_replica(caller) {
            return self.learning.pairing.searched(&who, &query, found.plausible().map(|hit| hit.tool.id()));
        }
        let searches = self.learning.recent.get_with(who, Arc::default);
        let mut searches = searches.lock();
        searches.truncate(SEARCHES_KEPT - 1);
        let candidates = found.plausible().map(|hit| hit.tool.name.clone()).collect();
        searches.push_front(Recent {
            query,
            at: Instant::now(),
            candidates,
            accepts_any_tool: found.accepts_any_tool(),
        });
    }

    /// Credits the latest search that `tool` plausibly answers, or else the last one if its words were unknown.
    pub fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let who = caller.client.identity().unwrap_or_default();
        if self.learning.is_enabled() {
            self.pairs.called(&who, tool.id());
        }
        if self.learning.may_switch_replica(caller) && self.learning.is_enabled() {
            return self.learning.pairing.called(&who, tool.id());
        }
        let Some(searches) = self.learning.recent.get(&who) else { return };
        let mut searches = searches.lock();
        searches.retain(|search| search.at.elapsed() < MEMORY);
        // Without a session, the latest search may well be someone else's.
        let may_follow = !tool.pinned && caller.client.kind != ClientKind::Request;
        let latest = searches.front().filter(|latest| latest.accepts_any_tool && may_follow).map(|_| 0);
        let answered = searches.iter().position(|search| search.candidates.contains(&tool.name));
        let Some(position) = answered.or(latest) else { return };
        let search = &mut searches[position];
        search.candidates.retain(|name| *name != tool.name);
        search.accepts_any_tool = false;
        let (searcher, id, query) = (self.clone(), tool.id(), search.query.clone());
        if answered.is_none()
            && self.learning.seen_once.entry((query.clone(), id.clone())).or_insert(()).is_fresh()
        {
            return;
        }
        self.shared.tasks.tracker.spawn_blocking(move || {
            let learned = searcher.shared.store.learn(&id, &query);
            let applied = learned.and_then(|()| searcher.reload_lessons(&[Update::Lessons(id)]));
            toolsift_store::log_failure("learn", applied);
        });
    }
}
