//! Finds a tool's companions: the other tools that a task is likely to need, such as the tool that lists
//! files before a file is renamed. Companions come from tool definitions and from recorded use.

mod evidence;
mod finders;

use std::{collections::HashSet, sync::Arc};

use tokio::task::spawn_blocking;

use super::{Searcher, ToolHit};
use crate::catalog::{Catalog, Tool, ViewScope};

/// The maximum number of companions that a tool gets from the record of which tools are called together.
const MAX_USED_WITH: usize = 2;
/// The fraction of a tool's score that a companion gets if the two tools are usually called together.
const USED_WITH_WEIGHT: f32 = 0.99;
/// The fraction of a tool's score that a finder gets, which is only a guess from the tools' names.
const FINDER_WEIGHT: f32 = 0.92;
/// The factor by which each further companion of a tool is weighted down, so that one tool's many companions
/// do not crowd out the next tool's first companion.
const DECAY: f32 = 0.95;

/// Companion tools, most certain first. Each comes with its weight, which is the fraction of the main tool's
/// score that the companion gets.
type Companions = Vec<(f32, Arc<Tool>)>;

/// The companions that tool definitions imply.
#[derive(Default)]
pub struct Implied {
    /// The weight and the name of each tool that is likely to be needed.
    needed: Vec<(f32, String)>,
    /// The names of the tools that may find what the tool acts on. One of them is enough.
    finders: Vec<String>,
}

/// The implied companions. The key is the catalog's generation,
/// the view's scope, the id of its own tools and the tool's name. A key without a name stands for any request that names a folder.
pub type CompanionCache = moka::sync::Cache<(u64, ViewScope, Option<u64>, Option<String>), Arc<Implied>>;

impl Searcher {
    /// Returns the tools that are likely to be needed together with `tool`, most certain first, each with the
    /// fraction of `tool`'s score that it should get. `hits` are those of the request that `tool` is for.
    pub async fn companions(&self, catalog: &Arc<Catalog>, tool: &Arc<Tool>, hits: &[ToolHit]) -> Companions {
        let implied = self.implied_companions(catalog, Some(tool.clone())).await;
        let ids = self.learning().pairs.used_with(&tool.id());
        let used_with = ids.iter().filter_map(|id| Some((USED_WITH_WEIGHT, catalog.with_id(id)?.clone())));
        with_decay(used_with.take(MAX_USED_WITH).chain(implied.resolve(catalog, hits)))
    }

    /// Returns the tools that list a folder and read its files, if the user's `request` contains a folder
    /// path.
    pub(super) async fn folder_companions(&self, catalog: &Arc<Catalog>, request: &str) -> Companions {
        if !evidence::names_a_folder(request) {
            return Vec::new();
        }
        with_decay(self.implied_companions(catalog, None).await.resolve(catalog, &[]))
    }

    /// Returns the companions that the tool definitions imply for `tool`, or for a folder path if `tool` is
    /// None.
    async fn implied_companions(&self, catalog: &Arc<Catalog>, tool: Option<Arc<Tool>>) -> Arc<Implied> {
        let name = tool.as_ref().map(|tool| tool.name.clone());
        let key = (catalog.generation, catalog.scope.clone(), catalog.own_tools_id(), name);
        match self.companions.get(&key) {
            Some(cached) => cached,
            // Finding companions reads every tool of a server, which is too slow for an async thread.
            None => {
                let cache = self.companions.clone();
                let catalog = catalog.clone();
                let find = move || {
                    Arc::new(match tool {
                        Some(tool) => Implied {
                            needed: evidence::for_tool(&catalog, &tool),
                            finders: finders::for_tool(&catalog, &tool),
                        },
                        None => Implied { needed: evidence::for_folder(&catalog), finders: Vec::new() },
                    })
                };
                spawn_blocking(move || cache.get_with(key, find)).await.unwrap_or_default()
            }
        }
    }
}

impl Implied {
    /// Returns the needed tools, followed by the finder that ranks best among `hits`, or else by the first finder.
    fn resolve(&self, catalog: &Catalog, hits: &[ToolHit]) -> Companions {
        let ranked = hits.iter().map(|hit| &hit.tool.name).find(|name| self.finders.contains(name));
        let finder = ranked.or(self.finders.first()).map(|name| (FINDER_WEIGHT, name));
        let all = self.needed.iter().map(|(weight, name)| (*weight, name)).chain(finder);
        all.filter_map(|(weight, name)| Some((weight, catalog.visible(name)?.clone()))).collect()
    }
}

/// Removes duplicate companions, and multiplies each companion's weight by [`DECAY`] once for each companion
/// before it.
fn with_decay(companions: impl IntoIterator<Item = (f32, Arc<Tool>)>) -> Companions {
    let mut seen = HashSet::new();
    let distinct = companions.into_iter().filter(|(_, tool)| seen.insert(tool.name.clone()));
    distinct.zip(0..).map(|((weight, tool), position)| (weight * DECAY.powi(position), tool)).collect()
}
