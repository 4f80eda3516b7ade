//! Reads and writes a saved catalog, which is a JSON file of tool definitions: `{"servers": {"NAME":
//! {"description": "…", "tools": […]}}}`.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolsift_protocol::{tool::Listing, wire::Object};
use toolsift_util::text;

use super::{Catalog, ServerSource, about};

/// The contents of a saved catalog file. `Tool` is the JSON type that holds one tool definition.
#[derive(Serialize, Deserialize)]
pub struct SavedCatalog<Tool> {
    servers: IndexMap<String, SavedServer<Tool>>,
}

#[derive(Serialize, Deserialize)]
struct SavedServer<Tool> {
    /// The names that the server gives itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    tools: Vec<Tool>,
}

/// Reads the servers of a saved catalog file, and logs a warning for each faulty tool definition.
pub fn read(path: &Path) -> anyhow::Result<Vec<ServerSource>> {
    let saved: SavedCatalog<Box<RawValue>> = serde_json::from_str(&text::read_file(path)?)
        .with_context(|| format!("{} is not a catalog as `toolsift catalog` prints it", path.display()))?;
    let source = |(name, server): (String, SavedServer<_>)| {
        let description = server.description.unwrap_or_default();
        let mut listing = Listing { names: server.names, description, ..Listing::default() };
        listing.set_tools(server.tools);
        for fault in listing.faults.values() {
            tracing::warn!(server = name, "{fault}");
        }
        ServerSource { name, entry: None, listing: Some(Arc::new(listing)) }
    };
    Ok(saved.servers.into_iter().map(source).collect())
}

impl Catalog {
    /// Returns the permitted tools in the saved catalog format, with their original names and with the
    /// config's overrides applied.
    pub fn to_saved(&self) -> SavedCatalog<Object> {
        let mut servers = IndexMap::new();
        for server in &self.servers {
            let description = Some(server.description.to_string()).filter(|text| !text.is_empty());
            let names = about::own_names(&server.name, &server.listing).into_iter().map(Into::into).collect();
            servers.insert(server.name.clone(), SavedServer { names, description, tools: Vec::new() });
        }
        for tool in self.all_tools() {
            let mut definition = tool.definition.to_object();
            tool.apply_overrides(&mut definition);
            servers[&tool.server.name].tools.push(definition);
        }
        SavedCatalog { servers }
    }
}
