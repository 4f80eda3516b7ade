//! Finds the tools that will rank badly or cost many tokens, and suggests a config override for each problem.

mod read_only;

use std::sync::Arc;

pub use read_only::{Proposal, mark_read_only, proposals};
use serde::Serialize;
use serde_json::{Value, json};
use toolsift_config::Settings;
use toolsift_core::{
    catalog::{Catalog, Tool},
    search::Snapshot,
    tokens,
};
use toolsift_util::text;

/// The cosine similarity of two tools' embeddings above which searches start to confuse the two tools.
const ALIKE: f32 = 0.92;
const MIN_DESCRIPTION_TOKENS: usize = 3;
const MAX_DESCRIPTION_TOKENS: usize = 250;
/// The number of tokens above which a tool's schema is reported as costly.
const COSTLY_SCHEMA_TOKENS: usize = 400;
/// The most costly schemas that are reported.
const MAX_COSTLY_FINDINGS: usize = 10;
/// The share of a server's tools that must lack phrasings before the server is reported. A few tools that are
/// newer than the phrasebook are not worth a finding.
const UNPHRASED_SHARE: f32 = 0.2;

/// One problem that `toolsift lint` reports.
#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// The server's name, if the finding is about a whole server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub tools: Vec<String>,
    pub problem: String,
    /// The suggested override, which the user merges into the config's `toolsift` object.
    #[serde(rename = "override")]
    pub fix: Value,
}

impl Finding {
    fn new(kind: &'static str, tools: Vec<String>, problem: impl Into<String>, fix: Value) -> Self {
        Self { kind, server: None, tools, problem: problem.into(), fix }
    }
}

/// Runs every check on the catalog. `snapshot` is the search index, which supplies embeddings and phrasings.
pub fn lint(catalog: &Catalog, snapshot: &Snapshot) -> Vec<Finding> {
    let tools = &snapshot.catalog.tools;
    let mut findings: Vec<_> = snapshot
        .similar_pairs(ALIKE)
        .into_iter()
        .map(|(a, b, cosine)| alike(&tools[a], &tools[b], cosine))
        .collect();
    findings.extend(catalog.tools.iter().filter_map(|tool| description(tool)));
    findings.extend(costly_schemas(catalog));
    let by_server = catalog.tools.chunk_by(|a, b| Arc::ptr_eq(&a.server, &b.server));
    findings.extend(by_server.filter_map(|tools| missing_phrasings(tools, snapshot)));
    findings.extend(proposals(catalog).iter().map(Proposal::finding));
    findings.extend(read_only::overruled(catalog));
    findings.extend(missing_settings(catalog));
    findings
}

fn costly_schemas(catalog: &Catalog) -> impl Iterator<Item = Finding> {
    let cost = |tool: &Tool| tokens::count(&tool.definition.schema().to_string());
    let mut costs: Vec<_> = catalog.tools.iter().map(|tool| (cost(tool), tool)).collect();
    costs.retain(|(cost, _)| *cost > COSTLY_SCHEMA_TOKENS);
    costs.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
    costs.into_iter().take(MAX_COSTLY_FINDINGS).map(|(cost, tool)| {
        let advice = "Do not pin it, and deny it if you never use it.";
        let problem = format!("Its schema takes {cost} tokens wherever it is listed. {advice}");
        Finding::new("costly-schema", vec![tool.name.clone()], problem, json!({"deny": [tool.name]}))
    })
}

/// Reports a config that has none of the settings that `toolsift install` turns on. If the config has some of
/// those settings, the user is assumed to have left out the others on purpose.
fn missing_settings(catalog: &Catalog) -> Option<Finding> {
    let has_config = catalog.servers.iter().any(|server| server.entry.is_some());
    let problem = "Every result reaches the prompt whole, and a call that outlasts the host's time-out is lost. \
        Leave out scripts if your host has its own.";
    (has_config && !catalog.settings.scripts && !catalog.settings.needs_read_result())
        .then(|| Finding::new("whole-results", Vec::new(), problem, Settings::suggested().into()))
}

/// Reports a server if enough of its tools lack phrasings for `toolsift enrich` to help. `all` is the
/// server's tools.
fn missing_phrasings(all: &[Arc<Tool>], snapshot: &Snapshot) -> Option<Finding> {
    let lacks = |tool: &&Arc<Tool>| {
        snapshot.catalog.position(&tool.name).is_some_and(|position| !snapshot.index.has_phrasings(position))
    };
    let tools: Vec<_> = all.iter().filter(lacks).map(|tool| tool.name.clone()).collect();
    let effect = "so everyday words find them less often. `toolsift enrich` has them written.";
    let problem = format!("{} of its {} tools have no phrasings, {effect}", tools.len(), all.len());
    let server = Some(all[0].server.name.clone());
    (tools.len() as f32 >= UNPHRASED_SHARE * all.len() as f32)
        .then(|| Finding { server, ..Finding::new("no-phrasings", tools, problem, json!({})) })
}

/// Reports two tools whose embeddings are so similar that searches confuse them.
fn alike(a: &Tool, b: &Tool, cosine: f32) -> Finding {
    let distinguish = |tool: &Tool, other: &Tool| {
        let summary = text::first_sentence(tool.description(), 200);
        let description = format!("{summary} Unlike {}, use it when …", other.definition.name);
        json!({"description": description.trim(), "examples": ["a request that only this tool serves"]})
    };
    let problem =
        format!("These are hard to tell apart (cosine {cosine:.2}). Say how they differ, or deny one.");
    let fix = json!({"tools": {&a.name: distinguish(a, b), &b.name: distinguish(b, a)}});
    Finding::new("alike", vec![a.name.clone(), b.name.clone()], problem, fix)
}

/// Reports a tool whose description is too long, or says no more than the tool's name.
fn description(tool: &Tool) -> Option<Finding> {
    let name = toolsift_index::words(&tool.definition.name);
    let (kind, problem, better) = match tokens::count(&text::excerpt(tool.description(), 64 << 10)) {
        count if count > MAX_DESCRIPTION_TOKENS => {
            let problem = format!(
                "Its description takes {count} tokens, and search reads only the start. Keep what a call needs."
            );
            ("bloated-description", problem, text::excerpt(tool.description(), 300))
        }
        count if count < MIN_DESCRIPTION_TOKENS || toolsift_index::words(tool.description()) == name => {
            let problem =
                "Its description says no more than its name, so only that name finds it.".to_owned();
            let better = format!("{}: say what it does, to what, and what it returns", name.join(" "));
            ("empty-description", problem, better)
        }
        _ => return None,
    };
    let fix = json!({"tools": {&tool.name: {"description": better}}});
    Some(Finding::new(kind, vec![tool.name.clone()], problem, fix))
}
