//! `toolsift enrich`, which has a language model write phrasings (example requests) for tools that have none.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::{Args, builder::RangedU64ValueParser};
use indexmap::IndexMap;
use toolsift_core::{
    catalog::{Catalog, Tool},
    router::Router,
};
use toolsift_eval::{
    batch::{self, Batch, Pace},
    enrich,
    language_model::{LanguageModel, data_text},
};
use toolsift_util::text;

use super::{
    language_model::{self, Meter, ModelOptions, SendingOptions, until_interrupted},
    output::{confirm, exit_code, finish, say, warn_of_unlisted},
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
    #[command(flatten)]
    sending: SendingOptions,
    /// Print all that would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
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
        warn_of_unlisted(&catalog);
        let lacking = enrich::tools_without_phrasings(&catalog, &router.searcher.own_phrasings()?, is_wanted);
        if lacking.is_empty() {
            return finish("No tool lacks phrasings, so there is nothing to send.");
        }
        let batches = batch::batches(&catalog, &lacking, self.batch);
        say(announcement(&catalog, &lacking, &batches, model.as_ref()))?;
        let Some(model) = model.filter(|_| !self.dry_run) else {
            say(format!("\nWith each request:\n{}\n\nThe requests:", enrich::INSTRUCTIONS))?;
            batches.iter().try_for_each(|batch| say(data_text(&batch.data())))?;
            return Ok(ExitCode::SUCCESS);
        };
        self.sending.require_terminal_or_yes()?;
        if !self.sending.is_agreed(confirm)? {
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
        let meter = Meter::new(total, "tools")?;
        let pace = self.sending.pace(Pace::DEFAULT.jobs);
        let work = enrich::write_phrasings(router, model, batches, pace, |progress| meter.report(progress));
        let outcome = until_interrupted(work).await;
        let stored = meter.finish();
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
