//! `toolsift enrich`, which has a language model write phrasings (example requests) for tools that have none.

use std::{
    io::{IsTerminal, stderr, stdin},
    process::ExitCode,
};

use anyhow::{Result, bail};
use clap::Args;
use futures::StreamExt;
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use toolsift_core::{
    catalog::{Catalog, Tool},
    router::Router,
};
use toolsift_eval::enrich::{self, Chat, ChatError};
use toolsift_util::text;

use super::{
    output::{confirm, exit_code, finish, say},
    usage_error,
};

/// The number of tools that may fail, with no success, before `enrich` blames the model or endpoint and stops.
const GIVE_UP_AFTER: usize = 8;

#[derive(Args)]
#[command(after_help = "The endpoint's API key, if it needs one, goes in TOOLSIFT_ENRICH_KEY.")]
pub struct EnrichCommand {
    /// Only these servers' tools
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// An OpenAI-compatible API, such as http://localhost:11434/v1
    #[arg(long, required_unless_present_any = ["dry_run", "reset"])]
    url: Option<String>,
    /// The chat model to ask at that API
    #[arg(long, required_unless_present_any = ["dry_run", "reset"])]
    model: Option<String>,
    /// How many tools to ask about at once
    #[arg(long, default_value = "4", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: u8,
    /// Print all that would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before sending
    #[arg(long, short)]
    yes: bool,
    /// Forget the phrasings that were written for these tools
    #[arg(long, conflicts_with_all = ["dry_run", "url", "model"])]
    reset: bool,
}

impl EnrichCommand {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let key = std::env::var("TOOLSIFT_ENRICH_KEY").ok().map(|key| key.trim().to_owned());
        let endpoint = self.url.as_ref().zip(self.model.as_ref());
        let chat = endpoint.map(|(url, model)| Chat::new(url, model, key.filter(|key| !key.is_empty())));
        let chat = chat.transpose().map_err(usage_error)?;
        let catalog = router.fully_listed().await;
        if let Some(name) = self.servers.iter().find(|name| catalog.server(name).is_none()) {
            let hint = text::did_you_mean(name, catalog.servers.iter().map(|server| server.name.as_str()));
            bail_usage!("there is no server \"{name}\"{hint}");
        }
        let is_wanted = |tool: &Tool| self.servers.is_empty() || self.servers.contains(&tool.server.name);
        if self.reset {
            let wanted = catalog.tools.iter().filter(|tool| is_wanted(tool));
            let keys: Vec<_> = wanted.map(|tool| catalog.phrasings_key(tool)).collect();
            let count = router.searcher.forget_phrasings(&keys)?;
            return finish(format!("Forgot the phrasings of {count} tools."));
        }
        for server in catalog.servers.iter().filter(|server| !server.is_listed) {
            tracing::warn!(server = server.name, "has not listed its tools, and is left out");
        }
        let mut lacking =
            enrich::tools_without_phrasings(&catalog, &router.searcher.own_phrasings()?, is_wanted);
        if lacking.is_empty() {
            return finish("No tool lacks phrasings, so there is nothing to send.");
        }
        say(announcement(&catalog, &lacking, chat.as_ref()))?;
        let Some(chat) = chat.filter(|_| !self.dry_run) else {
            say(format!("\nWith each tool:\n{}\n\nThe tools:", enrich::INSTRUCTIONS))?;
            lacking.iter().try_for_each(|&position| say(enrich::tool_prompt(&catalog, position)))?;
            return Ok(ExitCode::SUCCESS);
        };
        if !self.yes && stdin().is_terminal() && !confirm("Send them?")? {
            return Ok(ExitCode::FAILURE);
        }
        // In a fixed order, a few tools that always fail could stop every attempt before the other tools' turn.
        if lacking.len() > GIVE_UP_AFTER {
            fastrand::shuffle(&mut lacking);
        }
        self.write(router, &catalog, &chat, &lacking).await
    }

    /// Asks the model for phrasings of the tools at the catalog positions `lacking`. Each answer is stored as
    /// it arrives, so an interrupted command loses nothing.
    async fn write(
        &self,
        router: &Router,
        catalog: &Catalog,
        chat: &Chat,
        lacking: &[usize],
    ) -> Result<ExitCode> {
        let write_for = async |&position: &usize| {
            let answer = chat.ask(enrich::INSTRUCTIONS, &enrich::tool_prompt(catalog, position)).await;
            let parse = |answer: String| {
                enrich::read_answer(&answer).ok_or_else(|| {
                    let excerpt = text::excerpt(&answer, 100);
                    ChatError::Tool(format!("the answer has no list of requests: {excerpt}"))
                })
            };
            (&catalog.tools[position], answer.and_then(parse))
        };
        let mut answers = futures::stream::iter(lacking).map(write_for).buffer_unordered(self.jobs.into());
        let total = lacking.len();
        let bar = ProgressBar::new(total as u64)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} tools, {eta} left")?);
        let (mut done, mut failed) = (0, 0);
        let mut fatal = None;
        while let Some((tool, outcome)) = answers.next().await {
            match outcome {
                Ok(phrasings) => {
                    router.searcher.save_phrasings(&catalog.phrasings_key(tool), &phrasings)?;
                    done += 1;
                }
                Err(ChatError::Tool(problem)) => {
                    bar.suspend(|| tracing::warn!(tool = tool.name, "{problem}"));
                    failed += 1;
                }
                Err(ChatError::Endpoint(problem)) => fatal = Some(problem),
            }
            if done == 0 && failed == GIVE_UP_AFTER && failed < total {
                fatal = Some(format!("the first {failed} tools all failed; try another model"));
            }
            if fatal.is_some() {
                break;
            }
            bar.inc(1);
            // Without a terminal the progress bar is hidden, so a line is printed after each tenth of the tools.
            if !stderr().is_terminal() && (done + failed) % total.div_ceil(10) == 0 {
                eprintln!("{}/{total} tools", done + failed);
            }
        }
        bar.finish_and_clear();
        let rest = if done < total { " Run it again for the rest." } else { "" };
        say(format!("Stored phrasings for {done} of {total} tools.{rest}"))?;
        match fatal {
            Some(problem) => bail!(problem),
            None => Ok(exit_code(done == total)),
        }
    }
}

/// Returns the notice that tells the user what `enrich` will send, and where, before anything is sent.
fn announcement(catalog: &Catalog, lacking: &[usize], chat: Option<&Chat>) -> String {
    let mut counts = IndexMap::<_, usize>::new();
    for &position in lacking {
        *counts.entry(&catalog.tools[position].server.name).or_default() += 1;
    }
    let servers: Vec<_> = counts.iter().map(|(server, count)| format!("{server} ({count})")).collect();
    format!(
        "{} tools lack phrasings: {}.\nOne request for each goes to {}, with its server's name, its name, description and \
         parameters, and its neighbours' names. Credentials in them are masked. No query, call or result is sent.",
        lacking.len(),
        text::excerpt(&servers.join(", "), 2_000),
        chat.map_or("the endpoint".into(), Chat::origin),
    )
}
