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
    usage,
};

#[derive(Args)]
pub struct Find {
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
    /// Use the local copy as it is
    #[arg(long, conflicts_with = "refresh")]
    offline: bool,
}

/// As in "from 3days 2h ago".
pub fn age(time: i64) -> String {
    let minutes = (toolsift_store::now() - time).max(0) as u64 / 60_000;
    let spelled = humantime::format_duration(Duration::from_secs(60 * minutes)).to_string();
    let start: Vec<_> = spelled.split(' ').take(2).collect();
    format!("from {} ago", if minutes == 0 { "under a minute".into() } else { start.join(" ") })
}

/// Awaits a `request` to the Registry. Once that is slow, it shows `bar`'s message and the time so far, also in a log.
pub async fn with_waiting_time<T>(bar: &ProgressBar, request: impl Future<Output = T>) -> T {
    const FIRST_NOTICE: Duration = Duration::from_secs(3);
    const BETWEEN_LINES: Duration = Duration::from_secs(10);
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
        pause = BETWEEN_LINES;
    }
}

impl Find {
    pub async fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        let query = self.query.join(" ");
        if query.trim().is_empty() || query.chars().count() > limits::QUERY_CHARS {
            bail_usage!("say what the server must do, in up to {} characters", limits::QUERY_CHARS);
        }
        let settings = source.config_if_any()?.settings;
        let config = Config { settings, ..Config::default() };
        let store = source.store_for(&config)?;
        let registry = Registry::new(config.settings.registry.as_ref(), store.clone()).map_err(usage)?;
        let (entries, is_current) = self.copy(&registry).await?;

        let (router, bar) = (Router::new(config, store, Purpose::Command), spinner());
        let shown = bar.clone();
        let progress = move |done, all| shown.set_message(format!("Embedding, once: {done} of {all}"));
        let documents = entries.iter().map(RegistryEntry::document).collect();
        let ranked = router.searcher.rank_documents(documents, &query, self.limit.get(), progress).await;
        bar.finish_and_clear();
        router.shut_down().await;
        let ranked = ranked?;
        ranked.degraded.iter().for_each(|reason| tracing::warn!("words alone rank: {reason}"));
        let found: Vec<_> = ranked.ranking.hits.iter().map(|hit| &entries[hit.document]).collect();
        if self.json {
            let (servers, as_of) = (
                Value::from_iter(found.into_iter().map(to_json)),
                registry.state()?.refreshed_at.map(text::timestamp),
            );
            say_json(
                &json!({"query": query, "confident": ranked.confident, "asOf": as_of, "current": is_current, "servers": servers}),
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        if !ranked.confident {
            say(format!("None of {} fits well.\n", text::count(entries.len(), "server")))?;
        }
        found.iter().try_for_each(|entry| say(describe(entry)))?;
        found
            .first()
            .filter(|_| ranked.confident)
            .map(|best| say(format!("To add one: toolsift add {}", best.name)))
            .transpose()?;
        Ok(ExitCode::SUCCESS)
    }

    /// The entries, and whether they are up to date.
    async fn copy(&self, registry: &Registry) -> Result<(Vec<RegistryEntry>, bool)> {
        let bar = spinner();
        let progress = |count| bar.set_message(format!("Fetching the Registry: {count} servers"));
        let outcome = if self.offline {
            Ok(0)
        } else {
            let mode = if self.refresh { RefreshMode::Forced } else { RefreshMode::IfStale };
            with_waiting_time(&bar, registry.refresh(mode, progress)).await
        };
        bar.finish_and_clear();
        let (entries, refreshed_at) = (registry.entries()?, registry.state()?.refreshed_at);
        let copy = refreshed_at
            .map_or(format!("the {} fetched so far", text::count(entries.len(), "server")), |time| {
                format!("the copy {}", age(time))
            });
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

/// The secrets of the way that `add` would take.
fn secrets(entry: &RegistryEntry) -> Vec<(String, bool)> {
    entry.distributions().first().map(|way| way.secrets()).unwrap_or_default()
}

pub fn describe(entry: &RegistryEntry) -> String {
    let or_none = |items: Vec<String>, separator| {
        Some(items.join(separator)).filter(|line| !line.is_empty()).unwrap_or("none".into())
    };
    let ways =
        or_none(entry.distributions().into_iter().take(4).map(|way| way.describe()).collect(), "; or ");
    let secrets = secrets(entry)
        .into_iter()
        .map(|(name, is_required)| if is_required { name } else { format!("{name} (optional)") });
    let (secrets, status) =
        (or_none(secrets.collect(), ", "), if entry.status == "deprecated" { ", deprecated" } else { "" });
    let RegistryEntry { name, version, description, .. } = entry;
    format!(
        "{name} {version}, by {}{status}\n  {description}\n  runs: {ways}\n  secrets: {secrets}\n",
        entry.publisher()
    )
}

fn to_json(entry: &RegistryEntry) -> Value {
    let runs: Value = entry
        .distributions()
        .into_iter()
        .map(|way| json!({"kind": way.kind(), "how": way.describe(), "supported": way.launch().is_ok()}))
        .collect();
    let secrets: Value = secrets(entry)
        .into_iter()
        .map(|(name, is_required)| json!({"name": name, "required": is_required}))
        .collect();
    json!({
        "name": entry.name, "publisher": entry.publisher(), "version": entry.version, "description": entry.description,
        "status": entry.status, "runs": runs, "secrets": secrets,
    })
}
