//! Maintenance of the store: recovering from an outage, checking for damage, and deleting expired rows.

use anyhow::Result;

use super::{Store, database::Sqlite, now, runs, schema};
use crate::database::Param::{Bytes, Int};

/// The SQL condition that a row's expiry time is earlier than the timestamp `$1`.
const EXPIRED: &str = "expires < $1";
/// Each table whose rows expire, with the SQL condition that selects the rows to delete at the timestamp `$1`.
const EXPIRING_TABLES: [(&str, &str); 9] = [
    ("runs", runs::EXPIRED),
    ("pages", EXPIRED),
    ("shown", EXPIRED),
    ("unconfirmed_lessons", EXPIRED),
    ("observed", EXPIRED),
    ("shapes", EXPIRED),
    ("pairs", EXPIRED),
    ("grants", EXPIRED),
    ("running", EXPIRED),
];

impl Store {
    /// Deletes the rows that have expired, and returns how many rows were deleted.
    pub fn sweep(&self) -> Result<u64> {
        let mut deleted = self.trim_observed(toolsift_util::limits::OBSERVED_CALLS)?;
        for (table, is_expired) in EXPIRING_TABLES {
            let rows = format!("FROM {table} WHERE {is_expired}");
            // Checking with a SELECT first avoids taking the write lock when there is nothing to delete.
            if self.database.exists(&format!("SELECT expires {rows} LIMIT 1"), &[Int(now())])? {
                deleted += self.database.execute(&format!("DELETE {rows}"), &[Int(now())])?;
            }
        }
        Ok(deleted)
    }

    /// Marks a SQLite store that is down as up again if a test write succeeds. A PostgreSQL store needs no such
    /// call, because a background task reconnects to the database.
    pub fn recover(&self) {
        // The test row has already expired. The row is large, because a nearly full disk may accept a small write.
        let sql = "INSERT INTO pages (id, page, pages, token, text, expires) VALUES ('', 0, 0, '', $1, 0)
                   ON CONFLICT (id, page) DO UPDATE SET text = excluded.text";
        let write = || self.database.execute(sql, &[Bytes(&now().to_le_bytes().repeat(16 << 10))]);
        if self.is_down() && self.database.sqlite().is_some() && self.prepare().is_ok() && write().is_ok() {
            self.database.availability().mark_up();
        }
    }

    /// Checks a whole SQLite file for damage. The error describes the damage and how to recover.
    pub fn check(&self) -> Result<()> {
        self.database.sqlite().map_or(Ok(()), |sqlite| sqlite.check(&schema::DATA_TABLES))
    }

    /// Erases the remains of deleted rows from a SQLite file. On PostgreSQL, autovacuum does this job.
    pub fn reclaim(&self) -> Result<()> {
        self.database.sqlite().map_or(Ok(()), Sqlite::reclaim)
    }

    /// Erases the remains of deleted rows by rewriting the whole SQLite file, however long other writers must wait.
    pub fn compact(&self) -> Result<()> {
        self.database.sqlite().map_or(Ok(()), Sqlite::compact)
    }

    /// Frees the memory of SQLite's page cache.
    pub fn release_memory(&self) {
        if let Some(sqlite) = self.database.sqlite() {
            sqlite.release_memory();
        }
    }
}
