//! Noticing that a known tool now says or takes something else.

use std::sync::Arc;

use anyhow::Result;
use toolsift_config::ServerConfig;
use toolsift_protocol::tool::Definition;
use toolsift_store::Store;

use super::Servers;
use crate::catalog::Source;

pub struct Changed {
    pub entry: Arc<ServerConfig>,
    pub definition: Arc<Definition>,
}

/// The tools whose definition is not one that has been accepted. Blocks.
pub fn among(sources: &[Source], store: &Store) -> Result<Vec<Changed>> {
    let mut changed = Vec::new();
    for source in sources {
        let (Some(entry), Some(listing)) = (&source.entry, &source.listing) else { continue };
        let accepted = store.accepted(&entry.name)?;
        for tool in listing.tools.iter() {
            if accepted.get(&tool.name).is_some_and(|hashes| !hashes.contains(&tool.hash())) {
                changed.push(Changed { entry: entry.clone(), definition: tool.clone() });
            }
        }
    }
    Ok(changed)
}

impl Servers {
    pub fn changed_tools(&self) -> Result<Vec<Changed>> {
        let sources = self.setup.lock().sources();
        among(&sources, &self.shared.store)
    }
}
