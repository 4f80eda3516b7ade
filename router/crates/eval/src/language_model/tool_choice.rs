//! Has a language model choose a tool for a request. An endpoint uses its own tool calling. A program gets the tools
//! in its prompt, and answers with JSON.

use std::time::Duration;

use serde_json::{Value, json};
use toolsift_protocol::wire::Json;
use toolsift_util::text::excerpt;

use super::{LanguageModel, ModelError};

const INSTRUCTIONS: &str = "\
The JSON after these instructions has some tools and a user's request. Choose the one tool that you would call for the \
request. Do not run anything. Where the request lacks a value that the tool requires, make up a plausible one.
Answer with one JSON object alone: {\"name\": \"the tool's exact name\", \"arguments\": {…}}
If no tool serves the request, answer: {\"name\": null}";

const SYSTEM_PROMPT: &str = "\
Call the one tool that serves the user's request. Where the request lacks a value that the tool requires, make up a \
plausible one. If no tool serves the request, call none and say so briefly.";

/// How many braces are tried as the start of a program's answer.
const MAX_STARTS: usize = 32;

pub struct ToolChoice {
    /// The model's first call, or `None` if it called no tool.
    pub call: Option<ToolCall>,
    /// The model's own count of the request's tokens, if it reports one.
    pub prompt_tokens: Option<u64>,
}

pub struct ToolCall {
    pub name: String,
    pub arguments: Json,
}

impl ToolCall {
    /// Reads an object with a `name` and `arguments`. The arguments may be a string that holds their JSON.
    fn read(call: &Value) -> Option<Self> {
        let arguments = match &call["arguments"] {
            Value::Null => Json::new(&json!({})),
            Value::String(text) if text.trim().is_empty() => Json::new(&json!({})),
            Value::String(text) => Json::parse_or_string(text),
            other => Json::new(other),
        };
        Some(Self { name: call["name"].as_str()?.to_owned(), arguments })
    }
}

impl LanguageModel {
    /// Offers `functions`, which are in the format of the Chat Completions API, for a user's `request`.
    pub async fn choose(
        &self,
        request: &str,
        functions: &[&Value],
        timeout: Duration,
    ) -> Result<ToolChoice, ModelError> {
        if let Self::Endpoint(endpoint) = self {
            let messages =
                json!([{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": request}]);
            let fields = json!({"messages": messages, "tools": functions, "temperature": 0});
            let reply = endpoint.complete(fields, timeout).await?;
            let choice = &reply["choices"][0];
            let call = ToolCall::read(&choice["message"]["tool_calls"][0]["function"]);
            if call.is_none() && choice["finish_reason"] == "length" {
                return Err(ModelError::Failed("the answer was cut off before any call".into()));
            }
            if !choice["message"].is_object() {
                return Err(ModelError::Failed("the reply has no message".into()));
            }
            return Ok(ToolChoice { call, prompt_tokens: reply["usage"]["prompt_tokens"].as_u64() });
        }
        let tools: Vec<_> = functions.iter().map(|function| &function["function"]).collect();
        let answer = self.ask(INSTRUCTIONS, &json!({"tools": tools, "request": request}), timeout).await?;
        let unreadable =
            || ModelError::Failed(format!("the answer has no JSON with a name: {}", excerpt(&answer, 100)));
        Ok(ToolChoice {
            call: ToolCall::read(&choice_in(&answer).ok_or_else(unreadable)?),
            prompt_tokens: None,
        })
    }
}

/// Returns the first JSON object of `answer` that has a `name`.
fn choice_in(answer: &str) -> Option<Value> {
    let answer = super::without_reasoning(answer);
    let starts = answer.match_indices('{').take(MAX_STARTS);
    let mut objects = starts.filter_map(|(start, _)| super::leading_json::<Value>(&answer[start..]));
    let (object, _) = objects.find(|(object, _)| object.get("name").is_some())?;
    Some(object)
}
