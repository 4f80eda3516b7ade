//! The tools that a task needs beside those that it asks for, such as a listing before a renaming.

mod evidence;

use std::{collections::HashSet, sync::Arc};

use evidence::Companion;

use super::Searcher;
use crate::catalog::{Catalog, Scope, Tool};

/// How many of the tools that are usually called with one count, and the share of its score that they get.
const USUAL: (usize, f32) = (2, 0.99);
/// Scales each further companion's share, so that one tool's many do not crowd out the next tool's first.
const EACH_FURTHER: f32 = 0.95;

/// Surest first, each with its share of the score of what needs it.
type Companions<'a> = Vec<(f32, &'a Arc<Tool>)>;
/// The catalog's generation, the scope, and the tool's name or, for a folder, none.
type Key = (u64, Scope, Option<String>);

pub struct CompanionCache(moka::sync::Cache<Key, Arc<[Companion]>>);

impl Default for CompanionCache {
    fn default() -> Self {
        Self(moka::sync::Cache::new(4_096))
    }
}

impl CompanionCache {
    fn get<'a>(&self, catalog: &'a Catalog, tool: Option<&Tool>) -> Companions<'a> {
        let key = (catalog.generation, catalog.scope.clone(), tool.map(|tool| tool.name.clone()));
        let evident = self.0.get_with(key, || match tool {
            Some(tool) => evidence::for_tool(catalog, tool).into(),
            None => evidence::for_folder(catalog).into(),
        });
        evident.iter().filter_map(|one| Some((one.share, catalog.visible(&one.name)?))).collect()
    }
}

impl Searcher {
    pub fn companions<'a>(&self, catalog: &'a Catalog, tool: &Tool) -> Companions<'a> {
        let (used_with, (most, share)) = (self.pairs.used_with(&tool.id()), USUAL);
        let usual = used_with.iter().filter_map(|id| Some((share, catalog.with_id(id)?))).take(most);
        tapered(usual.chain(self.companions.get(catalog, Some(tool))))
    }

    /// What the request itself shows to be needed.
    pub fn request_companions<'a>(&self, catalog: &'a Catalog, request: &str) -> Companions<'a> {
        if evidence::names_a_folder(request) {
            tapered(self.companions.get(catalog, None))
        } else {
            Vec::new()
        }
    }
}

fn tapered<'a>(companions: impl IntoIterator<Item = (f32, &'a Arc<Tool>)>) -> Companions<'a> {
    let mut seen = HashSet::new();
    let distinct = companions.into_iter().filter(|(_, tool)| seen.insert(&tool.name));
    distinct.zip(0..).map(|((share, tool), place)| (share * EACH_FURTHER.powi(place), tool)).collect()
}
