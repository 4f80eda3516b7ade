//! What lasts: catalogs, vectors, usage and the audit log, in one database that many processes share.
//!
//! All SQL is here, and runs on both SQLite and PostgreSQL. Calls block, so async code goes through
//! [`Store::run`].

mod activity;
mod audit;
mod catalogs;
mod copy;
mod database;
mod grants;
mod health;
mod known;
mod pairs;
mod phrasings;
mod registry;
mod run;
mod runs;
mod schema;
mod shapes;
mod short_lived;
#[cfg(test)]
mod tests;
mod updates;
mod usage;
mod vectors;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub use activity::{AuditFilter, Tally};
use anyhow::{Context, Result};
use arc_swap::ArcSwap;
pub use audit::{AuditEntry, Outcome, Usage, id_prefix, new_id};
pub use database::NotSent;
use database::{Database, Postgres, Sqlite};
pub use grants::{Grant, NEVER, Origin};
pub use health::{RUNNING_LIFE, StoredHealth};
pub use known::sealed_fields;
pub use pairs::{PairCounts, UsedWith};
use parking_lot::Mutex;
pub use phrasings::{OwnPhrasings, Uses};
pub use registry::{Refresh, RegistryState};
pub use run::{Event, Run, RunKind, State};
pub use short_lived::{LAYOUT_PAGE, RESULT_LIFE, VALUE_PAGE};
use tokio::sync::Semaphore;
use toolsift_config::Address;
use toolsift_secrets::Secrets;
pub use updates::{POLL, Update};
pub use usage::{Lessons, Shown};

/// How long a catalog or a vector that nothing uses is kept, in milliseconds.
const CACHE_LIFE: i64 = 60 * 24 * 60 * 60 * 1000;
/// How many of the runtime's blocking threads may wait for the store. Searches need the others.
const THREADS: usize = 64;
const QUEUE_TIME: Duration = Duration::from_secs(5);

pub struct Store {
    database: Database,
    /// Where it is, without credentials.
    pub place: String,
    /// Tells this process's updates from others'.
    writer: String,
    /// The keys of vectors that have been read, and whose time of use is old.
    vectors_to_renew: Mutex<Vec<Vec<u8>>>,
    threads: Arc<Semaphore>,
    /// The config's secrets, which are sealed in every result that is stored.
    secrets: ArcSwap<Secrets>,
}

impl Store {
    /// Opens the store at `address`, or else the user's own, creating or migrating it as needed.
    pub fn open(address: Option<&Address>) -> Result<Arc<Self>> {
        let Some(address) = address else { return Ok(Self::open_file(&Self::default_path())) };
        let connect = || {
            let store = Self::new(Database::Postgres(Postgres::connect(address)?), address.to_string());
            store.prepare().map(|()| store)
        };
        connect().with_context(|| format!("cannot open the store {address}"))
    }

    pub fn default_path() -> PathBuf {
        toolsift_platform::data_folder().join("toolsift.db")
    }

    /// Searches and reads need no store, so a file that cannot be used leaves the store down and is no error.
    fn open_file(path: &Path) -> Arc<Self> {
        let store =
            Self::new(Database::Sqlite(Sqlite::open_or_down(path).into()), path.display().to_string());
        if let (Err(error), Database::Sqlite(sqlite)) = (store.prepare(), &store.database) {
            sqlite.mark_down(format!("{error:#}"));
        }
        store
    }

    fn new(database: Database, place: String) -> Arc<Self> {
        Arc::new(Self {
            database,
            place,
            writer: uuid::Uuid::new_v4().to_string(),
            vectors_to_renew: Mutex::default(),
            threads: Semaphore::new(THREADS).into(),
            secrets: ArcSwap::default(),
        })
    }

    fn prepare(&self) -> Result<()> {
        if let Database::Sqlite(sqlite) = &self.database {
            sqlite.prepare()?;
        }
        schema::migrate(&self.database)
    }

    pub fn set_secrets(&self, secrets: Secrets) {
        self.secrets.store(secrets.into());
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.secrets.load_full()
    }

    fn seal<'a>(&self, text: &'a str) -> std::borrow::Cow<'a, str> {
        self.secrets.load().seal(text)
    }

    fn unseal(&self, text: impl Into<String>) -> String {
        self.secrets.load().unseal(text.into())
    }

    pub fn is_down(&self) -> bool {
        self.since_outage().is_zero()
    }

    /// Sees whether a file that could not be written now can. PostgreSQL's pool looks after itself.
    pub fn recover(&self) {
        if let (true, Database::Sqlite(sqlite)) = (self.is_down(), &self.database)
            && self.prepare().and_then(|()| self.try_writing()).is_ok()
        {
            sqlite.mark_up();
        }
    }

    /// Reads all of a file, and says what is wrong with it and how to recover.
    pub fn check(&self) -> Result<()> {
        let Database::Sqlite(sqlite) = &self.database else { return Ok(()) };
        sqlite.check(&schema::DATA)
    }

    /// Removes from the file what has been deleted from its tables. PostgreSQL's autovacuum does that there.
    pub fn reclaim(&self) -> Result<()> {
        let Database::Sqlite(sqlite) = &self.database else { return Ok(()) };
        sqlite.reclaim()
    }

    /// Like [`Self::reclaim`], but it rewrites the whole file, however long that keeps other writers waiting.
    pub fn compact(&self) -> Result<()> {
        let Database::Sqlite(sqlite) = &self.database else { return Ok(()) };
        sqlite.compact()
    }

    pub fn release_memory(&self) {
        if let Database::Sqlite(sqlite) = &self.database {
            sqlite.release_memory();
        }
    }

    /// Whether the processes that use it are replicas, which must behave as one.
    pub fn is_for_replicas(&self) -> bool {
        matches!(self.database, Database::Postgres(_))
    }

    /// How long ago it was last out of reach: zero if it still is.
    pub fn since_outage(&self) -> Duration {
        self.database.since_outage()
    }

    /// Does `work` off the async threads.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = tokio::time::timeout(QUEUE_TIME, self.threads.clone().acquire_owned()).await;
        let (store, place) = (self.clone(), place.map_err(|_| NotSent("it is too busy".into()))??);
        tokio::task::spawn_blocking(move || {
            let _place = place;
            work(&store)
        })
        .await?
    }
}

/// For work that may be lost. An outage is not logged here, since the database has logged it once.
pub fn log_failure(what: &str, outcome: Result<()>) {
    if let Some(error) = outcome.err().filter(|error| !error.is::<NotSent>()) {
        tracing::warn!("could not {what}: {error:#}");
    }
}

/// Times are stored as milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

pub fn since(time: i64) -> Duration {
    Duration::from_millis((now() - time).max(0) as u64)
}
