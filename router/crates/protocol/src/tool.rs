//! Tools as their servers define them, before toolsift renames them or applies any rule.

mod definition;
mod listing;
pub mod meta_names;
pub mod schema;
mod skill;

pub use definition::Definition;
pub use listing::Listing;
pub use skill::{ServedSkill, SkillFile, is_plain_path};

/// Identifies a tool by its server's name in the config and the name that the server gives the tool.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ToolId {
    pub server: String,
    pub tool: String,
}

impl std::fmt::Display for ToolId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}__{}", self.server, self.tool)
    }
}
