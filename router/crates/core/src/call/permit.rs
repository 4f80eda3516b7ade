//! Checking that the caller may use a tool now.

use std::sync::Arc;

use super::{CallError, Via};
use crate::catalog::{Catalog, Tool};

/// `known` as the caller's `view` has it, which holds only what the rules permit. `name` is what was asked for.
pub fn permit(view: &Catalog, known: &Tool, name: &str, via: Via) -> Result<Arc<Tool>, CallError> {
    match view
        .get(&known.name)
        .cloned()
        .or_else(|| view.readable(&known.name))
        .filter(|tool| tool.id() == known.id())
    {
        None => Err(CallError::unresolved(view, name, &[])),
        Some(tool) if via == Via::ReadOnlyName && !tool.is_read_only() => Err(CallError::NotReadOnly(tool)),
        Some(tool) => Ok(tool),
    }
}
