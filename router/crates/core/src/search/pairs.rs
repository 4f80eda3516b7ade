//! Learns which tools are called together. Calls are counted in memory, and the counts are saved each time
//! the store is polled, so no call waits for the store.

use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use toolsift_protocol::tool::ToolId;
use toolsift_store::{PairCounts, Store, UsedWith};

use super::learning::{RecentByClient, recent_by_client};

/// How many of a client's most recently called tools count as used together with the next tool that the
/// client calls.
const WINDOW: usize = 3;
/// The most tool pairs that are counted between two polls of the store. Further calls are not counted.
const MAX_UNSAVED: usize = 1_000;

/// Counts how often each pair of tools is called together.
pub struct Pairs {
    recent: RecentByClient<ToolUse>,
    unsaved: Mutex<PairCounts>,
    /// For each tool, the tools that are usually called with it, as last read from the store.
    used_with: ArcSwap<UsedWith>,
}

/// One or more consecutive calls of the same tool by one client.
struct ToolUse {
    id: ToolId,
    /// The tools that this use has already been paired with. Each tool is paired once per use, so the calls
    /// A, B, A, B count as A and B being used together twice.
    partners: Vec<ToolId>,
}

impl Pairs {
    pub fn new() -> Self {
        Self { recent: recent_by_client(), unsaved: Mutex::default(), used_with: ArcSwap::default() }
    }

    /// Counts the tool `id` as used together with each of the last few tools that `client` called.
    pub fn add_call(&self, client: &str, id: ToolId) {
        let recent = self.recent.get_with_by_ref(client, Arc::default);
        let mut recent = recent.lock();
        if recent.front().is_some_and(|last| last.id == id) {
            return;
        }
        recent.truncate(WINDOW);
        recent.retain(|earlier| earlier.id != id);
        let mut partners = Vec::new();
        for earlier in recent.iter_mut().filter(|earlier| !earlier.partners.contains(&id)) {
            earlier.partners.push(id.clone());
            partners.push(earlier.id.clone());
        }
        let mut unsaved = self.unsaved.lock();
        if unsaved.len() < MAX_UNSAVED {
            let both_ways = partners.iter().flat_map(|other| [(&id, other), (other, &id)]);
            // The pair of a tool with itself counts the tool's uses in total.
            for (one, other) in both_ways.chain([(&id, &id)]) {
                *unsaved.entry((one.clone(), other.clone())).or_default() += 1;
            }
        }
        recent.push_front(ToolUse { id, partners });
    }

    /// Returns the tools that are usually called together with the tool `id`, most frequent first.
    pub fn used_with(&self, id: &ToolId) -> Vec<ToolId> {
        self.used_with.load().get(id).cloned().unwrap_or_default()
    }

    /// Adds the unsaved counts of how often two tools were called together to the counts in the store. Blocks
    /// on the store.
    pub fn save(&self, store: &Store) -> Result<()> {
        let counts = std::mem::take(&mut *self.unsaved.lock());
        if counts.is_empty() { Ok(()) } else { store.count_pairs(&counts) }
    }

    /// Reads which tools are usually called together. Blocks on the store.
    pub fn load(&self, store: &Store) -> Result<()> {
        store.used_with().map(|used_with| self.used_with.store(used_with.into()))
    }
}
