//! A SQLite file, shared by the processes of one machine.

mod upkeep;

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter, types::ValueRef};

use super::{NotSent, Param, Reachability, Reader, Row};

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
    path: PathBuf,
    journal: Journal,
    /// Damage is logged once.
    has_told_of_damage: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Journal {
    WriteAhead,
    /// For a network file system, where WAL's shared memory would corrupt the file.
    Rollback,
    /// The file could not be opened, and the connections lead to empty databases in memory.
    None,
}

impl Sqlite {
    /// Nothing is read or written yet.
    pub fn open(path: &Path) -> Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        if !path.exists() {
            // It holds queries and arguments. SQLite gives its other files the same mode.
            toolsift_platform::open_private(path)?;
        }
        let journal =
            if toolsift_platform::is_on_network(path) { Journal::Rollback } else { Journal::WriteAhead };
        Self::connect(path, journal)
    }

    /// Like [`Self::open`], but a file that cannot be opened gives a database that stays down.
    pub fn open_or_down(path: &Path) -> Self {
        Self::open(path).unwrap_or_else(|error| {
            let sqlite = Self::connect(path, Journal::None).expect("a database in memory can be opened");
            let place = path.display();
            sqlite.mark_down(format!(
                "cannot open {place}: {error:#}. Mend that, or name another folder in TOOLSIFT_HOME, and start toolsift again"
            ));
            sqlite
        })
    }

    fn connect(path: &Path, journal: Journal) -> Result<Self> {
        let connect = || {
            let connection =
                Connection::open(if journal == Journal::None { ":memory:".as_ref() } else { path })?;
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
            path: path.to_owned(),
            journal,
            has_told_of_damage: false.into(),
        })
    }

    /// Readies the file for writing. It may be called again.
    pub fn prepare(&self) -> Result<()> {
        // With WAL, a normal commit survives the death of the process, though not of the machine.
        let (mode, synchronous) = match self.journal {
            Journal::WriteAhead => ("wal", "normal"),
            Journal::Rollback => ("delete", "full"),
            Journal::None => anyhow::bail!("the file is not open"),
        };
        let (connection, began) = (self.writer()?, Instant::now());
        if self.path.metadata().is_ok_and(|file| file.len() == 0) {
            // If another process is first, it has set this.
            let _ = connection.pragma_update(None, "auto_vacuum", "incremental");
        }
        // Changing the journal ignores the busy timeout, and processes often start together.
        while let Err(error) = connection.pragma_update(None, "journal_mode", mode) {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > BUSY_TIMEOUT {
                return Err(self.note(error));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // `fast` zeroes deleted rows within their pages, and leaves free pages to `reclaim`, which cannot drop them from every file.
        let erasing = if self.can_drop_free_pages()? { "fast" } else { "on" };
        let shared = format!("PRAGMA synchronous = {synchronous}; PRAGMA secure_delete = {erasing}");
        connection.execute_batch(&shared).map_err(|error| self.note(error))?;
        let own = format!("{shared}; PRAGMA wal_autocheckpoint = 0; PRAGMA busy_timeout = 0");
        self.impatient.lock().execute_batch(&own).map_err(|error| self.note(error))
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
        if self.journal != Journal::WriteAhead
            || self.since_outage().is_zero()
            || (is_in_turn && self.writes_alone.load(Relaxed))
        {
            return false;
        }
        let has_run = self.impatient.try_lock().is_some_and(|connection| execute(&connection).is_ok());
        self.has_overtaken.fetch_or(has_run && (is_in_turn || self.writer.is_locked()), Relaxed);
        has_run
    }

    /// From now on, every read sees the file as it is at the first of them.
    pub fn hold_snapshot(&self) -> Result<()> {
        // With this pragma, SQLite also reads a file that has been cut short.
        Ok(self.reader.lock().execute_batch("PRAGMA writable_schema = on; BEGIN")?)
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

    /// Each commit in `work` waits for the disk. With a rollback journal, every commit does.
    pub(super) fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.journal != Journal::WriteAhead {
            return work();
        }
        let connection = self.writer()?;
        let set = |synchronous, fullfsync| {
            connection.pragma_update(None, "synchronous", synchronous)?;
            // On macOS, only this empties the drive's own cache. Elsewhere it would only expire every prepared statement.
            if cfg!(target_os = "macos") {
                connection.pragma_update(None, "fullfsync", fullfsync)
            } else {
                Ok(())
            }
        };
        set("full", true).map_err(|error| self.note(error))?;
        let outcome = work();
        // A failure here only makes later commits slower, so it must not hide what `work` did.
        let _ = set("normal", false);
        outcome
    }

    /// Marks the store as down if the disk is at fault, and explains damage. SQLite has then rolled the statement back.
    fn note(&self, error: rusqlite::Error) -> anyhow::Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                self.mark_down(format!("{error}; is the disk full?"))
            }
            // Damage may be in one table alone, so the store stays up.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => return self.damage(&error).into(),
            _ => {}
        }
        match &*self.health.lock() {
            Reachability::Down(reason) => NotSent(reason.clone()).into(),
            Reachability::Up(_) => error.into(),
        }
    }

    pub fn mark_down(&self, reason: String) {
        let mut health = self.health.lock();
        if let Reachability::Up(_) = &*health {
            tracing::warn!(reason, "the store is down; only searches and read-only calls go on");
            *health = Reachability::Down(reason);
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
    fn a_file_that_has_moved_to_a_network_leaves_wal() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        for (journal, has_log) in [(Journal::WriteAhead, true), (Journal::Rollback, false)] {
            let sqlite = Sqlite::connect(&path, journal).unwrap();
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
        let level =
            || Ok(sqlite.writer()?.pragma_query_value(None, "synchronous", |row| row.get::<_, i64>(0))?);
        let (normal, full) = (1, 2);
        assert_eq!([sqlite.durably(level).unwrap(), level().unwrap()], [full, normal]);
    }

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
