//! The router: the catalog of tools, search, the call path, and the meta-tools.

pub mod approvals;
pub mod call;
pub mod catalog;
pub mod features;
pub mod history;
pub mod jobs;
pub mod meta;
pub mod results;
pub mod router;
pub mod runs;
pub mod script;
mod script_run;
pub mod search;
pub mod servers;
pub mod shapes;
pub mod shared;
pub mod status;
pub mod tokens;
