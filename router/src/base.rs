//! Helpers that know nothing of MCP.

pub mod files;
mod globs;
mod hash;
pub mod limits;
mod metrics;
mod secrets;
mod tasks;
pub mod text;

pub use globs::Globs;
pub use hash::fingerprint;
pub use metrics::Metrics;
pub use secrets::Secrets;
pub use tasks::Tasks;
