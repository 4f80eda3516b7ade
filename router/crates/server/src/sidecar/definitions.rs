//! Tools in each model API's own shape.

use serde_json::{Value, json};
use toolsift_core::catalog::Tool;
use toolsift_protocol::{
    tool::schema,
    wire::{Era, Json},
};

use super::format::Format;

const CHAT_DESCRIPTION_CHARS: usize = 1_024;

/// As `tools/list` has it.
pub fn listed(tool: &Tool) -> Value {
    tool.listed(Era::Legacy).into()
}

impl Format {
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
            // This API is strict unless told otherwise, and strict schemas may have no optional field.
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

    /// A tool that the model sees only once a search has found it.
    pub fn deferred_tool(self, listed: Value) -> Value {
        let mut tool = self.tool(listed);
        tool["defer_loading"] = true.into();
        tool
    }

    /// The request's `tools`.
    pub fn tool_list(self, tools: Vec<Json>) -> Json {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct GeminiTool {
            function_declarations: Vec<Json>,
        }
        // Gemini refuses an entry that declares nothing.
        if self == Self::Gemini && !tools.is_empty() {
            Json::of(&[GeminiTool { function_declarations: tools }])
        } else {
            Json::of(&tools)
        }
    }
}

/// The Responses API's own kind of search tool, which the client runs.
pub fn tool_search(finder: &Value) -> Value {
    json!({"type": "tool_search", "execution": "client", "description": finder["description"], "parameters": finder["inputSchema"]})
}

/// The start of `description`. What is past the limit goes on in the schema's, which has none.
fn spill_over<'a>(description: &'a str, schema: &mut Value) -> &'a str {
    let Some((limit, _)) = description.char_indices().nth(CHAT_DESCRIPTION_CHARS) else { return description };
    let word_end = description[..limit].rfind(char::is_whitespace).filter(|end| limit - end < 100);
    let (start, rest) = description.split_at(word_end.unwrap_or(limit));
    let own = schema["description"].as_str().unwrap_or_default();
    schema["description"] = format!("{rest}\n\n{own}").trim().into();
    start
}
