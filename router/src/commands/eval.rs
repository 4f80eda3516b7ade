//! `toolsift eval`, which measures how well searches rank tools, on queries labelled with the right tool.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::Args;
use toolsift_config::{Purpose, Settings};
use toolsift_core::router::Router;
use toolsift_eval::{EvalOptions, EvalReport, SetReport, cases, metrics};
use toolsift_store::Store;
use toolsift_util::text;

use super::{
    GlobalOptions,
    output::{exit_code, grid, say, say_json, with_progress},
    usage_error,
};

#[derive(Args)]
pub struct EvalCommand {
    /// Folders with catalog.json and queries.jsonl, or files of your own cases (JSONL or CSV) to
    /// run against your config
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The depth for hit, nDCG and recall
    #[arg(long, default_value = "5")]
    k: NonZeroUsize,
    /// Print the whole report as JSON
    #[arg(long)]
    json: bool,
    /// Write the whole report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// List every miss, not the first few
    #[arg(long)]
    misses: bool,
    /// Exit 1 if the mean of a metric is lower, as in ndcg@5=0.8. May be repeated
    #[arg(long, value_name = "METRIC=VALUE", value_parser = parse_threshold)]
    fail_under: Vec<(String, f64)>,
    /// Really call the labelled tool of each case that gives "arguments"
    #[arg(long)]
    call: bool,
    /// Also simulate learning from 100 uses, a fifth of them wrong
    #[arg(long)]
    learning: bool,
    /// Rank as if the built-in phrasebook did not know these servers
    #[arg(long)]
    no_phrasebook: bool,
    /// The embedding model for data set folders: a Hugging Face name or a folder
    #[arg(long)]
    model: Option<String>,
}

/// Parses a value of `--fail-under` into a metric's name and the lowest mean that passes.
fn parse_threshold(text: &str) -> Result<(String, f64), &'static str> {
    const EXPECTED: &str = "expected a metric and a value from 0 to 1, as in ndcg@5=0.8";
    let (metric, value) = text.split_once('=').ok_or(EXPECTED)?;
    let value = value.trim().parse().ok().filter(|value| (0.0..=1.0).contains(value));
    Ok((metric.trim().to_lowercase(), value.ok_or(EXPECTED)?))
}

impl EvalCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let k = self.k.get();
        if k > 1000 {
            bail_usage!("--k is past the limit of 1000");
        }
        let metric_names = metrics::names(k);
        if let Some((unknown, _)) = self.fail_under.iter().find(|(name, _)| !metric_names.contains(name)) {
            bail_usage!("there is no metric {unknown}; use one of {}", metric_names.join(", "));
        }
        let mut sets = Vec::new();
        for path in &self.paths {
            let (router, cases) = if path.is_dir() {
                let cases = path.join("queries.jsonl");
                if !cases.exists() && path.join("catalog.json").exists() {
                    tracing::warn!("{} has no queries.jsonl, and is left out", path.display());
                    continue;
                }
                (self.data_set_router(path)?, cases)
            } else if self.model.is_some() {
                bail_usage!(
                    "--model is for data set folders; for your own cases, set toolsift.embedding.model"
                );
            } else {
                (options.router(Purpose::Command)?, path.clone())
            };
            let set = self.measure(&router, path, &cases).await;
            router.shut_down().await;
            sets.push(set?);
        }
        if sets.is_empty() {
            bail_usage!("there is nothing to measure");
        }
        let report = EvalReport::new(k, sets);
        if let Some(path) = &self.html {
            std::fs::write(path, toolsift_eval::html::page(&report))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            say_json(&report)?;
        } else {
            self.print(&report)?;
        }
        let failures = self.failures(&report);
        for failure in &failures {
            eprintln!("error: {failure}");
        }
        Ok(exit_code(failures.is_empty()))
    }

    /// Creates a router for the saved catalog in a data set's folder.
    fn data_set_router(&self, folder: &Path) -> Result<Arc<Router>> {
        let mut settings = Settings::default();
        settings.embedding.model = self.model.clone();
        let catalog = folder.join("catalog.json");
        Router::from_saved(&catalog, settings.into(), Store::open(None)?, Purpose::Command)
            .map_err(usage_error)
    }

    /// Measures the ranking on the cases in `cases_file`. The report is named after the last part of `path`.
    async fn measure(&self, router: &Arc<Router>, path: &Path, cases_file: &Path) -> Result<SetReport> {
        if self.no_phrasebook {
            router.searcher.index().leave_out_phrasebook();
        }
        let catalog = router.fully_listed().await;
        let cases = cases::read(cases_file, &catalog).map_err(usage_error)?;
        let absolute = std::path::absolute(path)?;
        let name = absolute.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let options = EvalOptions { k: self.k.get(), call: self.call, learning: self.learning };
        with_progress(router, toolsift_eval::measure(name, router, &catalog, cases, options)).await
    }

    /// Returns a message for each reason that the report fails `--fail-under`.
    fn failures(&self, report: &EvalReport) -> Vec<String> {
        let below = |(metric, least): &(String, f64)| {
            let value = report.mean.fused.metrics.get(metric).map_or(0.0, |estimate| estimate.value);
            (value < *least).then(|| format!("{metric} is {value:.4}, under {least}"))
        };
        // A case that expects an unknown tool is a failure too. Otherwise the cases of a tool that has vanished
        // would go unscored, and the evaluation would pass.
        let unscored = report.sets.iter().flat_map(|set| &set.unknown_labels);
        let unscored = unscored.filter(|_| !self.fail_under.is_empty()).cloned();
        self.fail_under.iter().filter_map(below).chain(unscored).collect()
    }

    fn print(&self, report: &EvalReport) -> Result<()> {
        let scores = |heading: &str, rows: &mut dyn Iterator<Item = (&str, &metrics::Quality)>| {
            let cell = |estimate: &metrics::Estimate| {
                format!("{:.3} ({:.2}-{:.2})", estimate.value, estimate.low, estimate.high)
            };
            let rows = rows.map(|(name, quality)| {
                [name.to_owned()].into_iter().chain(quality.metrics.values().map(cell)).collect()
            });
            say(grid([heading.to_owned()].into_iter().chain(metrics::names(report.k)).collect(), rows))
        };
        let shown = match report.sets.len() {
            _ if self.misses => usize::MAX,
            1 => 20,
            _ => 3,
        };
        for set in &report.sets {
            say(format!("== {}", set.name))?;
            set.facts(report.k).iter().try_for_each(|fact| say(text::one_line(fact)))?;
            say("")?;
            scores("ranking", &mut set.rankings.named().into_iter())?;
            if let Some((heading, rows)) = toolsift_eval::styles::table(&set.styles) {
                say(format!("\n{}", grid(heading, rows.into_iter())))?;
            }
            for miss in set.misses.iter().take(shown) {
                let expected = miss.expectations().collect::<Vec<_>>().join(", ");
                let query = text::excerpt(&miss.query, 160);
                let won = miss.won.as_deref().unwrap_or("nothing");
                say(format!("\nmiss: {query}\n  expected {expected}; {won} won instead"))?;
            }
            if set.misses.len() > shown {
                say(format!("\n{} more misses; --misses lists all.", set.misses.len() - shown))?;
            }
            say("")?;
        }
        if report.sets.len() > 1 {
            let sets = report.sets.iter().map(|set| (set.name.as_str(), &set.rankings.fused));
            let means = report.mean.named().map(|(_, quality)| quality);
            let means = ["mean", "mean, words only", "mean, meaning only"].into_iter().zip(means);
            scores("set", &mut sets.chain(means))?;
        }
        Ok(())
    }
}
