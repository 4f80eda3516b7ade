//! What lasts: catalogs, vectors, usage and the audit log, in one database that many processes share.
//!
//! All SQL is here, and runs on both SQLite and PostgreSQL. Calls block, so async code goes through
//! [`Store::run`].

mod activity;
mod approvals;
mod audit;
mod catalogs;
mod copy;
mod database;
mod grants;
mod health;
mod jobs;
mod keys;
mod known;
mod pairs;
mod phrasings;
mod registry;
mod schema;
mod scripts;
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
pub use approvals::{Approval, ApprovalState, Details};
pub use audit::{AuditEntry, Outcome, Usage, id_prefix};
pub use database::NotSent;
use database::{Database, Postgres, Sqlite};
pub use grants::{Grant, NEVER};
pub use health::{RUNNING_LIFE, StoredHealth};
pub use jobs::{Job, JobState};
pub use keys::{Claim, Key, KeyState};
pub use pairs::{PairCounts, UsedWith};
use parking_lot::Mutex;
pub use phrasings::{OwnPhrasings, Uses};
pub use registry::{Refresh, RegistryState};
pub use scripts::{ScriptClaim, Step, StoredScript, WriteState};
pub use short_lived::RESULT_LIFE;
use tokio::sync::Semaphore;
pub use updates::{POLL, Update};
pub use usage::{Lessons, Shown};

use crate::{config::Address, platform};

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
}

impl Store {
    /// Opens the store at `address`, or else the user's own, creating or migrating it as needed.
    pub fn open(address: Option<&Address>) -> Result<Arc<Self>> {
        let Some(address) = address else { return Self::open_file(&Self::default_path()) };
        Postgres::connect(address)
            .and_then(|postgres| Self::new(Database::Postgres(postgres), address.to_string()))
            .with_context(|| format!("cannot open the store {address}"))
    }

    pub fn default_path() -> PathBuf {
        platform::data_folder().join("toolsift.db")
    }

    fn open_file(path: &Path) -> Result<Arc<Self>> {
        let place = path.display().to_string();
        Sqlite::open(path)
            .and_then(|sqlite| Self::new(Database::Sqlite(sqlite.into()), place.clone()))
            .with_context(|| format!("cannot open the store {place} (TOOLSIFT_HOME can name another folder)"))
    }

    fn new(database: Database, place: String) -> Result<Arc<Self>> {
        let store = Self {
            database,
            place,
            writer: uuid::Uuid::new_v4().to_string(),
            vectors_to_renew: Mutex::default(),
            threads: Semaphore::new(THREADS).into(),
        };
        match store.prepare() {
            // Searching needs no store, so a full disk does not keep toolsift from starting.
            Err(error) if store.is_for_replicas() || !store.is_down() => Err(error),
            _ => Ok(Arc::new(store)),
        }
    }

    fn prepare(&self) -> Result<()> {
        if let Database::Sqlite(sqlite) = &self.database {
            sqlite.prepare()?;
        }
        schema::migrate(&self.database)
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

fn since(time: i64) -> Duration {
    Duration::from_millis((now() - time).max(0) as u64)
}
