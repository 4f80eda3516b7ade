//! The SQLite backend: one database file that the toolsift processes of a machine share.

mod upkeep;

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter, types::ValueRef};

use super::{Availability, NotSent, OnRow, Param, ResultRow};

/// How long a statement waits for a lock that another thread or process holds.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sqlite {
    writer: ReentrantMutex<Connection>,
    /// A separate connection for reads, so that a read never queues behind a write that waits for another process.
    reader: ReentrantMutex<Connection>,
    /// A write connection that fails instead of waiting for a lock, and that never runs a WAL checkpoint.
    non_blocking: Mutex<Connection>,
    /// True if the non-blocking connection wrote while the writer connection was locked. Such a write keeps the
    /// writer's WAL checkpoint from finishing.
    wrote_while_locked: AtomicBool,
    /// True if the non-blocking connection must not write while the writer connection is locked. This flag lets a
    /// checkpoint finish; without it, a steady stream of calls would make the write-ahead log grow without limit.
    writer_is_exclusive: AtomicBool,
    pub(super) availability: Availability,
    path: PathBuf,
    journal: JournalMode,
    /// True once damage to the file has been logged, so that the warning appears only once.
    has_logged_damage: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum JournalMode {
    WriteAhead,
    /// The mode for a network file system, where the shared memory of WAL mode would corrupt the database.
    Rollback,
    /// The database file could not be opened, so the connections use empty in-memory databases instead.
    Unopened,
}

