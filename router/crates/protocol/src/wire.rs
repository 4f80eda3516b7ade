//! MCP's wire format, used both toward clients and toward upstream servers.
//!
//! A relayed result is kept as the JSON text that arrived, because the typed messages of the `rmcp` crate
//! would drop unknown fields and content types. Those types carry only messages that toolsift itself
//! creates.

mod content;
mod events;
mod frame;
pub mod headers;
mod json;
mod lines;
mod payload;
mod sample;
pub mod tasks;

pub use events::EventReader;
pub use frame::{BadFrame, Frame};
pub use json::{
    Json, JsonError, memory_size, object_memory_size, parse_exact, parse_json, parse_top_level,
    prepare_for_parsing, without_lone_surrogates,
};
pub use lines::{Line, LineReader, id_at_either_end};
pub use payload::Payload;
pub use rmcp::model::{ErrorCode, ErrorData as RpcError, ProtocolVersion as Revision};
pub use sample::JsonSample;
use serde_json::Value;

pub type Object = serde_json::Map<String, Value>;

pub const SKILLS_EXTENSION: &str = "io.modelcontextprotocol/skills";
pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";
/// The error code with which a server asks the user to visit a URL. The host must act on this error, so the
/// error is not turned into a result for the model.
pub const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

/// The keys of `_meta` that describe a single connection, and that toolsift therefore does not relay.
pub mod meta {
    pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS_TOKEN: &str = "progressToken";
}

/// The two families of protocol revisions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// Revisions 2024-11-05 to 2025-11-25, which have a handshake, sessions, and requests from server to
    /// client.
    Legacy,
    /// Revision 2026-07-28 and later, in which each request is self-contained.
    Modern,
}

impl Era {
    pub fn from_revision(revision: &Revision) -> Self {
        if revision.has_initialize() { Self::Legacy } else { Self::Modern }
    }
}

/// Unwraps `value` as a JSON object. Any other type of value becomes an empty object.
pub fn object(value: Value) -> Object {
    match value {
        Value::Object(object) => object,
        _ => Object::new(),
    }
}

/// Iterates over the items of a JSON array. Yields nothing if `value` is not an array.
pub fn items(value: &Value) -> impl DoubleEndedIterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

/// Iterates over the fields of a JSON object. Yields nothing if `value` is not an object.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns `params._meta[key]`, if it is present.
pub fn get_meta<'a>(params: &'a Object, key: &str) -> Option<&'a Value> {
    params.get("_meta")?.get(key)
}

/// Sets `params._meta[key]`, replacing a `_meta` that is not an object.
pub fn set_meta(params: &mut Object, key: &str, value: Value) {
    let meta = params.entry("_meta").or_insert(Value::Null);
    if !meta.is_object() {
        *meta = Object::new().into();
    }
    meta[key] = value;
}

/// Removes and returns `params._meta[key]`. If `_meta` is then empty, it is removed too.
pub fn take_meta(params: &mut Object, key: &str) -> Option<Value> {
    let meta = params.get_mut("_meta")?.as_object_mut()?;
    let value = meta.shift_remove(key)?;
    if meta.is_empty() {
        params.shift_remove("_meta");
    }
    Some(value)
}

pub fn invalid_params(message: impl ToString) -> RpcError {
    RpcError::invalid_params(message.to_string(), None)
}

pub fn internal_error(message: impl ToString) -> RpcError {
    RpcError::internal_error(message.to_string(), None)
}

pub fn method_not_found(method: &str) -> RpcError {
    RpcError::new(ErrorCode::METHOD_NOT_FOUND, format!("Method not found: {method}"), None)
}

/// Returns the name and version with which toolsift introduces itself to clients and to servers.
pub fn identity() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("toolsift", env!("CARGO_PKG_VERSION"))
}
