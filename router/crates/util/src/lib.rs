//! General helpers that know nothing about MCP, for all of toolsift's crates.
//!
//! [`limits`] lists every size, count and time limit. [`ByteBudget`] bounds the memory of a queue, and
//! [`StepBudget`] bounds the work of walking untrusted JSON. [`text`] makes untrusted text safe to show,
//! and [`Tasks`] runs background work. The modules are independent, so start with any of them.

mod byte_budget;
pub mod files;
mod globs;
mod hash;
pub mod limits;
mod metrics;
mod step_budget;
mod tasks;
pub mod text;

pub use byte_budget::{ByteBudget, Reservation};
pub use globs::{Globs, wildcard_matches};
pub use hash::{fingerprint, sha256_hex};
pub use metrics::{Gauges, Metrics};
pub use step_budget::StepBudget;
pub use tasks::Tasks;
