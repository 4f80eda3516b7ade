//! Choosing a few real tools: for a top-k list, or for an agent's next request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Degraded, Found, Search, SearchError, Searcher, live_index::Wait};
use crate::{
    catalog::{Catalog, Scope, Tool},
    client::Caller,
    store::{Store, Usage},
    tool::ToolId,
};

pub const DEFAULT_LIMIT: usize = 5;
/// How long a top-k list is cached. Use and learning change it only when it expires, so that no
/// request changes another client's list.
const LIST_LIFE: Duration = Duration::from_secs(10 * 60);
/// Scales the scores of each earlier turn. They still beat those of a follow-up such as "and Berlin?".
const EARLIER_TURN: f32 = 0.7;
const TURNS: usize = 3;

/// Top-k lists, by the catalog's generation, the scope, the query and the limit.
pub struct TopKCache(moka::sync::Cache<(u64, Scope, Option<String>, usize), Vec<String>>);

impl Default for TopKCache {
    fn default() -> Self {
        Self(moka::sync::Cache::builder().max_capacity(1_024).time_to_live(LIST_LIFE).build())
    }
}

#[derive(Default)]
pub struct Conversation {
    /// What the user said, oldest first.
    pub turns: Vec<String>,
    /// The tools called so far, oldest first.
    pub used: Vec<String>,
}

pub struct Selection {
    /// The pins, then the chosen tools in the catalog's order: the same set is always the same list.
    pub tools: Vec<Arc<Tool>>,
    pub confident: bool,
    pub degraded: Option<Degraded>,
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

    pub async fn select(
        &self,
        catalog: &Arc<Catalog>,
        caller: &Caller,
        conversation: &Conversation,
        limit: usize,
    ) -> Result<Selection, SearchError> {
        let mut turns = Vec::new();
        for text in conversation.turns.iter().rev().take(TURNS) {
            let search = Search::new(text, limit + catalog.pins().len(), Wait::Briefly);
            turns.push((text, self.search(catalog, search).await?));
        }
        let weighted = turns.iter().zip(0..).flat_map(|((_, found), age)| {
            found.hits.iter().map(move |hit| (hit.score * EARLIER_TURN.powi(age), &hit.tool))
        });
        let mut ranked: Vec<_> = weighted.collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        // The latest request gets its best tool, however many are in use already.
        let latest =
            turns.first().filter(|(_, found)| found.confident).and_then(|(_, found)| found.hits.first());
        let used = conversation.used.iter().rev().filter_map(|name| catalog.visible(name));
        let latest = latest.map(|hit| &hit.tool);
        let (first, last) =
            if limit > 1 || conversation.used.is_empty() { (latest, None) } else { (None, latest) };
        let candidates =
            first.into_iter().chain(used).chain(last).chain(ranked.into_iter().map(|(_, tool)| tool));
        let mut names: Vec<String> = Vec::new();
        for tool in candidates.filter(|tool| !tool.pinned) {
            if names.len() < limit && !names.contains(&tool.name) {
                names.push(tool.name.clone());
            }
        }
        let confident = turns.iter().any(|(_, found)| found.confident);
        // A follow-up such as "and for Berlin" describes no tool, and should teach nothing.
        if let Some((text, found)) = turns.first().filter(|(_, found)| found.confident || turns.len() == 1) {
            self.remember_search(caller, text, found);
        }
        let mut tools = catalog.with_pins(&names);
        tools.retain(|tool| !tool.definition.app_only);
        Ok(Selection { tools, confident, degraded: turns.into_iter().find_map(|(_, found)| found.degraded) })
    }
}
