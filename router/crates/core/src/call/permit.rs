//! Checks that the access rules let the caller use a tool at this moment.

use std::sync::Arc;

use super::{CallError, Via};
use crate::catalog::{Catalog, Tool};

/// Returns the current version of the `known` tool from the caller's `view`, which holds only permitted
/// tools. `name` is the name that the caller sent, and is used in the error.
pub fn permit(view: &Catalog, known: &Tool, name: &str, via: Via) -> Result<Arc<Tool>, CallError> {
    let current = view.get(&known.name).cloned().or_else(|| view.readable(&known.name));
    match current.filter(|tool| tool.id() == known.id()) {
        None => Err(CallError::unresolved(view, name, &[])),
        Some(tool) if via == Via::ReadOnlyName && !tool.is_read_only() => Err(CallError::NotReadOnly(tool)),
        Some(tool) => Ok(tool),
    }
}
