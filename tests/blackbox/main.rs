//! Tests that run the built binary as users and clients do, and check what reaches the upstream server.
//!
//! Each module covers one feature, and each file in its folder covers one topic. `support` has the helpers
//! that all tests use, and `tests/upstream` is the server behind toolsift. To run one group: `cargo test
//! approvals::`.

#![allow(clippy::unwrap_used)]

mod approvals;
mod calls;
mod config;
mod daemon;
mod enrich;
mod eval;
mod hosts;
mod install;
mod jobs;
#[cfg(target_os = "linux")]
mod keychain;
mod library;
mod limits;
mod logins;
mod manual;
mod meta_tools;
mod models;
mod page;
mod protocol;
mod registry;
mod results;
mod scripts;
mod search;
mod security;
mod servers;
mod shell;
mod sidecar;
mod simulation;
mod skills;
mod store;
mod support;
mod telemetry;
#[cfg(windows)]
mod windows;
