use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::output::{say, say_json, success, table, with_progress};
use crate::{
    base::text,
    catalog::{Catalog, Server},
    config::Mode,
    meta,
    router::Router,
    semantic::{Model, State, Wait},
    tokens,
};

#[derive(Args)]
pub struct Status {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub struct Report {
    servers: Vec<ServerReport>,
    tools: usize,
    tokens: Tokens,
    models: Vec<ModelReport>,
    warnings: Vec<String>,
    changed: Vec<ChangeReport>,
}

#[derive(Serialize)]
struct ServerReport {
    name: String,
    state: &'static str,
    tools: usize,
    tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// What the tool list costs in each request.
#[derive(Serialize)]
pub struct Tokens {
    without: usize,
    with: usize,
    saved: usize,
}

impl Tokens {
    pub fn of(router: &Router, catalog: &Catalog) -> Self {
        let without = catalog.tools.iter().map(|tool| tokens::of_tool(tool)).sum();
        let pins = catalog.pins().into_iter().map(|tool| tokens::of_tool(tool));
        let with = match router.mode(catalog) {
            Mode::All => without,
            _ => meta::definitions(catalog).iter().map(tokens::of_definition).chain(pins).sum(),
        };
        Self { without, with, saved: usize::saturating_sub(without, with) }
    }
}

impl std::fmt::Display for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { without, with, saved } = self;
        write!(
            f,
            "Tokens in every request: {without} without toolsift, {with} with it ({}% saved).",
            100 * saved / without.max(&1)
        )
    }
}

#[derive(Serialize)]
struct ChangeReport {
    name: String,
    held: bool,
    difference: Vec<String>,
}

#[derive(Serialize)]
struct ModelReport {
    name: String,
    engine: Option<String>,
    /// Texts embedded by this run. Zero means that the store had them all.
    embedded: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Status {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let report = Report::gather(router).await?;
        if self.json {
            say_json(&report)?;
        } else {
            report.print()?;
        }
        Ok(success(report.servers.iter().all(|server| server.state != "failed")))
    }
}

impl Report {
    pub async fn gather(router: &Router) -> Result<Self> {
        let (catalog, semantic) = (router.complete(true).await, router.semantic.load_full());
        with_progress(router, semantic.ready(false, Wait::ForFullIndex)).await;
        let mut servers: Vec<_> =
            catalog.servers.iter().map(|server| ServerReport::of(&catalog, server)).collect();
        let skipped = router.skipped_servers().into_iter();
        servers.extend(skipped.map(|(name, state)| ServerReport {
            name,
            state: if matches!(state, crate::config::Skipped::Disabled) { "disabled" } else { "skipped" },
            tools: 0,
            tokens: 0,
            error: None,
        }));
        let held = catalog.settings.hold_changed_tools;
        let describe = |change: &crate::router::Changed| {
            Ok(ChangeReport { name: change.name(), held, difference: change.difference(router)? })
        };
        let changed = router.changed_tools()?.iter().map(describe).collect::<Result<_>>()?;
        let faults = catalog.servers.iter().flat_map(|server| {
            server.listing.faults.values().map(|fault| format!("{}: {fault}", server.name))
        });
        Ok(Self {
            servers,
            changed,
            tools: catalog.tools.len(),
            tokens: Tokens::of(router, &catalog),
            models: semantic.models.iter().filter_map(|model| ModelReport::of(model)).collect(),
            warnings: faults.chain(router.catalog().unmatched_rules.iter().cloned()).collect(),
        })
    }

    pub fn print(&self) -> Result<()> {
        let row = |server: &ServerReport| {
            [
                server.name.clone(),
                server.state.to_owned(),
                server.tools.to_string(),
                server.tokens.to_string(),
            ]
        };
        say(table(["server", "state", "tools", "tokens"], self.servers.iter().map(row)))?;
        say(format!("\n{}", self.tokens))?;
        for model in &self.models {
            say(match (&model.engine, &model.error) {
                (Some(engine), _) => format!(
                    "Model: {} ({engine} engine), {} texts newly embedded.",
                    model.name, model.embedded
                ),
                (None, error) => format!(
                    "Model: {} is unavailable, so words alone rank: {}",
                    model.name,
                    error.as_deref().unwrap_or_default()
                ),
            })?;
        }
        for (name, error) in
            self.servers.iter().filter_map(|server| Some((&server.name, server.error.as_ref()?)))
        {
            say(format!("\n{} failed: {error}", text::one_line(name)))?;
        }
        for ChangeReport { name, held, difference } in &self.changed {
            let consequence = if *held { "and is held back until" } else { "and is shown here until" };
            say(format!(
                "\n{name} has changed, {consequence} you run `toolsift approve`:\n  {}",
                difference.join("\n  ")
            ))?;
        }
        Ok(self
            .warnings
            .iter()
            .try_for_each(|warning| say(format!("warning: {}", text::one_line(warning))))?)
    }
}

impl ServerReport {
    fn of(catalog: &Catalog, server: &Server) -> Self {
        let error =
            server.upstream.as_ref().map(|upstream| upstream.status()).filter(|status| !status.fresh).map(
                |status| {
                    status.failing.map_or_else(
                        || "it has not answered yet; run its command by hand to see why".to_owned(),
                        |failing| failing.reason,
                    )
                },
            );
        let tools = catalog.tools_of(server);
        Self {
            name: server.name.clone(),
            state: if error.is_some() {
                "failed"
            } else if server.upstream.is_some() {
                "ready"
            } else {
                "saved"
            },
            tools: tools.clone().count(),
            tokens: tools.map(|tool| tokens::of_tool(tool)).sum(),
            error,
        }
    }
}

impl ModelReport {
    fn of(model: &Model) -> Option<Self> {
        let (engine, error) = match &*model.state.borrow() {
            State::Ready(embedder) => (embedder.id().split(' ').next().map(str::to_owned), None),
            State::Failed { reason, .. } => (None, Some(text::one_line(reason))),
            _ => return None,
        };
        Some(Self {
            name: model.name.clone(),
            engine,
            embedded: model.embedded.load(std::sync::atomic::Ordering::Relaxed),
            error,
        })
    }
}
