//! A catalog in a file: `{"servers": {"NAME": {"description": "…", "tools": […]}}}`.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolsift_protocol::{tool::Listing, wire::Object};
use toolsift_util::text;

use super::{Catalog, Source};

#[derive(Serialize, Deserialize)]
pub struct Saved<Tool> {
    servers: IndexMap<String, SavedServer<Tool>>,
}

#[derive(Serialize, Deserialize)]
struct SavedServer<Tool> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    tools: Vec<Tool>,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Source>> {
    let saved: Saved<Box<RawValue>> = serde_json::from_str(&text::read_file(path)?)
        .with_context(|| format!("{} is not a catalog as `toolsift catalog` prints it", path.display()))?;
    let source = |(name, server): (String, SavedServer<_>)| {
        let mut listing =
            Listing { description: server.description.unwrap_or_default(), ..Listing::default() };
        listing.set_tools(server.tools);
        listing.faults.values().for_each(|fault| tracing::warn!(server = name, "{fault}"));
        Source { name, entry: None, listing: Some(Arc::new(listing)) }
    };
    Ok(saved.servers.into_iter().map(source).collect())
}

impl Catalog {
    /// The permitted tools, under their original names and with their overrides.
    pub fn to_saved(&self) -> Saved<Object> {
        let empty = |description: &str| SavedServer {
            description: Some(description.to_owned()).filter(|text| !text.is_empty()),
            tools: Vec::new(),
        };
        let mut servers: IndexMap<_, _> =
            self.servers.iter().map(|server| (server.name.clone(), empty(&server.description))).collect();
        for tool in self.all_tools() {
            let mut definition = tool.definition.to_object();
            tool.apply_overrides(&mut definition);
            servers[&tool.server.name].tools.push(definition);
        }
        Saved { servers }
    }
}
