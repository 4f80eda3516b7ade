//! Helpers that know nothing of MCP.

pub mod files;
mod globs;
mod hash;
pub mod limits;
mod secrets;
pub mod text;

pub use globs::Globs;
pub use hash::fingerprint;
pub use secrets::Secrets;
