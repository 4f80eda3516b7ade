//! Reading a model's tool call, in any vendor's shape.

use serde_json::Value;
use toolsift_protocol::{tool::meta_names::SEARCH, wire::Json};

use super::format::Format;

/// Where some vendors nest a call's name and arguments. Gemini's SDKs spell it both ways.
pub const CALL_FIELDS: [&str; 4] = ["function", "params", "functionCall", "function_call"];
pub const ARGUMENT_FIELDS: [&str; 3] = ["arguments", "input", "args"];

/// What a result must repeat of its call.
#[derive(Clone)]
pub struct Label {
    pub id: Value,
    /// As the model wrote it.
    pub name: String,
}

pub struct ModelCall {
    pub label: Label,
    pub arguments: Json,
    pub key: Option<String>,
    /// It is the Responses API's `tool_search_call`.
    pub is_tool_search: bool,
}

/// Whether an item of a model's output is a call, and not its text or the like.
pub fn is_call(kind: Option<&str>) -> bool {
    kind.is_none_or(|kind| ["function", "function_call", "tool_use", "tool_call"].contains(&kind))
}

impl ModelCall {
    /// None for the other things in a model's output.
    pub fn read(item: Json, format: Format) -> Option<Self> {
        let mut item = item.fields().unwrap_or_default();
        let kind = item.get::<String>("type");
        let is_tool_search = format == Format::OpenaiResponses
            && kind.as_deref() == Some("tool_search_call")
            && item.raw("execution") != Some("\"server\"");
        (is_tool_search || is_call(kind.as_deref())).then_some(())?;
        let id = item.get::<Value>("call_id").or_else(|| item.get("id"));
        let key = item.get::<String>("idempotency_key").filter(|key| !key.is_empty());
        let nested = CALL_FIELDS.iter().find_map(|field| item.take(field)?.fields());
        // Gemini's parts have no type. A whole message is no part, and is refused for want of a name.
        if format == Format::Gemini
            && nested.is_none()
            && !item.keys().any(|key| ["name", "parts"].contains(&key))
        {
            return None;
        }
        let mut call = nested.unwrap_or(item);
        let id = id.or_else(|| call.get("id")).filter(|id| !id.is_array() && !id.is_object());
        let name = if is_tool_search { Some(SEARCH.to_owned()) } else { call.get("name") };
        Some(Self {
            label: Label { id: id.unwrap_or_default(), name: name.unwrap_or_default() },
            arguments: ARGUMENT_FIELDS.iter().find_map(|field| call.take(field)).unwrap_or_default(),
            key,
            is_tool_search,
        })
    }

    /// What to send instead, if a result could not be matched to this call.
    pub fn fault(&self, format: Format) -> Option<&'static str> {
        match format {
            Format::Mcp => None,
            Format::Gemini => self
                .label
                .name
                .is_empty()
                .then_some("each call needs a name; send the \"parts\" of the model's message"),
            _ => (!self.label.id.is_string()).then_some(
                "each call needs the id that the model gave it; send the calls as they were received",
            ),
        }
    }
}
