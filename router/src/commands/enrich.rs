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
use toolsift_eval::{
    enrich,
    enrich::{Chat, ChatError},
};
use toolsift_util::text;

use super::{
    output::{ask, say, success},
    usage,
};

/// After this many failures with no success, the fault is the model's or the endpoint's.
const GIVE_UP_AFTER: usize = 8;

#[derive(Args)]
#[command(after_help = "The endpoint's API key, if it needs one, goes in TOOLSIFT_ENRICH_KEY.")]
pub struct Enrich {
    /// Only these servers' tools
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// An OpenAI-compatible API, such as http://localhost:11434/v1
    #[arg(long, required_unless_present_any = ["dry_run", "reset"])]
    url: Option<String>,
    /// The chat model to ask there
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
    /// Forget what was written for these tools
    #[arg(long, conflicts_with_all = ["dry_run", "url", "model"])]
    reset: bool,
}

impl Enrich {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let key = std::env::var("TOOLSIFT_ENRICH_KEY").ok().map(|key| key.trim().to_owned());
        let endpoint = self.url.as_ref().zip(self.model.as_ref());
        let chat = endpoint.map(|(url, model)| Chat::new(url, model, key.filter(|key| !key.is_empty())));
        let (chat, catalog) = (chat.transpose().map_err(usage)?, router.fully_listed().await);
        if let Some(name) = self.servers.iter().find(|name| catalog.server(name).is_none()) {
            let hint = text::did_you_mean(name, catalog.servers.iter().map(|server| server.name.as_str()));
            bail_usage!("there is no server \"{name}\"{hint}");
        }
        let is_wanted = |tool: &Tool| self.servers.is_empty() || self.servers.contains(&tool.server.name);
        if self.reset {
            let wanted = catalog.tools.iter().filter(|tool| is_wanted(tool));
            let keys: Vec<_> = wanted.map(|tool| catalog.phrasings_key(tool)).collect();
            say(format!("Forgot the phrasings of {} tools.", router.searcher.forget_phrasings(&keys)?))?;
            return Ok(ExitCode::SUCCESS);
        }
        for server in catalog.servers.iter().filter(|server| !server.is_listed) {
            tracing::warn!(server = server.name, "has not listed its tools, and is left out");
        }
        let mut lacking =
            enrich::tools_without_phrasings(&catalog, &router.searcher.own_phrasings()?, is_wanted);
        if lacking.is_empty() {
            say("No tool lacks phrasings, so there is nothing to send.")?;
            return Ok(ExitCode::SUCCESS);
        }
        say(announcement(&catalog, &lacking, chat.as_ref()))?;
        let Some(chat) = chat.filter(|_| !self.dry_run) else {
            say(format!("\nWith each tool:\n{}\n\nThe tools:", enrich::INSTRUCTIONS))?;
            lacking.iter().try_for_each(|&position| say(enrich::tool_prompt(&catalog, position)))?;
            return Ok(ExitCode::SUCCESS);
        };
        if !self.yes && stdin().is_terminal() && !ask("Send them?")? {
            return Ok(ExitCode::FAILURE);
        }
        // In a fixed order, a few tools that always fail could end every run before it reached the others.
        if lacking.len() > GIVE_UP_AFTER {
            fastrand::shuffle(&mut lacking);
        }
        self.write(router, &catalog, &chat, &lacking).await
    }

    /// Each tool is stored as it comes, so a run that is cut short loses nothing.
    async fn write(
        &self,
        router: &Router,
        catalog: &Catalog,
        chat: &Chat,
        lacking: &[usize],
    ) -> Result<ExitCode> {
        let write_for = async |&position: &usize| {
            let answer = chat.ask(enrich::INSTRUCTIONS, &enrich::tool_prompt(catalog, position)).await;
            let read = |answer: String| {
                let unusable =
                    || format!("the answer has no list of requests: {}", text::excerpt(&answer, 100));
                enrich::read_answer(&answer).ok_or_else(|| ChatError::Tool(unusable()))
            };
            (&catalog.tools[position], answer.and_then(read))
        };
        let mut answers = futures::stream::iter(lacking).map(write_for).buffer_unordered(self.jobs.into());
        let total = lacking.len();
        let bar = ProgressBar::new(total as u64)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} tools, {eta} left")?);
        let (mut done, mut failed, mut fatal) = (0, 0, None);
        while let Some((tool, outcome)) = answers.next().await {
            match outcome {
                Ok(uses) => {
                    router.searcher.save_phrasings(&catalog.phrasings_key(tool), &uses)?;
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
            // A log gets a line for each tenth.
            if !stderr().is_terminal() && (done + failed) % total.div_ceil(10) == 0 {
                eprintln!("{}/{total} tools", done + failed);
            }
        }
        bar.finish_and_clear();
        let rest = if done < total { " Run it again for the rest." } else { "" };
        say(format!("Stored phrasings for {done} of {total} tools.{rest}"))?;
        match fatal {
            Some(problem) => bail!(problem),
            None => Ok(success(done == total)),
        }
    }
}

fn announcement(catalog: &Catalog, lacking: &[usize], chat: Option<&Chat>) -> String {
    let mut counts = IndexMap::<_, usize>::new();
    lacking
        .iter()
        .for_each(|&position| *counts.entry(&catalog.tools[position].server.name).or_default() += 1);
    let servers: Vec<_> = counts.iter().map(|(server, count)| format!("{server} ({count})")).collect();
    format!(
        "{} tools lack phrasings: {}.\nOne request for each goes to {}, with its server's name, its name, description and \
         parameters, and its neighbours' names. Credentials in them are masked. No query, call or result is sent.",
        lacking.len(),
        text::excerpt(&servers.join(", "), 2_000),
        chat.map_or("the endpoint".into(), Chat::origin),
    )
}
