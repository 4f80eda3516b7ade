//! The tools that a task needs beside those that it asks for, such as a listing before a renaming.

mod evidence;

use std::{collections::HashSet, sync::Arc};

use evidence::Companion;
use tokio::task::spawn_blocking;

use super::Searcher;
use crate::catalog::{Catalog, Scope, Tool};

/// How many of the tools that are usually called with one count, and the share of its score that they get.
const USUAL: (usize, f32) = (2, 0.99);
/// Scales each further companion's share, so that one tool's many do not crowd out the next tool's first.
const EACH_FURTHER: f32 = 0.95;

/// Surest first, each with its share of the score of what needs it.
type Companions = Vec<(f32, Arc<Tool>)>;
/// The catalog's generation, the scope, and the tool's name or, for a folder, none.
type Key = (u64, Scope, Option<String>);

pub struct CompanionCache(moka::sync::Cache<Key, Arc<[Companion]>>);

impl Default for CompanionCache {
    fn default() -> Self {
        Self(moka::sync::Cache::new(4_096))
    }
}

impl CompanionCache {
    async fn get(&self, catalog: &Arc<Catalog>, tool: Option<&Arc<Tool>>) -> Companions {
        let key = (catalog.generation, catalog.scope.clone(), tool.map(|tool| tool.name.clone()));
        let evident = match self.0.get(&key) {
            Some(known) => known,
            // It reads all of a server's tools.
            None => {
                let (cache, catalog, tool) = (self.0.clone(), catalog.clone(), tool.cloned());
                let read = move || match tool {
                    Some(tool) => evidence::for_tool(&catalog, &tool).into(),
                    None => evidence::for_folder(&catalog).into(),
                };
                spawn_blocking(move || cache.get_with(key, read)).await.unwrap_or_default()
            }
        };
        evident.iter().filter_map(|one| Some((one.share, catalog.visible(&one.name)?.clone()))).collect()
    }
}

impl Searcher {
    pub async fn companions(&self, catalog: &Arc<Catalog>, tool: &Arc<Tool>) -> Companions {
        let evident = self.companions.get(catalog, Some(tool)).await;
        let (used_with, (most, share)) = (self.pairs.used_with(&tool.id()), USUAL);
        let usual = used_with.iter().filter_map(|id| Some((share, catalog.with_id(id)?.clone()))).take(most);
        tapered(usual.chain(evident))
    }

    /// What the request itself shows to be needed.
    pub async fn request_companions(&self, catalog: &Arc<Catalog>, request: &str) -> Companions {
        if evidence::names_a_folder(request) {
            tapered(self.companions.get(catalog, None).await)
        } else {
            Vec::new()
        }
    }
}

fn tapered(companions: impl IntoIterator<Item = (f32, Arc<Tool>)>) -> Companions {
    let mut seen = HashSet::new();
    let distinct = companions.into_iter().filter(|(_, tool)| seen.insert(tool.name.clone()));
    distinct.zip(0..).map(|((share, tool), place)| (share * EACH_FURTHER.powi(place), tool)).collect()
}
