//! Noticing that a known tool now says or takes something else.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::Router;
use crate::{base::text, catalog::Source, tool::Definition, upstream::Upstream};

pub struct Changed {
    pub upstream: Arc<Upstream>,
    pub definition: Arc<Definition>,
}

impl Router {
    /// The tools whose definition is not one that has been accepted. Blocks.
    pub(super) fn changed_among(&self, sources: &[Source]) -> Result<Vec<Changed>> {
        let mut changed = Vec::new();
        for source in sources {
            let Source::Live(upstream) = source else { continue };
            let (accepted, listing) =
                (self.store.accepted(upstream.name())?, upstream.status().listing.unwrap_or_default());
            let is_changed = |tool: &&Arc<Definition>| {
                accepted
                    .get(&tool.name)
                    .is_some_and(|hashes| !hashes.contains(&tool.hash(&upstream.config.secrets)))
            };
            changed.extend(
                listing
                    .tools
                    .iter()
                    .filter(is_changed)
                    .map(|definition| Changed { upstream: upstream.clone(), definition: definition.clone() }),
            );
        }
        Ok(changed)
    }

    pub fn changed_tools(&self) -> Result<Vec<Changed>> {
        let sources = self.setup.lock().sources.clone();
        self.changed_among(&sources)
    }
}

impl Changed {
    pub fn name(&self) -> String {
        text::one_line(&format!("{}__{}", self.upstream.name(), self.definition.name))
    }

    /// The changed lines, each starting with - or +.
    pub fn difference(&self, router: &Router) -> Result<Vec<String>> {
        let before: Value = serde_json::from_str(
            &router.store.last_accepted(self.upstream.name(), &self.definition.name)?.unwrap_or_default(),
        )?;
        let after = self
            .upstream
            .config
            .secrets
            .mask_certain(serde_json::to_string_pretty(&self.definition.reviewed_fields())?);
        let before = serde_json::to_string_pretty(&before)?;
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&before, &after);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != similar::ChangeTag::Equal);
        Ok(changes.map(|change| format!("{} {}", change.tag(), text::one_line(change.value()))).collect())
    }

    pub fn accept(&self, router: &Router) -> Result<()> {
        router.store.accept(self.upstream.name(), &self.upstream.config.secrets, &self.definition)
    }
}
