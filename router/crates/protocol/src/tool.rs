//! Tools as their servers define them, before any rule or name of toolsift's applies.

mod definition;
mod listing;
pub mod meta_names;
pub mod schema;

pub use definition::Definition;
pub use listing::Listing;

/// A tool by its original names.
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
