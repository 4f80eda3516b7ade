//! Which of the indexed tools a search may give. The index holds every caller's, and may be older
//! or newer than the caller's catalog.

use std::{collections::HashMap, ops::Range, sync::Arc};

use parking_lot::Mutex;

use crate::catalog::{Catalog, Scope};

/// With the generations of the view and of the indexed catalog.
type Answer = ((u64, u64), Arc<[usize]>);

/// The latest answer for each view, since finding it takes longer than searching a large catalog.
#[derive(Default)]
pub struct Among(Mutex<HashMap<Scope, Answer>>);

impl Among {
    /// Positions in `indexed`. None for all of them.
    pub fn of(&self, indexed: &Catalog, view: &Catalog, server: Option<&str>) -> Option<Arc<[usize]>> {
        let visible = |positions: Range<usize>| -> Arc<[usize]> {
            positions.filter(|&position| view.visible(&indexed.tools[position].name).is_some()).collect()
        };
        if let Some(server) = server {
            return Some(visible(indexed.server(server).map_or(0..0, |server| indexed.positions_of(server))));
        }
        if view.tools.len() >= indexed.tools.len() {
            return None;
        }
        let generations = (view.generation, indexed.generation);
        let known = self.0.lock().get(&view.scope).filter(|(known, _)| *known == generations).cloned();
        Some(known.map(|(_, positions)| positions).unwrap_or_else(|| {
            let positions = visible(0..indexed.tools.len());
            self.0.lock().insert(view.scope.clone(), (generations, positions.clone()));
            positions
        }))
    }
}
