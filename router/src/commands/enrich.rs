//! `toolsift enrich`, which has a language model write phrasings (example requests) for tools that have none.

use std::{
    io::{IsTerminal, stderr, stdin},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Result, anyhow};
use clap::{Args, builder::RangedU64ValueParser};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use toolsift_core::{
    catalog::{Catalog, Tool},
    router::Router,
};
use toolsift_eval::{
    enrich::{self, Batch, Pace, Progress},
    language_model::{LanguageModel, data_text},
};
use toolsift_util::text;

use super::{
    language_model::{self, ModelOptions},
    output::{confirm, exit_code, finish, say},
};

#[derive(Args)]
#[command(after_help = "The endpoint's API key, if it needs one, goes in TOOLSIFT_ENRICH_KEY.")]
pub struct EnrichCommand {
    /// Only these servers' tools
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    model: ModelOptions,
    /// How many tools to describe in one request
    #[arg(long, default_value_t = enrich::BATCH_TOOLS, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=100))]
    batch: usize,
    /// How many requests to have in flight at once
    #[arg(long, default_value_t = Pace::DEFAULT.jobs, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    jobs: usize,
    /// How long one request may take
    #[arg(long, default_value_t = Pace::DEFAULT.timeout.into(), value_name = "DURATION")]
    timeout: humantime::Duration,
    /// Print all that would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before sending; needed where there is no terminal
    #[arg(long, short)]
    yes: bool,
    /// Forget the phrasings that were written for these tools
    #[arg(long, conflicts_with_all = ["dry_run", "language_model"])]
    reset: bool,
}

impl EnrichCommand {
    pub async fn run(self, router: &Arc<Router>) -> Result<ExitCode> {
        let model = self.model.language_model()?;
        if model.is_none() && !self.dry_run && !self.reset {
            return Err(language_model::none_named());
        }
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
        let lacking = enrich::tools_without_phrasings(&catalog, &router.searcher.own_phrasings()?, is_wanted);
        if lacking.is_empty() {
            return finish("No tool lacks phrasings, so there is nothing to send.");
        }
        let batches = enrich::batches(&catalog, &lacking, self.batch);
        say(announcement(&catalog, &lacking, &batches, model.as_ref()))?;
        let Some(model) = model.filter(|_| !self.dry_run) else {
            say(format!("\nWith each request:\n{}\n\nThe requests:", enrich::INSTRUCTIONS))?;
            batches.iter().try_for_each(|batch| say(data_text(&batch.data())))?;
            return Ok(ExitCode::SUCCESS);
        };
        if !self.yes && !stdin().is_terminal() {
            bail_usage!("there is no terminal to ask on, so nothing was sent; add --yes to send them");
        }
        if !self.yes && !confirm("Send them?")? {
            return Ok(ExitCode::FAILURE);
        }
        self.write(router, &model, batches, lacking.len()).await
    }

    /// Has `model` write phrasings for the `total` tools in `batches`, and shows the progress.
    async fn write(
        &self,
        router: &Arc<Router>,
        model: &LanguageModel,
        batches: Vec<Batch>,
        total: usize,
    ) -> Result<ExitCode> {
        let bar = ProgressBar::new(total as u64)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} tools, {eta} left")?);
        bar.tick();
        let mut stored = 0;
        let report = |progress: Progress| {
            match progress {
                Progress::Stored(count) => {
                    stored += count;
                    bar.inc(count as u64);
                }
                Progress::Failed(tools, problem) => {
                    bar.suspend(|| tracing::warn!(tool = text::excerpt(&tools.join(", "), 200), "{problem}"));
                    bar.inc(tools.len() as u64);
                }
            }
            // Without a terminal the progress bar is hidden, so a line takes its place.
            if !stderr().is_terminal() {
                eprintln!("{}/{total} tools", bar.position());
            }
        };
        let pace = Pace { jobs: self.jobs, timeout: self.timeout.into() };
        let outcome = tokio::select! {
            outcome = enrich::write_phrasings(router, model, batches, pace, report) => outcome,
            // The signal is caught so that an agent's temporary folder is removed.
            () = toolsift_platform::termination() => Err(anyhow!("interrupted")),
        };
        bar.finish_and_clear();
        let rest = if 0 < stored && stored < total { " Run it again for the rest." } else { "" };
        say(format!("Stored phrasings for {stored} of {total} tools.{rest}"))?;
        outcome.map(|()| exit_code(stored == total))
    }
}

/// Returns the notice that tells the user what `enrich` will send, and where, before anything is sent.
fn announcement(
    catalog: &Catalog,
    lacking: &[usize],
    batches: &[Batch],
    model: Option<&LanguageModel>,
) -> String {
    let mut counts = IndexMap::<_, usize>::new();
    for &position in lacking {
        *counts.entry(&catalog.tools[position].server.name).or_default() += 1;
    }
    let servers: Vec<_> = counts.iter().map(|(server, count)| format!("{server} ({count})")).collect();
    format!(
        "{} tools lack phrasings: {}.\ntoolsift makes {} to {}.\n{}",
        lacking.len(),
        text::excerpt(&servers.join(", "), 2_000),
        text::count(batches.len(), "request"),
        model.map_or("the language model".into(), LanguageModel::recipient),
        enrich::WHAT_IS_SENT,
    )
}
