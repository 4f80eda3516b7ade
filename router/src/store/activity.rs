//! Filtering and counting the audit log in the database, which a page of a long log needs.

use anyhow::Result;

use super::{
    AuditEntry, Outcome, Store, audit,
    database::Param::{Int, Text},
    id_prefix,
};

/// An empty field matches every entry.
#[derive(Default)]
pub struct AuditFilter {
    pub since: i64,
    /// A part of the tool's name, in any case.
    pub name: String,
    pub server: String,
    pub who: String,
    pub script: String,
    pub outcomes: Vec<Outcome>,
}

/// The entries of one period that ended in one way.
pub struct Tally {
    /// Counted from the filter's `since`.
    pub period: i64,
    pub outcome: Outcome,
    pub entries: i64,
    /// Those that no script made.
    pub direct: i64,
}

impl AuditFilter {
    /// The SQL, and the texts that its parameters stand for.
    fn condition(&self) -> (String, Vec<String>) {
        let (mut sql, mut texts) = ("id >= $1".to_owned(), vec![id_prefix(self.since)]);
        let mut parameter = |text: &str| {
            texts.push(text.to_owned());
            format!("${}", texts.len())
        };
        for (column, value) in [("server", &self.server), ("who", &self.who), ("script", &self.script)] {
            if !value.is_empty() {
                sql += &format!(" AND {column} = {}", parameter(value));
            }
        }
        if !self.name.is_empty() {
            let literal = self.name.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            sql += &format!(" AND lower(name) LIKE lower({}) ESCAPE '!'", parameter(&format!("%{literal}%")));
        }
        if !self.outcomes.is_empty() {
            let listed: Vec<_> =
                self.outcomes.iter().map(|outcome| parameter(&outcome.to_string())).collect();
            sql += &format!(" AND outcome IN ({})", listed.join(", "));
        }
        (sql, texts)
    }
}

impl Store {
    /// At most `limit` entries whose id is below `before`, newest first.
    pub fn filtered_audit(
        &self,
        filter: &AuditFilter,
        before: &str,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let (condition, mut texts) = filter.condition();
        texts.push(before.to_owned());
        let (columns, last) = (audit::COLUMNS, texts.len());
        let sql = format!(
            "SELECT {columns} FROM audit WHERE {condition} AND id < ${last} ORDER BY id DESC LIMIT {limit}"
        );
        self.database.query(&sql, &texts.iter().map(|text| Text(text)).collect::<Vec<_>>(), audit::read)
    }

    pub fn audit_entry(&self, id: &str) -> Result<Option<AuditEntry>> {
        let sql = format!("SELECT {} FROM audit WHERE id = $1", audit::COLUMNS);
        Ok(self.database.query(&sql, &[Text(id)], audit::read)?.pop())
    }

    /// `period` is in milliseconds.
    pub fn tally_audit(&self, filter: &AuditFilter, period: i64) -> Result<Vec<Tally>> {
        let (condition, texts) = filter.condition();
        let [since, length] = [1, 2].map(|n| texts.len() + n);
        let sql = format!(
            "SELECT (at - ${since}) / ${length}, outcome, count(*), count(CASE WHEN script = '' THEN 1 END)
             FROM audit WHERE {condition} GROUP BY 1, 2"
        );
        let params: Vec<_> =
            texts.iter().map(|text| Text(text)).chain([Int(filter.since), Int(period)]).collect();
        self.database.query(&sql, &params, |row| {
            Some(Tally {
                period: row.int(0)?,
                outcome: row.text(1)?.into(),
                entries: row.int(2)?,
                direct: row.int(3)?,
            })
        })
    }

    /// Changes when an entry is added or a recent call ends.
    pub fn audit_stamp(&self) -> Result<Vec<String>> {
        let sql = "SELECT id || outcome FROM audit ORDER BY id DESC LIMIT 100";
        self.database.query(sql, &[], |row| row.text(0).map(str::to_owned))
    }
}
