//! Reading what all the processes of a store have done. All of it blocks.

use std::sync::Arc;

use anyhow::Result;
use toolsift_store::{AuditEntry, AuditFilter, Store, Tally};
use toolsift_util::limits;

pub struct History(pub Arc<Store>);

impl History {
    /// At most `limit` entries whose id is below `before`, newest first.
    pub fn entries(&self, filter: &AuditFilter, before: &str, limit: usize) -> Result<Vec<AuditEntry>> {
        self.0.filtered_audit(filter, before, limit)
    }

    pub fn entry(&self, id: &str) -> Result<Option<AuditEntry>> {
        self.0.audit_entry(id)
    }

    /// By periods of so many milliseconds.
    pub fn tallies(&self, filter: &AuditFilter, period: i64) -> Result<Vec<Tally>> {
        self.0.tally_audit(filter, period)
    }

    /// The ids of the writes that are running.
    pub fn running(&self) -> Result<Vec<String>> {
        self.0.running_writes(toolsift_store::now() - 2 * limits::UNTRACKED_WRITE.as_millis() as i64)
    }

    /// Changes when an entry is added or a recent call ends.
    pub fn stamp(&self) -> Result<Vec<String>> {
        self.0.audit_stamp()
    }

    /// Counts up when any process stores a listing, accepts a change or learns something.
    pub fn version(&self) -> Result<i64> {
        self.0.version()
    }
}
