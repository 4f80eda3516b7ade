//! Learning from use: a successful call that plausibly answers a search teaches the index.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Found, Hit, Router, trail::Trail};
use crate::{
    base::{limits, text},
    catalog::Tool,
    client::{Caller, ClientKind},
    store::{self, Lessons},
    tool::ToolId,
};

/// How long after a search a call still counts as following it.
pub const MEMORY: Duration = Duration::from_secs(10 * 60);
const SEARCHES_KEPT: usize = 8;
const QUERY_BYTES: usize = 600;
/// A tool that scores less than this share of the best was called for some other reason.
const PLAUSIBLE_SHARE: f32 = 0.8;
const LOOKING_VERBS: [&str; 5] = ["find", "get", "list", "read", "search"];

pub struct Learning {
    enabled: bool,
    recent: moka::sync::Cache<String, Arc<Mutex<VecDeque<Recent>>>>,
    /// Calls that have followed an open search once. Once may be chance.
    seen_once: moka::sync::Cache<(String, ToolId), ()>,
    pub trail: Trail,
    lessons: Mutex<Arc<Lessons>>,
}

struct Recent {
    query: String,
    at: Instant,
    /// The tools that may answer it, and have not been called since.
    untaught: Vec<String>,
    /// Any tool may answer it, if it is the next to be called.
    is_open: bool,
}

impl Found {
    /// Nothing fits because its words are unknown, and not because no tool can do it.
    fn is_open(&self) -> bool {
        self.is_jargon && !self.confident && self.doubt.is_none()
    }

    /// The hits that would plausibly answer the search, if they were called.
    pub fn plausible(&self) -> impl Iterator<Item = &Hit> {
        let only_looks = |hit: &Hit| {
            let name = toolsift_index::words(&hit.tool.definition.name);
            hit.tool.is_read_only() || name.iter().any(|word| LOOKING_VERBS.contains(&word.as_str()))
        };
        // Words alone are too strict a judge of fit, so then it is enough that some match.
        let best = self
            .hits
            .first()
            .filter(|best| self.confident || (self.degraded.is_some() && !best.matched.is_empty()));
        // On the way to a change, a model looks things up.
        self.hits.iter().filter(move |hit| {
            best.is_some_and(|best| {
                hit.score >= PLAUSIBLE_SHARE * best.score && (only_looks(best) || !only_looks(hit))
            })
        })
    }
}

impl Learning {
    pub fn new(enabled: bool) -> Self {
        let recent =
            moka::sync::Cache::builder().max_capacity(limits::SESSIONS as u64).time_to_idle(MEMORY).build();
        let seen_once = moka::sync::Cache::new(limits::SESSIONS as u64);
        Self { enabled, recent, seen_once, trail: Trail::default(), lessons: Mutex::default() }
    }

    pub fn lessons(&self) -> Arc<Lessons> {
        self.lessons.lock().clone()
    }

    /// Replaces these tools' lessons, and gives all.
    pub fn revise(&self, tools: impl IntoIterator<Item = (ToolId, Vec<String>)>) -> Arc<Lessons> {
        let mut lessons = self.lessons.lock();
        Arc::make_mut(&mut lessons).extend(tools);
        lessons.clone()
    }
}

impl Router {
    pub(super) fn load_lessons(&self) {
        let loaded = self
            .store
            .lessons()
            .map(|lessons| self.semantic.load().set_lessons(self.learning.revise(lessons)));
        store::log_failure("read what was learned", loaded);
    }

    /// Whether this caller's next request may reach another process.
    fn may_switch_replica(&self, caller: &Caller) -> bool {
        caller.client.kind == ClientKind::Request && self.store.is_for_replicas()
    }

    pub fn remember_search(&self, caller: &Caller, query: &str, found: &Found) {
        // A search for names says nothing about what words mean.
        if !self.learning.enabled
            || !self.catalog.load().settings.learn
            || found.hits.iter().any(|hit| hit.evidence.is_none())
        {
            return;
        }
        let (who, query) = (caller.client.identity().unwrap_or_default(), text::excerpt(query, QUERY_BYTES));
        if self.may_switch_replica(caller) {
            return self.learning.trail.searched(&who, &query, found.plausible().map(|hit| hit.tool.id()));
        }
        let searches = self.learning.recent.get_with(who, Arc::default);
        let mut searches = searches.lock();
        searches.truncate(SEARCHES_KEPT - 1);
        let untaught = found.plausible().map(|hit| hit.tool.name.clone()).collect();
        searches.push_front(Recent { query, at: Instant::now(), untaught, is_open: found.is_open() });
    }

    /// Credits the latest search that `tool` plausibly answers, or else the last one if that is open.
    pub(super) fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let who = caller.client.identity().unwrap_or_default();
        if self.may_switch_replica(caller) && self.catalog.load().settings.learn {
            return self.learning.trail.called(&who, tool.id());
        }
        let Some(searches) = self.learning.recent.get(&who) else {
            return;
        };
        let mut searches = searches.lock();
        searches.retain(|search| search.at.elapsed() < MEMORY);
        // Without a session, the latest search may well be someone else's.
        let latest = searches
            .front()
            .filter(|latest| latest.is_open && !tool.pinned && caller.client.kind != ClientKind::Request)
            .map(|_| 0);
        let answered = searches.iter().position(|search| search.untaught.contains(&tool.name));
        let Some(position) = answered.or(latest) else { return };
        let search = &mut searches[position];
        search.untaught.retain(|name| *name != tool.name);
        search.is_open = false;
        let (router, id, query) = (self.clone(), tool.id(), search.query.clone());
        if answered.is_none()
            && self.learning.seen_once.entry((query.clone(), id.clone())).or_insert(()).is_fresh()
        {
            return;
        }
        self.tasks.spawn_blocking(move || {
            store::log_failure("learn", router.store.learn(&id, &query).map(|()| router.catch_up()))
        });
    }
}
