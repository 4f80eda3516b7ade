//! Counts the prompt tokens that each tool's definition takes. Counting a large catalog is slow, so it runs
//! in the background and no screen waits for it.

use std::{collections::HashMap, sync::Arc};

use toolsift_core::{
    catalog::{Catalog, Tool},
    status::TokenCost,
    tokens,
};

use super::Page;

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
        let router = self.router.clone();
        self.costs.get(&self.router, move |catalog: &Catalog| {
            let tools = catalog.tools.iter().chain(catalog.withheld_tools().map(|(_, tool)| tool));
            let by_name: HashMap<_, _> =
                tools.map(|tool| (tool.name.clone(), tokens::of_tool(tool))).collect();
            let cost = |tool: &Tool| by_name.get(&tool.name).copied().unwrap_or(0);
            let total = TokenCost::with_tool_costs(&router, catalog, cost);
            TokenCounts { generation: catalog.generation, total, by_name }
        })
    }
}
