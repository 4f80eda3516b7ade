//! Reads and writes the table of runs. Each state transition is one conditional SQL statement, so if two processes
//! attempt conflicting transitions, exactly one succeeds.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{RESULT_TTL_MS, Run, RunEvent, RunKind, RunState, Store, now, since};
use crate::database::{
    Database,
    Param::{self, Int, Null, Text},
    ResultRow,
};

/// How long a lease on a run lasts. A job that has not renewed its lease for this long is presumed dead.
const LEASE_TTL: Duration = Duration::from_secs(6);

const COLUMNS: &str = "id, kind, owner, parent, key, holder, identity, request, summary, details, state, result, \
                       created_at, updated_at, expires";
/// The `ON CONFLICT` action that overwrites the stored run that has the same key as the run being inserted.
const REPLACE: &str = "UPDATE SET id = $1, holder = $6, identity = $7, request = $8, summary = $9, details = $10, \
                       state = $11, result = $12, created_at = $13, updated_at = $14, expires = $15";
/// The SQL condition that the job whose id is `$2` has not been cancelled.
const JOB_NOT_CANCELLED: &str =
    "NOT EXISTS (SELECT 1 FROM runs job WHERE job.id = $2 AND job.state = 'cancelled')";
/// The SQL condition that a run has expired at the timestamp `$1`. A child run lasts at least as long as its parent.
pub(super) const EXPIRED: &str =
    "expires < $1 AND NOT EXISTS (SELECT 1 FROM runs up WHERE up.id = runs.parent AND up.expires >= $1)";

