//! The store: the database in which toolsift processes keep and share their lasting state, such as catalogs,
//! embedding vectors, learned queries, runs, standing approvals and the audit log.
//!
//! All of toolsift's SQL is in this crate. The same statements run on SQLite and, with the cargo feature
//! `postgres`, on PostgreSQL. Start reading at [`Store`]; `schema.rs` has the tables, and each other module adds
//! the methods for one topic. The methods block, so async code calls them through [`Store::run`].
//!
//! - A *timestamp* is an `i64` count of milliseconds since 1970.
//! - A *catalog key* is the hash of a server's config entry, under which the server's data is stored.
//! - A *request key* is a hash of a search query that ignores case and spacing. See [`request_key`].
//! - A *run* is a piece of work that may outlive its request. See [`Run`].
//! - A *grant* is a standing approval. See [`Grant`].
//! - To *seal* a text is to replace each secret in the text with a hash of the secret. Only a process that knows
//!   the secret can restore the text.
//! - A `token` parameter is the name of the caller's access token.

mod accepted;
mod audit;
mod audit_queries;
mod catalogs;
mod copy;
mod database;
mod grants;
mod health;
mod learning;
mod marks;
mod observed;
mod pairs;
mod phrasings;
mod rates;
mod registry;
mod results;
mod run;
mod runs;
mod schema;
mod shapes;
#[cfg(test)]
mod tests;
mod updates;
mod upkeep;
mod vectors;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub use accepted::sealed_fields;
use anyhow::{Context, Result};
use arc_swap::ArcSwap;
pub use audit::{AFTER_ALL_IDS, AuditEntry, AuditOutcome, Usage, new_id};
pub use audit_queries::{AuditFilter, AuditTally};
use database::{Database, NotSent, Postgres, Sqlite};
pub use grants::{Grant, NEVER_EXPIRES, Origin};
pub use health::{RUNNING_TTL, StoredHealth};
pub use learning::{HitStrength, LearnedQueries, ShownHit, ShownTool, request_key};
pub use marks::Mark;
pub use pairs::{PairCounts, UsedWith};
use parking_lot::Mutex;
pub use phrasings::{StoredPhrasings, ToolPhrasings};
pub use registry::{RegistryRefresh, RegistryState};
pub use results::{LAYOUT_PAGE, RESULT_TTL_MS, VALUE_PAGE};
pub use run::{Run, RunEvent, RunKind, RunState};
use tokio::sync::Semaphore;
use toolsift_config::PostgresUrl;
use toolsift_secrets::Secrets;
pub use updates::{POLL_INTERVAL, Update};
pub use vectors::TextKind;

/// How long unused cached data, such as a catalog or a vector, stays in the store, in milliseconds.
const CACHE_TTL_MS: i64 = 60 * 24 * 60 * 60 * 1000;
/// The most of tokio's blocking threads that store operations may occupy. Searches need the other threads.
const MAX_THREADS: usize = 64;
/// How long a store operation waits for a blocking thread before the operation fails.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// One router's handle on the shared database.
pub struct Store {
    database: Arc<Database>,
    /// The database's file path or URL, without credentials, for use in messages.
    pub location: String,
    /// A random id that distinguishes the rows that this handle writes from those of other handles and processes.
    process_id: String,
    /// The keys of the vectors that this process has read and whose last-used timestamp needs updating.
    vectors_to_renew: Arc<Mutex<Vec<Vec<u8>>>>,
    threads: Arc<Semaphore>,
    /// The config's secrets. The store replaces them with hashes in every result that it saves.
    secrets: ArcSwap<Secrets>,
}

impl Store {
    /// Opens the PostgreSQL store at `address`, or the user's SQLite store if `address` is `None`. Creates or
    /// migrates the tables as needed.
    pub fn open(address: Option<&PostgresUrl>) -> Result<Arc<Self>> {
        let Some(address) = address else { return Ok(Self::open_file(&Self::default_path())) };
        let connect = || {
            let store = Self::new(Database::Postgres(Postgres::connect(address)?), address.to_string());
            store.prepare().map(|()| store)
        };
        connect().with_context(|| format!("cannot open the store {address}"))
    }

    /// Returns the path of the user's SQLite store.
    pub fn default_path() -> PathBuf {
        toolsift_platform::data_folder().join("toolsift.db")
    }

    /// Opens a SQLite store. If the file is unusable, the store is marked as down and no error is returned,
    /// because searches and read-only calls work without a store.
    fn open_file(path: &Path) -> Arc<Self> {
        let database = Database::Sqlite(Sqlite::open_or_down(path).into());
        let store = Self::new(database, path.display().to_string());
        if let Err(error) = store.prepare() {
            store.database.availability().mark_down(format!("{error:#}"));
        }
        store
    }

    /// Returns another handle on the same connections, with its own secrets and its own rows of running servers.
    pub fn new_handle(&self) -> Arc<Self> {
        Arc::new(Self {
            database: self.database.clone(),
            location: self.location.clone(),
            process_id: uuid::Uuid::new_v4().to_string(),
            vectors_to_renew: self.vectors_to_renew.clone(),
            threads: self.threads.clone(),
            secrets: ArcSwap::default(),
        })
    }

    fn new(database: Database, location: String) -> Arc<Self> {
        Arc::new(Self {
            database: database.into(),
            location,
            process_id: uuid::Uuid::new_v4().to_string(),
            vectors_to_renew: Arc::default(),
            threads: Semaphore::new(MAX_THREADS).into(),
            secrets: ArcSwap::default(),
        })
    }

    /// Configures the connections and brings the tables up to the current schema.
    fn prepare(&self) -> Result<()> {
        if let Some(sqlite) = self.database.sqlite() {
            sqlite.prepare()?;
        }
        schema::migrate_to(&self.database, schema::VERSION)
    }

    /// Sets the secrets that the store replaces with hashes in the results that it saves.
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

    /// Returns true while the database is unreachable or cannot be written.
    pub fn is_down(&self) -> bool {
        self.database.availability().is_down()
    }

    /// Returns true if the store is PostgreSQL. The processes that share such a store are replicas, which must
    /// behave as a single gateway.
    pub fn is_for_replicas(&self) -> bool {
        self.database.sqlite().is_none()
    }

    /// Returns the time since the database's last outage ended: zero during an outage, and `Duration::MAX` if
    /// there has been no outage.
    pub fn since_outage(&self) -> Duration {
        self.database.availability().since_outage()
    }

    /// Runs `work` on a blocking thread, so that async code can use the store.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let acquired = tokio::time::timeout(QUEUE_TIMEOUT, self.threads.clone().acquire_owned()).await;
        let permit = acquired.map_err(|_| NotSent("it is too busy".into()))??;
        let store = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&store)
        });
        task.await?
    }
}

/// Logs a warning if a nonessential store operation failed. A failure caused by an outage is not logged, because
/// the outage itself has been logged once.
pub fn log_failure(operation: &str, result: Result<()>) {
    if let Some(error) = result.err().filter(|error| !error.is::<NotSent>()) {
        tracing::warn!("could not {operation}: {error:#}");
    }
}

/// Returns the current time in the store's format: milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

/// Returns how long ago the timestamp `time` was, or zero if the timestamp is in the future.
pub fn since(time: i64) -> Duration {
    Duration::from_millis((now() - time).max(0) as u64)
}
