//! Converts MCP tool definitions to the format of each model API.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_core::catalog::Tool;
use toolsift_protocol::{
    tool::schema,
    wire::{Era, Json},
};

use super::format::Format;

/// The most characters that OpenAI's Chat Completions API takes in a tool's description.
const CHAT_DESCRIPTION_CHARS: usize = 1_024;

/// Returns a tool's definition as `tools/list` gives it to a legacy client.
pub fn listed(tool: &Arc<Tool>) -> Value {
    tool.listed(Era::Legacy).into()
}

impl Format {
    /// Converts an MCP tool definition to this API's format.
    pub fn tool(self, listed: Value) -> Value {
        let name = self.name(listed["name"].as_str().unwrap_or_default());
        let description = listed["description"].as_str().unwrap_or_default();
        let schema = || schema::for_vendors(&listed["inputSchema"]);
        match self {
            Self::Mcp => listed,
            Self::Openai => {
                let mut schema = schema();
                let description = spill_over(description, &mut schema);
                json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
            }
            // The Responses API uses strict mode by default, and a strict schema may have no optional field.
            Self::OpenaiResponses => {
                json!({"type": "function", "name": name, "description": description, "parameters": schema(), "strict": false})
            }
            Self::Anthropic => json!({"name": name, "description": description, "input_schema": schema()}),
            Self::Gemini => {
                let mut schema = schema::without_references(&schema());
                schema::declare_required(&mut schema);
                json!({"name": name, "description": description, "parametersJsonSchema": schema})
            }
        }
    }

    /// Converts an MCP tool definition, and marks the tool as hidden from the model until a search finds the
    /// tool.
    pub fn deferred_tool(self, listed: Value) -> Value {
        let mut tool = self.tool(listed);
        tool["defer_loading"] = true.into();
        tool
    }

    /// Builds the `tools` field of a request to this API from converted definitions.
    pub fn tool_list(self, tools: impl Iterator<Item = Value>) -> Json {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct GeminiTool {
            function_declarations: Vec<Json>,
        }
        let tools: Vec<_> = tools.map(|tool| Json::new(&tool)).collect();
        // Gemini refuses a tool object that has no function declarations.
        if self == Self::Gemini && !tools.is_empty() {
            Json::new(&[GeminiTool { function_declarations: tools }])
        } else {
            Json::new(&tools)
        }
    }
}

/// Converts the definition of `search_tools` to the Responses API's `tool_search` tool, which the agent runs
/// itself.
pub fn tool_search(finder: &Value) -> Value {
    json!({"type": "tool_search", "execution": "client", "description": finder["description"], "parameters": finder["inputSchema"]})
}

/// Returns the start of `description` that fits the Chat Completions limit. Moves the rest into the schema's
/// description, which has no limit.
fn spill_over<'a>(description: &'a str, schema: &mut Value) -> &'a str {
    let Some((limit, _)) = description.char_indices().nth(CHAT_DESCRIPTION_CHARS) else { return description };
    let word_end = description[..limit].rfind(char::is_whitespace).filter(|end| limit - end < 100);
    let (start, rest) = description.split_at(word_end.unwrap_or(limit));
    let own = schema["description"].as_str().unwrap_or_default();
    schema["description"] = format!("{rest}\n\n{own}").trim().into();
    start
}
