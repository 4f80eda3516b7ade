//! Understanding the name that a model or a person gave.

use std::sync::Arc;

use toolsift_protocol::tool::ToolId;
use toolsift_util::text;

use super::{Catalog, Tool};

/// How many of a name's last separators are tried as the end of a server's name.
const SEPARATORS: usize = 64;

impl Tool {
    /// Whether `name` is its original name, bare or after its server's.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        let Some(start) = name.strip_suffix(self.definition.name.as_str()) else { return false };
        let server =
            ["__", "::", "_", ".", "/", ":"].iter().find_map(|separator| start.strip_suffix(separator));
        start.is_empty()
            || server.is_some_and(|server| server == self.server.name || server == self.server.prefix())
    }
}

impl Catalog {
    /// The tools that `name` may mean. More than one means that it is ambiguous.
    pub fn matching(&self, name: &str) -> Vec<&Arc<Tool>> {
        let name = name.trim().trim_matches(['`', '"', '\'']).trim_end_matches("()");
        // What hosts, and the sidecar for Gemini, put before the names that they pass to a model.
        let after_host = name.strip_prefix("mcp__").and_then(|rest| Some(rest.split_once("__")?.1));
        let unhosted = after_host.or(name.strip_prefix("functions.")).or(name.strip_prefix("tool."));
        if let Some(tool) = [Some(name), unhosted].into_iter().flatten().find_map(|name| self.visible(name)) {
            return vec![tool];
        }
        // A denied tool's name must not be taken for another server's tool of the same name.
        if self.withholds(name) {
            return Vec::new();
        }
        let mut found: Vec<_> = self.positions_by_original_name(name).collect();
        if found.is_empty() {
            let ends = name
                .rmatch_indices(['_', ':', '.', '/'])
                .take(SEPARATORS)
                .map(|(separator, _)| &name[separator + 1..]);
            let candidates = ends.flat_map(|end| self.positions_by_original_name(end));
            found.extend(candidates.filter(|&tool| self.tools[tool].answers_to(name)));
            found.sort_unstable();
        }
        found.into_iter().map(|tool| &self.tools[tool]).collect()
    }

    pub fn with_id(&self, id: &ToolId) -> Option<&Arc<Tool>> {
        let mut namesakes = self.positions_by_original_name(&id.tool).map(|position| &self.tools[position]);
        namesakes.find(|tool| tool.server.name == id.server)
    }

    /// The positions of the tools that their servers call `name`. Every search asks, so this does not scan.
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

    /// The names that `name` is likeliest to be a typo of.
    pub fn nearest_names(&self, name: &str) -> Vec<&str> {
        text::nearest(name, self.tools.iter().map(|tool| tool.name.as_str()), 3)
    }
}
