//! Gathers the status report: the state of the servers and the embedding model, the token cost, and
//! warnings.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::Value;
use toolsift_config::{Mode, NetworkTarget, Skipped};
use toolsift_store::{AFTER_ALL_IDS, AuditFilter, AuditOutcome};

use crate::{
    approvals::ChangedTool,
    catalog::{Catalog, Server, Tool},
    meta,
    router::Router,
    search::{ModelReport, Wait},
    servers::Health,
    tokens,
};

/// The report that `toolsift status` prints.
#[derive(Serialize)]
pub struct StatusReport {
    pub servers: Vec<ServerReport>,
    pub tools: usize,
    /// The number of skills that a model may find.
    pub skills: usize,
    pub tokens: TokenCost,
    pub models: Vec<ModelReport>,
    pub warnings: Vec<String>,
    /// The tools whose changed definition the user has not accepted yet.
    pub changed: Arc<Vec<ChangedTool>>,
    /// The reason why the store cannot be used, with advice on how to recover.
    #[serde(rename = "storeError", skip_serializing_if = "Option::is_none")]
    pub store_error: Option<String>,
    /// True if the config turns the daemon on.
    #[serde(skip)]
    pub uses_daemon: bool,
}

/// One server's line in the status report.
#[derive(Serialize)]
pub struct ServerReport {
    pub name: String,
    pub state: ServerState,
    pub tools: usize,
    /// The number of prompt tokens that the definitions of all the server's tools take.
    pub tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// True if the phrasebook knows that the server keeps no state between calls.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stateless: bool,
}

#[derive(Debug, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum ServerState {
    Ready,
    Failed,
    /// The server comes from a saved catalog file, so it cannot run.
    Saved,
    Disabled,
    /// The entry is ignored, because it would start this toolsift again, or because the host itself provides
    /// the server.
    Skipped,
}

/// The number of prompt tokens that the tool list takes in each request to a model.
#[derive(Serialize)]
pub struct TokenCost {
    /// The prompt tokens if every tool were listed, as without toolsift.
    pub without: usize,
    /// The prompt tokens of the tool list that toolsift offers.
    pub with: usize,
    pub saved: usize,
}

impl TokenCost {
    /// Counts the prompt tokens of the tool list of `catalog`, with and without toolsift.
    pub fn new(router: &Router, catalog: &Catalog) -> Self {
        Self::with_tool_costs(router, catalog, tokens::of_tool)
    }

    /// Computes the token cost from `cost`, which returns the number of prompt tokens of one tool.
    pub fn with_tool_costs(router: &Router, catalog: &Catalog, cost: impl Fn(&Tool) -> usize) -> Self {
        let without = catalog.tools.iter().map(|tool| cost(tool)).sum();
        let pins = catalog.pins().into_iter().map(|tool| cost(tool));
        let with = match router.mode(catalog) {
            Mode::All => without,
            _ => meta::definitions(catalog).iter().map(tokens::of_definition).chain(pins).sum(),
        };
        Self { without, with, saved: usize::saturating_sub(without, with) }
    }
}

impl std::fmt::Display for TokenCost {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { without, with, saved } = self;
        write!(f, "Tokens in every request: {without} without toolsift, {with} with it")?;
        if with > without {
            return write!(f, ". So few tools save none.");
        }
        write!(f, " ({}% saved).", 100 * saved / without.max(&1))
    }
}

impl StatusReport {
    /// Connects to every server of the config, and reports on the servers, the model, the rules and the store.
    pub async fn gather(router: &Router) -> Self {
        let catalog = router.servers.freshly_listed(&router.local).await;
        let index = router.searcher.index();
        index.ready(Wait::ForFullIndex).await;
        router.searcher.index_for(&catalog.skills_or_none()).ready(Wait::ForFullIndex).await;
        let mut report = Self::new(router, &catalog, router.check_store().await);
        report.warnings.extend_from_slice(&router.servers.catalog().unmatched_rules);
        report.warnings.extend(
            router.servers.library().faults.iter().map(|fault| format!("a skill is left out: {fault}")),
        );
        report.models = Vec::from_iter(index.model_report());
        report
    }