/// Returns the string under which a run's kind or state is stored.
fn name(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

/// Parses the stored string of a run's kind or state.
fn from_name<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

/// Returns the SQL condition that a run is in one of `states`.
fn state_in(states: &[RunState]) -> String {
    let names: Vec<_> = states.iter().map(name).collect();
    format!("state IN ('{}')", names.join("', '"))
}

impl Store {
    /// Returns the runs that meet the SQL `condition`, oldest first, without expired top-level runs. `texts` are
    /// bound to `$1`, `$2` and so on.
    fn select(&self, database: &Database, condition: &str, texts: &[&str]) -> Result<Vec<Run>> {
        let params: Vec<_> = texts.iter().map(|text| Text(text)).chain([Int(now())]).collect();
        let is_unexpired = format!("(expires > ${} OR parent <> '')", params.len());
        let sql = format!("SELECT {COLUMNS} FROM runs WHERE {condition} AND {is_unexpired} ORDER BY id");
        database.query(&sql, &params, |row| self.read_run(row))
    }

    fn read_run(&self, row: &ResultRow) -> Option<Run> {
        // A state written by a newer toolsift is read as unknown, so that the run's idempotency key stays taken.
        let state = from_name(row.text(10)?).unwrap_or(RunState::Unknown);
        // A lease could not be renewed during an outage, so only the time since the outage counts against the lease.
        let unrenewed_for = since(row.int(13)?).min(self.since_outage());
        let is_lapsed = state.is_live() && !row.text(5)?.is_empty() && unrenewed_for > LEASE_TTL;
        Some(Run {
            id: row.string(0)?,
            kind: from_name(row.text(1)?)?,
            owner: row.string(2)?,
            parent: row.string(3)?,
            key: row.string(4),
            holder: row.string(5)?,
            identity: row.string(6)?,
            request: row.string(7)?,
            summary: row.string(8)?,
            details: row.string(9)?,
            state: if is_lapsed && state == RunState::Running { RunState::Unknown } else { state },
            result: self.unseal(row.text(11)?),
            created_at: row.int(12)?,
            updated_at: row.int(13)?,
            ttl_ms: RESULT_TTL_MS,
            is_lapsed,
        })
    }

    pub fn run_with_id(&self, id: &str) -> Result<Option<Run>> {
        Ok(self.select(&self.database, "id = $1", &[id])?.pop())
    }

    /// Returns the stored run that has the same owner, kind and idempotency key as `wanted`, or `None` if the key is
    /// free. A call whose job died before sending the call is cancelled here, which frees the key.
    pub fn run_with_key(&self, wanted: &Run) -> Result<Option<Run>> {
        let condition = "parent = '' AND owner = $1 AND kind = $2 AND key = $3";
        let key = wanted.key.as_deref().unwrap_or_default();
        let mut found = self.select(&self.database, condition, &[&wanted.owner, &name(wanted.kind), key])?;
        self.withdraw(found.iter_mut().filter(|run| run.is_lapsed))?;
        Ok(found.pop().filter(|run| run.state != RunState::Cancelled))
    }

    /// Returns the stored steps of the script whose run id is `script`, oldest first.
    pub fn steps(&self, script: &str) -> Result<Vec<Run>> {
        self.select(&self.database, "parent = $1", &[script])
    }

    /// Returns a job's own run and the runs that the job holds, except script steps and questions that have ended.
    pub fn runs_of_job(&self, owner: &str, job: &str) -> Result<Vec<Run>> {
        let is_live = state_in(&RunState::LIVE);
        let condition = format!("holder = $1 AND holder <> '' AND owner = $2 AND (parent = '' OR {is_live})");
        self.select(&self.database, &condition, &[job, owner])
    }

    /// Returns the unsent calls that have the hash `request` and that no job holds. Such a call was left in the
    /// store to wait for approval, and the client must repeat the call to use the user's answer.
    pub fn unheld_calls(&self, request: &str) -> Result<Vec<Run>> {
        let condition = format!("request = $1 AND holder = '' AND {}", state_in(&RunState::UNSENT));
        self.select(&self.database, &condition, &[request])
    }

    /// Returns the runs of the given kind and state, oldest first, except runs whose lease has lapsed.
    pub fn runs_in(&self, kind: RunKind, state: RunState) -> Result<Vec<Run>> {
        let runs = self.select(&self.database, "state = $1 AND kind = $2", &[&name(state), &name(kind)])?;
        Ok(runs.into_iter().filter(|run| !run.is_lapsed).collect())
    }

    /// Returns the exact JSON arguments of the call `id`, or `None` if the call is not waiting for approval.
    pub fn waiting_arguments(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT arguments FROM runs WHERE id = $1 AND state = 'waiting'";
        Ok(self.database.strings(sql, &[Text(id)])?.pop())
    }

    /// Inserts `runs`, and returns how many rows changed. `on_conflict` is the SQL action for a run whose key is
    /// already stored; the action may use the parameters in `extra` as `$16` and up.
    fn insert(&self, database: &Database, runs: &[Run], on_conflict: &str, extra: &[Param]) -> Result<u64> {
        let sql = format!(
            "INSERT INTO runs ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
             ON CONFLICT (parent, owner, kind, key) DO {on_conflict}"
        );
        let texts: Vec<_> =
            runs.iter().map(|run| (name(run.kind), name(run.state), self.seal(&run.result))).collect();
        let sets = runs.iter().zip(&texts).map(|(run, (kind, state, result))| {
            let first = [&*run.id, kind, &run.owner, &run.parent].map(Text);
            let key = [run.key.as_deref().map_or(Null, Text)];
            let rest = [&*run.holder, &run.identity, &run.request, &run.summary, &run.details].map(Text);
            let last = [Text(state), Text(result), Int(run.created_at), Int(now()), Int(now() + run.ttl_ms)];
            [&first[..], &key, &rest, &last, extra].concat()
        });
        database.run(&sql, &sets.collect::<Vec<_>>(), &mut |_, _| ())
    }

    /// Adds `runs` in one transaction. A run replaces a stored run with the same key only if the stored run was
    /// cancelled or failed.
    pub fn add_runs(&self, runs: &[Run]) -> Result<()> {
        self.database.transaction(|database| self.insert_or_retry(database, runs).map(drop))
    }

    fn insert_or_retry(&self, database: &Database, runs: &[Run]) -> Result<u64> {
        self.insert(database, runs, &format!("{REPLACE} WHERE runs.state IN ('cancelled', 'failed')"), &[])
    }

    /// Claims an idempotency key by storing `run`. The claim succeeds if the key is free, or if the key still belongs
    /// to `earlier` and that run has not changed since it was read. Of concurrent claims, only one returns true.
    pub fn claim(&self, run: &Run, earlier: Option<&Run>) -> Result<bool> {
        let on_conflict = format!(
            "{REPLACE} WHERE runs.state = 'cancelled' OR runs.expires <= $14 OR (runs.holder = $16 AND runs.updated_at = $17)"
        );
        let version = earlier.map_or([Null, Int(0)], |run| [Text(&run.holder), Int(run.updated_at)]);
        Ok(self.insert(&self.database, std::slice::from_ref(run), &on_conflict, &version)? > 0)
    }

    /// Applies `event` to a stored run. Returns false if the run's state does not allow the event, if another job
    /// now holds the run, or if the run's job was cancelled and the event would not end the run.
    pub fn advance(&self, run: &Run, event: &RunEvent) -> Result<bool> {
        let (from, to, result) = event.transition();
        let arguments = if let RunEvent::Ask { arguments, .. } = event { arguments.as_str() } else { "" };
        let guard = if to.is_live() { JOB_NOT_CANCELLED } else { "TRUE" };
        let sql = format!(
            "UPDATE runs SET state = $3, result = $4, arguments = $5, updated_at = $6, expires = $7
             WHERE id = $1 AND holder = $2 AND {} AND {guard}",
            state_in(from)
        );
        let state = name(to);
        let result = self.seal(result);
        let texts = [&*run.id, &run.holder, &state, &result, arguments].map(Text);
        let update =
            || self.database.execute(&sql, &[&texts[..], &[Int(now()), Int(now() + run.ttl_ms)]].concat());
        // If a power failure lost the record that a call with an idempotency key was sent, the call could run twice.
        let is_durable = to == RunState::Running && run.key.is_some();
        Ok(if is_durable { self.database.durably(update)? } else { update()? } > 0)
    }

    /// Cancels each of `runs` that has not been sent to its server, and updates the run's `state` field. If the job
    /// that holds a run changes the run first, the field becomes `Unknown`.
    pub fn withdraw<'a>(&self, runs: impl IntoIterator<Item = &'a mut Run>) -> Result<()> {
        for run in runs.into_iter().filter(|run| run.state.is_unsent()) {
            self.advance(run, &RunEvent::Withdraw)?;
            let is_cancelled = self.run_with_id(&run.id)?.is_none_or(|run| run.state == RunState::Cancelled);
            run.state = if is_cancelled { RunState::Cancelled } else { RunState::Unknown };
        }
        Ok(())
    }

    /// Renews the leases on `runs`. The runs must be sorted by id, so that concurrent renewals cannot deadlock.
    pub fn renew_leases(&self, runs: &[Arc<Run>]) -> Result<()> {
        let is_live = state_in(&RunState::LIVE);
        let sql = format!(
            "UPDATE runs SET updated_at = $3, expires = $4 WHERE id = $1 AND holder = $2 AND {is_live}"
        );
        let sets =
            runs.iter().map(|run| [Text(&run.id), Text(&run.holder), Int(now()), Int(now() + run.ttl_ms)]);
        self.database.execute_all(&sql, sets).map(drop)
    }

    /// Returns the stored state of each of `runs`. A run that is gone, or that another job now holds, is reported
    /// as cancelled.
    pub fn states(&self, runs: &[Arc<Run>]) -> Result<Vec<RunState>> {
        let sql = "SELECT state FROM runs WHERE id = $1 AND holder = $2";
        let sets: Vec<_> = runs.iter().map(|run| [Text(&run.id), Text(&run.holder)]).collect();
        let mut states = vec![RunState::Cancelled; runs.len()];
        self.database.run(sql, &sets, &mut |index, row| {
            states[index] = row.text(0).and_then(from_name).unwrap_or(RunState::Unknown);
        })?;
        Ok(states)
    }

    /// Saves a script's progress in one transaction: the script's details, the steps whose results the script has
    /// received (`answered`), and the write calls that the script is about to make (`writes`).
    ///
    /// If another unfinished script has already made a write equal to one in `guarded`, this method saves nothing and
    /// returns that script's step.
    pub fn save_steps(
        &self,
        script: &Run,
        answered: &[Run],
        writes: &[Run],
        guarded: &[Run],
    ) -> Result<Option<Run>> {
        let sql = format!(
            "UPDATE runs SET details = $3, updated_at = $4 WHERE id = $1 AND holder = $2 AND state = 'running' AND {JOB_NOT_CANCELLED}"
        );
        self.database.transaction(|database| {
            if let Some(found) = self.find_equal_write(database, guarded)? {
                return Ok(Some(found));
            }
            let params = [Text(&script.id), Text(&script.holder), Text(&script.details), Int(now())];
            ensure!(database.execute(&sql, &params)? > 0, "it has been cancelled, or sent again");
            self.insert(database, answered, "UPDATE SET details = $10", &[])?;
            let added = self.insert_or_retry(database, writes)?;
            ensure!(added == writes.len() as u64, "an earlier try of one of its writes has not ended");
            Ok(None)
        })
    }

    /// Finds a recent step of another unfinished script that equals one of `writes`, and that may have run or is
    /// about to run.
    fn find_equal_write(&self, database: &Database, writes: &[Run]) -> Result<Option<Run>> {
        // Without the lock, two scripts that reach the same write at the same time could both find no duplicate.
        if let Some(write) = writes.first() {
            database.lock(&write.owner)?;
        }
        // A step migrated from an earlier release has its summary in the column `request`, and has the identity
        // 'unrecorded', which matches any server.
        let condition = "request IN ($1, $5) AND owner = $2 AND identity IN ($3, 'unrecorded') AND parent <> $4 AND kind = 'call'
                         AND EXISTS (SELECT 1 FROM runs script WHERE script.id = runs.parent AND script.state IN ('running', 'failed', 'unknown'))";
        for write in writes {
            let texts = [&*write.request, &write.owner, &write.identity, &write.parent, &write.summary];
            for step in self.select(database, condition, &texts)? {
                let is_about_to_run = step.state.is_unsent() && !step.is_lapsed;
                if (step.state.may_have_run() || is_about_to_run) && step.updated_at > now() - RESULT_TTL_MS {
                    return Ok(Some(step));
                }
            }
        }
        Ok(None)
    }
}
