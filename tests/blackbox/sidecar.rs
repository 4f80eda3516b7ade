//! The HTTP sidecar, which selects and calls tools for an agent in the format of its model's vendor.

mod calls;
mod companions;
mod definitions;
mod gemini;
mod images;
mod operation;
mod own_tools;
mod private;
mod selection;
mod tool_search;

use crate::support::*;

const FORMATS: [&str; 5] = ["mcp", "openai", "openai-responses", "anthropic", "gemini"];

/// Posts `request` to `/v1/select`, and returns the names of the selected tools.
fn selected_tools(url: &str, request: Value) -> Vec<String> {
    let (status, reply) = post(url, "/v1/select", None, &request);
    assert_eq!(status, 200, "{reply}");
    reply["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

/// Returns a message with only `text`, in the vendor's `format`.
fn text_message(format: &str, role: &str, text: &str) -> Value {
    match (format, role) {
        ("gemini", "assistant") => json!({"role": "model", "parts": [{"text": text}]}),
        ("gemini", _) => json!({"role": role, "parts": [{"text": text}]}),
        _ => json!({"role": role, "content": text}),
    }
}

/// Returns a model's tool call in the vendor's `format`, and the message that contains the call.
fn tool_call(format: &str, name: &str, arguments: Value) -> (Value, Value) {
    let (call, holder) = match format {
        "openai" => (
            json!({"id": "1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}}),
            "tool_calls",
        ),
        "openai-responses" => {
            let call = json!({"type": "function_call", "call_id": "1", "name": name, "arguments": arguments.to_string()});
            return (call.clone(), call);
        }
        "gemini" => (json!({"functionCall": {"name": name, "args": arguments}}), "parts"),
        _ => (json!({"type": "tool_use", "id": "1", "name": name, "input": arguments}), "content"),
    };
    (call.clone(), json!({"role": if format == "gemini" { "model" } else { "assistant" }, holder: [call]}))
}

/// Returns the tool definitions in a sidecar reply of any format.
fn tool_definitions(reply: &Value) -> Vec<&Value> {
    let tools = reply["tools"][0].get("functionDeclarations").unwrap_or(&reply["tools"]);
    let tools = tools.as_array().unwrap_or_else(|| panic!("{reply}"));
    tools.iter().map(|tool| tool.get("function").unwrap_or(tool)).collect()
}

/// Returns the names of the tools in a sidecar reply of any format.
fn tool_names(reply: &Value) -> Vec<&str> {
    tool_definitions(reply).iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}
