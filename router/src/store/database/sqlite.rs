//! A SQLite file, shared by the processes of one machine.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter, types::ValueRef};

use super::{NotSent, Param, Reachability, Reader, Row};
use crate::platform;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sqlite {
    writer: ReentrantMutex<Connection>,
    /// Reads have a connection of their own, so that they never queue behind a write that waits for another process.
    reader: ReentrantMutex<Connection>,
    /// Never waits for a lock, and leaves checkpoints to the writer.
    impatient: Mutex<Connection>,
    /// Whether that has written during the writer's turn. A checkpoint in that turn then could not finish.
    has_overtaken: AtomicBool,
    /// So the writer has its next turn alone, or under steady calls the log would grow without end.
    writes_alone: AtomicBool,
    health: Mutex<Reachability>,
}

impl Sqlite {
    /// Nothing is read or written yet.
    pub fn open(path: &Path) -> Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        if !path.exists() {
            // It holds queries and arguments. SQLite gives its other files the same mode.
            platform::open_private(path)?;
        }
        let connect = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(64);
            anyhow::Ok(connection)
        };
        Ok(Self {
            writer: ReentrantMutex::new(connect()?),
            reader: ReentrantMutex::new(connect()?),
            impatient: Mutex::new(connect()?),
            has_overtaken: false.into(),
            writes_alone: false.into(),
            health: Mutex::new(Reachability::Up(None)),
        })
    }

    /// Readies the file for writing. It may be called again.
    pub fn prepare(&self) -> Result<()> {
        let (connection, began) = (self.writer()?, Instant::now());
        // Switching to WAL ignores the busy timeout, and processes often start together.
        while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > BUSY_TIMEOUT {
                return Err(self.note(error));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // A commit then survives the death of the process, though not of the machine.
        connection.pragma_update(None, "synchronous", "normal").map_err(|error| self.note(error))?;
        let pragmas = "PRAGMA synchronous = normal; PRAGMA wal_autocheckpoint = 0; PRAGMA busy_timeout = 0";
        self.impatient.lock().execute_batch(pragmas).map_err(|error| self.note(error))
    }

    /// Executes `sql` if no lock is in the way. If one is, or if it fails, [`run`](Self::run) is to be tried.
    /// Only the first write after a checkpoint, one in hundreds, waits for the disk.
    pub fn execute_at_once(&self, sql: &str, params: &[Param]) -> bool {
        let execute = |connection: &Connection| {
            connection
                .prepare_cached(&sql.replace('$', "?"))?
                .execute(params_from_iter(params.iter().map(to_sqlite)))
        };
        let is_in_turn = self.writer.is_locked();
        if self.since_outage().is_zero() || (is_in_turn && self.writes_alone.load(Relaxed)) {
            return false;
        }
        let has_run = self.impatient.try_lock().is_some_and(|connection| execute(&connection).is_ok());
        self.has_overtaken.fetch_or(has_run && (is_in_turn || self.writer.is_locked()), Relaxed);
        has_run
    }

    /// From now on, every read sees the file as it is at the first of them.
    pub fn hold_snapshot(&self) -> Result<()> {
        Ok(self.reader.lock().execute_batch("BEGIN")?)
    }

    /// Drops the pages that it has cached, which the system's own cache has too.
    pub fn release_memory(&self) {
        for connection in [&self.reader, &self.writer].into_iter().filter_map(ReentrantMutex::try_lock) {
            let _ = connection.execute_batch("PRAGMA shrink_memory");
        }
    }

    fn writer(&self) -> Result<ReentrantMutexGuard<'_, Connection>, NotSent> {
        let is_new_turn = !self.writer.is_owned_by_current_thread();
        let writer =
            self.writer.try_lock_for(BUSY_TIMEOUT).ok_or_else(|| NotSent("database is locked".into()))?;
        if is_new_turn {
            self.writes_alone.store(self.has_overtaken.swap(false, Relaxed), Relaxed);
        }
        Ok(writer)
    }

    pub(super) fn run(&self, sql: &str, sets: &[&[Param]], read: Reader) -> Result<u64> {
        let only_reads = sql.starts_with("SELECT") && !self.writer.is_owned_by_current_thread();
        let connection = if only_reads { self.reader.lock() } else { self.writer()? };
        let mut run = || {
            let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
            let (columns, before) = (statement.column_count(), connection.total_changes());
            for (position, set) in sets.iter().enumerate() {
                let mut rows = statement.query(params_from_iter(set.iter().map(to_sqlite)))?;
                while let Some(row) = rows.next()? {
                    let values =
                        (0..columns).map(|column| row.get_ref(column).map_or(Param::Null, from_sqlite));
                    read(position, &Row(&values.collect::<Vec<_>>()));
                }
            }
            Ok(connection.total_changes() - before)
        };
        run().map_err(|error| self.note(error))
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let connection = self.writer()?;
        let transaction = Transaction::new_unchecked(&connection, TransactionBehavior::Immediate);
        let (transaction, value) = (transaction.map_err(|error| self.note(error))?, work()?);
        transaction.commit().map(|()| value).map_err(|error| self.note(error))
    }

    /// Marks the store as down if the disk is at fault. SQLite has then rolled the statement back.
    fn note(&self, error: rusqlite::Error) -> anyhow::Error {
        let mut health = self.health.lock();
        let is_disk =
            matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure));
        if let (true, Reachability::Up(_)) = (is_disk, &*health) {
            let reason = format!("{error}; is the disk full?");
            tracing::warn!(reason, "the store is down; only searches and read-only calls go on");
            *health = Reachability::Down(reason);
        }
        match &*health {
            Reachability::Down(reason) => NotSent(reason.clone()).into(),
            Reachability::Up(_) => error.into(),
        }
    }

    pub fn mark_up(&self) {
        *self.health.lock() = Reachability::Up(Some(Instant::now()));
        tracing::warn!("the store is back");
    }

    pub(super) fn since_outage(&self) -> Duration {
        self.health.lock().since_outage()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_writer_is_never_overtaken_in_two_turns_running() {
        let folder = tempfile::tempdir().unwrap();
        let sqlite = Sqlite::open(&folder.path().join("store.db")).unwrap();
        sqlite.prepare().unwrap();
        assert!(sqlite.execute_at_once("CREATE TABLE t (n)", &[]));
        let insert = || sqlite.execute_at_once("INSERT INTO t VALUES ($1)", &[Param::Int(1)]);
        let in_a_turn = |()| sqlite.writer().map(|_turn| insert()).unwrap();
        assert_eq!([(); 4].map(in_a_turn), [true, false, true, false]);
        assert!(insert());
    }
}
