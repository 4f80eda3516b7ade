//! MCP as toolsift speaks it, both to clients and to upstream servers.

pub mod client;
pub mod tool;
pub mod wire;
