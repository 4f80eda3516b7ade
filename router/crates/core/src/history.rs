//! Reads the audit log, which all processes that share a store write to. Every function here blocks on the
//! store.

use std::sync::Arc;

use anyhow::Result;
use toolsift_store::{AuditEntry, AuditFilter, AuditTally, Store};
use toolsift_util::limits;

/// Read-only access to the audit log, for the local page and the status report.
pub struct AuditHistory(pub Arc<Store>);

impl AuditHistory {
    /// Returns at most `limit` audit entries that match `filter` and whose id sorts below `before`, newest
    /// first.
    pub fn entries(&self, filter: &AuditFilter, before: &str, limit: usize) -> Result<Vec<AuditEntry>> {
        self.0.filtered_audit(filter, before, limit)
    }

    pub fn entry(&self, id: &str) -> Result<Option<AuditEntry>> {
        self.0.audit_entry(id)
    }

    /// Counts the audit entries that match `filter`, in time buckets of `period` milliseconds.
    pub fn tallies(&self, filter: &AuditFilter, period: i64) -> Result<Vec<AuditTally>> {
        self.0.tally_audit(filter, period)
    }

    /// Returns the audit ids of the writing calls that are still running.
    pub fn running(&self) -> Result<Vec<String>> {
        self.0.running_writes(toolsift_store::now() - 2 * limits::UNTRACKED_WRITE_TIME.as_millis() as i64)
    }

    /// Returns a value that changes whenever an audit entry is added or a recent call ends.
    pub fn stamp(&self) -> Result<Vec<String>> {
        self.0.audit_stamp()
    }

    /// Returns a counter that increases whenever any process stores a listing, accepts a changed tool or
    /// learns from use.
    pub fn version(&self) -> Result<i64> {
        self.0.version()
    }
}
