//! Matches a call with the search that led to it when the client has no session, so that the two requests may
//! reach different replicas.
//!
//! Searches and calls are queued in memory, and are matched through the store each time the store is polled.
//! So no request waits for the store.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::Mutex;
use toolsift_protocol::tool::ToolId;
use toolsift_store::{HitStrength, POLL_INTERVAL, ShownHit, ShownTool, Store, now};

use super::{attribution::Lesson, learning::ATTRIBUTION_WINDOW};

/// The most search hits that are queued between two polls of the store. Further hits are not learned from.
const MAX_HITS: usize = 1_000;
/// The most calls that can wait in the queue. Further calls are not learned from.
const MAX_CALLS: usize = 100;

/// The searches and calls of clients without a session that have not been matched through the store yet.
#[derive(Default)]
pub struct ReplicaQueue {
    /// Each tool that a search showed to a client, with the query of that search.
    hits: Mutex<BTreeMap<ShownTool, ShownHit>>,
    /// Each call, recorded as the newest search hit that could have led to the call.
    calls: Mutex<Vec<ShownTool>>,
}

fn shown_now(client: &str, id: ToolId) -> ShownTool {
    ShownTool { who: client.to_owned(), id, expires: now() + ATTRIBUTION_WINDOW.as_millis() as i64 }
}

impl ReplicaQueue {
    pub fn add_search(&self, client: &str, query: &str, tools: impl Iterator<Item = (ToolId, HitStrength)>) {
        let mut hits = self.hits.lock();
        let free = MAX_HITS.saturating_sub(hits.len());
        for (id, strength) in tools.take(free) {
            hits.insert(shown_now(client, id), ShownHit { query: query.to_owned(), strength });
        }
    }

    pub fn add_call(&self, client: &str, id: ToolId) {
        let mut calls = self.calls.lock();
        if calls.len() < MAX_CALLS {
            calls.push(shown_now(client, id));
        }
    }

    /// Stores the queued search hits, and learns from each queued call that matches a stored hit.
    /// Blocks on the store.
    pub fn flush(&self, store: &Store) -> Result<()> {
        let hits = std::mem::take(&mut *self.hits.lock());
        // A call stays queued for two poll intervals, so that the replica that served the search has stored
        // its hits.
        let due = now() + (ATTRIBUTION_WINDOW - 2 * POLL_INTERVAL).as_millis() as i64;
        let calls: Vec<_> = self.calls.lock().extract_if(.., |call| call.expires <= due).collect();
        store.save_shown(&hits)?;
        for call in calls {
            if let Some(hit) = store.take_shown(&call)? {
                Lesson::from_hit(hit).save(store, &call.id)?;
            }
        }
        Ok(())
    }
}
