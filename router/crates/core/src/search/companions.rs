//! Finds a tool's companions: the other tools that a task is likely to need, such as the tool that lists
//! files before a file is renamed. Companions come from tool definitions and from recorded use.

mod evidence;

use std::{collections::HashSet, sync::Arc};

use tokio::task::spawn_blocking;

use super::Searcher;
use crate::catalog::{Catalog, Tool, ViewScope};

/// The maximum number of companions that a tool gets from the record of which tools are called together.
const MAX_USED_WITH: usize = 2;
/// The fraction of a tool's score that a companion gets if the two tools are usually called together.
const USED_WITH_WEIGHT: f32 = 0.99;
/// The factor by which each further companion of a tool is weighted down, so that one tool's many companions
/// do not crowd out the next tool's first companion.
const DECAY: f32 = 0.95;

/// Companion tools, most certain first. Each comes with its weight, which is the fraction of the main tool's
/// score that the companion gets.
type Companions = Vec<(f32, Arc<Tool>)>;

/// The weights and names of the companions that tool definitions imply. The key is the catalog's generation,
/// the view's scope, the id of its own tools and the tool's name. A key without a name stands for any request that names a folder.
pub type CompanionCache =
    moka::sync::Cache<(u64, ViewScope, Option<u64>, Option<String>), Arc<[(f32, String)]>>;

impl Searcher {
    /// Returns the tools that are likely to be needed together with `tool`, most certain first, each with the
    /// fraction of `tool`'s score that it should get.
    pub async fn companions(&self, catalog: &Arc<Catalog>, tool: &Arc<Tool>) -> Companions {
        let implied = self.implied_companions(catalog, Some(tool.clone())).await;
        let ids = self.learning().pairs.used_with(&tool.id());
        let used_with = ids.iter().filter_map(|id| Some((USED_WITH_WEIGHT, catalog.with_id(id)?.clone())));
        with_decay(used_with.take(MAX_USED_WITH).chain(implied))
    }

    /// Returns the tools that list a folder and read its files, if the user's `request` contains a folder
    /// path.
    pub(super) async fn folder_companions(&self, catalog: &Arc<Catalog>, request: &str) -> Companions {
        if !evidence::names_a_folder(request) {
            return Vec::new();
        }
        with_decay(self.implied_companions(catalog, None).await)
    }

    /// Returns the companions that the tool definitions imply for `tool`, or for a folder path if `tool` is
    /// None.
    async fn implied_companions(&self, catalog: &Arc<Catalog>, tool: Option<Arc<Tool>>) -> Companions {
        let name = tool.as_ref().map(|tool| tool.name.clone());
        let key = (catalog.generation, catalog.scope.clone(), catalog.own_tools_id(), name);
        let companions = match self.companions.get(&key) {
            Some(cached) => cached,
            // Finding companions reads every tool of a server, which is too slow for an async thread.
            None => {
                let cache = self.companions.clone();
                let catalog = catalog.clone();
                let find = move || match tool {
                    Some(tool) => evidence::for_tool(&catalog, &tool),
                    None => evidence::for_folder(&catalog),
                };
                spawn_blocking(move || cache.get_with(key, find)).await.unwrap_or_default()
            }
        };
        let resolve = |(weight, name): &(f32, String)| Some((*weight, catalog.visible(name)?.clone()));
        companions.iter().filter_map(resolve).collect()
    }
}

/// Removes duplicate companions, and multiplies each companion's weight by [`DECAY`] once for each companion
/// before it.
fn with_decay(companions: impl IntoIterator<Item = (f32, Arc<Tool>)>) -> Companions {
    let mut seen = HashSet::new();
    let distinct = companions.into_iter().filter(|(_, tool)| seen.insert(tool.name.clone()));
    distinct.zip(0..).map(|((weight, tool), position)| (weight * DECAY.powi(position), tool)).collect()
}
