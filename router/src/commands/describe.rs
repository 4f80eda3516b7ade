//! `toolsift describe`, which prints the descriptions and the arguments of tools.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toolsift_core::{
    call::CallError,
    catalog::{Server, Tool},
    router::Router,
};
use toolsift_protocol::{
    tool::{
        meta_names::SEARCH,
        schema::{self, SignatureDetail},
    },
    wire::{Era, Payload},
};
use toolsift_util::text::{one_line, printable_json};

use super::{
    GlobalOptions,
    output::{exit_code, say_untrusted},
    shell::{Reply, Request, SessionOption, Shell},
};

#[derive(Args)]
pub struct DescribeCommand {
    #[command(flatten)]
    describe: Describe,
    #[command(flatten)]
    session: SessionOption,
}

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Describe {
    /// The tools, as server__tool or by names that only one tool has
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Print each tool's MCP definition as a line of JSON
    #[arg(long)]
    json: bool,
}

impl DescribeCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let describe = async |shell: &mut Shell| {
            let result = shell.ask(Request::Describe(self.describe)).await?;
            say_untrusted(&result.joined_text())?;
            Ok(exit_code(!result.is_error()))
        };
        self.session.with_shell(options, describe).await
    }
}

impl Describe {
    /// Describes the tools that exist. The reply is an error if any name stands for no single tool.
    pub async fn answer(self, router: &Router) -> Reply {
        let catalog = router.fully_listed().await;
        let mut sections = Vec::new();
        let mut servers = IndexMap::new();
        let mut warnings = Vec::new();
        for name in &self.names {
            let matches = catalog.matching_tools_or_skills(name);
            let tool = if let [tool] = matches[..] { Some(tool.clone()) } else { catalog.readable(name) };
            let Some(tool) = tool else {
                let problem = CallError::unresolved(&catalog, name, &matches).to_string();
                warnings.push(one_line(&problem.replace(SEARCH, "`toolsift search`")));
                continue;
            };
            sections.push(if self.json {
                printable_json(&tool.listed(Era::Modern))
            } else {
                describe(&tool)
            });
            servers.insert(tool.server.name.clone(), tool.server.clone());
        }
        if !self.json {
            sections.extend(servers.values().filter_map(|server| instructions(server)));
        }
        let text = sections.join("\n");
        Reply {
            result: if warnings.is_empty() { Payload::text(text) } else { Payload::error(text) },
            warnings,
        }
    }
}

/// Starts each line with a bar, so that a server's text cannot pass for toolsift's own.
fn quoted(text: &str) -> String {
    text.lines().map(one_line).filter(|line| !line.is_empty()).map(|line| format!("  | {line}\n")).collect()
}

fn describe(tool: &Tool) -> String {
    let signature = |schema| schema::signature(schema, SignatureDetail::LEVELS[0]).replace('\n', "\n  ");
    let effect = if tool.is_read_only() { "read-only" } else { "may write" };
    let mut text = format!("{} ({effect})\n{}", one_line(&tool.label()), quoted(tool.description()));
    let arguments = tool.definition.schema();
    text += &format!("  arguments: {}\n", signature(&arguments));
    let definition = tool.listed(Era::Modern);
    text.extend(definition.get("outputSchema").map(|output| format!("  returns: {}\n", signature(output))));
    text
}

fn instructions(server: &Server) -> Option<String> {
    Some(format!("Instructions from server {}:\n{}", one_line(&server.name), quoted(server.instructions()?)))
}
