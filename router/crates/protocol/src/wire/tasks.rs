//! Names and errors for MCP tasks, which are calls whose result is fetched later. Tasks have two forms: the
//! form built into protocol 2025-11-25, and the later tasks extension.

use serde_json::{Value, json};

use super::{ErrorCode, RpcError};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The key of `_meta` that links a message to a task on protocol 2025-11-25.
pub const RELATED: &str = "io.modelcontextprotocol/related-task";

/// Returns true if a client's or server's `capabilities` include the tasks extension.
pub fn is_declared(capabilities: &Value) -> bool {
    capabilities["extensions"][EXTENSION].is_object()
}

/// Returns the error for a request that needs the tasks extension, from a client that did not declare it.
pub fn undeclared_error() -> RpcError {
    let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
    RpcError::new(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs the tasks extension", Some(data))
}

/// Returns true if a server's `error` says that the request must declare the tasks extension.
pub fn is_undeclared_error(error: &RpcError) -> bool {
    error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
        && error.data.as_ref().is_some_and(|data| is_declared(&data["requiredCapabilities"]))
}
