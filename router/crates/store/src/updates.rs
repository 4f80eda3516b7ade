//! Change notifications between processes, for stored data that each process also caches in memory.
//!
//! Each change gets the next version number, and each process polls for the versions after the last one that it saw.
//! Unlike PostgreSQL's LISTEN, polling misses nothing during an outage, and works on SQLite too. The table keeps
//! only the latest change to each subject, so the table does not grow with the number of changes.

use std::time::Duration;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{Database, Store};
use crate::database::Param::{self, Int, Text};

/// How often a replica polls the store for changes. If nothing has changed, a poll is a single index lookup.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A notification that some stored data has changed, and that processes should load that data again.
#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// The listing of the server with this catalog key has changed.
    Catalog(String),
    /// The learned queries of this tool have changed.
    LearnedQueries(ToolId),
    /// The user has added or forgotten a mark.
    Marks,
    /// The user has accepted a tool's changed definition.
    Accepted,
    Phrasings,
    Pairs,
}

impl Store {
    /// Executes `sql` and publishes `update` in one transaction. Returns how many rows `sql` changed.
    pub(super) fn execute_and_announce(&self, sql: &str, params: &[Param], update: &Update) -> Result<u64> {
        self.database.transaction(|database| {
            let changed = database.execute(sql, params)?;
            self.announce(database, update).map(|()| changed)
        })
    }

    /// Publishes `update` to the processes that poll the store. Call this method last in the transaction that made
    /// the change: the version counter stays locked until the commit, so that versions become visible in order.
    pub(super) fn announce(&self, transaction: &Database, update: &Update) -> Result<()> {
        let (kind, subject, tool) = match update {
            Update::Catalog(key) => ("catalog", &**key, ""),
            Update::LearnedQueries(id) => ("lessons", &*id.server, &*id.tool),
            Update::Marks => ("marks", "", ""),
            Update::Accepted => ("accepted", "", ""),
            Update::Phrasings => ("phrasings", "", ""),
            Update::Pairs => ("pairs", "", ""),
        };
        transaction.execute("UPDATE clock SET version = version + 1", &[])?;
        let sql = "INSERT INTO updates (kind, subject, tool, writer, version) VALUES ($1, $2, $3, $4, (SELECT version FROM clock))
                   ON CONFLICT (kind, subject, tool) DO UPDATE SET writer = excluded.writer, version = excluded.version";
        transaction.execute(sql, &[Text(kind), Text(subject), Text(tool), Text(&self.process_id)]).map(drop)
    }

    /// Returns the version number of the latest change notification.
    pub fn version(&self) -> Result<i64> {
        Ok(self.database.int("SELECT version FROM clock", &[])?.unwrap_or(0))
    }

    /// Returns the version number of the latest notification that a changed tool was accepted, or 0 if there is none.
    pub fn version_of_acceptance(&self) -> Result<i64> {
        Ok(self.database.int("SELECT version FROM updates WHERE kind = 'accepted'", &[])?.unwrap_or(0))
    }

    /// Returns the change notifications after `version`, and the version to pass in next time. Omits the
    /// notifications about listings that this process saved itself.
    pub fn updates_since(&self, mut version: i64) -> Result<(Vec<Update>, i64)> {
        let sql = "SELECT kind, subject, tool, writer, version FROM updates WHERE version > $1";
        let updates = self.database.query(sql, &[Int(version)], |row| {
            version = version.max(row.int(4)?);
            match row.text(0)? {
                "catalog" if row.text(3)? != self.process_id => row.string(1).map(Update::Catalog),
                "lessons" => row.tool_id(1).map(Update::LearnedQueries),
                "marks" => Some(Update::Marks),
                "accepted" => Some(Update::Accepted),
                "phrasings" => Some(Update::Phrasings),
                "pairs" => Some(Update::Pairs),
                _ => None,
            }
        })?;
        Ok((updates, version))
    }
}
