//! Learning from use: a search that is followed by a successful call teaches the index.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Found, Router, trail::Trail};
use crate::{
    catalog::Tool,
    client::{Caller, ClientKind},
    limits,
    store::{self, Lessons, ToolId},
    text,
};

/// How long after a search a call still counts as following it.
pub const MEMORY: Duration = Duration::from_secs(10 * 60);
const SEARCHES_KEPT: usize = 8;
const QUERY_BYTES: usize = 600;

pub struct Learning {
    enabled: bool,
    recent: moka::sync::Cache<String, Arc<Mutex<VecDeque<Recent>>>>,
    pub trail: Trail,
    lessons: Mutex<Arc<Lessons>>,
}

struct Recent {
    query: String,
    at: Instant,
    /// The tools that it showed and that have not been called since.
    untaught: Vec<String>,
    followed: bool,
}

impl Learning {
    pub fn new(enabled: bool) -> Self {
        let recent =
            moka::sync::Cache::builder().max_capacity(limits::SESSIONS as u64).time_to_idle(MEMORY).build();
        Self { enabled, recent, trail: Trail::default(), lessons: Mutex::default() }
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
    fn roams(&self, caller: &Caller) -> bool {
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
        if self.roams(caller) {
            return self.learning.trail.searched(&who, &query, found.hits.iter().map(|hit| hit.tool.id()));
        }
        let searches = self.learning.recent.get_with(who, Arc::default);
        let mut searches = searches.lock();
        searches.truncate(SEARCHES_KEPT - 1);
        let untaught = found.hits.iter().map(|hit| hit.tool.name.clone()).collect();
        searches.push_front(Recent { query, at: Instant::now(), untaught, followed: false });
    }

    /// Credits the latest search that showed `tool`, or else one that nothing has followed yet.
    pub(super) fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let who = caller.client.identity().unwrap_or_default();
        if self.roams(caller) && self.catalog.load().settings.learn {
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
            .filter(|latest| !latest.followed && !tool.pinned && caller.client.kind != ClientKind::Request)
            .map(|_| 0);
        let Some(position) =
            searches.iter().position(|search| search.untaught.contains(&tool.name)).or(latest)
        else {
            return;
        };
        let search = &mut searches[position];
        search.untaught.retain(|name| *name != tool.name);
        search.followed = true;
        let (router, id, query) = (self.clone(), tool.id(), search.query.clone());
        self.tasks.spawn_blocking(move || {
            store::log_failure("learn", router.store.learn(&id, &query).map(|()| router.catch_up()))
        });
    }
}
