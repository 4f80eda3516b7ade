//! `toolsift list`, which prints the stored servers and tools without starting any server.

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
pub struct ListCommand {
    /// Show only these servers
    #[arg(value_name = "SERVER", conflicts_with = "catalog")]
    servers: Vec<String>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl ListCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let router = options.router_for_servers(&self.servers)?;
        let catalog = router.servers.view(&router.local);
        router.shut_down().await;
        let mut servers = Vec::new();
        for server in &catalog.servers {
            let tools: Vec<_> = catalog.tools_of(server).collect();
            if self.json {
                let tools = tools.iter().map(|tool| json!({"name": tool.name, "summary": tool.summary(100)}));
                let tools: Value = tools.collect();
                servers.push(json!({"name": server.name, "listed": server.is_listed, "tools": tools}));
                continue;
            }
            say(one_line(&match server.is_listed {
                true => format!("{} ({})", server.name, tools.len()),
                false => format!("{} has not been listed yet; `toolsift status` tries it", server.name),
            }))?;
            for tool in tools {
                say(format!("  {}  {}", tool.label(), one_line(&tool.summary(100))))?;
            }
        }
        if self.json {
            say_json(&json!({"servers": servers}))?;
        } else if options.config.is_none() && options.catalog.is_none() {
            super::servers::other_configs_hint(&options.config_path()).lines().try_for_each(say)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
