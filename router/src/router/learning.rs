//! Learning from use: a search that is followed by a successful call teaches the index.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Found, Router};
use crate::{
    catalog::Tool,
    client::{Caller, ClientKind},
    limits, text,
};

/// How long after a search a call still counts as following it.
const MEMORY: Duration = Duration::from_secs(10 * 60);
const SEARCHES_KEPT: usize = 8;
const QUERY_BYTES: usize = 600;
/// How soon what other processes learn or forget shows here.
const POLL: Duration = Duration::from_secs(1);

pub struct Learning {
    enabled: bool,
    recent: moka::sync::Cache<String, Arc<Mutex<VecDeque<Recent>>>>,
    /// The state of the stored lessons when the index last got them.
    stamp: Mutex<Option<Vec<(i64, i64)>>>,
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
        Self { enabled, recent, stamp: Mutex::default() }
    }

    pub fn resend(&self) {
        *self.stamp.lock() = None;
    }
}

impl Router {
    pub(super) fn follow_lessons(self: &Arc<Self>) {
        self.load_lessons();
        self.every(POLL, |router| router.load_lessons());
    }

    fn load_lessons(&self) {
        let mut known = self.learning.stamp.lock();
        let Some(stamp) = self.store.lessons_stamp().ok().filter(|stamp| known.as_ref() != Some(stamp))
        else {
            return;
        };
        if let Ok(lessons) = self.store.lessons() {
            *known = Some(stamp);
            self.semantic.load().set_lessons(lessons);
        }
    }

    pub fn remember_search(&self, caller: &Caller, query: &str, found: &Found) {
        // A search for names says nothing about what words mean.
        if !self.learning.enabled
            || !self.catalog.load().settings.learn
            || found.hits.iter().any(|hit| hit.evidence.is_none())
        {
            return;
        }
        let searches =
            self.learning.recent.get_with(caller.client.identity().unwrap_or_default(), Arc::default);
        let mut searches = searches.lock();
        searches.truncate(SEARCHES_KEPT - 1);
        let untaught = found.hits.iter().map(|hit| hit.tool.name.clone()).collect();
        searches.push_front(Recent {
            query: text::excerpt(query, QUERY_BYTES),
            at: Instant::now(),
            untaught,
            followed: false,
        });
    }

    /// Credits the latest search that showed `tool`, or else one that nothing has followed yet.
    pub(super) fn learn_from(self: &Arc<Self>, caller: &Caller, tool: &Tool) {
        let identity = caller.client.identity();
        let Some(searches) = self.learning.recent.get(identity.as_deref().unwrap_or_default()) else {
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
        self.tasks.spawn_blocking(move || match router.store.learn(&id, &query) {
            Ok(()) => router.load_lessons(),
            Err(error) => tracing::warn!(%error, "could not learn"),
        });
    }
}
