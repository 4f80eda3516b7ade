//! Finds the tools that MCP Apps call. An App calls a tool by the name that the tool's own server gave it,
//! and the host does not tell toolsift which App is calling.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;
use serde_json::json;
use toolsift_protocol::wire::{self, Era, Object};

use super::{Catalog, Tool, WithheldReason};

impl Catalog {
    /// Returns the permitted tools that an MCP App can call by their original, unprefixed names.
    pub fn app_callables(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.app_callables.get_or_init(|| self.find_app_callables()).values()
    }

    /// Returns the tool that an MCP App means when the App calls `name`.
    pub fn called_by_app(&self, name: &str) -> Option<&Arc<Tool>> {
        self.app_callables.get_or_init(|| self.find_app_callables()).get(name)
    }

    /// Builds the table of the tools that MCP Apps can call, by original name. If two servers with Apps have
    /// a tool of the same name, neither tool is in the table, even if the rules deny one of the two.
    fn find_app_callables(&self) -> IndexMap<String, Arc<Tool>> {
        // A host may still be showing the App of a tool that is withheld for a reason other than a denial.
        let held =
            self.withheld_tools().filter(|(why, _)| *why != WithheldReason::Denied).map(|(_, tool)| tool);
        let tools_with_apps = self.all_tools().chain(held).filter(|tool| tool.definition.app.is_some());
        let servers_with_apps: HashSet<_> = tools_with_apps.map(|tool| &tool.server.name).collect();
        let mut name_counts: HashMap<&str, usize> = HashMap::new();
        for server in self.servers.iter().filter(|server| servers_with_apps.contains(&server.name)) {
            for definition in server.listing.tools.iter() {
                *name_counts.entry(&definition.name).or_default() += 1;
            }
        }
        let callables = self.all_tools().filter(|tool| {
            let name = &*tool.definition.name;
            servers_with_apps.contains(&tool.server.name)
                && tool.definition.visible_to_apps != Some(false)
                && name_counts.get(name) == Some(&1)
                && !self.withholds(name)
                && self.get(name).is_none_or(|owner| Arc::ptr_eq(owner, tool))
        });
        callables.map(|tool| (tool.definition.name.clone(), tool.clone())).collect()
    }

    /// Returns true if a host offers the tool name `name` only to MCP Apps, and never to its model.
    pub fn is_only_for_apps(&self, name: &str) -> bool {
        self.get(name).map_or_else(|| self.called_by_app(name).is_some(), |tool| tool.definition.app_only)
    }
}

impl Tool {
    /// Returns a `tools/list` entry for the tool under its original name, marked as visible only to MCP Apps
    /// so that the host keeps the entry from the model.
    pub fn listed_for_apps(&self, era: Era) -> Object {
        let mut definition = self.listed(era);
        definition.insert("name".into(), self.definition.name.as_str().into());
        wire::take_meta(&mut definition, "ui/resourceUri");
        wire::set_meta(&mut definition, "ui", json!({"visibility": ["app"]}));
        definition
    }
}