    /// Reports on a router that has only some of the config's servers, and so leaves out the model and the
    /// rules that match no tool. Each server gets its whole `startTimeout`.
    pub async fn gather_servers(router: &Router) -> Self {
        let catalog = router.servers.listed_without_timeout(&router.local).await;
        Self::new(router, &catalog, Ok(()))
    }

    fn new(router: &Router, catalog: &Arc<Catalog>, store_check: Result<()>) -> Self {
        let health = router.servers.health(catalog);
        let health: HashMap<_, _> = health.iter().map(|health| (&health.server.name, health)).collect();
        let mut servers = Vec::new();
        let mut warnings = Vec::new();
        for server in &catalog.servers {
            servers.push(ServerReport::new(catalog, server, health.get(&server.name).copied()));
            warnings.extend(server.listing.faults.values().map(|fault| format!("{}: {fault}", server.name)));
        }
        for route in catalog
            .skill_routes()
            .filter(|route| catalog.settings.hold_changed_tools && route.skill.files.is_none())
        {
            let (server, uri) = (&route.server.name, route.skill.uri());
            warnings.push(format!(
                "{server}: {uri} is held back, because it has no digests that would show a change"
            ));
        }
        for (name, reason) in router.servers.skipped() {
            let is_disabled = matches!(reason, Skipped::Disabled);
            let state = if is_disabled { ServerState::Disabled } else { ServerState::Skipped };
            servers.push(ServerReport { name, state, tools: 0, tokens: 0, error: None, stateless: false });
        }
        let from_store = store_check
            .and_then(|()| Ok((blocked_hosts(router, catalog)?, router.approvals.changed_tools()?)));
        let store_error = from_store.as_ref().err().map(|error| format!("{error:#}"));
        let (blocked, changed) = from_store.unwrap_or_default();
        warnings.extend(blocked);
        let tokens = TokenCost::new(router, catalog);
        Self {
            servers,
            tools: catalog.tools.len(),
            skills: catalog.skills_or_none().tools.len(),
            tokens,
            models: Vec::new(),
            warnings,
            changed,
            store_error,
            uses_daemon: catalog.settings.daemon,
        }
    }
}

/// Returns a warning for each network host that a server's sandbox blocked in the last week and would
/// still block.
fn blocked_hosts(router: &Router, catalog: &Catalog) -> Result<IndexSet<String>> {
    const WEEK_MILLIS: i64 = 7 * 24 * 60 * 60 * 1000;
    let since = toolsift_store::now() - WEEK_MILLIS;
    let mut filter = AuditFilter { since, outcomes: vec![AuditOutcome::Blocked], ..AuditFilter::default() };
    let mut warnings = IndexSet::new();
    for entry in catalog.servers.iter().flat_map(|server| &server.entry) {
        let Some(rules) = entry.sandbox() else { continue };
        filter.server.clone_from(&entry.name);
        for row in router.history.entries(&filter, AFTER_ALL_IDS, 100)? {
            let arguments: Value = serde_json::from_str(&row.arguments).unwrap_or_default();
            let Some(target) = arguments["host"].as_str().and_then(NetworkTarget::parse) else { continue };
            if !toolsift_sandbox::is_allowed(&rules.network, &target) {
                let advice = toolsift_sandbox::advice_on_blocked(&entry.name, &target);
                warnings.insert(format!("{}: {advice}", entry.name));
            }
        }
    }
    Ok(warnings)
}

impl ServerReport {
    fn new(catalog: &Catalog, server: &Server, health: Option<&Health>) -> Self {
        const SILENT: &str = "it has not answered yet; run its command by hand to see why";
        let (state, error) = match health {
            None => (ServerState::Saved, None),
            Some(health) if health.fresh => (ServerState::Ready, None),
            Some(health) => (ServerState::Failed, Some(health.failure.clone().unwrap_or(SILENT.into()))),
        };
        let tools = catalog.tools_of(server);
        let tokens = tools.clone().map(|tool| tokens::of_tool(tool)).sum();
        let names: Vec<_> = server.listing.tools.iter().map(|tool| tool.name.as_str()).collect();
        let stateless = toolsift_index::keeps_no_state(&server.name, &names);
        Self { name: server.name.clone(), state, tools: tools.count(), tokens, error, stateless }
    }
}
