//! Queries of the audit log. Filtering and counting happen in SQL, because the log may be too long to load.

use anyhow::Result;

use super::{AuditEntry, AuditOutcome, RunKind, RunState, Store};
use crate::{
    audit::{COLUMNS, DECLINED, id_prefix},
    database::Param::{Int, Text},
};

/// Conditions that select entries of the audit log. A field that is empty matches every entry.
#[derive(Default)]
pub struct AuditFilter {
    /// The timestamp of the oldest audit entries to include.
    pub since: i64,
    /// A text that the tool's name must contain, ignoring case.
    pub name: String,
    pub server: String,
    pub who: String,
    pub script: String,
    pub outcomes: Vec<AuditOutcome>,
    /// The ids of the calls that are running now. If this field is set, those calls get the outcome `running` in
    /// place of `unknown`, and calls that the user declined get `declined` in place of `unconfirmed`.
    pub running: Option<Vec<String>>,
}

/// The number of audit entries that fall in one period of time and have the same outcome.
pub struct AuditTally {
    /// The index of the period. Period 0 starts at the filter's `since` timestamp.
    pub period: i64,
    pub outcome: AuditOutcome,
    pub entries: i64,
    /// How many of the counted audit entries are calls that a client made directly, and not through a script.
    pub direct: i64,
}

impl AuditFilter {
    /// Returns the SQL expression for an audit entry's outcome, the filter's SQL condition, and the values of the
    /// parameters that both use.
    fn to_sql(&self) -> (String, String, Vec<String>) {
        let mut texts = Vec::new();
        let mut bind = |text: &str| {
            texts.push(text.to_owned());
            format!("${}", texts.len())
        };
        let mut condition = format!("id >= {}", bind(&id_prefix(self.since)));
        let outcome = self.running.as_ref().map_or("outcome".into(), |running| {
            let ids = Vec::from_iter(running.iter().map(|id| bind(id)).chain(["''".into()])).join(", ");
            format!(
                "CASE WHEN outcome = 'unknown' AND id IN ({ids}) THEN 'running'
                 WHEN outcome = 'unconfirmed' AND detail LIKE '{DECLINED}%' THEN 'declined' ELSE outcome END"
            )
        });
        let escape_like = |text: &str| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        if !self.server.is_empty() {
            // A call to a misspelt tool is recorded without a server, but the called name starts with `server__`.
            let server = bind(&self.server);
            let prefix = bind(&format!("{}!_!_%", escape_like(&self.server)));
            condition +=
                &format!(" AND (server = {server} OR (server = '' AND name LIKE {prefix} ESCAPE '!'))");
        }
        for (column, value) in [("who", &self.who), ("script", &self.script)] {
            if !value.is_empty() {
                condition += &format!(" AND {column} = {}", bind(value));
            }
        }
        if !self.name.is_empty() {
            let pattern = bind(&format!("%{}%", escape_like(&self.name)));
            condition += &format!(" AND lower(name || ' ' || tool) LIKE lower({pattern}) ESCAPE '!'");
        }
        if !self.outcomes.is_empty() {
            let outcomes: Vec<_> = self.outcomes.iter().map(|outcome| bind(outcome.as_str())).collect();
            condition += &format!(" AND {outcome} IN ({})", outcomes.join(", "));
        }
        (outcome, condition, texts)
    }
}

impl Store {
    /// Returns up to 500 audit entries, newest first, that are no older than the timestamp `since` and whose ids
    /// sort before `before`.
    pub fn audit(&self, since: i64, before: &str) -> Result<Vec<AuditEntry>> {
        self.filtered_audit(&AuditFilter { since, ..AuditFilter::default() }, before, 500)
    }

    /// Returns up to `max` audit entries, newest first, that match `filter` and whose ids sort before `before`.
    pub fn filtered_audit(&self, filter: &AuditFilter, before: &str, max: usize) -> Result<Vec<AuditEntry>> {
        let (outcome, condition, texts) = filter.to_sql();
        let params: Vec<_> = texts.iter().map(|text| Text(text)).chain([Text(before)]).collect();
        let columns = COLUMNS.replace("outcome", &outcome);
        let condition = format!("{condition} AND id < ${}", params.len());
        let sql = format!("SELECT {columns} FROM audit WHERE {condition} ORDER BY id DESC LIMIT {max}");
        self.database.query(&sql, &params, AuditEntry::from_row)
    }

    pub fn audit_entry(&self, id: &str) -> Result<Option<AuditEntry>> {
        let sql = format!("SELECT {COLUMNS} FROM audit WHERE id = $1");
        Ok(self.database.query(&sql, &[Text(id)], AuditEntry::from_row)?.pop())
    }

    /// Counts the audit entries that match `filter`, grouped by outcome and by periods of `period_ms` milliseconds.
    pub fn tally_audit(&self, filter: &AuditFilter, period_ms: i64) -> Result<Vec<AuditTally>> {
        let (outcome, condition, texts) = filter.to_sql();
        let [since, length] = [1, 2].map(|n| texts.len() + n);
        let sql = format!(
            "SELECT (at - ${since}) / ${length}, {outcome}, count(*), count(CASE WHEN script = '' THEN 1 END)
             FROM audit WHERE {condition} GROUP BY 1, 2"
        );
        let params: Vec<_> =
            texts.iter().map(|text| Text(text)).chain([Int(filter.since), Int(period_ms)]).collect();
        self.database.query(&sql, &params, |row| {
            let outcome = row.text(1)?.into();
            Some(AuditTally { period: row.int(0)?, outcome, entries: row.int(2)?, direct: row.int(3)? })
        })
    }

    /// Returns the ids of the write calls that are running now: the unfinished calls that began after the timestamp
    /// `since`, which are too young to have a run, and the calls whose run is in the state `Running`.
    pub fn running_writes(&self, since: i64) -> Result<Vec<String>> {
        let sql = "SELECT id FROM audit WHERE id >= $1 AND outcome = 'unknown' AND micros = 0";
        let mut ids = self.database.strings(sql, &[Text(&id_prefix(since))])?;
        ids.extend(self.runs_in(RunKind::Call, RunState::Running)?.into_iter().map(|call| call.id));
        Ok(ids)
    }

    /// Returns a value that changes whenever an audit entry is added or a recent call ends, for cheap polling.
    pub fn audit_stamp(&self) -> Result<Vec<String>> {
        self.database.strings("SELECT id || outcome FROM audit ORDER BY id DESC LIMIT 100", &[])
    }
}
