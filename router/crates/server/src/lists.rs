//! Answers `tools/list`, and the methods that list prompts, resources and resource templates.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;
use toolsift_config::Mode;
use toolsift_core::{
    catalog::{Catalog, Offering},
    meta,
    search::{DEFAULT_LIMIT, SearchError},
};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    wire,
    wire::{Era, Payload},
};
use toolsift_upstream::ListingPart;

use super::session::Session;

/// One of the four lists that an MCP server offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn from_method(method: &str) -> Option<Self> {
        Some(match method {
            "tools/list" => Self::Tools,
            "prompts/list" => Self::Prompts,
            "resources/list" => Self::Resources,
            "resources/templates/list" => Self::Templates,
            _ => return None,
        })
    }

    /// Returns the part of an upstream's listing that must be loaded before this list is answered.
    pub fn part(self) -> ListingPart {
        if self == Self::Tools { ListingPart::Tools } else { ListingPart::PromptsAndResources }
    }

    /// Returns the name of the MCP capability that the list belongs to.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// Returns the method of the notification that tells a client that the list has changed.
    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    /// Returns the name of the field that holds the items in the list's result.
    fn field(self) -> &'static str {
        if self == Self::Templates { "resourceTemplates" } else { self.capability() }
    }

    /// Hashes the items in a list's result, so that a change to the list can be detected.
    pub fn fingerprint(self, result: &Payload) -> u64 {
        let mut hasher = DefaultHasher::new();
        result.raw(self.field()).hash(&mut hasher);
        hasher.finish()
    }
}

impl Session {
    /// Returns the mode of this client's tool list: the mode in the list options, or else the router's choice
    /// for the catalog.
    pub fn mode(&self, view: &Catalog) -> Mode {
        self.list_options.mode.unwrap_or_else(|| self.router.mode(view))
    }

    pub fn top_k(&self) -> usize {
        self.list_options.limit.unwrap_or(DEFAULT_LIMIT)
    }

    /// Returns a whole list as a single page, because some clients never ask for a second page.
    pub async fn list(&self, list: ListKind, catalog: &Arc<Catalog>, caller: &Caller) -> ClientReply {
        let listed = |items: &[Offering]| items.iter().map(|item| item.listed.clone()).collect();
        let items: Vec<Value> = match list {
            ListKind::Tools => self.tools(catalog, caller).await.map_err(wire::invalid_params)?,
            ListKind::Prompts => listed(&catalog.offerings().prompts),
            ListKind::Resources => listed(&catalog.offerings().resources),
            ListKind::Templates => listed(&catalog.offerings().templates),
        };
        let mut result = Payload::default();
        result.set(list.field(), &items);
        Ok(result)
    }

    async fn tools(&self, catalog: &Arc<Catalog>, caller: &Caller) -> Result<Vec<Value>, SearchError> {
        let era = caller.era();
        let mode = self.mode(catalog);
        // Only a legacy client's list follows its searches. From protocol 2026-07-28 on, a request may not
        // change a list.
        let follows_searches = era == Era::Legacy;
        let latest_hits = self.latest_hits.lock().clone().filter(|_| follows_searches);
        let upstream_tools = match (mode, latest_hits) {
            (Mode::Search, _) => {
                let apps: Vec<_> =
                    self.app_tools.lock().iter().filter(|_| follows_searches).cloned().collect();
                catalog.pins_and(&apps).into_iter().cloned().collect()
            }
            (Mode::TopK, Some(names)) => catalog.with_pins(&names),
            (Mode::TopK, None) => {
                let query = self.list_options.query.as_deref();
                catalog.with_pins(&self.router.searcher.top_k(catalog, query, self.top_k()).await?)
            }
            (Mode::All, _) => [&catalog.tools[..], &catalog.app_tools].concat(),
        };
        let mut entries = if mode == Mode::All { Vec::new() } else { Vec::from(meta::definitions(catalog)) };
        entries.extend(
            meta::read_result_definition(catalog).into_iter().chain(meta::run_script_definition(catalog)),
        );
        entries.extend(upstream_tools.iter().map(|tool| Value::from(tool.listed(era))));
        if caller.shows_apps() {
            entries.extend(self.entries_for_apps(catalog, &upstream_tools, &entries, era));
        }
        Ok(entries)
    }
}
