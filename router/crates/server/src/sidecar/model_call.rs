//! Reads a model's tool call, in the format of any model API.

use serde_json::Value;
use toolsift_protocol::{tool::meta_names::SEARCH, wire::Json};

use super::format::Format;

/// The fields in which some APIs nest a call's name and arguments. Gemini's SDKs use both camel case and
/// snake case.
pub const CALL_FIELDS: [&str; 5] = ["function", "custom", "params", "functionCall", "function_call"];
/// The fields in which the APIs put a call's arguments.
pub const ARGUMENT_FIELDS: [&str; 3] = ["arguments", "input", "args"];

/// The types of a call of one of OpenAI's custom tools, whose input is free text.
const CUSTOM_TYPES: [&str; 2] = ["custom", "custom_tool_call"];

/// The id and the tool name of a call. A result repeats them, so that the model API can match the result to
/// the call.
#[derive(Clone)]
pub struct CallLabel {
    pub id: Value,
    /// The tool's name as the model wrote it.
    pub name: String,
}

pub struct ModelCall {
    pub label: CallLabel,
    pub arguments: Json,
    /// The call's own idempotency key.
    pub key: Option<String>,
    /// True if the call is a `tool_search_call` of OpenAI's Responses API. The label's name is then
    /// `search_tools`.
    pub is_tool_search: bool,
    /// True if the call is of one of OpenAI's custom tools, which only a client can have.
    pub is_custom: bool,
}

/// Returns true if an item of a model's output with this `type` may be a tool call, and is not text,
/// reasoning or the like.
pub fn is_call(kind: Option<&str>) -> bool {
    kind.is_none_or(|kind| {
        ["function", "function_call", "tool_use", "tool_call"].contains(&kind) || CUSTOM_TYPES.contains(&kind)
    })
}

impl ModelCall {
    /// Parses one item of a model's output. Returns `None` if the item is not a tool call.
    pub fn read(item: Json, format: Format) -> Option<Self> {
        let mut item = item.fields().unwrap_or_default();
        let kind = item.get::<String>("type");
        let is_tool_search = format == Format::OpenaiResponses
            && kind.as_deref() == Some("tool_search_call")
            && item.raw("execution") != Some("\"server\"");
        if !is_tool_search && !is_call(kind.as_deref()) {
            return None;
        }
        let id = item.get::<Value>("call_id").or_else(|| item.get("id"));
        let key = item.get::<String>("idempotency_key").filter(|key| !key.is_empty());
        let nested = CALL_FIELDS.iter().find_map(|field| item.remove(field)?.fields());
        // Gemini's parts have no `type`, so a part without a call or a name is skipped. A whole message,
        // which has `parts`, is kept so that `fault` reports the missing name.
        let is_call_or_message = nested.is_some() || item.keys().any(|key| ["name", "parts"].contains(&key));
        if format == Format::Gemini && !is_call_or_message {
            return None;
        }
        let mut call = nested.unwrap_or(item);
        let id = id.or_else(|| call.get("id")).filter(|id| !id.is_array() && !id.is_object());
        let name = if is_tool_search { Some(SEARCH.to_owned()) } else { call.get("name") };
        Some(Self {
            label: CallLabel { id: id.unwrap_or_default(), name: name.unwrap_or_default() },
            arguments: ARGUMENT_FIELDS.iter().find_map(|field| call.remove(field)).unwrap_or_default(),
            key,
            is_tool_search,
            is_custom: kind.is_some_and(|kind| CUSTOM_TYPES.contains(&kind.as_str())),
        })
    }

    /// Returns advice for the client if the call lacks the id or the name that its result would need.
    pub fn fault(&self, format: Format) -> Option<&'static str> {
        const NO_NAME: &str = "each call needs a name; send the \"parts\" of the model's message";
        const NO_ID: &str =
            "each call needs the id that the model gave it; send the calls as they were received";
        match format {
            Format::Mcp => None,
            Format::Gemini => self.label.name.is_empty().then_some(NO_NAME),
            _ => (!self.label.id.is_string()).then_some(NO_ID),
        }
    }
}
