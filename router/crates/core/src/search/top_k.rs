//! Choosing the real tools of a top-k list.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use toolsift_protocol::tool::ToolId;
use toolsift_store::{Store, Usage};

use super::{Found, Search, SearchError, Searcher, live_index::Wait};
use crate::catalog::{Catalog, Scope};

pub const DEFAULT_LIMIT: usize = 5;
/// How long a top-k list is cached. Use and learning change it only when it expires, so that no
/// request changes another client's list.
const LIST_LIFE: Duration = Duration::from_secs(10 * 60);

/// Top-k lists, by the catalog's generation, the scope, the query and the limit.
pub struct TopKCache(moka::sync::Cache<(u64, Scope, Option<String>, usize), Vec<String>>);

impl Default for TopKCache {
    fn default() -> Self {
        Self(moka::sync::Cache::builder().max_capacity(1_024).time_to_live(LIST_LIFE).build())
    }
}

impl Found {
    /// The best hits that are not listed anyway.
    pub fn unpinned(&self, limit: usize) -> Vec<String> {
        self.hits.iter().filter(|hit| !hit.tool.pinned).take(limit).map(|hit| hit.tool.name.clone()).collect()
    }
}

impl Searcher {
    pub async fn usage(&self) -> anyhow::Result<BTreeMap<ToolId, Usage>> {
        self.shared.store.run(Store::usage).await
    }

    /// The `limit` tools that best fit `query` or, without one, are used most.
    pub async fn top_k(
        &self,
        catalog: &Arc<Catalog>,
        query: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>, SearchError> {
        let key = (catalog.generation, catalog.scope.clone(), query.map(str::to_owned), limit);
        if let Some(names) = self.lists.0.get(&key) {
            return Ok(names);
        }
        let names = if let Some(query) = query {
            let found =
                self.search(catalog, Search::new(query, limit + catalog.pins().len(), Wait::Briefly)).await?;
            if found.degraded.is_some() {
                return Ok(found.unpinned(limit));
            }
            found.unpinned(limit)
        } else {
            let usage = self.usage().await.unwrap_or_default();
            let unpinned = catalog.tools.iter().filter(|tool| !tool.pinned);
            let mut used: Vec<_> =
                unpinned.filter_map(|tool| Some((usage.get(&tool.id())?.successes(), tool))).collect();
            used.retain(|(calls, _)| *calls > 0);
            used.sort_by_key(|(calls, _)| std::cmp::Reverse(*calls));
            used.into_iter().take(limit).map(|(_, tool)| tool.name.clone()).collect()
        };
        Ok(self.lists.0.get_with(key, || names))
    }
}
