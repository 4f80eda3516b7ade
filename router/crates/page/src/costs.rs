//! Counts the prompt tokens that each tool's definition takes. Counting a large catalog is slow, so it runs
//! in the background and no screen waits for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use toolsift_core::{catalog::Tool, status::TokenCost, tokens};

use super::Page;

/// The cache of the latest token counts.
#[derive(Default)]
pub struct Costs {
    latest: Mutex<Option<Arc<TokenCounts>>>,
    /// Locked while a count runs, so that only one count runs at a time.
    counting: Arc<tokio::sync::Mutex<()>>,
}

pub struct TokenCounts {
    /// The generation of the catalog that was counted.
    pub generation: u64,
    pub total: TokenCost,
    by_name: HashMap<String, usize>,
}

impl TokenCounts {
    pub fn for_tool(&self, tool: &Tool) -> Option<usize> {
        self.by_name.get(&tool.name).copied()
    }
}

impl Page {
    /// Returns the latest token counts, or `None` before the first count has finished. Starts a new count in
    /// the background if the catalog has changed.
    pub(super) fn costs(self: &Arc<Self>) -> Option<Arc<TokenCounts>> {
        let catalog = self.router.servers.view(&self.router.local);
        let generation = catalog.generation;
        let latest = self.costs.latest.lock().clone();
        if latest.as_ref().is_none_or(|latest| latest.generation != generation)
            && let Ok(lock) = self.costs.counting.clone().try_lock_owned()
        {
            let page = self.clone();
            std::thread::spawn(move || {
                toolsift_platform::lower_thread_priority(toolsift_platform::Priority::Low);
                let tools = catalog.tools.iter().chain(catalog.withheld_tools().map(|(_, tool)| tool));
                let by_name: HashMap<_, _> =
                    tools.map(|tool| (tool.name.clone(), tokens::of_tool(tool))).collect();
                let cost = |tool: &Tool| by_name.get(&tool.name).copied().unwrap_or(0);
                let total = TokenCost::with_tool_costs(&page.router, &catalog, cost);
                *page.costs.latest.lock() = Some(Arc::new(TokenCounts { generation, total, by_name }));
                drop(lock);
            });
        }
        latest
    }
}
