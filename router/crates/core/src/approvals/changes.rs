//! Finds the tools whose definition has changed since it was accepted, for the user to review.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toolsift_protocol::tool::ToolId;
use toolsift_store::sealed_fields;
use toolsift_util::{fingerprint, text};

use super::{
    Approvals,
    difference::{self, ChangedField},
};
use crate::servers::ChangedDefinition;

#[derive(Serialize)]
pub struct ChangedTool {
    pub name: String,
    /// True if the tool cannot be called until the user accepts the change.
    pub held: bool,
    /// The changed `fields` as the lines of a diff, each starting with - or +.
    pub difference: Vec<String>,
    #[serde(skip)]
    pub fields: Vec<ChangedField>,
    /// A hash of the tool's name and its new definition, which identifies this change.
    #[serde(skip)]
    pub id: String,
    #[serde(skip)]
    change: ChangedDefinition,
}

/// A cache of the changed tools, because finding them hashes every tool and the page polls for them each
/// second.
#[derive(Default)]
pub struct ChangeCache {
    /// The catalog's generation and the store's version of accepted definitions when the cache was filled.
    as_of: (u64, i64),
    tools: Arc<Vec<ChangedTool>>,
}

impl Approvals {
    /// Returns the tools whose current definition has not been accepted. Blocks on the store.
    pub fn changed_tools(&self) -> Result<Arc<Vec<ChangedTool>>> {
        let now = (self.servers.catalog().generation, self.shared.store.version_of_acceptance()?);
        let mut known = self.changes.lock();
        if known.as_of != now {
            *known = ChangeCache { as_of: now, tools: self.find_changes()?.into() };
        }
        Ok(known.tools.clone())
    }

    fn find_changes(&self) -> Result<Vec<ChangedTool>> {
        let held = self.servers.catalog().settings.hold_changed_tools;
        let describe = |change: ChangedDefinition| {
            let id = ToolId { server: change.entry.name.clone(), tool: change.definition.name.clone() };
            let name = text::one_line(&id.to_string());
            let id = fingerprint(json!([id, change.definition.hash()]));
            let fields = self.changed_fields(&change)?;
            let difference = fields.iter().flat_map(ChangedField::lines).collect();
            Ok(ChangedTool { name, id, held, difference, fields, change })
        };
        self.servers.changed_tools()?.into_iter().map(describe).collect()
    }

    fn changed_fields(
        &self,
        ChangedDefinition { entry, definition }: &ChangedDefinition,
    ) -> Result<Vec<ChangedField>> {
        let key = self.servers.stored_key(entry);
        let before =
            self.shared.store.previous_definition(&key, &entry.name, &definition.name)?.unwrap_or_default();
        Ok(difference::between(&serde_json::from_str(&before)?, &sealed_fields(definition, &entry.secrets)))
    }

    /// Accepts a tool's new definition. Blocks on the store.
    pub fn accept(&self, ChangedTool { change, .. }: &ChangedTool) -> Result<()> {
        self.shared.store.accept(&change.entry.name, &change.entry.secrets, &change.definition)
    }
}
