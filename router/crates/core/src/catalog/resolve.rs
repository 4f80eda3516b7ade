//! Resolves a tool name that a model or a person gave, which may differ from the exposed name.

use std::sync::Arc;

use toolsift_protocol::tool::ToolId;
use toolsift_util::text;

use super::{Catalog, Tool};

/// The maximum number of separators, counted from the end of a name, at which the name is tried as a server
/// name followed by a tool name.
const MAX_SEPARATORS: usize = 64;

impl Tool {
    /// Returns true if `name` is the tool's original name, either alone or after the server's name or prefix
    /// and a separator.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        let Some(start) = name.strip_suffix(self.definition.name.as_str()) else { return false };
        let server =
            ["__", "::", "_", ".", "/", ":"].iter().find_map(|separator| start.strip_suffix(separator));
        start.is_empty()
            || server.is_some_and(|server| server == self.server.name || server == self.server.prefix())
    }
}

impl Catalog {
    /// Returns the tools that `name` may refer to. More than one result means that the name is ambiguous.
    pub fn matching(&self, name: &str) -> Vec<&Arc<Tool>> {
        let name = name.trim().trim_matches(['`', '"', '\'']).trim_end_matches("()");
        // Hosts, and the sidecar for Gemini, add these prefixes to the tool names that they pass to a model.
        let after_host = name.strip_prefix("mcp__").and_then(|rest| Some(rest.split_once("__")?.1));
        let unprefixed = after_host.or(name.strip_prefix("functions.")).or(name.strip_prefix("tool."));
        if let Some(tool) = self.visible(name).or_else(|| self.visible(unprefixed?)) {
            return vec![tool];
        }
        // The name of a withheld tool must not resolve to another server's tool with the same original name.
        if self.withholds(name) {
            return Vec::new();
        }
        let mut found: Vec<_> = self.positions_by_original_name(name).collect();
        if found.is_empty() {
            let separators = name.rmatch_indices(['_', ':', '.', '/']).take(MAX_SEPARATORS);
            let candidates =
                separators.flat_map(|(index, _)| self.positions_by_original_name(&name[index + 1..]));
            found.extend(candidates.filter(|&tool| self.tools[tool].answers_to(name)));
            found.sort_unstable();
        }
        found.into_iter().map(|tool| &self.tools[tool]).collect()
    }

    /// Returns the tool with this server name and original name, if a model may use the tool.
    pub fn with_id(&self, id: &ToolId) -> Option<&Arc<Tool>> {
        let mut namesakes = self.positions_by_original_name(&id.tool).map(|position| &self.tools[position]);
        namesakes.find(|tool| tool.server.name == id.server)
    }

    /// Returns the positions of the tools whose original name is `name`. Every search calls this function, so
    /// it uses a binary search.
    fn positions_by_original_name(&self, name: &str) -> impl Iterator<Item = usize> {
        let original = |tool: &usize| self.tools[*tool].definition.name.as_str();
        let sorted = self.by_original_name.get_or_init(|| {
            let mut positions: Vec<_> = (0..self.tools.len()).collect();
            positions.sort_by_key(original);
            positions
        });
        let first = sorted.partition_point(|tool| original(tool) < name);
        sorted[first..].iter().copied().take_while(move |tool| original(tool) == name)
    }

    /// Returns up to three exposed tool names of which `name` is most likely a typo.
    pub fn nearest_names(&self, name: &str) -> Vec<&str> {
        text::nearest(name, self.tools.iter().map(|tool| tool.name.as_str()), 3)
    }
}
