//! `toolsift find`, which searches a local copy of the MCP Registry for a server.

use std::{num::NonZeroUsize, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::Args;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use toolsift_config::{Config, Purpose};
use toolsift_core::router::Router;
use toolsift_registry::{RefreshMode, Registry, RegistryEntry};
use toolsift_util::{limits, text};

use super::{
    GlobalOptions,
    output::{say, say_json, spinner},
    usage_error,
};

#[derive(Args)]
pub struct FindCommand {
    /// What the server must do
    #[arg(required = true)]
    query: Vec<String>,
    /// How many servers to show
    #[arg(long, default_value = "10", value_name = "K")]
    limit: NonZeroUsize,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Ask the Registry for changes, however new the local copy is
    #[arg(long)]
    refresh: bool,
    /// Use the local copy of the Registry without updating it
    #[arg(long, conflicts_with = "refresh")]
    offline: bool,
}

/// Formats the age of a timestamp in its two largest units, as in "from 3days 2h ago".
pub fn age(time: i64) -> String {
    let minutes = (toolsift_store::now() - time).max(0) as u64 / 60_000;
    let spelled = humantime::format_duration(Duration::from_secs(60 * minutes)).to_string();
    let start: Vec<_> = spelled.split(' ').take(2).collect();
    format!("from {} ago", if minutes == 0 { "under a minute".into() } else { start.join(" ") })
}

/// Awaits a `request` to the MCP Registry, while `bar` shows its message and the elapsed time. Without a
/// terminal, a slow request prints the same as lines on stderr.
pub async fn with_waiting_time<T>(bar: &ProgressBar, request: impl Future<Output = T>) -> T {
    const FIRST_NOTICE: Duration = Duration::from_secs(3);
    const BETWEEN_NOTICES: Duration = Duration::from_secs(10);
    if let Ok(style) = indicatif::ProgressStyle::with_template("{spinner} {msg} ({elapsed})") {
        bar.set_style(style);
    }
    bar.set_message("Waiting for the Registry");
    let mut request = std::pin::pin!(request);
    let mut pause = FIRST_NOTICE;
    loop {
        if let Ok(outcome) = tokio::time::timeout(pause, &mut request).await {
            bar.finish_and_clear();
            return outcome;
        }
        if bar.is_hidden() {
            eprintln!("{} ({} s)", bar.message(), bar.elapsed().as_secs());
        }
        pause = BETWEEN_NOTICES;
    }
}

impl FindCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let query = self.query.join(" ");
        if query.trim().is_empty() || query.chars().count() > limits::QUERY_CHARS {
            bail_usage!("say what the server must do, in up to {} characters", limits::QUERY_CHARS);
        }
        let settings = options.config_if_any()?.settings;
        let config = Config { settings, ..Config::default() };
        let store = options.store_for(&config)?;
        let registry =
            Registry::new(config.settings.registry.as_ref(), store.clone()).map_err(usage_error)?;
        let (entries, is_current) = self.load_entries(&registry).await?;

        let router = Router::new(config, store, Purpose::Command);
        let bar = spinner();
        let shared_bar = bar.clone();
        let progress = move |done, all| shared_bar.set_message(format!("Embedding, once: {done} of {all}"));
        let documents = entries.iter().map(RegistryEntry::document).collect();
        let ranked = router.searcher.rank_documents(documents, &query, self.limit.get(), progress).await;
        bar.finish_and_clear();
        router.shut_down().await;
        let ranked = ranked?;
        if let Some(reason) = &ranked.degraded {
            tracing::warn!("words alone rank: {reason}");
        }
        let found: Vec<_> = ranked.ranking.hits.iter().map(|hit| &entries[hit.document]).collect();
        if self.json {
            let servers: Value = found.into_iter().map(to_json).collect();
            let as_of = registry.state()?.refreshed_at.map(text::timestamp);
            say_json(
                &json!({"query": query, "confident": ranked.confident, "asOf": as_of, "current": is_current, "servers": servers}),
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        if !ranked.confident {
            say(format!("None of {} fits well.\n", text::count(entries.len(), "server")))?;
        }
        found.iter().try_for_each(|entry| say(describe(entry)))?;
        if let Some(best) = found.first().filter(|_| ranked.confident) {
            say(format!("To add one: toolsift add {}", best.name))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Refreshes the local copy of the MCP Registry, unless `--offline` is set. Returns the copy's entries, and
    /// whether the copy is up to date.
    async fn load_entries(&self, registry: &Registry) -> Result<(Vec<RegistryEntry>, bool)> {
        let bar = spinner();
        let progress = |count| bar.set_message(format!("Fetching the Registry: {count} servers"));
        let outcome = if self.offline {
            Ok(0)
        } else {
            let mode = if self.refresh { RefreshMode::Forced } else { RefreshMode::IfStale };
            with_waiting_time(&bar, registry.refresh(mode, progress)).await
        };
        bar.finish_and_clear();
        let entries = registry.entries()?;
        let copy = match registry.state()?.refreshed_at {
            Some(time) => format!("the copy {}", age(time)),
            None => format!("the {} fetched so far", text::count(entries.len(), "server")),
        };
        let is_current = outcome.is_ok() && !self.offline;
        match outcome {
            Err(error) if entries.is_empty() => {
                return Err(error.context("the Registry cannot be read, and there is no local copy"));
            }
            Ok(_) if self.offline && entries.is_empty() => {
                bail_usage!("there is no local copy yet; leave out --offline")
            }
            Err(error) => eprintln!("The Registry cannot be read ({error:#}). Using {copy}."),
            Ok(_) if self.offline => eprintln!("Using {copy}."),
            Ok(0) => {}
            Ok(malformed) => eprintln!("Malformed entries that were left out: {malformed}."),
        }
        Ok((entries, is_current))
    }
}

/// Returns the name of each secret that a Registry server takes, and whether the secret is required. Only
/// the distribution that `add` would choose counts.
fn secrets(entry: &RegistryEntry) -> Vec<(String, bool)> {
    entry.distributions().first().map(|first| first.secrets()).unwrap_or_default()
}

/// Describes a Registry server for the terminal: its publisher, the ways to run it, and its secrets.
pub fn describe(entry: &RegistryEntry) -> String {
    let RegistryEntry { name, version, description, .. } = entry;
    let or_none = |list: String| if list.is_empty() { "none".into() } else { list };
    let runs: Vec<_> = entry.distributions().iter().take(4).map(|run| run.describe()).collect();
    let runs = or_none(runs.join("; or "));
    let label = |(name, is_required)| if is_required { name } else { format!("{name} (optional)") };
    let secrets: Vec<_> = secrets(entry).into_iter().map(label).collect();
    let secrets = or_none(secrets.join(", "));
    let publisher = entry.publisher();
    let status = if entry.status == "deprecated" { ", deprecated" } else { "" };
    format!(
        "{name} {version}, by {publisher}{status}\n  {description}\n  runs: {runs}\n  secrets: {secrets}\n"
    )
}

fn to_json(entry: &RegistryEntry) -> Value {
    let runs = entry
        .distributions()
        .into_iter()
        .map(|run| json!({"kind": run.kind(), "how": run.describe(), "supported": run.launch().is_ok()}));
    let runs: Value = runs.collect();
    let secret_json = |(name, is_required)| json!({"name": name, "required": is_required});
    let secrets: Value = secrets(entry).into_iter().map(secret_json).collect();
    json!({
        "name": entry.name, "publisher": entry.publisher(), "version": entry.version, "description": entry.description,
        "status": entry.status, "runs": runs, "secrets": secrets,
    })
}
