//! Tests that drive the built binary as users and clients do, and judge by what reaches the upstream.
//!
//! Names such as `p1_` or `g6_` mark known kinds of fault, most of them seen in other proxies, clients and SDKs.

#![allow(clippy::unwrap_used)]

mod access;
mod agents;
mod approvals;
mod apps;
mod arguments;
mod bounds;
mod config;
mod deployed;
mod enrich;
mod eval;
mod features;
mod fidelity;
mod guards;
mod healing;
mod host_approvals;
mod host_results;
mod host_rules;
mod hosts;
mod http;
mod identity;
mod install;
mod install_summary;
mod jobs;
#[cfg(target_os = "linux")]
mod keychain;
mod keys;
mod library;
mod logins;
mod meta_tools;
mod models;
mod once;
mod page;
mod processes;
mod questions;
mod readables;
mod registry;
mod released;
mod requests;
mod results;
mod resuming;
mod roots;
mod scripts;
mod search;
mod secrets;
mod sidecar;
mod simulation;
mod store_file;
mod supervision;
mod support;
mod surface;
mod tasks;
mod top_k;
mod vendors;
#[cfg(windows)]
mod windows;
