//! The audit log of tool calls, and each tool's call counts, which stay after old log entries are deleted.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use serde::Serialize;
use toolsift_protocol::tool::ToolId;

use super::{Store, now};
use crate::database::{
    Database,
    Param::{self, Int, Text},
    ResultRow,
};

/// How a call in the audit log ended.
///
/// `Error` means that the server returned an error, `Failed` that the call never reached the server, and `Unknown`
/// that the call may have run. Three outcomes mark entries that are not calls: `Granted` and `Revoked` record a
/// standing approval being given or revoked, and `Blocked` records a connection that a sandbox refused.
#[derive(Clone, Default, PartialEq)]
pub enum AuditOutcome {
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
    /// An outcome that this version does not know, such as one that a newer toolsift wrote.
    Other(String),
}

impl AuditOutcome {
    /// Every outcome except `Other`, with the string under which the outcome is stored. The strings must never change.
    pub const NAMES: &[(Self, &str)] = &[
        (Self::Ok, "ok"),
        (Self::Error, "error"),
        (Self::Failed, "failed"),
        (Self::Unknown, "unknown"),
        (Self::Cancelled, "cancelled"),
        (Self::Replayed, "replayed"),
        (Self::InputRequired, "input-required"),
        (Self::Denied, "denied"),
        (Self::Refused, "refused"),
        (Self::Invalid, "invalid"),
        (Self::Unconfirmed, "unconfirmed"),
        (Self::Granted, "granted"),
        (Self::Revoked, "revoked"),
        (Self::Blocked, "blocked"),
    ];

    /// Returns the string under which the outcome is stored and shown.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Other(name) => name,
            _ => Self::NAMES.iter().find(|(outcome, _)| outcome == self).map_or("", |(_, name)| name),
        }
    }
}

impl From<&str> for AuditOutcome {
    fn from(stored: &str) -> Self {
        let known = Self::NAMES.iter().find(|(_, name)| *name == stored);
        known.map_or_else(|| Self::Other(stored.into()), |(outcome, _)| outcome.clone())
    }
}

impl std::fmt::Display for AuditOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One row of the audit log.
#[derive(Clone, Default)]
pub struct AuditEntry {
    /// A unique id. Sorting audit entries by id sorts them by time.
    pub id: String,
    /// The timestamp at which the call began.
    pub at: i64,
    /// The name of the caller's access token, or `local` for stdio and the command line.
    pub who: String,
    /// The tool's name as clients know it, which may differ from the server's own name for the tool.
    pub name: String,
    /// The name of the tool's server. Empty if the called name matched no tool.
    pub server: String,
    pub tool: String,
    /// The call's arguments as JSON, with secrets masked.
    pub arguments: String,
    pub outcome: AuditOutcome,
    pub detail: String,
    /// How long the call took, in microseconds.
    pub micros: i64,
    /// The idempotency key of the script that made the call. Empty if the call did not come from a script.
    pub script: String,
}

/// The start of the note on the audit entry of a call that the user declined.
pub(super) const DECLINED: &str = "the user declined";
pub(super) const COLUMNS: &str =
    "id, at, who, name, server, tool, arguments, outcome, detail, micros, script";
const INSERT: &str = "INSERT INTO audit (id, at, who, name, server, tool, arguments, outcome, detail, micros, script)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
    ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome, detail = excluded.detail, micros = excluded.micros";

impl AuditEntry {
    /// Returns an empty audit entry with a new id and the current time.
    pub fn now() -> Self {
        Self { id: new_id(), at: now(), ..Self::default() }
    }

    /// Returns the audit log's note for a call that the user declined with `reason`, which may be empty.
    pub fn declined(reason: &str) -> String {
        if reason.is_empty() { DECLINED.into() } else { format!("{DECLINED}: {reason}") }
    }

    /// Reads an audit entry from a row that has the columns in [`COLUMNS`].
    pub(super) fn from_row(row: &ResultRow) -> Option<Self> {
        let [id, who, name, server, tool, arguments, detail, script] =
            [0, 2, 3, 4, 5, 6, 8, 10].map(|column| row.string(column).unwrap_or_default());
        let at = row.int(1)?;
        let outcome = row.text(7)?.into();
        Some(Self {
            id,
            at,
            who,
            name,
            server,
            tool,
            arguments,
            outcome,
            detail,
            micros: row.int(9)?,
            script,
        })
    }

