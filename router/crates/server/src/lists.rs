//! What the list methods answer.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;
use toolsift_config::Mode;
use toolsift_core::{
    catalog::{Catalog, Item},
    meta,
    search::{DEFAULT_LIMIT, SearchError},
};
use toolsift_protocol::{
    client::{Answer, Caller},
    wire,
    wire::{Era, Payload},
};
use toolsift_upstream::Part;

use super::session::Session;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn of(method: &str) -> Option<Self> {
        Some(match method {
            "tools/list" => Self::Tools,
            "prompts/list" => Self::Prompts,
            "resources/list" => Self::Resources,
            "resources/templates/list" => Self::Templates,
            _ => return None,
        })
    }

    pub fn part(self) -> Part {
        if self == Self::Tools { Part::Tools } else { Part::Rest }
    }

    /// The capability that it belongs to.
    pub fn feature(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.feature())
    }

    fn field(self) -> &'static str {
        if self == Self::Templates { "resourceTemplates" } else { self.feature() }
    }

    pub fn fingerprint(self, result: &Payload) -> u64 {
        let mut hasher = DefaultHasher::new();
        result.raw(self.field()).hash(&mut hasher);
        hasher.finish()
    }
}

impl Session {
    pub fn mode(&self, view: &Catalog) -> Mode {
        self.list_options.mode.unwrap_or_else(|| self.router.mode(view))
    }

    pub fn top_k(&self) -> usize {
        self.list_options.limit.unwrap_or(DEFAULT_LIMIT)
    }

    /// Always one page: some clients read no further.
    pub async fn list(&self, list: List, catalog: &Arc<Catalog>, caller: &Caller) -> Answer {
        let listed = |items: &[Item]| items.iter().map(|item| item.listed.clone()).collect();
        let items: Vec<Value> = match list {
            List::Tools => self.tools(catalog, caller).await.map_err(wire::invalid_params)?,
            List::Prompts => listed(&catalog.offerings().prompts),
            List::Resources => listed(&catalog.offerings().resources),
            List::Templates => listed(&catalog.offerings().templates),
        };
        let mut result = Payload::default();
        result.set(list.field(), &items);
        Ok(result)
    }

    async fn tools(&self, catalog: &Arc<Catalog>, caller: &Caller) -> Result<Vec<Value>, SearchError> {
        let era = caller.era();
        let (mode, latest) = (self.mode(catalog), self.latest.lock().clone());
        let query = self.list_options.query.as_deref();
        let real = match (mode, latest.filter(|_| era == Era::Legacy)) {
            (Mode::Search, _) => {
                let apps: Vec<_> = self.apps.lock().iter().filter(|_| era == Era::Legacy).cloned().collect();
                catalog.pins_and(&apps).into_iter().cloned().collect()
            }
            (Mode::TopK, Some(names)) => catalog.with_pins(&names),
            (Mode::TopK, None) => {
                catalog.with_pins(&self.router.searcher.top_k(catalog, query, self.top_k()).await?)
            }
            (Mode::All, _) => [&catalog.tools[..], &catalog.app_tools].concat(),
        };
        let own = (mode != Mode::All).then(|| meta::definitions(catalog));
        let own = own.into_iter().flatten().chain(meta::reader(catalog)).chain(meta::script_runner(catalog));
        let mut entries: Vec<_> = own.chain(real.iter().map(|tool| tool.listed(era).into())).collect();
        if caller.shows_apps() {
            entries.extend(self.entries_for_apps(catalog, &real, &entries, era));
        }
        Ok(entries)
    }
}
