//! The tools that MCP Apps call. An App uses its server's own names, and a host does not say which App calls.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::json;
use toolsift_protocol::{
    wire,
    wire::{Era, Object},
};

use super::{Catalog, Tool, Withheld};

impl Catalog {
    /// The permitted tools that an App can call by their original names. A name that two servers with Apps
    /// share means neither tool, even if the rules keep one of them out.
    pub fn app_callables(&self) -> impl Iterator<Item = &Arc<Tool>> {
        let servers = self.servers_with_apps();
        let mut namesakes: HashMap<&str, usize> = HashMap::new();
        for server in self.servers.iter().filter(|server| servers.contains(&*server.name)) {
            for definition in server.listing.tools.iter() {
                *namesakes.entry(&definition.name).or_default() += 1;
            }
        }
        self.all_tools().filter(move |tool| {
            let name = &*tool.definition.name;
            servers.contains(&*tool.server.name)
                && tool.definition.visible_to_apps != Some(false)
                && namesakes.get(name) == Some(&1)
                && !self.withholds(name)
                && self.get(name).is_none_or(|owner| Arc::ptr_eq(owner, tool))
        })
    }

    /// The servers whose App a host may be showing. That includes an App whose tool is only held back.
    fn servers_with_apps(&self) -> HashSet<&str> {
        let held = self.withheld_tools().filter(|(why, _)| *why != Withheld::Denied).map(|(_, tool)| tool);
        let apps = self.all_tools().chain(held).filter(|tool| tool.definition.app.is_some());
        apps.map(|tool| &*tool.server.name).collect()
    }

    /// The tool that an App means by `name`.
    pub fn called_by_app(&self, name: &str) -> Option<&Arc<Tool>> {
        self.app_callables().find(|tool| tool.definition.name == name)
    }

    /// Whether a host offers `name` to Apps and never to its model.
    pub fn is_only_for_apps(&self, name: &str) -> bool {
        match self.get(name) {
            Some(tool) => tool.definition.app_only,
            None => self.called_by_app(name).is_some(),
        }
    }
}

impl Tool {
    /// Its entry in `tools/list` under its original name, which a host keeps from the model.
    pub fn listed_for_apps(&self, era: Era) -> Object {
        let mut definition = self.listed(era);
        definition.insert("name".into(), self.definition.name.as_str().into());
        wire::take_meta(&mut definition, "ui/resourceUri");
        wire::set_meta(&mut definition, "ui", json!({"visibility": ["app"]}));
        definition
    }
}