    fn to_params(&self) -> [Param<'_>; 11] {
        let Self { id, at, who, name, server, tool, arguments, outcome, detail, micros, script } = self;
        let [id, who, name, server, tool, arguments, outcome, detail, script] =
            [id, who, name, server, tool, arguments, outcome.as_str(), detail, script].map(Text);
        [id, Int(*at), who, name, server, tool, arguments, outcome, detail, Int(*micros), script]
    }

    pub(super) fn insert_into(&self, database: &Database) -> Result<()> {
        database.execute(INSERT, &self.to_params()).map(drop)
    }
}

/// Sorts after every id, since ids are hexadecimal. Paging backwards from it starts at the newest audit entry.
pub const AFTER_ALL_IDS: &str = "g";

/// Returns a unique id that sorts by creation time. A call's run and its audit entry share the same id.
pub fn new_id() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{}{number:08x}{:08x}", id_prefix(now()), fastrand::u32(..))
}

/// Returns the prefix of the ids that [`new_id`] creates at the timestamp `time`.
pub fn id_prefix(time: i64) -> String {
    format!("{:012x}", time.max(0))
}

/// How many calls to one tool have ended, and how many of those calls failed.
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
    /// Adds entries to the audit log. If an entry was already written before its call was sent, updates the entry's
    /// outcome, note and duration.
    pub fn record<'a>(&self, entries: impl Iterator<Item = &'a AuditEntry>) -> Result<()> {
        self.database.execute_all(INSERT, entries.map(AuditEntry::to_params)).map(drop)
    }

    /// Adds an audit entry without waiting, if the store is SQLite and no one else is writing. Returns true if the
    /// entry was written. Async code may call this method, because the write is quicker than waking another thread.
    pub fn try_record(&self, entry: &AuditEntry) -> bool {
        self.database.sqlite().is_some_and(|sqlite| sqlite.try_execute(INSERT, &entry.to_params()))
    }

    /// Replaces the note (the `detail` field) of the audit entry `id`.
    pub fn annotate(&self, id: &str, detail: &str) -> Result<()> {
        let sql = "UPDATE audit SET detail = $2 WHERE id = $1";
        self.database.execute(sql, &[Text(id), Text(detail)]).map(drop)
    }

    /// Adds finished calls to their tools' call counts. Each item is a call's audit entry, and true if the call failed.
    pub fn count_calls<'a>(&self, calls: impl Iterator<Item = (&'a AuditEntry, bool)>) -> Result<()> {
        let mut counts = BTreeMap::<_, Usage>::new();
        for (entry, failed) in calls {
            let usage = counts.entry([&*entry.server, &entry.tool]).or_default();
            usage.calls += 1;
            usage.failures += i64::from(failed);
        }
        let sql = "INSERT INTO usage (server, tool, calls, failures) VALUES ($1, $2, $3, $4) ON CONFLICT (server, tool)
                   DO UPDATE SET calls = usage.calls + excluded.calls, failures = usage.failures + excluded.failures";
        let sets = counts
            .into_iter()
            .map(|([server, tool], usage)| [Text(server), Text(tool), Int(usage.calls), Int(usage.failures)]);
        self.database.execute_all(sql, sets).map(drop)
    }

    /// Deletes the audit entries that are older than the timestamp `time`, and returns how many were deleted.
    pub fn forget_audit_before(&self, time: i64) -> Result<u64> {
        // Deleting in small batches keeps calls from waiting long to write their own audit entries. Checking with a
        // SELECT first avoids taking the write lock when there is nothing to delete.
        let batch = "SELECT id FROM audit WHERE id < $1 ORDER BY id LIMIT 2000";
        let end = id_prefix(time);
        let mut deleted = 0;
        while self.database.exists(batch, &[Text(&end)])? {
            deleted +=
                self.database.execute(&format!("DELETE FROM audit WHERE id IN ({batch})"), &[Text(&end)])?;
        }
        Ok(deleted)
    }

    /// Returns the call counts of every tool that has been called.
    pub fn usage(&self) -> Result<BTreeMap<ToolId, Usage>> {
        let rows = self.database.query("SELECT server, tool, calls, failures FROM usage", &[], |row| {
            Some((row.tool_id(0)?, Usage { calls: row.int(2)?, failures: row.int(3)? }))
        })?;
        Ok(rows.into_iter().collect())
    }
}
