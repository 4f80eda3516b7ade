//! The few operations that the store needs of a database.

use std::{path::Path, time::Duration};

use anyhow::Result;
use parking_lot::ReentrantMutex;
use rusqlite::{Connection, ErrorCode, params_from_iter};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Database(ReentrantMutex<Connection>);

/// A parameter, written `$1`, `$2`, … in SQL.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub struct Row<'a>(&'a rusqlite::Row<'a>);

impl Row<'_> {
    pub fn int(&self, column: usize) -> Option<i64> {
        self.0.get_ref(column).ok()?.as_i64().ok()
    }

    pub fn text(&self, column: usize) -> Option<&str> {
        self.0.get_ref(column).ok()?.as_str().ok()
    }

    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.0.get_ref(column).ok()?.as_blob().ok()
    }
}

impl Param<'_> {
    fn for_sqlite(&self) -> &dyn rusqlite::ToSql {
        match self {
            Self::Int(number) => number,
            Self::Text(text) => text,
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl Database {
    pub fn sqlite(path: &Path) -> Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        if !path.exists() {
            // It holds queries and arguments. SQLite gives its other files the same mode.
            crate::files::private().create(true).append(true).open(path)?;
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Switching to WAL ignores the busy timeout, and processes often start together.
        let began = std::time::Instant::now();
        while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > BUSY_TIMEOUT {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // A commit then survives the death of the process, though not of the machine.
        connection.pragma_update(None, "synchronous", "normal")?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self(ReentrantMutex::new(connection)))
    }

    /// Returns how many rows changed.
    pub fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        Ok(self
            .0
            .lock()
            .prepare_cached(&sql.replace('$', "?"))?
            .execute(params_from_iter(params.iter().map(Param::for_sqlite)))? as u64)
    }

    /// What `read` makes of each row.
    pub fn query<T>(
        &self,
        sql: &str,
        params: &[Param],
        mut read: impl FnMut(&Row) -> Option<T>,
    ) -> Result<Vec<T>> {
        let connection = self.0.lock();
        let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
        let rows = statement
            .query_map(params_from_iter(params.iter().map(Param::for_sqlite)), |row| Ok(read(&Row(row))))?;
        Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// Runs `work` as one write transaction.
    pub fn transaction<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let connection = self.0.lock();
        let transaction =
            rusqlite::Transaction::new_unchecked(&connection, rusqlite::TransactionBehavior::Immediate)?;
        let value = work(self)?;
        transaction.commit()?;
        Ok(value)
    }
}
