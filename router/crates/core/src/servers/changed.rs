//! Detects tools whose definition has changed since the user accepted it.

use std::sync::Arc;

use anyhow::Result;
use toolsift_config::ServerConfig;
use toolsift_protocol::tool::Definition;
use toolsift_store::Store;

use super::Servers;
use crate::catalog::ServerSource;

/// A tool's new definition that the user has not accepted yet, with the config entry of the tool's server.
pub struct ChangedDefinition {
    pub entry: Arc<ServerConfig>,
    pub definition: Arc<Definition>,
}

/// Returns the known tools of `sources` whose current definition has not been accepted. Blocks on the store.
pub fn find(sources: &[ServerSource], store: &Store) -> Result<Vec<ChangedDefinition>> {
    let mut changed = Vec::new();
    for source in sources {
        let (Some(entry), Some(listing)) = (&source.entry, &source.listing) else { continue };
        let accepted = store.accepted(&entry.name)?;
        for tool in listing.reviewed() {
            if accepted.get(&tool.name).is_some_and(|hashes| !hashes.contains(&tool.hash())) {
                changed.push(ChangedDefinition { entry: entry.clone(), definition: tool.clone() });
            }
        }
    }
    Ok(changed)
}

impl Servers {
    /// Returns the tools whose changed definition has not been accepted. Blocks on the store.
    pub fn changed_tools(&self) -> Result<Vec<ChangedDefinition>> {
        let sources = self.setup.lock().sources();
        find(&sources, &self.shared.store)
    }
}
