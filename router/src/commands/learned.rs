//! `toolsift learned`, which shows or forgets the learned queries and the pairs of tools used together.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_protocol::tool::ToolId;
use toolsift_store::Store;
use toolsift_util::text;

use super::output::{say, say_json, table};

#[derive(Args)]
pub struct LearnedCommand {
    /// Only this tool, as server__tool
    tool: Option<String>,
    /// Forget what was learned instead of showing it
    #[arg(long)]
    reset: bool,
    /// Print a line of JSON with each tool's queries
    #[arg(long, conflicts_with = "reset")]
    json: bool,
}

impl LearnedCommand {
    pub fn run(self, store: &Store) -> Result<ExitCode> {
        let learned = store.learned_queries()?;
        let used_with = store.used_with()?;
        let is_meant =
            |id: &&ToolId| self.tool.as_ref().is_none_or(|name| id.to_string() == *name || id.tool == *name);
        let ids: BTreeSet<_> = learned.keys().chain(used_with.keys()).filter(is_meant).collect();
        if let Some(name) = self.tool.as_ref().filter(|_| ids.is_empty()) {
            bail_usage!("nothing has been learned for {name}; `toolsift learned` shows all");
        }
        let queries = |id| learned.get(id).cloned().unwrap_or_default();
        let others = |id| used_with.get(id).cloned().unwrap_or_default();
        if self.reset {
            let forgotten = ids.iter().map(|id| store.forget_queries(id)).sum::<Result<u64>>()?;
            match self.tool {
                Some(_) => ids.iter().try_for_each(|id| store.forget_pairs(Some(id)))?,
                None => store.forget_pairs(None)?,
            }
            store.forget_query_vectors()?;
            store.forget_shown()?;
            store.compact()?;
            say(format!("Forgot {forgotten} queries."))?;
            let pairs: usize = ids.iter().map(|id| others(id).len()).sum();
            if pairs > 0 {
                say(format!("Forgot {} of tools.", text::count(pairs, "pair")))?;
            }
        } else if self.json {
            for (id, queries) in learned.iter().filter(|(id, _)| ids.contains(id)) {
                say_json(&json!({"server": id.server, "tool": id.tool, "queries": queries}))?;
            }
        } else if ids.is_empty() {
            say("Nothing is learned yet. A successful call that answers a search teaches toolsift.")?;
        } else {
            let row = |id: &ToolId, cell: String| [id.to_string(), cell];
            let asked = ids.iter().flat_map(|id| queries(id).into_iter().map(|query| row(id, query)));
            let paired =
                ids.iter().flat_map(|id| others(id).into_iter().map(|other| row(id, other.to_string())));
            let tables = [("query", Vec::from_iter(asked)), ("used with", Vec::from_iter(paired))];
            for (heading, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
                say(table(["tool", heading], rows))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
