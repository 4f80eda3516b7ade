//! What lasts: catalogs, vectors, usage and the audit log, in one database that many processes share.
//!
//! All SQL is here, and portable. Calls block, so async code goes through [`Store::write`] or
//! `spawn_blocking`.

mod approvals;
mod audit;
mod catalogs;
mod database;
mod keys;
mod known;
mod schema;
mod short_lived;
mod usage;
mod vectors;

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
pub use approvals::{APPROVED, Approval, WAITING};
pub use audit::{Entry, UNFINISHED, Usage, id_prefix};
use database::Database;
pub use keys::{Claim, Key};
pub use usage::{Lessons, ToolId};

pub struct Store {
    database: Database,
}

impl Store {
    /// Opens the user's store, creating or migrating it as needed.
    pub fn open() -> Result<Arc<Self>> {
        let path = crate::config::data_folder().join("toolsift.db");
        let database =
            Database::sqlite(&path).and_then(|database| schema::migrate(&database).map(|()| database));
        let database = database.with_context(|| {
            format!("cannot open the store {} (TOOLSIFT_HOME can name another folder)", path.display())
        })?;
        Ok(Arc::new(Self { database }))
    }

    /// Does a write that may be lost, off the async threads. A failure is logged as `what`.
    pub async fn write(
        self: &Arc<Self>,
        what: &'static str,
        write: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) {
        let store = self.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write(&store)).await {
            tracing::warn!(%error, "could not {what}");
        }
    }
}

/// Times are stored as milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}
