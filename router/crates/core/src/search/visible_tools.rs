//! Works out which of the indexed tools a search may return. The index holds the tools of all callers, and
//! may be older or newer than the caller's view of the catalog.

use std::{collections::HashMap, ops::Range, sync::Arc};

use parking_lot::Mutex;

use crate::catalog::{Catalog, ViewScope};

/// The positions of a view's tools in the index, with the generations of the view and of the indexed catalog,
/// and the id of the view's own tools.
type CachedPositions = ((u64, u64, Option<u64>), Arc<[usize]>);

/// Caches which indexed tools each view may see, because working that out takes longer than searching a large
/// catalog.
#[derive(Default)]
pub struct VisibleTools(Mutex<HashMap<(ViewScope, bool), CachedPositions>>);

impl VisibleTools {
    /// Returns the positions in `indexed` of the tools that are also in `view` and, if `server` is given,
    /// belong to that server. Returns None if the search needs no restriction.
    pub fn positions(&self, indexed: &Catalog, view: &Catalog, server: Option<&str>) -> Option<Arc<[usize]>> {
        let visible = |positions: Range<usize>| -> Arc<[usize]> {
            positions.filter(|&position| view.visible(&indexed.tools[position].name).is_some()).collect()
        };
        if let Some(server) = server {
            return Some(visible(indexed.server(server).map_or(0..0, |server| indexed.positions_of(server))));
        }
        if view.tools.len() >= indexed.tools.len() {
            return None;
        }
        let generations = (view.generation, indexed.generation, view.own_tools_id());
        let key = (view.scope.clone(), view.is_of_skills);
        let cached = self.0.lock().get(&key).filter(|(cached, _)| *cached == generations).cloned();
        if let Some((_, positions)) = cached {
            return Some(positions);
        }
        let positions = visible(0..indexed.tools.len());
        self.0.lock().insert(key, (generations, positions.clone()));
        Some(positions)
    }
}
