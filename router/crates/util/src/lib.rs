//! Helpers that know nothing of MCP.

pub mod files;
mod globs;
mod hash;
pub mod limits;
mod metrics;
mod room;
mod steps;
mod tasks;
pub mod text;

pub use globs::{Globs, wildcard_matches};
pub use hash::{fingerprint, hash_of};
pub use metrics::Metrics;
pub use room::{Held, Room};
pub use steps::Steps;
pub use tasks::Tasks;
