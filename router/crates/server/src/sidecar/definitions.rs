//! Converts MCP tool definitions to the format of each model API.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use toolsift_core::catalog::Tool;
use toolsift_protocol::{
    tool::schema,
    wire::{Era, Json},
};

use super::format::Format;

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
            Self::Openai => schema::chat_function(&name, description, &listed["inputSchema"]),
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
        deferred(self.tool(listed))
    }

    /// Builds the `tools` field of a request to this API from converted definitions and the vendor's `built_in` tools.
    pub fn tool_list(self, tools: impl Iterator<Item = impl Serialize>, built_in: &[Json]) -> Json {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct GeminiTool {
            function_declarations: Vec<Json>,
        }
        let mut tools: Vec<_> = tools.map(|tool| Json::new(&tool)).collect();
        // Gemini refuses a tool object that has no function declarations.
        if self == Self::Gemini && !tools.is_empty() {
            tools = vec![Json::new(&GeminiTool { function_declarations: tools })];
        }
        tools.extend_from_slice(built_in);
        Json::new(&tools)
    }
}

/// Marks a converted definition as hidden from the model until a search finds the tool.
pub fn deferred(mut tool: Value) -> Value {
    tool["defer_loading"] = true.into();
    tool
}

/// Converts the definition of `search_tools` to the Responses API's `tool_search` tool, which the agent runs
/// itself.
pub fn tool_search(finder: &Value) -> Value {
    json!({"type": "tool_search", "execution": "client", "description": finder["description"], "parameters": finder["inputSchema"]})
}
