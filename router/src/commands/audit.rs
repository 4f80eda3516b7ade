//! `toolsift audit`, which shows or exports the audit log of calls and refusals.

use std::{
    process::ExitCode,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::{Value, json};
use toolsift_core::catalog::record_label;
use toolsift_store::{AFTER_ALL_IDS, AuditEntry, AuditOutcome, Store};
use toolsift_util::{Globs, text};

use super::{
    output::{say, say_json, table},
    usage_error,
};

#[derive(Args)]
pub struct AuditCommand {
    /// Only tools that match this glob
    #[arg(long, value_name = "GLOB")]
    tool: Option<String>,
    /// Only calls to this server
    #[arg(long)]
    server: Option<String>,
    /// Only calls made with this access token; "local" is stdio and the command line
    #[arg(long)]
    who: Option<String>,
    /// Only the calls of the script with this key
    #[arg(long, value_name = "KEY")]
    script: Option<String>,
    /// Only this outcome
    #[arg(long, value_parser = outcome_parser())]
    outcome: Option<AuditOutcome>,
    /// From this long ago (2h), or this UTC date or time (2026-12-01)
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only the latest N entries [default: 50 in the table, all in an export]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Export a line of JSON for each entry
    #[arg(long)]
    json: bool,
    /// Export CSV, safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// Accepts only the known outcomes. clap's default would use `From<&str>`, which accepts any text.
fn outcome_parser() -> impl TypedValueParser<Value = AuditOutcome> {
    let names = AuditOutcome::NAMES.iter().map(|(_, name)| *name);
    PossibleValuesParser::new(names).map(|name| AuditOutcome::from(&*name))
}

/// Parses a duration before now, such as `2h`, or a UTC date with an optional time.
fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    }
    humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")))
        .map_err(|_| "expected a time such as 2h or 7d, or a date such as 2026-12-01")
}

impl AuditCommand {
    pub fn run(self, store: &Store) -> Result<ExitCode> {
        let entries = self.matching(store)?;
        let millis = |entry: &AuditEntry| entry.micros as f64 / 1e3;
        if self.json {
            for entry in &entries {
                let arguments: Value = serde_json::from_str(&entry.arguments)
                    .unwrap_or_else(|_| entry.arguments.as_str().into());
                say_json(&json!({
                    "time": text::timestamp(entry.at), "who": entry.who, "name": entry.name, "server": entry.server, "tool": entry.tool,
                    "arguments": arguments, "outcome": entry.outcome.to_string(), "detail": entry.detail, "durationMs": millis(entry),
                    "script": Some(&entry.script).filter(|key| !key.is_empty()), "id": entry.id,
                }))?;
            }
        } else if self.csv {
            let mut sheet = csv::Writer::from_writer(std::io::stdout().lock());
            sheet.write_record(["time", "who", "name", "arguments", "outcome", "detail", "duration_ms"])?;
            for entry in &entries {
                let outcome = entry.outcome.to_string();
                let millis = millis(entry).to_string();
                let cells = [
                    &text::timestamp(entry.at),
                    &entry.who,
                    &entry.name,
                    &entry.arguments,
                    &outcome,
                    &entry.detail,
                    &millis,
                ];
                sheet.write_record(cells.map(|cell| text::escape_formula(cell)))?;
            }
            sheet.flush()?;
        } else {
            let row = |entry: &AuditEntry| {
                let label = record_label(&entry.name, &entry.server, &entry.tool);
                let millis = format!("{:.0}", millis(entry));
                let arguments = text::excerpt(&entry.arguments, 70);
                [
                    text::timestamp(entry.at),
                    entry.who.clone(),
                    label,
                    entry.outcome.to_string(),
                    millis,
                    arguments,
                ]
            };
            say(table(["time", "who", "tool", "outcome", "ms", "arguments"], entries.iter().map(row)))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the latest audit entries that match the flags, oldest first.
    fn matching(&self, store: &Store) -> Result<Vec<AuditEntry>> {
        let glob = self.tool.clone().map(|glob| Globs::try_from(vec![glob])).transpose();
        let glob = glob.map_err(|error| usage_error(error.into()))?;
        let allows = |flag: &Option<String>, value: &String| flag.as_ref().is_none_or(|flag| flag == value);
        let matches = |entry: &AuditEntry| {
            let spellings =
                || [entry.name.clone(), format!("{}__{}", entry.server, entry.tool), entry.tool.clone()];
            allows(&self.server, &entry.server)
                && allows(&self.who, &entry.who)
                && allows(&self.script, &entry.script)
                && self.outcome.as_ref().is_none_or(|wanted| *wanted == entry.outcome)
                && glob.as_ref().is_none_or(|glob| glob.matches(&spellings()))
        };
        let limit = self.limit.unwrap_or(if self.json || self.csv { usize::MAX } else { 50 });
        let since = self.since.and_then(|since| since.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let mut entries = Vec::new();
        let mut before = AFTER_ALL_IDS.to_owned();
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
