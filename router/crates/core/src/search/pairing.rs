//! Pairing a call with its search when there is no session, so that they may reach different replicas.
//!
//! Both are queued here and matched in the store once a poll, so that no request waits for the store.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::Mutex;
use toolsift_protocol::tool::ToolId;
use toolsift_store::{POLL, Shown, Store, now};

use super::learning::MEMORY;

/// Past this many in one poll, the rest teach nothing.
const PER_POLL: usize = 1_000;

#[derive(Default)]
pub struct Pairing {
    shown: Mutex<BTreeMap<Shown, String>>,
    /// Each call, in the form of the latest search result that can have led to it.
    called: Mutex<Vec<Shown>>,
}

fn shown_now(who: &str, id: ToolId) -> Shown {
    Shown { who: who.to_owned(), id, expires: now() + MEMORY.as_millis() as i64 }
}

impl Pairing {
    pub fn searched(&self, who: &str, query: &str, tools: impl Iterator<Item = ToolId>) {
        let mut shown = self.shown.lock();
        let room = PER_POLL.saturating_sub(shown.len());
        shown.extend(tools.take(room).map(|id| (shown_now(who, id), query.to_owned())));
    }

    pub fn called(&self, who: &str, id: ToolId) {
        let mut called = self.called.lock();
        if called.len() < PER_POLL / 10 {
            called.push(shown_now(who, id));
        }
    }

    /// Blocks.
    pub fn exchange(&self, store: &Store) -> Result<()> {
        let shown = std::mem::take(&mut *self.shown.lock());
        // A call waits until the replica that had its search has surely polled.
        let due = now() + (MEMORY - 2 * POLL).as_millis() as i64;
        let calls: Vec<_> = self.called.lock().extract_if(.., |call| call.expires <= due).collect();
        store.note_shown(&shown)?;
        for call in calls {
            if let Some(query) = store.take_shown(&call)? {
                store.learn(&call.id, &query)?;
            }
        }
        Ok(())
    }
}
