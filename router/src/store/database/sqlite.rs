//! A SQLite file, shared by the processes of one machine.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::ReentrantMutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter, types::ValueRef};

use super::{Param, Reader, Row};
use crate::platform;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sqlite(ReentrantMutex<Connection>);

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        if !path.exists() {
            // It holds queries and arguments. SQLite gives its other files the same mode.
            platform::open_private(path)?;
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Switching to WAL ignores the busy timeout, and processes often start together.
        let began = Instant::now();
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

    pub(super) fn run(&self, sql: &str, sets: &[&[Param]], read: Reader) -> Result<u64> {
        let connection = self.0.lock();
        let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
        let (columns, before) = (statement.column_count(), connection.total_changes());
        for (position, set) in sets.iter().enumerate() {
            let mut rows = statement.query(params_from_iter(set.iter().map(to_sqlite)))?;
            while let Some(row) = rows.next()? {
                let values = (0..columns).map(|column| row.get_ref(column).map_or(Param::Null, from_sqlite));
                read(position, &Row(&values.collect::<Vec<_>>()));
            }
        }
        Ok(connection.total_changes() - before)
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let connection = self.0.lock();
        let transaction = Transaction::new_unchecked(&connection, TransactionBehavior::Immediate)?;
        let value = work()?;
        transaction.commit()?;
        Ok(value)
    }
}

fn to_sqlite<'a>(param: &Param<'a>) -> ValueRef<'a> {
    match *param {
        Param::Int(number) => ValueRef::Integer(number),
        Param::Text(text) => ValueRef::Text(text.as_bytes()),
        Param::Bytes(bytes) => ValueRef::Blob(bytes),
        Param::Null => ValueRef::Null,
    }
}

fn from_sqlite(value: ValueRef) -> Param {
    match value {
        ValueRef::Integer(number) => Param::Int(number),
        ValueRef::Text(text) => str::from_utf8(text).map_or(Param::Null, Param::Text),
        ValueRef::Blob(bytes) => Param::Bytes(bytes),
        ValueRef::Null | ValueRef::Real(_) => Param::Null,
    }
}