impl Sqlite {
    /// Opens the database file, and creates the file if it is missing. Runs no SQL.
    pub fn open(path: &Path) -> Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        if !path.exists() {
            // The database holds queries and call arguments, so only the user may read it. SQLite copies the
            // permissions to its -wal and -shm files.
            toolsift_platform::open_private(path)?;
        }
        let is_on_network = toolsift_platform::is_on_network(path);
        Self::connect(path, if is_on_network { JournalMode::Rollback } else { JournalMode::WriteAhead })
    }

    /// Opens the database file. If opening fails, returns a database that is permanently marked as down.
    pub fn open_or_down(path: &Path) -> Self {
        Self::open(path).unwrap_or_else(|error| {
            let sqlite = Self::connect(path, JournalMode::Unopened).expect("a database in memory can be opened");
            let path = path.display();
            sqlite.availability.mark_down(format!(
                "cannot open {path}: {error:#}. Mend that, or name another folder in TOOLSIFT_HOME, and start toolsift again"
            ));
            sqlite
        })
    }

    fn connect(path: &Path, journal: JournalMode) -> Result<Self> {
        let file = if journal == JournalMode::Unopened { ":memory:".as_ref() } else { path };
        let connect = || {
            let connection = Connection::open(file)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(64);
            anyhow::Ok(connection)
        };
        Ok(Self {
            writer: ReentrantMutex::new(connect()?),
            reader: ReentrantMutex::new(connect()?),
            non_blocking: Mutex::new(connect()?),
            wrote_while_locked: false.into(),
            writer_is_exclusive: false.into(),
            availability: Availability::default(),
            path: path.to_owned(),
            journal,
            has_logged_damage: false.into(),
        })
    }

    /// Sets the journal mode and the other pragmas that writing needs. Calling this method again is harmless.
    pub fn prepare(&self) -> Result<()> {
        // In WAL mode with `synchronous = normal`, a commit survives a crash of the process but not a power failure.
        let (mode, synchronous) = match self.journal {
            JournalMode::WriteAhead => ("wal", "normal"),
            JournalMode::Rollback => ("delete", "full"),
            JournalMode::Unopened => anyhow::bail!("the file is not open"),
        };
        let connection = self.writer()?;
        let began = Instant::now();
        if self.path.metadata().is_ok_and(|file| file.len() == 0) {
            // Failure is harmless: another process that initialises the new file first sets the same pragma.
            let _ = connection.pragma_update(None, "auto_vacuum", "incremental");
        }
        // Changing the journal mode ignores the busy timeout, and processes often start together, so retry.
        while let Err(error) = connection.pragma_update(None, "journal_mode", mode) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > BUSY_TIMEOUT {
                return Err(self.diagnose(error));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // `secure_delete = fast` zeroes deleted rows but not freed pages. That is enough only in a file from
        // which `reclaim` can drop the freed pages later.
        let erasing = if self.can_drop_free_pages()? { "fast" } else { "on" };
        let pragmas = format!("PRAGMA synchronous = {synchronous}; PRAGMA secure_delete = {erasing}");
        connection.execute_batch(&pragmas).map_err(|error| self.diagnose(error))?;
        let pragmas = format!("{pragmas}; PRAGMA wal_autocheckpoint = 0; PRAGMA busy_timeout = 0");
        self.non_blocking.lock().execute_batch(&pragmas).map_err(|error| self.diagnose(error))
    }

    /// Executes `sql` only if that needs no waiting for a lock. Returns false if the statement did not run or
    /// failed, and the caller should then use the blocking [`run`](Self::run). Only the first write after a WAL
    /// checkpoint, which is one write in hundreds, waits for the disk.
    pub fn try_execute(&self, sql: &str, params: &[Param]) -> bool {
        let execute = |connection: &Connection| {
            let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
            statement.execute(params_from_iter(params.iter().map(to_sqlite)))
        };
        let was_locked = self.writer.is_locked();
        let must_yield = was_locked && self.writer_is_exclusive.load(Relaxed);
        if must_yield || self.journal != JournalMode::WriteAhead || self.availability.is_down() {
            return false;
        }
        let has_run = self.non_blocking.try_lock().is_some_and(|connection| execute(&connection).is_ok());
        self.wrote_while_locked.fetch_or(has_run && (was_locked || self.writer.is_locked()), Relaxed);
        has_run
    }

    /// Starts a read transaction that never ends, so that all later reads see the same snapshot of the database.
    pub fn hold_snapshot(&self) -> Result<()> {
        // `writable_schema` makes SQLite willing to read a truncated database file.
        Ok(self.reader.lock().execute_batch("PRAGMA writable_schema = on; BEGIN")?)
    }

    /// Frees the page caches of the idle connections. The operating system caches the same pages anyway.
    pub fn release_memory(&self) {
        for connection in [&self.reader, &self.writer].into_iter().filter_map(ReentrantMutex::try_lock) {
            let _ = connection.execute_batch("PRAGMA shrink_memory");
        }
    }

    /// Locks the writer connection. If the non-blocking connection wrote during the previous lock, this lock
    /// excludes the non-blocking connection.
    fn writer(&self) -> Result<ReentrantMutexGuard<'_, Connection>, NotSent> {
        let is_outermost_lock = !self.writer.is_owned_by_current_thread();
        let writer =
            self.writer.try_lock_for(BUSY_TIMEOUT).ok_or_else(|| NotSent("database is locked".into()))?;
        if is_outermost_lock {
            self.writer_is_exclusive.store(self.wrote_while_locked.swap(false, Relaxed), Relaxed);
        }
        Ok(writer)
    }

    pub(super) fn run(&self, sql: &str, sets: &[&[Param]], on_row: OnRow) -> Result<u64> {
        // A SELECT inside a transaction uses the writer connection, in order to see the transaction's changes.
        let can_use_reader = sql.starts_with("SELECT") && !self.writer.is_owned_by_current_thread();
        let connection = if can_use_reader { self.reader.lock() } else { self.writer()? };
        run_on(&connection, sql, sets, on_row).map_err(|error| self.diagnose(error))
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let connection = self.writer()?;
        let transaction = Transaction::new_unchecked(&connection, TransactionBehavior::Immediate)
            .map_err(|error| self.diagnose(error))?;
        let value = work()?;
        transaction.commit().map(|()| value).map_err(|error| self.diagnose(error))
    }

    /// Runs `work` with each commit synced to disk. With a rollback journal, every commit is synced anyway.
    pub(super) fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.journal != JournalMode::WriteAhead {
            return work();
        }
        let connection = self.writer()?;
        let set_syncing = |synchronous, fullfsync| {
            connection.pragma_update(None, "synchronous", synchronous)?;
            // On macOS, only `fullfsync` flushes the drive's own cache. On other systems, setting the pragma would
            // do nothing but invalidate every prepared statement.
            if cfg!(target_os = "macos") {
                connection.pragma_update(None, "fullfsync", fullfsync)?;
            }
            Ok(())
        };
        set_syncing("full", 1).map_err(|error| self.diagnose(error))?;
        let result = work();
        // Failing to restore the pragmas only slows later commits, so that error must not replace `work`'s result.
        let _ = set_syncing("normal", 0);
        result
    }

    /// Converts a SQLite error: a disk error marks the store as down, and a corruption error gains advice on
    /// recovery. In both cases SQLite has rolled the statement back, so the returned error is a [`NotSent`].
    fn diagnose(&self, error: rusqlite::Error) -> anyhow::Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                self.availability.mark_down(format!("{error}; is the disk full?"));
            }
            // Corruption may affect only one table, so the store is not marked as down.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => return self.report_damage(&error),
            _ => {}
        }
        self.availability.check().map_or_else(Into::into, |()| error.into())
    }
}

