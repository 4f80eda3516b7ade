//! Filtering and counting the audit log in the database, which a page of a long log needs.

use anyhow::Result;

use super::{
    AuditEntry, Outcome, RunKind, State, Store,
    audit::{self, DECLINED},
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
    /// The ids of the calls that are running. With these, the outcomes `running` and `declined` are told apart too.
    pub running: Option<Vec<String>>,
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
    /// The SQL of an entry's outcome and of the condition, and the texts that their parameters stand for.
    fn sql(&self) -> (String, String, Vec<String>) {
        let (mut sql, mut texts) = ("id >= $1".to_owned(), vec![id_prefix(self.since)]);
        let mut parameter = |text: &str| {
            texts.push(text.to_owned());
            format!("${}", texts.len())
        };
        let outcome = self.running.as_ref().map_or("outcome".into(), |running| {
            let ids: Vec<_> = running.iter().map(|id| parameter(id)).chain(["''".into()]).collect();
            format!(
                "CASE WHEN outcome = 'unknown' AND id IN ({}) THEN 'running'
                 WHEN outcome = 'unconfirmed' AND detail LIKE '{DECLINED}%' THEN 'declined' ELSE outcome END",
                ids.join(", ")
            )
        });
        let literal = |text: &str| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        if !self.server.is_empty() {
            // A misspelt tool has no server, but its name begins with one.
            let [server, prefix] =
                [&self.server, &format!("{}!_!_%", literal(&self.server))].map(|text| parameter(text));
            sql += &format!(" AND (server = {server} OR (server = '' AND name LIKE {prefix} ESCAPE '!'))");
        }
        for (column, value) in [("who", &self.who), ("script", &self.script)] {
            if !value.is_empty() {
                sql += &format!(" AND {column} = {}", parameter(value));
            }
        }
        if !self.name.is_empty() {
            let part = parameter(&format!("%{}%", literal(&self.name)));
            sql += &format!(" AND lower(name || ' ' || tool) LIKE lower({part}) ESCAPE '!'");
        }
        if !self.outcomes.is_empty() {
            let listed: Vec<_> =
                self.outcomes.iter().map(|outcome| parameter(&outcome.to_string())).collect();
            sql += &format!(" AND {outcome} IN ({})", listed.join(", "));
        }
        (outcome, sql, texts)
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
        let (outcome, condition, mut texts) = filter.sql();
        texts.push(before.to_owned());
        let (columns, last) = (audit::COLUMNS.replace("outcome", &outcome), texts.len());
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
        let (outcome, condition, texts) = filter.sql();
        let [since, length] = [1, 2].map(|n| texts.len() + n);
        let sql = format!(
            "SELECT (at - ${since}) / ${length}, {outcome}, count(*), count(CASE WHEN script = '' THEN 1 END)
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

    /// The ids of the writes that are running: those that began after `young`, and those whose run is alive.
    pub fn running_writes(&self, young: i64) -> Result<Vec<String>> {
        let sql = "SELECT id FROM audit WHERE id >= $1 AND outcome = 'unknown' AND micros = 0";
        let mut ids =
            self.database.query(sql, &[Text(&id_prefix(young))], |row| row.text(0).map(str::to_owned))?;
        ids.extend(self.runs_in(RunKind::Call, State::Running)?.into_iter().map(|call| call.id));
        Ok(ids)
    }

    /// Changes when an entry is added or a recent call ends.
    pub fn audit_stamp(&self) -> Result<Vec<String>> {
        let sql = "SELECT id || outcome FROM audit ORDER BY id DESC LIMIT 100";
        self.database.query(sql, &[], |row| row.text(0).map(str::to_owned))
    }
}
