//! What the commands that use a language model share: their flags, the user's consent, and the display of progress.

use std::{
    cell::Cell,
    io::{IsTerminal, stderr, stdin},
};

use anyhow::{Result, bail};
use clap::{Args, builder::RangedU64ValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use toolsift_eval::{
    batch::{Pace, Progress},
    language_model::{Agent, Endpoint, LanguageModel, installed_agents},
};
use toolsift_hosts::Host;
use toolsift_util::text;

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
    pub model: Option<String>,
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
    /// Returns true if the flags name a command or an endpoint.
    pub fn has_recipient(&self) -> bool {
        self.command.is_some() || self.url.is_some()
    }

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

#[derive(Args)]
pub struct SendingOptions {
    /// How many requests to have in flight at once [default: 4, or 1 where latency is measured]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    jobs: Option<usize>,
    /// How long one request may take
    #[arg(long, default_value_t = Pace::DEFAULT.timeout.into(), value_name = "DURATION")]
    timeout: humantime::Duration,
    /// Do not ask before sending; needed where there is no terminal
    #[arg(long, short)]
    yes: bool,
}

impl SendingOptions {
    pub fn pace(&self, default_jobs: usize) -> Pace {
        Pace { jobs: self.jobs.unwrap_or(default_jobs), timeout: self.timeout.into() }
    }

    /// Fails if the user has not agreed to sending, and cannot be asked.
    pub fn require_terminal_or_yes(&self) -> Result<()> {
        if !self.yes && !stdin().is_terminal() {
            bail_usage!("there is no terminal to ask on, so nothing was sent; add --yes to send them");
        }
        Ok(())
    }

    /// Returns false if the user, whom `confirm` asks at a terminal, does not agree to sending.
    pub fn is_agreed(&self, confirm: fn(&str) -> std::io::Result<bool>) -> Result<bool> {
        Ok(self.yes || !stdin().is_terminal() || confirm("Send them?")?)
    }
}

/// Awaits `work`, or fails at a signal to stop. The signal is caught so that an agent's temporary folder is removed.
pub async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        () = toolsift_platform::termination() => bail!("interrupted"),
    }
}

/// Shows on stderr how far a language model has come.
pub struct Meter {
    bar: ProgressBar,
    unit: &'static str,
    written: Cell<usize>,
}

impl Meter {
    pub fn new(total: usize, unit: &'static str) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}, {eta} left")?;
        let bar = ProgressBar::new(total as u64).with_style(style).with_message(unit);
        Ok(Self { bar, unit, written: Cell::new(0) })
    }

    pub fn report(&self, progress: Progress) {
        match progress {
            Progress::Written(count) => {
                self.written.update(|written| written + count);
                self.bar.inc(count as u64);
            }
            Progress::Failed([], problem) => return self.bar.suspend(|| tracing::warn!("{problem}")),
            Progress::Failed(tools, problem) => {
                self.bar
                    .suspend(|| tracing::warn!(tool = text::excerpt(&tools.join(", "), 200), "{problem}"));
                self.bar.inc(tools.len() as u64);
            }
        }
        // Without a terminal the progress bar is hidden, so a line takes its place.
        if !stderr().is_terminal() {
            eprintln!("{}/{} {}", self.bar.position(), self.bar.length().unwrap_or_default(), self.unit);
        }
    }

    /// Removes the bar, and returns how many tools or requests succeeded.
    pub fn finish(self) -> usize {
        self.bar.finish_and_clear();
        self.written.get()
    }
}
