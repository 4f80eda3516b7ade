//! Learning which tools are used together. Calls are counted here and stored once a poll, so that
//! none waits for the store.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use toolsift_protocol::tool::ToolId;
use toolsift_store::{PairCounts, Store, UsedWith};

use super::learning::{CLIENTS_KEPT, MEMORY};

/// How many of the tools that a client has just used count as used with the next.
const WINDOW: usize = 3;
/// Past this many pairs in one poll, further calls teach nothing.
const PER_POLL: usize = 1_000;

pub struct Pairs {
    /// By client, newest first.
    recent: moka::sync::Cache<String, Arc<Mutex<VecDeque<Use>>>>,
    unsaved: Mutex<PairCounts>,
    usual: ArcSwap<UsedWith>,
}

/// A run of calls to one tool.
struct Use {
    id: ToolId,
    /// The tools that it has been counted with. Each counts once, so A, B, A, B is two times together.
    partners: Vec<ToolId>,
}

impl Default for Pairs {
    fn default() -> Self {
        let recent = moka::sync::Cache::builder().max_capacity(CLIENTS_KEPT).time_to_idle(MEMORY).build();
        Self { recent, unsaved: Mutex::default(), usual: ArcSwap::default() }
    }
}

impl Pairs {
    pub fn called(&self, who: &str, id: ToolId) {
        let recent = self.recent.get_with_by_ref(who, Arc::default);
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
        if unsaved.len() < PER_POLL {
            let both_ways = partners.iter().flat_map(|other| [(&id, other), (other, &id)]);
            for (one, other) in both_ways.chain([(&id, &id)]) {
                *unsaved.entry((one.clone(), other.clone())).or_default() += 1;
            }
        }
        recent.push_front(Use { id, partners });
    }

    /// Most often first.
    pub fn used_with(&self, id: &ToolId) -> Vec<ToolId> {
        self.usual.load().get(id).cloned().unwrap_or_default()
    }

    /// Blocks.
    pub fn save(&self, store: &Store) -> Result<()> {
        let counts = std::mem::take(&mut *self.unsaved.lock());
        if counts.is_empty() { Ok(()) } else { store.count_pairs(&counts) }
    }

    /// Blocks.
    pub fn load(&self, store: &Store) -> Result<()> {
        store.used_with().map(|usual| self.usual.store(usual.into()))
    }
}
