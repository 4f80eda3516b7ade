//! Writes a tool as a function of OpenAI's Chat Completions API, which both the sidecar and `eval` use.

use serde_json::{Value, json};

/// The most characters that OpenAI's Chat Completions API takes in a tool's description.
const CHAT_DESCRIPTION_CHARS: usize = 1_024;

/// Returns the definition of a function whose arguments have the tool's `input_schema`.
pub fn chat_function(name: &str, description: &str, input_schema: &Value) -> Value {
    let mut schema = super::for_vendors(input_schema);
    let description = spill_over(description, &mut schema);
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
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
