//! Finding the tools that will be picked badly or cost much, and the override that would help.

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

/// The cosine above which searches start to swap two tools.
const ALIKE: f32 = 0.92;
const FEWEST_DESCRIPTION_TOKENS: usize = 3;
const MOST_DESCRIPTION_TOKENS: usize = 250;
const COSTLY_SCHEMA_TOKENS: usize = 400;
const COSTLIEST: usize = 10;
/// A server with a few tools that are newer than its book is not worth a finding.
const UNPHRASED_SHARE: f32 = 0.2;

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// Set if the finding is about a server as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub tools: Vec<String>,
    pub problem: String,
    /// To merge into the config's `toolsift` object.
    #[serde(rename = "override")]
    pub fix: Value,
}

pub fn lint(catalog: &Catalog, snapshot: &Snapshot) -> Vec<Finding> {
    let tools = &snapshot.catalog.tools;
    let mut findings: Vec<_> =
        snapshot.alike(ALIKE).into_iter().map(|(a, b, cosine)| alike(&tools[a], &tools[b], cosine)).collect();
    findings.extend(catalog.tools.iter().filter_map(|tool| description(tool)));
    let cost = |tool: &Tool| tokens::count(&tool.definition.schema().to_string());
    let mut costs: Vec<_> = catalog.tools.iter().map(|tool| (cost(tool), tool)).collect();
    costs.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
    findings.extend(costs.into_iter().take(COSTLIEST).filter(|(cost, _)| *cost > COSTLY_SCHEMA_TOKENS).map(|(cost, tool)| Finding {
        kind: "costly-schema",
        server: None,
        tools: vec![tool.name.clone()],
        problem: format!("Its schema takes {cost} tokens wherever it is listed. Do not pin it, and deny it if you never use it."),
        fix: json!({"deny": [tool.name]}),
    }));
    findings.extend(unphrased(catalog, snapshot));
    findings.extend(proposals(catalog).iter().map(Proposal::finding));
    findings.extend(read_only::overruled(catalog));
    findings.extend(settings(catalog));
    findings
}

/// For a config that has none of the settings that `install` turns on. One that has some has chosen.
fn settings(catalog: &Catalog) -> Option<Finding> {
    let has_config = catalog.servers.iter().any(|server| server.entry.is_some());
    (has_config && !catalog.settings.scripts && !catalog.settings.leaves_results()).then(|| Finding {
        kind: "whole-results",
        server: None,
        tools: Vec::new(),
        problem:
            "Every result reaches the prompt whole, and a call that outlasts the host's time-out is lost. \
            Leave out scripts if your host has its own."
                .into(),
        fix: Settings::suggested().into(),
    })
}

/// The servers that would gain from `enrich`.
fn unphrased(catalog: &Catalog, snapshot: &Snapshot) -> Vec<Finding> {
    let lacks = |tool: &&Arc<Tool>| {
        snapshot.catalog.position(&tool.name).is_some_and(|position| !snapshot.index.has_phrasings(position))
    };
    let finding = |all: &[Arc<Tool>]| {
        let tools: Vec<_> = all.iter().filter(lacks).map(|tool| tool.name.clone()).collect();
        let problem = format!(
            "{} of its {} tools have no phrasings, so everyday words find them less often. `toolsift enrich` has them written.",
            tools.len(),
            all.len()
        );
        let server = Some(all[0].server.name.clone());
        (tools.len() as f32 >= UNPHRASED_SHARE * all.len() as f32).then(|| Finding {
            kind: "no-phrasings",
            server,
            tools,
            problem,
            fix: json!({}),
        })
    };
    catalog.tools.chunk_by(|a, b| Arc::ptr_eq(&a.server, &b.server)).filter_map(finding).collect()
}

fn alike(a: &Tool, b: &Tool, cosine: f32) -> Finding {
    let distinguish = |tool: &Tool, other: &Tool| {
        let (summary, other) = (text::summary(tool.description(), 200), &other.definition.name);
        let description = format!("{summary} Unlike {other}, use it when …");
        json!({"description": description.trim(), "examples": ["a request that only this tool serves"]})
    };
    Finding {
        kind: "alike",
        server: None,
        tools: vec![a.name.clone(), b.name.clone()],
        problem: format!(
            "These are hard to tell apart (cosine {cosine:.2}). Say how they differ, or deny one."
        ),
        fix: json!({"tools": {&a.name: distinguish(a, b), &b.name: distinguish(b, a)}}),
    }
}

fn description(tool: &Tool) -> Option<Finding> {
    let name = toolsift_index::words(&tool.definition.name);
    let (kind, problem, better) = match tokens::count(&text::excerpt(tool.description(), 64 << 10)) {
        count if count > MOST_DESCRIPTION_TOKENS => {
            let problem = format!(
                "Its description takes {count} tokens, and search reads only the start. Keep what a call needs."
            );
            ("bloated-description", problem, text::excerpt(tool.description(), 300))
        }
        count if count < FEWEST_DESCRIPTION_TOKENS || toolsift_index::words(tool.description()) == name => {
            let problem =
                "Its description says no more than its name, so only that name finds it.".to_owned();
            let better = format!("{}: say what it does, to what, and what it returns", name.join(" "));
            ("empty-description", problem, better)
        }
        _ => return None,
    };
    Some(Finding {
        kind,
        server: None,
        tools: vec![tool.name.clone()],
        problem,
        fix: json!({"tools": {&tool.name: {"description": better}}}),
    })
}
