//! What has changed that processes keep in memory. Each polls for the rows past the last it saw.
//!
//! Unlike LISTEN, this misses nothing during an outage, and is the same on SQLite. A subject has
//! one row, however often it changes.

use std::time::Duration;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{
    Store,
    database::{
        Database,
        Param::{Int, Text},
    },
};

/// How often a replica polls. When nothing has changed, that is one read of an index.
pub const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// By the catalog's key.
    Catalog(String),
    Lessons(ToolId),
    /// A changed tool was accepted.
    Accepted,
    Phrasings,
    Pairs,
}

impl Store {
    /// Call it last in the transaction that made the change. The clock's row stays locked until
    /// the commit, so versions appear in order.
    pub(super) fn announce(&self, transaction: &Database, update: &Update) -> Result<()> {
        let (kind, subject, tool) = match update {
            Update::Catalog(key) => ("catalog", &**key, ""),
            Update::Lessons(id) => ("lessons", &*id.server, &*id.tool),
            Update::Accepted => ("accepted", "", ""),
            Update::Phrasings => ("phrasings", "", ""),
            Update::Pairs => ("pairs", "", ""),
        };
        transaction.execute("UPDATE clock SET version = version + 1", &[])?;
        let sql = "INSERT INTO updates (kind, subject, tool, writer, version) VALUES ($1, $2, $3, $4, (SELECT version FROM clock))
                   ON CONFLICT (kind, subject, tool) DO UPDATE SET writer = excluded.writer, version = excluded.version";
        transaction.execute(sql, &[Text(kind), Text(subject), Text(tool), Text(&self.writer)]).map(drop)
    }

    pub fn version(&self) -> Result<i64> {
        Ok(self.database.query("SELECT version FROM clock", &[], |row| row.int(0))?.pop().unwrap_or(0))
    }

    /// The version at which a changed tool was last accepted.
    pub fn version_of_acceptance(&self) -> Result<i64> {
        let sql = "SELECT version FROM updates WHERE kind = 'accepted'";
        Ok(self.database.query(sql, &[], |row| row.int(0))?.pop().unwrap_or(0))
    }

    /// What came after `version`, less the catalogs that this process saved, and the version now.
    pub fn updates_since(&self, mut version: i64) -> Result<(Vec<Update>, i64)> {
        let sql = "SELECT kind, subject, tool, writer, version FROM updates WHERE version > $1";
        let updates = self.database.query(sql, &[Int(version)], |row| {
            version = version.max(row.int(4)?);
            match row.text(0)? {
                "catalog" if row.text(3)? != self.writer => Some(Update::Catalog(row.text(1)?.into())),
                "lessons" => row.tool_id(1).map(Update::Lessons),
                "accepted" => Some(Update::Accepted),
                "phrasings" => Some(Update::Phrasings),
                "pairs" => Some(Update::Pairs),
                _ => None,
            }
        })?;
        Ok((updates, version))
    }
}
