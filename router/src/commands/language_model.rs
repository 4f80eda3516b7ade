//! The flags with which a command names a language model.

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use toolsift_eval::language_model::{Agent, Endpoint, LanguageModel, installed_agents};
use toolsift_hosts::Host;

use super::usage_error;

#[derive(Args)]
#[group(id = "language_model")]
pub struct ModelOptions {
    /// Your agent (claude-code, codex or gemini-cli), run with its tools off; or any command line that reads the
    /// prompt from stdin and prints the answer
    #[arg(long, value_name = "CMD", conflicts_with = "url", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    command: Option<String>,
    /// An OpenAI-compatible API, such as http://localhost:11434/v1
    #[arg(long, requires = "model")]
    url: Option<String>,
    /// The model to ask, at that API or in your agent
    #[arg(long)]
    model: Option<String>,
    /// A field to add to each request to the API, such as enable_thinking=false; the value is JSON or text
    #[arg(long = "param", value_name = "NAME=VALUE", requires = "url", conflicts_with = "command", value_parser = parse_field)]
    fields: Vec<(String, Value)>,
}

fn parse_field(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

impl ModelOptions {
    /// Returns the language model that the flags name, or `None` if they name none.
    pub fn language_model(&self) -> Result<Option<LanguageModel>> {
        if let Some((url, model)) = self.url.as_ref().zip(self.model.as_ref()) {
            let key = std::env::var("TOOLSIFT_ENRICH_KEY").ok().map(|key| key.trim().to_owned());
            let key = key.filter(|key| !key.is_empty());
            let endpoint = Endpoint::new(url, model, key, self.fields.iter().cloned().collect());
            return Ok(Some(LanguageModel::Endpoint(Box::new(endpoint.map_err(usage_error)?))));
        }
        let Some(command) = &self.command else { return Ok(None) };
        if let Some(host) = Host::from_agent_name(command.trim()) {
            let agent = Agent::find(host, self.model.clone()).map_err(usage_error)?;
            return Ok(Some(LanguageModel::Agent(Box::new(agent))));
        }
        if self.model.is_some() {
            bail_usage!("--model does not apply to a command line of your own; name the model in --command");
        }
        Ok(Some(LanguageModel::Command(command.clone())))
    }
}

/// Returns the error for a command that needs a language model and was given none.
pub fn none_named() -> anyhow::Error {
    let agents = installed_agents();
    let mut choices: Vec<_> = agents.iter().map(|agent| format!("--command {}", agent.host)).collect();
    choices.extend(["--command CMD", "--url URL --model NAME"].map(str::to_owned));
    usage_error(anyhow::anyhow!("name a language model, with one of: {}", choices.join("; ")))
}
