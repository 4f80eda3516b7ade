use std::{io::IsTerminal, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{
    catalog::{Catalog, Tool},
    router::Router,
    search::{QueryLanguage, Wait},
};
use toolsift_eval::{lint, lint::Proposal};
use toolsift_util::text;

use super::output::{prompt, say, say_json, table, with_progress};

#[derive(Args)]
pub struct Lint {
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
    /// Review the tools that seem only to read, and mark those that you accept as read-only
    #[arg(long, conflicts_with_all = ["json", "catalog"])]
    accept: bool,
}

impl Lint {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let (catalog, index) = (router.fully_listed().await, router.searcher.index());
        if self.accept {
            if !std::io::stdin().is_terminal() {
                bail_usage!("accepting needs a person: run `toolsift lint --accept` in a terminal");
            }
            if !propose_read_only(router, &catalog)? {
                say("There is nothing to propose.")?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let snapshot =
            with_progress(router, index.ready(QueryLanguage::EnglishOrChinese, Wait::ForFullIndex)).await;
        if snapshot.main_space().is_none() && !catalog.tools.is_empty() {
            tracing::warn!("without a model, tools that are hard to tell apart cannot be found");
        }
        let findings = lint::lint(&catalog, &snapshot);
        if self.json {
            findings.iter().try_for_each(say_json)?;
            return Ok(ExitCode::SUCCESS);
        }
        for finding in &findings {
            let (subject, fix) = match &finding.server {
                Some(server) if finding.fix != json!({}) => {
                    (text::one_line(server), format!("  {}\n", text::printable_json(&finding.fix)))
                }
                Some(server) => (text::one_line(server), String::new()),
                None if finding.tools.is_empty() => ("the config".into(), format!("  {}\n", finding.fix)),
                None => (finding.tools.join(", "), format!("  {}\n", text::printable_json(&finding.fix))),
            };
            say(format!("{}: {subject}\n  {}\n{fix}", finding.kind, finding.problem))?;
        }
        let (found, tools) = (text::count(findings.len(), "finding"), catalog.tools.len());
        say(format!("{found} in {tools} tools. Overrides go in the config's \"toolsift\" object."))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Points out the servers without annotations, and asks about each. False if there are none.
fn propose_read_only(router: &Router, catalog: &Catalog) -> Result<bool> {
    let (proposals, Some(config)) = (lint::proposals(catalog), router.servers.config_path()) else {
        return Ok(false);
    };
    for proposal @ Proposal { server, readers, .. } in &proposals {
        say(format!("\n{}: {}", text::one_line(server), proposal.problem()))?;
        if readers.is_empty() {
            continue;
        }
        let rows = (1..)
            .zip(readers)
            .map(|(number, tool)| [format!("{number}"), tool.name.clone(), tool.summary(70)]);
        say(table(["", "seems only to read", "description"], rows))?;
        let chosen = choose(readers)?;
        if !chosen.is_empty() {
            lint::mark_read_only(&config, &chosen)?;
        }
        say(format!("Marked {} as read-only.", text::count(chosen.len(), "tool")))?;
    }
    Ok(!proposals.is_empty())
}

fn choose(readers: &[Arc<Tool>]) -> Result<Vec<&Arc<Tool>>> {
    while let Some(answer) = prompt("Mark them read-only? Or give the numbers of some. [y/N]")? {
        let numbers = answer.split([' ', ',', '，']).filter(|word| !word.is_empty());
        let numbered = numbers.map(|word| readers.get(word.parse::<usize>().ok()?.checked_sub(1)?));
        match (answer.to_lowercase().as_str(), numbered.collect()) {
            ("y" | "yes", _) => return Ok(readers.iter().collect()),
            ("n" | "no", _) => break,
            (_, Some(chosen)) => return Ok(chosen),
            (_, None) => {}
        }
    }
    Ok(Vec::new())
}
