//! What every part of a router is built with.

use std::sync::Arc;

use toolsift_config::Purpose;
use toolsift_store::Store;
use toolsift_util::{Metrics, Tasks};

#[derive(Clone)]
pub struct Shared {
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    pub purpose: Purpose,
}
