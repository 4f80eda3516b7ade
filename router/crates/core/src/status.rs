//! How the servers, the models and the rules stand, for any front to show.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::Value;
use toolsift_config::{Mode, Skipped, Target};
use toolsift_store::{AuditEntry, AuditFilter, Outcome};

use crate::{
    approvals::ChangedTool,
    catalog::{Catalog, Server, Tool},
    meta,
    router::Router,
    search::{ModelReport, Wait},
    servers::Health,
    tokens,
};

#[derive(Serialize)]
pub struct Report {
    pub servers: Vec<ServerReport>,
    pub tools: usize,
    pub tokens: Tokens,
    pub models: Vec<ModelReport>,
    pub warnings: Vec<String>,
    pub changed: Arc<Vec<ChangedTool>>,
    /// Why the store cannot be used, and how to recover.
    #[serde(rename = "storeError", skip_serializing_if = "Option::is_none")]
    pub store_error: Option<String>,
}

#[derive(Serialize)]
pub struct ServerReport {
    pub name: String,
    pub state: ServerState,
    pub tools: usize,
    pub tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum ServerState {
    Ready,
    Failed,
    Saved,
    Disabled,
    Skipped,
}

/// What the tool list costs in each request.
#[derive(Serialize)]
pub struct Tokens {
    pub without: usize,
    pub with: usize,
    pub saved: usize,
}

impl Tokens {
    pub fn of(router: &Router, catalog: &Catalog) -> Self {
        Self::given(router, catalog, tokens::of_tool)
    }

    /// `cost` gives the tokens of one tool.
    pub fn given(router: &Router, catalog: &Catalog, cost: impl Fn(&Tool) -> usize) -> Self {
        let without = catalog.tools.iter().map(|tool| cost(tool)).sum();
        let pins = catalog.pins().into_iter().map(|tool| cost(tool));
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
        if with > without {
            return write!(
                f,
                "Tokens in every request: {without} without toolsift, {with} with it. So few tools save none."
            );
        }
        let share = 100 * saved / without.max(&1);
        write!(f, "Tokens in every request: {without} without toolsift, {with} with it ({share}% saved).")
    }
}

impl Report {
    /// Connects to every server. If the router has `only_some` of the config's, the models and rules are left out.
    pub async fn gather(router: &Router, only_some: bool) -> Self {
        let catalog = match only_some {
            true => router.servers.patiently_listed(&router.local).await,
            false => router.fully_listed(true).await,
        };
        let index = router.searcher.index();
        if !only_some {
            index.ready(false, Wait::ForFullIndex).await;
        }
        let health = router.servers.health(&catalog);
        let health: HashMap<_, _> = health.iter().map(|health| (&health.server.name, health)).collect();
        let skipped = router.servers.skipped().into_iter().map(|(name, why)| {
            let state =
                if matches!(why, Skipped::Disabled) { ServerState::Disabled } else { ServerState::Skipped };
            ServerReport { name, state, tools: 0, tokens: 0, error: None }
        });
        let servers = catalog.servers.iter();
        let servers =
            servers.map(|server| ServerReport::of(&catalog, server, health.get(&server.name).copied()));
        let faults = catalog.servers.iter().flat_map(|server| {
            server.listing.faults.values().map(|fault| format!("{}: {fault}", server.name))
        });
        let checked = if only_some { Ok(()) } else { router.check_store().await };
        let from_store =
            checked.and_then(|()| Ok((blocked_hosts(router, &catalog)?, router.approvals.changed_tools()?)));
        let store_error = from_store.as_ref().err().map(|error| format!("{error:#}"));
        let (blocked, changed) = from_store.unwrap_or_default();
        Self {
            servers: servers.chain(skipped).collect(),
            tools: catalog.tools.len(),
            tokens: Tokens::of(router, &catalog),
            models: if only_some { Vec::new() } else { index.models() },
            warnings: faults
                .chain(blocked)
                .chain(router.servers.catalog().unmatched_rules.iter().filter(|_| !only_some).cloned())
                .collect(),
            changed,
            store_error,
        }
    }
}

/// Those of the last week that the rules would still block.
fn blocked_hosts(router: &Router, catalog: &Catalog) -> Result<IndexSet<String>> {
    const WEEK: i64 = 7 * 24 * 60 * 60 * 1000;
    let mut warnings = IndexSet::new();
    for entry in catalog.servers.iter().flat_map(|server| &server.entry) {
        let Some(rules) = entry.sandbox() else { continue };
        let (since, server, outcomes) =
            (toolsift_store::now() - WEEK, entry.name.clone(), vec![Outcome::Blocked]);
        let rows = router.history.entries(
            &AuditFilter { since, server, outcomes, ..AuditFilter::default() },
            "g",
            100,
        )?;
        let target = |row: &AuditEntry| {
            Target::parse(serde_json::from_str::<Value>(&row.arguments).ok()?["host"].as_str()?)
        };
        let still = rows
            .iter()
            .filter_map(target)
            .filter(|target| !toolsift_sandbox::is_allowed(&rules.network, target));
        warnings.extend(
            still.map(|target| format!("{}: {}", entry.name, toolsift_sandbox::advice(&entry.name, &target))),
        );
    }
    Ok(warnings)
}

impl ServerReport {
    fn of(catalog: &Catalog, server: &Server, health: Option<&Health>) -> Self {
        const SILENT: &str = "it has not answered yet; run its command by hand to see why";
        let (state, error) = match health {
            None => (ServerState::Saved, None),
            Some(health) if health.fresh => (ServerState::Ready, None),
            Some(health) => (ServerState::Failed, Some(health.failure.clone().unwrap_or(SILENT.into()))),
        };
        let tools = catalog.tools_of(server);
        let tokens = tools.clone().map(|tool| tokens::of_tool(tool)).sum();
        Self { name: server.name.clone(), state, tools: tools.count(), tokens, error }
    }
}
