use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use toolsift_util::text::one_line;

use super::{
    GlobalOptions,
    output::{say, say_json},
};

#[derive(Args)]
pub struct List {
    /// Show only these servers
    #[arg(value_name = "SERVER", conflicts_with = "catalog")]
    servers: Vec<String>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        let router = source.router_of(&self.servers)?;
        let catalog = router.servers.view(&router.local);
        router.shut_down().await;
        let mut servers = Vec::new();
        for server in &catalog.servers {
            let tools: Vec<_> = catalog.tools_of(server).map(|tool| (tool, tool.summary(100))).collect();
            if self.json {
                let tools: Value = tools
                    .iter()
                    .map(|(tool, summary)| json!({"name": tool.name, "summary": summary}))
                    .collect();
                servers.push(json!({"name": server.name, "listed": server.is_listed, "tools": tools}));
                continue;
            }
            say(one_line(&match server.is_listed {
                true => format!("{} ({})", server.name, tools.len()),
                false => format!("{} has not been listed yet; `toolsift status` tries it", server.name),
            }))?;
            tools
                .iter()
                .try_for_each(|(tool, summary)| say(format!("  {}  {}", tool.label(), one_line(summary))))?;
        }
        if self.json {
            say_json(&json!({"servers": servers}))?;
        } else if source.config.is_none() && source.catalog.is_none() {
            super::servers::other_configs(&source.path()).lines().try_for_each(say)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
