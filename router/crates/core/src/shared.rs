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
    /// What this process was started for: serving clients, serving the local page, or running one command.
    pub purpose: Purpose,
}

impl Shared {
    /// Returns true if this process runs `toolsift serve`.
    pub(crate) fn is_serving(&self) -> bool {
        matches!(self.purpose, Purpose::Serve(_))
    }
}
