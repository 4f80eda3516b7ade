//! `toolsift lint`, which reports tools that are hard to pick or costly, and helps to mark tools as read-only.

use std::{io::IsTerminal, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{
    catalog::{Catalog, Tool},
    router::Router,
    search::Wait,
};
use toolsift_eval::{lint, lint::Proposal};
use toolsift_util::text;

use super::output::{finish, prompt, say, say_json, table, with_progress};

#[derive(Args)]
pub struct LintCommand {
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
    /// Review the tools that seem only to read, and mark those that you accept as read-only
    #[arg(long, conflicts_with_all = ["json", "catalog"])]
    accept: bool,
}

impl LintCommand {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let catalog = router.fully_listed().await;
        if self.accept {
            return propose_read_only(router, &catalog);
        }
        let index = router.searcher.index();
        let snapshot = with_progress(router, index.ready(Wait::ForFullIndex)).await;
        if snapshot.complete_space().is_none() && !catalog.tools.is_empty() {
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
        let found = text::count(findings.len(), "finding");
        let tools = catalog.tools.len();
        finish(format!("{found} in {tools} tools. Overrides go in the config's \"toolsift\" object."))
    }
}

/// Lists the servers whose tools have no annotations, and asks the user which tools to mark as read-only.
fn propose_read_only(router: &Router, catalog: &Catalog) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        bail_usage!("accepting needs a person: run `toolsift lint --accept` in a terminal");
    }
    let proposals = lint::proposals(catalog);
    let Some(config) = router.servers.config_path().filter(|_| !proposals.is_empty()) else {
        return finish("There is nothing to propose.");
    };
    for proposal @ Proposal { server, readers, .. } in &proposals {
        say(format!("\n{}: {}", text::one_line(server), proposal.problem()))?;
        if readers.is_empty() {
            continue;
        }
        let row =
            |(number, tool): (usize, &Arc<Tool>)| [number.to_string(), tool.name.clone(), tool.summary(70)];
        say(table(["", "seems only to read", "description"], (1..).zip(readers).map(row)))?;
        let chosen = choose(readers)?;
        if !chosen.is_empty() {
            lint::mark_read_only(&config, &chosen)?;
        }
        say(format!("Marked {} as read-only.", text::count(chosen.len(), "tool")))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks the user which of the numbered tools to mark as read-only, until the reply is valid.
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
