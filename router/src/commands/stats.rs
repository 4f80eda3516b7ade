//! `toolsift stats`, which shows how often tools are used and fail, and the prompt tokens that toolsift saves.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{router::Router, status::TokenCost};
use toolsift_protocol::tool::ToolId;
use toolsift_store::Usage;
use toolsift_util::text;

use super::{
    output::{finish, say, say_json, table},
    saving,
};

/// The most tools that each table of `toolsift stats` shows.
const MAX_ROWS: usize = 10;

#[derive(Args)]
pub struct StatsCommand {
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

impl StatsCommand {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let catalog = router.fully_listed().await;
        let usage = router.searcher.usage().await?;
        let unused = catalog.tools.iter().filter(|tool| !usage.contains_key(&tool.id()));
        let unused: Vec<_> = unused.map(|tool| tool.name.as_str()).collect();
        let ranked = |count: fn(&Usage) -> i64| {
            let mut tools: Vec<_> = usage.iter().filter(|(_, usage)| count(usage) > 0).collect();
            tools.sort_by_key(|(_, usage)| -count(usage));
            tools
        };
        let most_used = ranked(|usage| usage.calls);
        let failing = ranked(|usage| usage.failures);
        let tokens = TokenCost::new(router, &catalog);
        if self.json {
            let entry = |(id, usage): &(&ToolId, &Usage)| json!({"name": id.to_string(), "calls": usage.calls, "failures": usage.failures});
            let most_used: Vec<_> = most_used.iter().map(entry).collect();
            let failing: Vec<_> = failing.iter().map(entry).collect();
            say_json(
                &json!({"mostUsed": most_used, "failing": failing, "neverUsed": unused, "tokens": tokens}),
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        let tables = [("most used", most_used), ("most failures", failing)];
        for (heading, tools) in tables.into_iter().filter(|(_, tools)| !tools.is_empty()) {
            let row = |(id, usage): (&ToolId, &Usage)| {
                [id.to_string(), usage.calls.to_string(), usage.failures.to_string()]
            };
            let rows = tools.into_iter().take(MAX_ROWS).map(row);
            say(table([heading, "calls", "failures"], rows) + "\n")?;
        }
        let names = text::excerpt(&unused.join(", "), 1500);
        let saving = saving::under_config(router.servers.config_path().as_deref(), &tokens);
        finish(format!("Never used: {} of {} tools. {names}\n\n{saving}", unused.len(), catalog.tools.len()))
    }
}
