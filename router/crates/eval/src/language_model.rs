//! Asks a language model a question. The model is a chat endpoint, a command of the user's, or the user's
//! agent: a host's command line, run with its tools off.

mod agent;
mod codex;
mod endpoint;
mod program;
mod tool_choice;

use std::time::Duration;

pub use agent::{Agent, installed_agents};
pub use endpoint::Endpoint;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use tool_choice::ToolCall;
use toolsift_util::{limits, text};

/// The way in which a language model is reached. Creating one runs nothing and sends nothing.
pub enum LanguageModel {
    Endpoint(Box<Endpoint>),
    /// A shell command line that reads the prompt from stdin, and writes the answer to stdout.
    Command(String),
    Agent(Box<Agent>),
}

/// Why a question got no answer.
#[derive(Debug)]
pub enum ModelError {
    /// The question's size or content was at fault, so a part of the question may still be answered.
    Refused(String),
    /// This request failed. Other requests may still succeed.
    Failed(String),
    /// The model is unreachable or misconfigured, so further requests would fail too.
    Unusable(String),
}

impl std::fmt::Display for ModelError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Refused(problem) | Self::Failed(problem) | Self::Unusable(problem)) = self;
        f.write_str(problem)
    }
}

impl LanguageModel {
    /// Returns true if toolsift itself would send the questions off this machine, or spend the user's plan with a vendor.
    pub fn is_remote(&self) -> bool {
        match self {
            Self::Endpoint(endpoint) => !endpoint.is_local(),
            Self::Command(_) => false,
            Self::Agent(_) => true,
        }
    }

    /// Returns a phrase that tells the user who receives the questions.
    pub fn recipient(&self) -> String {
        match self {
            Self::Endpoint(endpoint) => endpoint.origin(),
            Self::Command(line) => {
                format!("the command `{}`, whose own tools toolsift does not turn off", text::one_line(line))
            }
            Self::Agent(agent) => agent.recipient(),
        }
    }

    /// Sends toolsift's own `instructions` and the untrusted `data`, and returns the text of the answer.
    /// Dropping the future ends the request, and every process that the request started.
    pub async fn ask(
        &self,
        instructions: &str,
        data: &Value,
        timeout: Duration,
    ) -> Result<String, ModelError> {
        let data = data_text(data);
        let prompt = format!("{instructions}\n\n{data}\n");
        match self {
            Self::Endpoint(endpoint) => endpoint.ask(instructions, &data, timeout).await,
            Self::Command(line) => {
                let command = toolsift_platform::shell_command(line);
                program::run(command, &prompt, limits::CHAT_ANSWER_BYTES, timeout).await
            }
            Self::Agent(agent) => agent.ask(&prompt, timeout).await,
        }
    }
}

/// Returns `data` as the JSON text that a model is sent. Even with its tools off, an agent attaches the file
/// that `@PATH` names in a prompt, or the skill that `$NAME` names, so both signs are written as escapes.
pub fn data_text(data: &Value) -> String {
    text::printable_json(data).replace('@', "\\u0040").replace('$', "\\u0024")
}

/// Returns what follows the reasoning that some models put before their answer.
pub(crate) fn without_reasoning(answer: &str) -> &str {
    answer.rsplit("</think>").next().unwrap_or(answer)
}

/// Parses the JSON value at the start of `text`. Also returns the text from the next character that is not
/// white space.
pub(crate) fn leading_json<T: DeserializeOwned>(text: &str) -> Option<(T, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, text[values.byte_offset()..].trim_start()))
}

fn too_large(limit: usize) -> ModelError {
    ModelError::Failed(format!("the answer is larger than the limit of {} MiB", limit >> 20))
}

fn too_slow(timeout: Duration) -> ModelError {
    ModelError::Failed(format!("no answer came in {}", humantime::format_duration(timeout)))
}
