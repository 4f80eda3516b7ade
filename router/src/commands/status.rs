//! `toolsift status`, which connects to the servers and reports what is wrong.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{
    approvals::ChangedTool,
    search::ModelReport,
    status::{ServerReport, ServerState, StatusReport},
};
use toolsift_util::text;

use super::{
    GlobalOptions,
    output::{exit_code, say, say_json, table, with_progress},
    saving,
};

#[derive(Args)]
pub struct StatusCommand {
    /// Check only these servers, and not the embedding model
    #[arg(value_name = "SERVER", conflicts_with = "catalog")]
    servers: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl StatusCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let report = check(options, &self.servers).await?;
        let daemon = match options.catalog {
            None => toolsift_relay::reports(Some(&options.config_path())).await,
            Some(_) => Vec::new(),
        };
        if self.json {
            let mut json = serde_json::to_value(&report)?;
            json["daemon"] =
                json!({"enabled": report.uses_daemon, "running": !daemon.is_empty(), "daemons": daemon});
            say_json(&json)?;
        } else {
            let config = options.catalog.is_none().then(|| options.config_path());
            let saving =
                self.servers.is_empty().then(|| saving::under_config(config.as_deref(), &report.tokens));
            print(&report, saving)?;
            if daemon.is_empty() && report.uses_daemon {
                say("The daemon is not running. It starts when a window or a command needs it.")?;
            }
            daemon.iter().map(super::daemon::summary).try_for_each(say)?;
        }
        let has_failed_server = report.servers.iter().any(|server| server.state == ServerState::Failed);
        Ok(exit_code(report.store_error.is_none() && !has_failed_server))
    }
}

/// Starts the named servers and reports their state. With no names, checks every server and the embedding model.
pub async fn check(options: &GlobalOptions, servers: &[String]) -> Result<StatusReport> {
    let router = options.router_for_servers(servers)?;
    let report = if servers.is_empty() {
        with_progress(&router, StatusReport::gather(&router)).await
    } else {
        with_progress(&router, StatusReport::gather_servers(&router)).await
    };
    router.shut_down().await;
    Ok(report)
}

/// Returns a line for each embedding model, and a line for each of the model's warnings.
pub fn describe_models(models: &[ModelReport]) -> Vec<String> {
    let mut lines = Vec::new();
    for ModelReport { name, engine, embedded, error, refused } in models {
        let error = error.as_deref().unwrap_or_default();
        lines.push(match engine {
            Some(engine) => format!("Model: {name} ({engine} engine), {embedded} texts newly embedded."),
            None => format!("Model: {name} is unavailable, so words alone rank: {error}"),
        });
        lines.extend(refused.iter().map(|reason| format!("warning: some texts are left out: {reason}")));
    }
    lines
}

fn print(report: &StatusReport, saving: Option<String>) -> Result<()> {
    let row = |ServerReport { name, state, tools, tokens, .. }: &ServerReport| {
        [name.clone(), format!("{state:?}").to_lowercase(), tools.to_string(), tokens.to_string()]
    };
    say(table(["server", "state", "tools", "tokens"], report.servers.iter().map(row)))?;
    if report.skills > 0 {
        say(format!("\nA search can find {}.", text::count(report.skills, "skill")))?;
    }
    if let Some(saving) = saving {
        say(format!("\n{saving}"))?;
    }
    describe_models(&report.models).iter().try_for_each(say)?;
    for ServerReport { name, error, .. } in &report.servers {
        if let Some(error) = error {
            say(format!("\n{} failed: {error}", text::one_line(name)))?;
        }
    }
    for ChangedTool { name, held, difference, .. } in report.changed.iter() {
        let until = if *held { "held back" } else { "shown here" };
        let lines = difference.join("\n  ");
        say(format!("\n{name} has changed, and is {until} until you run `toolsift approve`:\n  {lines}"))?;
    }
    if let Some(error) = &report.store_error {
        say(format!("\nThe store cannot be used, so only searches and reads are sure to work: {error}"))?;
    }
    Ok(report.warnings.iter().try_for_each(|warning| say(format!("warning: {}", text::one_line(warning))))?)
}