/// Runs `sql` on `connection` once for each parameter set, and returns how many rows changed.
fn run_on(connection: &Connection, sql: &str, sets: &[&[Param]], on_row: OnRow) -> rusqlite::Result<u64> {
    let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
    let columns = statement.column_count();
    let earlier_changes = connection.total_changes();
    for (index, set) in sets.iter().enumerate() {
        let mut rows = statement.query(params_from_iter(set.iter().map(to_sqlite)))?;
        while let Some(row) = rows.next()? {
            let values = (0..columns).map(|column| row.get_ref(column).map_or(Param::Null, from_sqlite));
            on_row(index, &ResultRow(&values.collect::<Vec<_>>()));
        }
    }
    Ok(connection.total_changes() - earlier_changes)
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
    fn a_file_that_has_moved_to_a_network_leaves_wal_mode() {
        let folder = tempfile::tempdir().unwrap();
        for (journal, has_log) in [(JournalMode::WriteAhead, true), (JournalMode::Rollback, false)] {
            let sqlite = Sqlite::connect(&folder.path().join("store.db"), journal).unwrap();
            sqlite.prepare().unwrap();
            for sql in ["CREATE TABLE IF NOT EXISTS t (n)", "INSERT INTO t VALUES (1)"] {
                sqlite.run(sql, &[&[]], &mut |_, _| ()).unwrap();
            }
            sqlite.reclaim().unwrap();
            assert_eq!(folder.path().join("store.db-wal").exists(), has_log);
        }
    }

    #[test]
    fn only_durable_work_waits_for_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let sqlite = Sqlite::open(&folder.path().join("store.db")).unwrap();
        sqlite.prepare().unwrap();
        let level = || sqlite.pragma("synchronous");
        // SQLite reports `synchronous = full` as 2, and `synchronous = normal` as 1.
        assert_eq!([sqlite.durably(level).unwrap(), level().unwrap()], [2, 1]);
    }

    #[test]
    fn non_blocking_writes_never_overlap_two_consecutive_writer_locks() {
        let folder = tempfile::tempdir().unwrap();
        let sqlite = Sqlite::open(&folder.path().join("store.db")).unwrap();
        sqlite.prepare().unwrap();
        assert!(sqlite.try_execute("CREATE TABLE t (n)", &[]));
        let insert = || sqlite.try_execute("INSERT INTO t VALUES ($1)", &[Param::Int(1)]);
        let insert_while_locked = |()| sqlite.writer().map(|_lock| insert()).unwrap();
        assert_eq!([(); 4].map(insert_while_locked), [true, false, true, false]);
        assert!(insert());
    }
}
