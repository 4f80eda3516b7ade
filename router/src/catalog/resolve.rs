//! Understanding the name that a model or a person gave.

use std::sync::Arc;

use super::{Catalog, Tool};
use crate::text;

impl Tool {
    /// Whether `name` is its original name, bare or after its server's.
    pub(super) fn is_written(&self, name: &str) -> bool {
        let Some(start) = name.strip_suffix(self.definition.name.as_str()) else { return false };
        let server =
            ["__", "::", "_", ".", "/", ":"].iter().find_map(|separator| start.strip_suffix(separator));
        start.is_empty()
            || server.is_some_and(|server| server == self.server.name || server == self.server.prefix())
    }
}

impl Catalog {
    /// The tools that `name` can be read as. More than one means that it is ambiguous.
    pub fn readings(&self, name: &str) -> Vec<&Arc<Tool>> {
        let name = name.trim().trim_matches(['`', '"', '\'']).trim_end_matches("()");
        // What hosts put before the names that they pass to a model.
        let unhosted = name
            .strip_prefix("mcp__")
            .and_then(|rest| Some(rest.split_once("__")?.1))
            .or(name.strip_prefix("functions."));
        if let Some(tool) = [Some(name), unhosted].into_iter().flatten().find_map(|name| self.visible(name)) {
            return vec![tool];
        }
        // The name of a tool that is kept out must not slide to another.
        if self.withholds(name) {
            return Vec::new();
        }
        let readings: [&dyn Fn(&Tool) -> bool; 2] =
            [&|tool| tool.definition.name == name, &|tool| tool.is_written(name)];
        let found =
            readings.iter().map(|reads| self.tools.iter().filter(|tool| reads(tool)).collect::<Vec<_>>());
        found.into_iter().find(|tools| !tools.is_empty()).unwrap_or_default()
    }

    /// An MCP App calls its server's tools by their original names, which the host passes on.
    pub fn called_by_app(&self, name: &str) -> Option<&Arc<Tool>> {
        let has_app = |tool: &Tool| tool.server.listing.tools.iter().any(|other| other.has_app);
        let mut tools = self
            .tools
            .iter()
            .chain(&self.app_tools)
            .filter(|tool| tool.definition.name == name && has_app(tool));
        tools.next().filter(|_| tools.next().is_none() && !self.withholds(name))
    }

    /// The names that `name` is likeliest to be a slip for.
    pub fn nearest_names(&self, name: &str) -> Vec<&str> {
        text::nearest(name, self.tools.iter().map(|tool| tool.name.as_str()), 3)
    }
}
