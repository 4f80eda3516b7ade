use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{router::Router, status::TokenCost};
use toolsift_protocol::tool::ToolId;
use toolsift_store::Usage;
use toolsift_util::text;

use super::{
    output::{say, say_json, table},
    saving,
};

const SHOWN: usize = 10;

#[derive(Args)]
pub struct Stats {
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub async fn run(self, router: &Router) -> Result<ExitCode> {
        let (catalog, usage) = (router.fully_listed().await, router.searcher.usage().await?);
        let unused = catalog.tools.iter().filter(|tool| !usage.contains_key(&tool.id()));
        let unused: Vec<_> = unused.map(|tool| tool.name.as_str()).collect();
        let ranked = |count: fn(&Usage) -> i64| {
            let mut tools: Vec<_> = usage.iter().filter(|(_, usage)| count(usage) > 0).collect();
            tools.sort_by_key(|(_, usage)| -count(usage));
            tools
        };
        let (most_used, failing, tokens) =
            (ranked(|usage| usage.calls), ranked(|usage| usage.failures), TokenCost::new(router, &catalog));
        if self.json {
            let entry = |(id, usage): &(&ToolId, &Usage)| json!({"name": id.to_string(), "calls": usage.calls, "failures": usage.failures});
            let [most_used, failing] =
                [most_used, failing].map(|tools| tools.iter().map(entry).collect::<Vec<_>>());
            say_json(
                &json!({"mostUsed": most_used, "failing": failing, "neverUsed": unused, "tokens": tokens}),
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        for (heading, tools) in [("most used", most_used), ("most failures", failing)]
            .into_iter()
            .filter(|(_, tools)| !tools.is_empty())
        {
            let row = |(id, usage): (&ToolId, &Usage)| {
                [id.to_string(), usage.calls.to_string(), usage.failures.to_string()]
            };
            let rows = tools.into_iter().take(SHOWN).map(row);
            say(table([heading, "calls", "failures"], rows) + "\n")?;
        }
        let names = text::excerpt(&unused.join(", "), 1500);
        let saving = saving::under_config(router.servers.config_path().as_deref(), &tokens);
        say(format!("Never used: {} of {} tools. {names}\n\n{saving}", unused.len(), catalog.tools.len()))?;
        Ok(ExitCode::SUCCESS)
    }
}
