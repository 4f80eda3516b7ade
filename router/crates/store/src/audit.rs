//! The audit log, and the count of each tool's calls, which outlives it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use toolsift_protocol::tool::ToolId;

use super::{
    AuditFilter, Store,
    database::{
        Database,
        Param::{self, Int, Text},
        Row,
    },
    now,
};

/// How a call ended. `Error` is the server's own, a `Failed` call never reached it, and an `Unknown` one may have run.
/// `Granted` and `Revoked` are not calls, but the start and the early end of a standing approval.
/// `Blocked` is a connection that a sandbox refused.
#[derive(Clone, Default, PartialEq, ValueEnum)]
pub enum Outcome {
    Ok,
    Error,
    Failed,
    Unknown,
    #[default]
    Cancelled,
    Replayed,
    InputRequired,
    Denied,
    Refused,
    Invalid,
    Unconfirmed,
    Granted,
    Revoked,
    Blocked,
    /// Written by a newer toolsift.
    #[value(skip)]
    Other(String),
}

impl From<&str> for Outcome {
    fn from(stored: &str) -> Self {
        Self::from_str(stored, false).unwrap_or_else(|_| Self::Other(stored.into()))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Other(name) => f.write_str(name),
            known => f.write_str(known.to_possible_value().as_ref().map_or("", |value| value.get_name())),
        }
    }
}

#[derive(Clone, Default)]
pub struct AuditEntry {
    /// Sorts by time.
    pub id: String,
    pub at: i64,
    pub who: String,
    pub name: String,
    /// Empty if the name matched no tool.
    pub server: String,
    pub tool: String,
    /// JSON, with secrets masked.
    pub arguments: String,
    pub outcome: Outcome,
    pub detail: String,
    pub micros: i64,
    /// The key of the script that made the call, if one did.
    pub script: String,
}

impl AuditEntry {
    /// An empty entry with a new id.
    pub fn now() -> Self {
        Self { id: new_id(), at: now(), ..Self::default() }
    }

    /// The note on a call that the user declined.
    pub fn declined(reason: &str) -> String {
        if reason.is_empty() { DECLINED.into() } else { format!("{DECLINED}: {reason}") }
    }
}

pub(super) const DECLINED: &str = "the user declined";

/// A unique id that sorts by time. A call's run and its audit entry share one.
pub fn new_id() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{}{number:08x}{:08x}", id_prefix(now()), fastrand::u32(..))
}

pub(super) const COLUMNS: &str =
    "id, at, who, name, server, tool, arguments, outcome, detail, micros, script";

pub(super) fn read(row: &Row) -> Option<AuditEntry> {
    let [id, who, name, server, tool, arguments, detail, script] =
        [0, 2, 3, 4, 5, 6, 8, 10].map(|column| row.text(column).unwrap_or_default().to_owned());
    let (at, outcome, micros) = (row.int(1)?, row.text(7)?.into(), row.int(9)?);
    Some(AuditEntry { id, at, who, name, server, tool, arguments, outcome, detail, micros, script })
}

const RECORD: &str = "INSERT INTO audit (id, at, who, name, server, tool, arguments, outcome, detail, micros, script)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
    ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome, detail = excluded.detail, micros = excluded.micros";

fn params<'a>(e: &'a AuditEntry, outcome: &'a str) -> [Param<'a>; 11] {
    let [id, who, name, server, tool, arguments, detail, script] =
        [&e.id, &e.who, &e.name, &e.server, &e.tool, &e.arguments, &e.detail, &e.script]
            .map(|text| Text(text));
    [id, Int(e.at), who, name, server, tool, arguments, Text(outcome), detail, Int(e.micros), script]
}

/// Within a transaction, give it one entry at most.
pub(super) fn record<'a>(database: &Database, entries: impl Iterator<Item = &'a AuditEntry>) -> Result<()> {
    let entries: Vec<_> = entries.map(|entry| (entry, entry.outcome.to_string())).collect();
    let sets = entries.iter().map(|(entry, outcome)| params(entry, outcome));
    database.execute_all(RECORD, &sets.collect::<Vec<_>>()).map(drop)
}

#[derive(Default, Clone, Copy, Serialize)]
pub struct Usage {
    pub calls: i64,
    pub failures: i64,
}

impl Usage {
    pub fn successes(&self) -> i64 {
        self.calls - self.failures
    }
}

impl Store {
    /// Adds entries, or completes those that were written before their call.
    pub fn record<'a>(&self, entries: impl Iterator<Item = &'a AuditEntry>) -> Result<()> {
        record(&self.database, entries)
    }

    /// Adds an entry if the store is a file that nobody is writing. That is quicker than waking another
    /// thread, so async code may call it.
    pub fn record_at_once(&self, entry: &AuditEntry) -> bool {
        let Database::Sqlite(sqlite) = &self.database else { return false };
        sqlite.execute_at_once(RECORD, &params(entry, &entry.outcome.to_string()))
    }

    /// Replaces the note on an entry.
    pub fn annotate(&self, id: &str, detail: &str) -> Result<()> {
        self.database
            .execute("UPDATE audit SET detail = $2 WHERE id = $1", &[Text(id), Text(detail)])
            .map(drop)
    }

    /// Counts calls that ran and have ended. With each comes whether it failed.
    pub fn count_calls<'a>(&self, calls: impl Iterator<Item = (&'a AuditEntry, bool)>) -> Result<()> {
        let mut counts = BTreeMap::<_, Usage>::new();
        for (entry, failed) in calls {
            let usage = counts.entry((&entry.server, &entry.tool)).or_default();
            usage.calls += 1;
            usage.failures += i64::from(failed);
        }
        let sql = "INSERT INTO usage (server, tool, calls, failures) VALUES ($1, $2, $3, $4) ON CONFLICT (server, tool)
                   DO UPDATE SET calls = usage.calls + excluded.calls, failures = usage.failures + excluded.failures";
        let sets = counts
            .into_iter()
            .map(|((server, tool), usage)| [Text(server), Text(tool), Int(usage.calls), Int(usage.failures)]);
        self.database.execute_all(sql, &sets.collect::<Vec<_>>()).map(drop)
    }

    /// A page of the entries from `since` on whose id is below `before`, newest first.
    pub fn audit(&self, since: i64, before: &str) -> Result<Vec<AuditEntry>> {
        self.filtered_audit(&AuditFilter { since, ..AuditFilter::default() }, before, 500)
    }

    pub fn forget_audit_before(&self, time: i64) -> Result<u64> {
        // A little at a time, so that no call waits long for its record. Looking first takes no write lock.
        let (old, end) = ("SELECT id FROM audit WHERE id < $1 ORDER BY id LIMIT 2000", id_prefix(time));
        let mut deleted = 0;
        while !self.database.query(old, &[Text(&end)], |_| Some(()))?.is_empty() {
            deleted +=
                self.database.execute(&format!("DELETE FROM audit WHERE id IN ({old})"), &[Text(&end)])?;
        }
        Ok(deleted)
    }

    pub fn usage(&self) -> Result<BTreeMap<ToolId, Usage>> {
        let rows = self.database.query("SELECT server, tool, calls, failures FROM usage", &[], |row| {
            Some((row.tool_id(0)?, Usage { calls: row.int(2)?, failures: row.int(3)? }))
        })?;
        Ok(rows.into_iter().collect())
    }
}

/// How the ids of entries made at `time` begin.
pub fn id_prefix(time: i64) -> String {
    format!("{:012x}", time.max(0))
}
