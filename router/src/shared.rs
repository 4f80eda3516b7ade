//! What every part of a router is built with.

use std::sync::Arc;

use crate::{
    base::{Metrics, Tasks},
    config::Purpose,
    store::Store,
};

#[derive(Clone)]
pub struct Shared {
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    pub purpose: Purpose,
}
