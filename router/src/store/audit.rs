//! The audit log, and the count of each tool's calls, which outlives it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{
    Store, ToolId,
    database::Param::{Int, Text},
};

/// The outcome of a call that has been forwarded and has not been heard of since.
pub const UNFINISHED: &str = "unknown";

#[derive(Clone, Default)]
pub struct Entry {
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
    pub outcome: String,
    pub detail: String,
    pub micros: i64,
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
    /// Adds entries, or completes those that were written before their call. With each comes
    /// whether its call failed, if it ran and has ended.
    pub fn record<'a>(&self, entries: impl Iterator<Item = (&'a Entry, Option<bool>)>) -> Result<()> {
        self.database.transaction(|database| {
            for (e, failed) in entries {
                database.execute(
                    "INSERT INTO audit (id, at, who, name, server, tool, arguments, outcome, detail, micros)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                     ON CONFLICT (id) DO UPDATE SET outcome = excluded.outcome, detail = excluded.detail, micros = excluded.micros",
                    &[Text(&e.id), Int(e.at), Text(&e.who), Text(&e.name), Text(&e.server), Text(&e.tool), Text(&e.arguments), Text(&e.outcome), Text(&e.detail), Int(e.micros)],
                )?;
                if let Some(failed) = failed {
                    database.execute(
                        "INSERT INTO usage (server, tool, calls, failures) VALUES ($1, $2, 1, $3)
                         ON CONFLICT (server, tool) DO UPDATE SET calls = usage.calls + 1, failures = usage.failures + excluded.failures",
                        &[Text(&e.server), Text(&e.tool), Int(failed.into())],
                    )?;
                }
            }
            Ok(())
        })
    }

    /// A page of the entries from `since` on whose id is below `before`, newest first.
    pub fn audit(&self, since: i64, before: &str) -> Result<Vec<Entry>> {
        let sql = "SELECT id, at, who, name, server, tool, arguments, outcome, detail, micros FROM audit
                   WHERE id >= $1 AND id < $2 ORDER BY id DESC LIMIT 500";
        self.database.query(sql, &[Text(&id_prefix(since)), Text(before)], |row| {
            let [id, who, name, server, tool, arguments, outcome, detail] =
                [0, 2, 3, 4, 5, 6, 7, 8].map(|column| row.text(column).unwrap_or_default().to_owned());
            Some(Entry {
                id,
                at: row.int(1)?,
                who,
                name,
                server,
                tool,
                arguments,
                outcome,
                detail,
                micros: row.int(9)?,
            })
        })
    }

    pub fn forget_audit_before(&self, time: i64) -> Result<()> {
        self.database.execute("DELETE FROM audit WHERE id < $1", &[Text(&id_prefix(time))]).map(drop)
    }

    pub fn usage(&self) -> Result<BTreeMap<ToolId, Usage>> {
        let rows = self.database.query("SELECT server, tool, calls, failures FROM usage", &[], |row| {
            Some((
                ToolId { server: row.text(0)?.into(), tool: row.text(1)?.into() },
                Usage { calls: row.int(2)?, failures: row.int(3)? },
            ))
        })?;
        Ok(rows.into_iter().collect())
    }
}

/// How the ids of entries made at `time` begin.
pub fn id_prefix(time: i64) -> String {
    format!("{:012x}", time.max(0))
}
