//! Counting prompt tokens, with OpenAI's `o200k_base`. Other vendors' counts differ a little.

use crate::{catalog::Tool, wire::Era};

pub fn count(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

/// What a model is shown of a listed tool: its name, description and input schema.
pub fn of_definition(definition: &serde_json::Value) -> usize {
    let shown = ["name", "description", "inputSchema"].map(|key| (key.to_owned(), definition[key].clone()));
    count(&serde_json::Value::Object(shown.into_iter().collect()).to_string())
}

pub fn of_tool(tool: &Tool) -> usize {
    of_definition(&tool.listed(Era::Legacy).into())
}
