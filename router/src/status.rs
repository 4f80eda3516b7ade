//! How the servers, the models and the rules stand, for any front to show.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use serde::Serialize;

use crate::{
    approvals::ChangedTool,
    catalog::{Catalog, Server, Tool},
    config::{Mode, Skipped},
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
    pub async fn gather(router: &Router, only_some: bool) -> Result<Self> {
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
        Ok(Self {
            servers: servers.chain(skipped).collect(),
            tools: catalog.tools.len(),
            tokens: Tokens::of(router, &catalog),
            models: if only_some { Vec::new() } else { index.models() },
            warnings: faults
                .chain(router.servers.catalog().unmatched_rules.iter().filter(|_| !only_some).cloned())
                .collect(),
            changed: router.approvals.changed_tools()?,
        })
    }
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
