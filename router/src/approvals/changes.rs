//! Tools whose definition has changed, for a person to review.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::Approvals;
use crate::{
    base::{fingerprint, text},
    servers::Changed,
    store::sealed_fields,
    tool::ToolId,
};

#[derive(Serialize)]
pub struct ChangedTool {
    pub name: String,
    /// It cannot be called until the change is accepted.
    pub held: bool,
    /// The changed lines, each starting with - or +.
    pub difference: Vec<String>,
    /// Names this one change.
    #[serde(skip)]
    pub id: String,
    #[serde(skip)]
    change: Changed,
}

/// Finding them hashes every tool, and the page asks each second.
#[derive(Default)]
pub struct KnownChanges {
    /// The catalog's generation, and the store's version at the last acceptance.
    as_of: (u64, i64),
    tools: Arc<Vec<ChangedTool>>,
}

impl Approvals {
    /// Blocks.
    pub fn changed_tools(&self) -> Result<Arc<Vec<ChangedTool>>> {
        let now = (self.servers.catalog().generation, self.shared.store.version_of_acceptance()?);
        let mut known = self.changes.lock();
        if known.as_of != now {
            *known = KnownChanges { as_of: now, tools: self.find_changes()?.into() };
        }
        Ok(known.tools.clone())
    }

    fn find_changes(&self) -> Result<Vec<ChangedTool>> {
        let held = self.servers.catalog().settings.hold_changed_tools;
        let describe = |change: Changed| {
            let id = ToolId { server: change.entry.name.clone(), tool: change.definition.name.clone() };
            let name = text::one_line(&id.to_string());
            let id = fingerprint(json!([id, change.definition.hash()]));
            Ok(ChangedTool { name, id, held, difference: self.difference(&change)?, change })
        };
        self.servers.changed_tools()?.into_iter().map(describe).collect()
    }

    fn difference(&self, Changed { entry, definition }: &Changed) -> Result<Vec<String>> {
        let before = self.shared.store.last_accepted(&entry.name, &definition.name)?.unwrap_or_default();
        let before = format!("{:#}", serde_json::from_str::<Value>(&before)?);
        let after = format!("{:#}", sealed_fields(definition, &entry.secrets));
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        Ok(changes
            .map(|change| {
                format!("{} {}", change.tag(), text::one_line(&text::escape_unprintable(change.value())))
            })
            .collect())
    }

    /// Blocks.
    pub fn accept(&self, ChangedTool { change, .. }: &ChangedTool) -> Result<()> {
        self.shared.store.accept(&change.entry.name, &change.entry.secrets, &change.definition)
    }
}
