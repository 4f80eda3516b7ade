//! `toolsift eval`, which measures how well searches rank tools, on queries labelled with the right tool.

mod new_cases;
mod print;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use toolsift_config::Config;
use toolsift_core::{
    catalog::saved,
    router::{Router, Usage},
    search::Wait,
    tokens,
};
use toolsift_eval::{
    EvalOptions, EvalReport, SetReport, baseline::Baseline, batch::Progress, cases, choice::Chooser,
    language_model::LanguageModel, metrics,
};

use super::{
    GlobalOptions,
    language_model::{self, Meter, ModelOptions, SendingOptions, until_interrupted},
    output::{confirm_on_stderr, exit_code, say_json, warn_of_unlisted, with_progress},
    search::Kind,
    usage_error,
};

const NEW_CASES: &str = "New cases";
const LANGUAGE_MODEL: &str = "Language model, for --draft and --choose";

#[derive(Args)]
#[command(
    group = ArgGroup::new("job").required(true).args(["paths", "draft", "export"]),
    group = ArgGroup::new("writing").args(["draft", "export"]).conflicts_with_all(["json", "html", "fail_under", "baseline", "choose", "call"]),
    mut_arg("model", |arg| arg.help("The model to ask. Without --url or --command: the embedding model for data set folders")),
    after_help = "The endpoint's API key, if it needs one, goes in TOOLSIFT_ENRICH_KEY."
)]
pub struct EvalCommand {
    /// Folders with catalog.json and queries.jsonl, or files of your own cases (JSONL or CSV) to
    /// run against your config
    #[arg(value_name = "PATH")]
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
    /// List every miss and every changed case, not the first few
    #[arg(long)]
    misses: bool,
    /// Exit 1 if the mean of a metric is lower, as in ndcg@5=0.8. May be repeated
    #[arg(long, value_name = "METRIC=VALUE", value_parser = parse_threshold)]
    fail_under: Vec<(String, f64)>,
    /// Compare case by case with an earlier --json report, and exit 1 if this run is significantly worse
    #[arg(long, value_name = "REPORT.json")]
    baseline: Option<PathBuf>,
    /// Have a language model choose a tool for each case, from the best k and from all tools; it calls none
    #[arg(long, conflicts_with = "call")]
    choose: bool,
    /// Really call the labelled tool of each case that gives "arguments"
    #[arg(long)]
    call: bool,
    /// Also simulate learning from 100 uses, a fifth of them wrong
    #[arg(long)]
    learning: bool,
    /// Rank as if the built-in phrasebook did not know these servers
    #[arg(long)]
    no_phrasebook: bool,
    /// Rank tools, or the config's skills
    #[arg(long, default_value = "tool", conflicts_with_all = ["draft", "export", "choose"])]
    kind: Kind,
    /// Rank with the marks and the learned queries in your store
    #[arg(long)]
    with_learned: bool,
    /// Have a language model write labelled questions for your tools, as a CSV file to correct
    #[arg(long, value_name = "FILE", help_heading = NEW_CASES)]
    draft: Option<PathBuf>,
    /// The most tools that a draft has questions for
    #[arg(long, value_name = "N", default_value = "100", requires = "draft", help_heading = NEW_CASES)]
    max_tools: NonZeroUsize,
    /// The language of one of each tool's drafted questions
    #[arg(long, value_name = "NAME", default_value = "Chinese", requires = "draft", help_heading = NEW_CASES)]
    language: String,
    /// Write your real searches, labelled with the calls that followed them, as a CSV file to correct
    #[arg(long, value_name = "FILE", help_heading = NEW_CASES)]
    export: Option<PathBuf>,
    #[command(flatten, next_help_heading = LANGUAGE_MODEL)]
    model: ModelOptions,
    #[command(flatten, next_help_heading = LANGUAGE_MODEL)]
    sending: SendingOptions,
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
        let model = self.language_model()?;
        let Some(path) = self.draft.as_ref().or(self.export.as_ref()) else {
            return self.evaluate(options, model.as_ref()).await;
        };
        new_cases::check_path(path)?;
        let write = async |router: &Arc<Router>| {
            let catalog = router.fully_listed().await;
            warn_of_unlisted(&catalog);
            match &model {
                Some(model) => self.draft(path, model, &catalog).await,
                None => new_cases::export(path, &*options.store()?, &catalog),
            }
        };
        options.with_router(write).await
    }

    /// Returns the language model, if the flags ask for work that needs one.
    fn language_model(&self) -> Result<Option<LanguageModel>> {
        if self.choose || self.draft.is_some() {
            return self.model.language_model()?.ok_or_else(language_model::none_named).map(Some);
        }
        if self.model.has_recipient() {
            bail_usage!("--command and --url are for --draft and --choose");
        }
        Ok(None)
    }

    /// Says what `model` will be sent, and returns true if that may happen. Without a terminal, `--yes` is needed
    /// only if the requests would leave this machine.
    fn may_send(&self, model: &LanguageModel, plan: &str, what_is_sent: &str) -> Result<bool> {
        eprintln!("{plan} to {}.\n{what_is_sent}", model.recipient());
        if model.is_remote() {
            self.sending.require_terminal_or_yes()?;
        }
        self.sending.is_agreed(confirm_on_stderr)
    }

    async fn evaluate(&self, options: &GlobalOptions, model: Option<&LanguageModel>) -> Result<ExitCode> {
        let k = self.k.get();
        if k > 1000 {
            bail_usage!("--k is past the limit of 1000");
        }
        let metric_names = metrics::names(k);
        if let Some((unknown, _)) = self.fail_under.iter().find(|(name, _)| !metric_names.contains(name)) {
            bail_usage!("there is no metric {unknown}; use one of {}", metric_names.join(", "));
        }
        let baseline =
            self.baseline.as_ref().map(|path| Baseline::read(path, k)).transpose().map_err(usage_error)?;
        let mut sets = Vec::new();
        for path in &self.paths {
            let cases = if path.is_dir() { path.join("queries.jsonl") } else { path.clone() };
            if !cases.exists() && path.join("catalog.json").exists() {
                tracing::warn!("{} has no queries.jsonl, and is left out", path.display());
                continue;
            }
            let router = self.router(options, path)?;
            let set = self.measure(&router, path, &cases, model).await;
            router.shut_down().await;
            sets.push(set?);
        }
        if sets.is_empty() {
            bail_usage!("there is nothing to measure");
        }
        let mut report = EvalReport::new(k, self.describe(options), sets);
        if let Some(baseline) = baseline {
            let cases: Vec<_> = report.sets.iter().flat_map(|set| &set.cases).collect();
            report.baseline = Some(baseline.compare(&cases, k).map_err(usage_error)?);
        }
        if let Some(path) = &self.html {
            std::fs::write(path, toolsift_eval::html::page(&report))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            say_json(&report)?;
        } else {
            print::print(&report, self.misses)?;
        }
        let failures = self.failures(&report);
        for failure in &failures {
            eprintln!("error: {failure}");
        }
        Ok(exit_code(failures.is_empty()))
    }

    /// Returns the paths and the options that affect the figures. A command line or a URL may hold a key, so those
    /// are left out.
    fn describe(&self, options: &GlobalOptions) -> String {
        let path = |path: &PathBuf| path.display().to_string();
        let values = [
            ("--config", options.config.as_ref().map(path)),
            ("--catalog", options.catalog.as_ref().map(path)),
            ("--profile", options.profile.clone()),
            ("--model", self.model.model.clone()),
        ];
        let switches = [
            ("--no-phrasebook", self.no_phrasebook),
            ("--with-learned", self.with_learned),
            ("--choose", self.choose),
            ("--kind skill", self.kind == Kind::Skill),
        ];
        let mut words: Vec<_> = self.paths.iter().map(path).collect();
        words.extend(values.into_iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value?))));
        words.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned()));
        words.join(" ")
    }

    /// Creates the router for the data set folder or the file of cases at `path`. A folder brings its own tools, and
    /// takes settings only from a config that `--config` names.
    fn router(&self, options: &GlobalOptions, path: &Path) -> Result<Arc<Router>> {
        let catalog = if path.is_dir() { Some(path.join("catalog.json")) } else { options.catalog.clone() };
        let uses_config = catalog.is_none() || options.config.is_some() || options.profile.is_some();
        let mut config = if uses_config { options.config()? } else { Config::default() };
        if let Some(embedding_model) = self.model.model.as_ref().filter(|_| !self.model.has_recipient()) {
            if !path.is_dir() {
                bail_usage!(
                    "--model is for data set folders; for your own cases, set toolsift.embedding.model"
                );
            }
            Arc::make_mut(&mut config.settings).embedding.model = Some(embedding_model.clone());
        }
        let saved = catalog.map(|file| saved::read(&file)).transpose().map_err(usage_error)?;
        let usage = if self.with_learned { Usage::Learned } else { Usage::Ignored };
        let store = options.store_for(&config)?;
        Ok(Router::for_evaluation(config, saved, usage, store))
    }

    /// Measures the ranking on the cases in `cases_file`. The report is named after the last part of `path`.
    async fn measure(
        &self,
        router: &Arc<Router>,
        path: &Path,
        cases_file: &Path,
        model: Option<&LanguageModel>,
    ) -> Result<SetReport> {
        if self.no_phrasebook {
            router.searcher.index().leave_out_phrasebook();
        }
        let catalog = router.fully_listed().await;
        warn_of_unlisted(&catalog);
        let catalog = if self.kind == Kind::Skill { catalog.skills_or_none() } else { catalog };
        let cases = cases::read(cases_file, &catalog).map_err(usage_error)?;
        let absolute = std::path::absolute(path)?;
        let name = absolute.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let options =
            EvalOptions { k: self.k.get(), call: self.call, learning: self.learning, chooser: None };
        let Some(model) = model else {
            return with_progress(router, toolsift_eval::measure(name, router, &catalog, cases, options))
                .await;
        };

        let count = cases.cases.len();
        let tokens: usize = catalog.tools.iter().map(|tool| tokens::of_tool(tool)).sum();
        let plan =
            format!("toolsift makes {} requests, half of them with about {tokens} tokens each,", 2 * count);
        if !self.may_send(
            model,
            &plan,
            "It sends each query, and the tools' definitions with their credentials masked.",
        )? {
            anyhow::bail!("nothing was sent");
        }
        with_progress(router, router.searcher.index().ready(Wait::ForFullIndex)).await;
        let meter = Meter::new(2 * count, "requests")?;
        let chooser =
            Chooser { model, pace: self.sending.pace(1), on_answer: &|| meter.report(Progress::Written(1)) };
        let options = EvalOptions { chooser: Some(chooser), ..options };
        let report = until_interrupted(toolsift_eval::measure(name, router, &catalog, cases, options)).await;
        meter.finish();
        report
    }

    /// Returns a message for each reason that the report fails `--fail-under` or `--baseline`.
    fn failures(&self, report: &EvalReport) -> Vec<String> {
        let below = |(metric, least): &(String, f64)| {
            let value = report.mean.fused.metrics.get(metric).map_or(0.0, |estimate| estimate.value);
            (value < *least).then(|| format!("{metric} is {value:.4}, under {least}"))
        };
        // A case that expects an unknown tool is a failure too. Otherwise the cases of a tool that has vanished
        // would go unscored, and the evaluation would pass.
        let unscored = report.sets.iter().flat_map(|set| &set.unknown_labels);
        let unscored = unscored.filter(|_| !self.fail_under.is_empty()).cloned();
        let worse = report.baseline.iter().flat_map(|comparison| comparison.failures());
        self.fail_under.iter().filter_map(below).chain(unscored).chain(worse).collect()
    }
}
