//! The dependencies that every part of a router is constructed with.

use std::sync::Arc;

use toolsift_config::Purpose;
use toolsift_store::Store;
use toolsift_util::{Metrics, Tasks};

/// The store, the metrics and the background tasks that all parts of one router share.
#[derive(Clone)]
pub struct Shared {
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    /// What the router was created for: serving clients, serving the local page, or running commands.
    pub purpose: Purpose,
}

impl Shared {
    pub(crate) fn new(store: Arc<Store>, purpose: Purpose) -> Self {
        Self { store, metrics: Arc::default(), tasks: Tasks::default(), purpose }
    }

    /// Returns true if the router serves MCP clients.
    pub(crate) fn is_serving(&self) -> bool {
        matches!(self.purpose, Purpose::Serve(_))
    }
}
