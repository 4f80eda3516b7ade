//! What each tool costs in tokens. Counting a large catalog takes a moment, so no screen waits for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use toolsift_core::{catalog::Tool, status::Tokens, tokens};

use super::Page;

#[derive(Default)]
pub struct Costs {
    latest: Mutex<Option<Arc<Counted>>>,
    counting: Arc<tokio::sync::Mutex<()>>,
}

pub struct Counted {
    /// The catalog's.
    pub generation: u64,
    pub total: Tokens,
    by_name: HashMap<String, usize>,
}

impl Counted {
    pub fn of(&self, tool: &Tool) -> Option<usize> {
        self.by_name.get(&tool.name).copied()
    }
}

impl Page {
    /// The latest count. If that is of an older catalog, another begins.
    pub(super) fn costs(self: &Arc<Self>) -> Option<Arc<Counted>> {
        let (catalog, latest) =
            (self.router.servers.view(&self.router.local), self.costs.latest.lock().clone());
        if latest.as_ref().is_none_or(|latest| latest.generation != catalog.generation)
            && let Ok(turn) = self.costs.counting.clone().try_lock_owned()
        {
            let page = self.clone();
            std::thread::spawn(move || {
                toolsift_platform::lower_thread_priority(toolsift_platform::Priority::Low);
                let tools = catalog.tools.iter().chain(catalog.withheld_tools().map(|(_, tool)| tool));
                let by_name: HashMap<_, _> =
                    tools.map(|tool| (tool.name.clone(), tokens::of_tool(tool))).collect();
                let total = Tokens::given(&page.router, &catalog, |tool| {
                    by_name.get(&tool.name).copied().unwrap_or(0)
                });
                *page.costs.latest.lock() =
                    Some(Counted { generation: catalog.generation, total, by_name }.into());
                drop(turn);
            });
        }
        latest
    }
}
