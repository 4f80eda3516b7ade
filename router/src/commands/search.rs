//! `toolsift search`, which ranks the tools for a query and prints them.

use std::{num::NonZeroUsize, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::{Value, json};
use toolsift_core::{
    catalog::Catalog,
    router::Router,
    search::{SearchRequest, SearchResults, ToolHit, Wait},
    servers::Health,
};
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_util::{limits, text};

use super::{
    output::{grid, say, say_json, table, with_progress},
    usage_error,
};

#[derive(Args)]
pub struct SearchCommand {
    /// What the tool must do; - reads one query per line from stdin
    #[arg(required = true)]
    query: Vec<String>,
    /// How many tools to show
    #[arg(long, default_value = "10", value_name = "K")]
    limit: NonZeroUsize,
    /// Print a line of JSON for each query
    #[arg(long)]
    json: bool,
    /// Show what each signal added to each score
    #[arg(long)]
    explain: bool,
}

impl SearchCommand {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let catalog = router.fully_listed().await;
        for Health { server, failure, .. } in router.servers.health(&catalog) {
            if !server.is_listed && failure.is_none() {
                tracing::warn!(server = server.name, "has not answered; its tools are missing");
            }
        }
        if self.query != ["-"] {
            self.answer(router, &catalog, &self.query.join(" ")).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut lines = LineReader::new(tokio::io::stdin(), 8 * limits::QUERY_CHARS);
        while let Some(line) = lines.next().await {
            let Line::Text(line) = line else {
                bail_usage!("a query is longer than the limit of {} characters", limits::QUERY_CHARS);
            };
            let query = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
            if !query.trim().is_empty() {
                self.answer(router, &catalog, query).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Searches for one query, and prints the results as a table or as a line of JSON.
    async fn answer(&self, router: &Router, catalog: &Arc<Catalog>, query: &str) -> Result<()> {
        if query.trim().is_empty() {
            bail_usage!("the query is empty; say what the tool must do");
        }
        let request = SearchRequest::new(query, self.limit.get(), Wait::ForFullIndex);
        let search = router.searcher.search(catalog, request);
        let found = with_progress(router, search).await.map_err(|mistake| usage_error(anyhow!(mistake)))?;
        if let Some(reason) = &found.degraded {
            tracing::warn!("ranking is degraded: {reason}");
        }
        if self.json {
            let tools: Vec<_> = found.hits.iter().map(|hit| self.hit_json(hit)).collect();
            let mut line = json!({"query": query, "confident": found.confident, "tools": tools});
            if found.is_unsure {
                line["unsure"] = true.into();
            }
            if let Some(reason) = &found.degraded {
                line["degraded"] = reason.to_string().into();
            }
            if let Some(doubt) = &found.no_match_reason {
                line["doubt"] = doubt.to_string().into();
            }
            if self.explain {
                line["fit"] = json!(found.fit.map(rounded));
            }
            return Ok(say_json(&line)?);
        }
        if self.query == ["-"] {
            say(format!("> {}", text::one_line(query)))?;
        }
        if let Some(reason) = &found.no_match_reason {
            say(reason)?;
        }
        if found.is_unsure {
            say("No sure match. The nearest tools are:")?;
        }
        if !found.confident {
            let servers: Vec<_> = catalog.servers.iter().map(|server| server.name.as_str()).collect();
            say(format!("Nothing fits well. Servers: {}", text::excerpt(&servers.join(", "), 400)))?;
        }
        Ok(say(if self.explain { signal_table(&found) } else { plain_table(&found) })?)
    }

    fn hit_json(&self, hit: &ToolHit) -> Value {
        let tool = &hit.tool;
        let mut entry = json!({"name": tool.name, "server": tool.server.name, "tool": tool.definition.name, "score": rounded(hit.score)});
        if self.explain {
            let is_named = hit.evidence.is_none() && !hit.is_marked;
            entry["explain"] = json!({"marked": hit.is_marked, "named": is_named, "signals": hit.evidence, "matched": hit.matched});
        }
        entry
    }
}

/// Rounds a score to four decimal places, for JSON output.
fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

fn plain_table(found: &SearchResults) -> String {
    let row = |hit: &ToolHit| [format!("{:.2}", hit.score), hit.tool.label(), hit.tool.summary(70)];
    table(["score", "tool", "description"], found.hits.iter().map(row))
}

/// Formats the table for `--explain`, which shows what each ranking signal added to each tool's score.
fn signal_table(found: &SearchResults) -> String {
    let row = |hit: &ToolHit| {
        let e = hit.evidence.unwrap_or_default();
        let parts = [e.meaning, e.words, e.name, e.learned, e.clause, e.product, e.deprecated];
        let numbers = [hit.score].into_iter().chain(parts).map(|x| format!("{x:.3}"));
        let matched = match hit.evidence {
            Some(_) => hit.matched.join(" "),
            None if hit.is_marked => "(marked on the page as right for this request)".into(),
            None => "(named in the query)".into(),
        };
        [hit.tool.label()].into_iter().chain(numbers).chain([matched]).collect()
    };
    let parts = ["meaning", "words", "name", "learned", "clause", "product", "deprecated"];
    let header = ["tool", "score ="].into_iter().chain(parts).chain(["matched terms"]);
    grid(header.map(str::to_owned).collect(), found.hits.iter().map(row))
}
