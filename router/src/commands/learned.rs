//! `toolsift learned`, which shows or forgets the marks, the learned queries and the pairs of tools used together.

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
    /// Print a line of JSON with each tool's queries and marks
    #[arg(long, conflicts_with = "reset")]
    json: bool,
}

impl LearnedCommand {
    pub fn run(self, store: &Store) -> Result<ExitCode> {
        let learned = store.learned_queries()?;
        let marks = store.marks()?;
        let used_with = store.used_with()?;
        let is_meant =
            |id: &&ToolId| self.tool.as_ref().is_none_or(|name| id.to_string() == *name || id.tool == *name);
        let marks: Vec<_> = marks.iter().filter(|mark| is_meant(&&mark.id)).collect();
        let marked = marks.iter().map(|mark| &mark.id);
        let ids: BTreeSet<_> =
            learned.keys().chain(used_with.keys()).filter(is_meant).chain(marked).collect();
        let observed = if self.reset { store.forget_observed(|_, id| is_meant(&id))? } else { 0 };
        if let Some(name) = self.tool.as_ref().filter(|_| ids.is_empty() && observed == 0) {
            bail_usage!("nothing has been learned for {name}; `toolsift learned` shows all");
        }
        let queries = |id| learned.get(id).cloned().unwrap_or_default();
        let others = |id| used_with.get(id).cloned().unwrap_or_default();
        if self.reset {
            let forgotten = ids.iter().map(|id| store.forget_queries(id)).sum::<Result<u64>>()?;
            marks.iter().try_for_each(|mark| store.forget_mark(&mark.id, &mark.request))?;
            match self.tool {
                Some(_) => ids.iter().try_for_each(|id| store.forget_pairs(Some(id)))?,
                None => store.forget_pairs(None)?,
            }
            store.forget_query_vectors()?;
            store.forget_pending_queries()?;
            store.compact()?;
            say(format!("Forgot {forgotten} queries."))?;
            if !marks.is_empty() {
                say(format!("Forgot {}.", text::count(marks.len(), "mark")))?;
            }
            let pairs: usize = ids.iter().map(|id| others(id).len()).sum();
            if pairs > 0 {
                say(format!("Forgot {} of tools.", text::count(pairs, "pair")))?;
            }
        } else if self.json {
            for id in ids {
                let mut line = json!({"server": id.server, "tool": id.tool, "queries": queries(id)});
                let own: Vec<_> =
                    marks.iter().filter(|mark| mark.id == *id).map(|mark| &mark.query).collect();
                if !own.is_empty() {
                    line["marks"] = json!(own);
                } else if !learned.contains_key(id) {
                    continue;
                }
                say_json(&line)?;
            }
        } else if ids.is_empty() {
            say("Nothing is learned yet. A successful call that answers a search teaches toolsift.")?;
        } else {
            let row = |id: &ToolId, cell: String| [id.to_string(), cell];
            let asked = ids.iter().flat_map(|id| queries(id).into_iter().map(|query| row(id, query)));
            let paired =
                ids.iter().flat_map(|id| others(id).into_iter().map(|other| row(id, other.to_string())));
            let marked = marks.iter().map(|mark| row(&mark.id, mark.query.clone()));
            let tables = [
                ("marked as right for", Vec::from_iter(marked)),
                ("query", Vec::from_iter(asked)),
                ("used with", Vec::from_iter(paired)),
            ];
            for (heading, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
                say(table(["tool", heading], rows))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
