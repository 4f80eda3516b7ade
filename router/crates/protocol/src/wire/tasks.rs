//! What both sides must know of MCP's two forms of tasks: 2025-11-25's, and the later extension.

use serde_json::{Value, json};

use super::{ErrorCode, RpcError};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The key of `_meta` that ties a message to a 2025-11-25 task.
pub const RELATED: &str = "io.modelcontextprotocol/related-task";

pub fn is_among(capabilities: &Value) -> bool {
    capabilities["extensions"][EXTENSION].is_object()
}

pub fn undeclared() -> RpcError {
    let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
    RpcError::new(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs the tasks extension", Some(data))
}

/// Whether a server refused a request because it did not declare the extension.
pub fn is_demanded(error: &RpcError) -> bool {
    error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
        && error.data.as_ref().is_some_and(|data| is_among(&data["requiredCapabilities"]))
}
