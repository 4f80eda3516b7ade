//! What the list methods answer.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::session::Session;
use crate::{
    catalog::{Catalog, Item},
    config::Mode,
    meta,
    upstream::Part,
    wire::{Era, Payload},
};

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
    /// Always one page: some clients read no further.
    pub fn list(&self, list: List, catalog: &Catalog, era: Era) -> Payload {
        let listed = |items: &[Item]| items.iter().map(|item| item.listed.clone()).collect();
        let items: Vec<Value> = match list {
            List::Tools => self.tools(catalog, era),
            List::Prompts => listed(&catalog.offerings().prompts),
            List::Resources => listed(&catalog.offerings().resources),
            List::Templates => listed(&catalog.offerings().templates),
        };
        let mut result = Payload::default();
        result.set(list.field(), &items);
        result
    }

    fn tools(&self, catalog: &Catalog, era: Era) -> Vec<Value> {
        let (own, real) = match self.router.mode() {
            Mode::Search => (meta::definitions(catalog).to_vec(), catalog.pins()),
            Mode::All => (Vec::new(), catalog.tools.iter().chain(&catalog.app_tools).collect()),
        };
        own.into_iter().chain(real.into_iter().map(|tool| tool.listed(era).into())).collect()
    }
}
