use std::{
    process::ExitCode,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use toolsift_core::catalog::record_label;
use toolsift_store::{AuditEntry, AuditOutcome, Store};
use toolsift_util::{Globs, text};

use super::{
    output::{say, say_json, table},
    usage,
};

#[derive(Args)]
pub struct Audit {
    /// Only tools that match this glob
    #[arg(long, value_name = "GLOB")]
    tool: Option<String>,
    /// Only this server's
    #[arg(long)]
    server: Option<String>,
    /// Only this token's; "local" is stdio and the command line
    #[arg(long)]
    who: Option<String>,
    /// Only the calls of the script with this key
    #[arg(long, value_name = "KEY")]
    script: Option<String>,
    /// Only this outcome
    #[arg(long)]
    outcome: Option<AuditOutcome>,
    /// From this long ago (2h), or this UTC date or time (2026-12-01)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only the latest so many [default: 50 in the table, all in an export]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Export a line of JSON for each
    #[arg(long)]
    json: bool,
    /// Export CSV, safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text)
        .ok()
        .map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    let at = || {
        [text.to_owned(), format!("{text} 00:00:00")]
            .iter()
            .find_map(|time| humantime::parse_rfc3339_weak(time).ok())
    };
    ago.or_else(at).ok_or("expected a time such as 2h or 7d, or a date such as 2026-12-01")
}

impl Audit {
    pub fn run(self, store: &Store) -> Result<ExitCode> {
        let entries = self.matching(store)?;
        let millis = |entry: &AuditEntry| entry.micros as f64 / 1e3;
        if self.json {
            for e in &entries {
                let arguments: Value =
                    serde_json::from_str(&e.arguments).unwrap_or_else(|_| e.arguments.as_str().into());
                say_json(&json!({
                    "time": text::timestamp(e.at), "who": e.who, "name": e.name, "server": e.server, "tool": e.tool,
                    "arguments": arguments, "outcome": e.outcome.to_string(), "detail": e.detail, "durationMs": millis(e),
                    "script": Some(&e.script).filter(|key| !key.is_empty()),
                }))?;
            }
        } else if self.csv {
            let mut sheet = csv::Writer::from_writer(std::io::stdout().lock());
            sheet.write_record(["time", "who", "name", "arguments", "outcome", "detail", "duration_ms"])?;
            for e in &entries {
                let (outcome, millis) = (e.outcome.to_string(), millis(e).to_string());
                let cells =
                    [&text::timestamp(e.at), &e.who, &e.name, &e.arguments, &outcome, &e.detail, &millis];
                sheet.write_record(cells.map(|cell| escape_formula(cell)))?;
            }
            sheet.flush()?;
        } else {
            let row = |e: &AuditEntry| {
                let (millis, arguments) = (format!("{:.0}", millis(e)), text::excerpt(&e.arguments, 70));
                [
                    text::timestamp(e.at),
                    e.who.clone(),
                    record_label(&e.name, &e.server, &e.tool),
                    e.outcome.to_string(),
                    millis,
                    arguments,
                ]
            };
            say(table(["time", "who", "tool", "outcome", "ms", "arguments"], entries.iter().map(row)))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Oldest first.
    fn matching(&self, store: &Store) -> Result<Vec<AuditEntry>> {
        let glob = self.tool.clone().map(|glob| Globs::try_from(vec![glob])).transpose();
        let glob = glob.map_err(|error| usage(error.into()))?;
        let is =
            |wanted: &Option<String>, actual: &String| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        let matches = |e: &AuditEntry| {
            let spellings = || [e.name.clone(), format!("{}__{}", e.server, e.tool), e.tool.clone()];
            is(&self.server, &e.server)
                && is(&self.who, &e.who)
                && is(&self.script, &e.script)
                && self.outcome.as_ref().is_none_or(|wanted| *wanted == e.outcome)
                && glob.as_ref().is_none_or(|glob| glob.matches(&spellings()))
        };
        let limit = self.limit.unwrap_or(if self.json || self.csv { usize::MAX } else { 50 });
        let since = self.since.and_then(|since| since.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        // Ids are hexadecimal, so all of them sort before "g".
        let (mut entries, mut before) = (Vec::new(), "g".to_owned());
        while entries.len() < limit {
            let page = store.audit(since.as_millis() as i64, &before)?;
            let Some(last) = page.last() else { break };
            before = last.id.clone();
            entries.extend(page.into_iter().filter(matches));
        }
        entries.truncate(limit);
        entries.reverse();
        Ok(entries)
    }
}

/// A cell that no spreadsheet takes for a formula.
fn escape_formula(cell: &str) -> String {
    let cell = text::one_line(cell);
    if cell.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}
