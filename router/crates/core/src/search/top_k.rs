//! Chooses the upstream tools that `tools/list` shows in top-k mode.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use toolsift_protocol::tool::ToolId;
use toolsift_store::{Store, Usage};

use super::{SearchError, SearchRequest, SearchResults, Searcher, live_index::Wait};
use crate::catalog::{Catalog, ViewScope};

/// The number of tools that a top-k list or a selection holds if the client asks for no particular number.
pub const DEFAULT_LIMIT: usize = 5;
/// How long a top-k list is cached. Usage and learning change a list only when the list expires, so that one
/// client's request never changes another client's list.
pub const LIST_TTL: Duration = Duration::from_secs(10 * 60);

/// The tool names of top-k lists, keyed by the catalog's generation, the view's scope, the query, the tools
/// that are marked for the query, and the limit.
pub type TopKCache = moka::sync::Cache<(u64, ViewScope, Option<String>, Vec<ToolId>, usize), Vec<String>>;

impl SearchResults {
    /// Returns the names of the best `limit` hits that are not pinned. Pinned tools are always listed anyway.
    pub fn unpinned(&self, limit: usize) -> Vec<String> {
        self.hits.iter().filter(|hit| !hit.tool.pinned).take(limit).map(|hit| hit.tool.name.clone()).collect()
    }
}

impl Searcher {
    /// Returns each tool's stored counts of calls and failures.
    pub async fn usage(&self) -> anyhow::Result<BTreeMap<ToolId, Usage>> {
        self.shared.store.run(Store::usage).await
    }

    /// Returns the names of the `limit` unpinned tools that best match `query`. Without a query, returns the
    /// tools with the most successful calls.
    pub async fn top_k(
        &self,
        catalog: &Arc<Catalog>,
        query: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>, SearchError> {
        let marked = query.map(|query| self.tools_marked_for(query)).unwrap_or_default();
        let key = (catalog.generation, catalog.scope.clone(), query.map(str::to_owned), marked, limit);
        if let Some(names) = self.top_k_lists.get(&key) {
            return Ok(names);
        }
        let names = if let Some(query) = query {
            let search = SearchRequest::new(query, limit + catalog.pins().len(), Wait::Briefly);
            let found = self.search(catalog, search).await?;
            // A degraded ranking is not cached, because the ranking will soon improve.
            if found.degraded.is_some() {
                return Ok(found.unpinned(limit));
            }
            found.unpinned(limit)
        } else {
            let usage = self.usage().await.unwrap_or_default();
            let unpinned = catalog.tools.iter().filter(|tool| !tool.pinned);
            let successes = unpinned.filter_map(|tool| Some((usage.get(&tool.id())?.successes(), tool)));
            let mut used: Vec<_> = successes.filter(|(calls, _)| *calls > 0).collect();
            used.sort_by_key(|(calls, _)| std::cmp::Reverse(*calls));
            used.into_iter().take(limit).map(|(_, tool)| tool.name.clone()).collect()
        };
        Ok(self.top_k_lists.get_with(key, || names))
    }
}
