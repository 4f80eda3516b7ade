//! Lets a model read a resource or a prompt by calling it as if it were a tool.

use serde_json::{Value, json};
use toolsift_protocol::wire::{self, Json, Object, Payload};
use toolsift_upstream::UpstreamRequest;

use crate::catalog::{PROMPT_PREFIX, Tool, ToolKind};

/// Builds the `resources/read` or `prompts/get` request for a call of a resource or a prompt.
pub fn request(tool: &Tool, arguments: &Json, mut params: Object) -> UpstreamRequest {
    let name = &tool.definition.name;
    if tool.kind != ToolKind::Prompt {
        params.insert("uri".into(), name.as_str().into());
        return UpstreamRequest::new("resources/read", params);
    }
    params.insert("name".into(), name.strip_prefix(PROMPT_PREFIX).into());
    // MCP requires a prompt's arguments to be strings.
    let as_text = |(name, value): (String, Value)| match value {
        Value::Number(_) | Value::Bool(_) => (name, Value::from(value.to_string())),
        _ => (name, value),
    };
    let arguments = wire::object(arguments.to_value().unwrap_or_default());
    params.insert("arguments".into(), arguments.into_iter().map(as_text).collect());
    UpstreamRequest::new("prompts/get", params)
}

/// Converts a resource's contents or a prompt's messages into a tool result.
pub fn as_tool_result(read: &Payload) -> Payload {
    let list = |key| read.get::<Vec<Value>>(key).unwrap_or_default().into_iter().filter(Value::is_object);
    let has_several = list("contents").count() > 1;
    let mut blocks = Vec::new();
    for content in list("contents") {
        if has_several && let Some(uri) = content["uri"].as_str() {
            blocks.push(json!({"type": "text", "text": format!("[{uri}]")}));
        }
        blocks.push(block(content));
    }
    let is_dialogue = list("messages").any(|message| message["role"] != "user");
    for mut message in list("messages") {
        if is_dialogue && let Some(role) = message["role"].as_str() {
            blocks.push(json!({"type": "text", "text": format!("[{role}]")}));
        }
        blocks.push(message["content"].take());
    }
    Payload::from_value(json!({"content": blocks}))
}

/// Converts one item of a resource's contents into a text or image block if possible, because many hosts show
/// a model no other kind of block.
pub fn block(mut content: Value) -> Value {
    const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
    if content["text"].is_string() {
        json!({"type": "text", "text": content["text"].take()})
    } else if content["mimeType"].as_str().is_some_and(|kind| IMAGE_TYPES.contains(&kind)) {
        json!({"type": "image", "data": content["blob"].take(), "mimeType": content["mimeType"]})
    } else {
        json!({"type": "resource", "resource": content})
    }
}
