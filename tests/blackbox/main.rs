//! Tests that drive the built binary as users and clients do, and judge by what reaches the upstream.
//!
//! Names such as `p1_` or `f6_` mark faults that are known from other proxies, clients and SDKs.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod config;
mod enrich;
mod eval;
mod features;
mod fidelity;
mod guards;
mod http;
mod install;
mod keys;
mod layers;
mod library;
mod meta_tools;
mod processes;
mod questions;
mod released;
mod requests;
mod search;
mod sidecar;
mod supervision;
mod support;
mod surface;
mod top_k;
