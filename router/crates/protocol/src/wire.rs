//! MCP's wire format, shared by both sides of the proxy.
//!
//! Results stay as the JSON text that arrived. rmcp's typed messages would drop unknown fields and
//! content types, so they carry only what toolsift itself says.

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
    Json, Unparsed, exact_tree, top_level, tree, weight, weight_of_fields, within_limits,
    without_lone_surrogates,
};
pub use lines::{Line, LineReader, id_at_either_end};
pub use payload::Payload;
pub use rmcp::model::{ErrorCode, ErrorData as RpcError, ProtocolVersion as Revision};
pub use sample::Sample;
use serde_json::Value;

pub type Object = serde_json::Map<String, Value>;

pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";
/// The server wants the user to visit a URL. That is for the host to act on, not the model.
pub const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

/// Keys of `_meta` that describe one hop and are not passed along.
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
    /// 2024-11-05 to 2025-11-25: a handshake, sessions, and requests from the server.
    Legacy,
    /// From 2026-07-28: each request stands alone.
    Modern,
}

impl Era {
    pub fn of(revision: &Revision) -> Self {
        if revision.has_initialize() { Self::Legacy } else { Self::Modern }
    }
}

/// The object in `value`, or an empty one.
pub fn object(value: Value) -> Object {
    match value {
        Value::Object(object) => object,
        _ => Object::new(),
    }
}

/// The items of `value`; none unless it is an array.
pub fn items(value: &Value) -> impl DoubleEndedIterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

/// The fields of `value`; none unless it is an object.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The value of `key` in the `_meta` of `params`.
pub fn meta_of<'a>(params: &'a Object, key: &str) -> Option<&'a Value> {
    params.get("_meta")?.get(key)
}

pub fn set_meta(params: &mut Object, key: &str, value: Value) {
    let meta = params.entry("_meta").or_insert(Value::Null);
    if !meta.is_object() {
        *meta = Object::new().into();
    }
    meta[key] = value;
}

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

/// How toolsift names itself to clients and to servers.
pub fn identity() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("toolsift", env!("CARGO_PKG_VERSION"))
}
