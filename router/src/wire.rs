//! MCP's wire format, shared by both sides of the proxy.
//!
//! Results stay as the JSON text that arrived. rmcp's typed messages would drop unknown fields and
//! content types, so they carry only what toolsift itself says.

mod frame;
pub mod headers;
mod lines;
mod payload;

pub use frame::Frame;
pub use lines::{Line, LineReader};
pub use payload::Payload;
pub use rmcp::model::{ErrorCode, ErrorData as RpcError, ProtocolVersion as Revision};
use serde_json::Value;

pub type Object = serde_json::Map<String, Value>;

pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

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

/// `json` with each half of a surrogate pair, as JavaScript leaves when it cuts a string, made U+FFFD.
pub fn without_lone_surrogates(json: &str) -> std::borrow::Cow<'_, str> {
    static ESCAPES: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"(?i-u)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\\\)|\\ud[89a-f][0-9a-f]{2}")
            .expect("this pattern is valid")
    });
    ESCAPES.replace_all(json, |found: &regex::Captures| {
        found.get(1).map_or("\u{fffd}", |kept| kept.as_str()).to_owned()
    })
}
