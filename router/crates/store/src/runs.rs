//! The table of runs. Each transition is one conditional statement, so of two that compete, one wins.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Event, RESULT_LIFE, Run, RunKind, State, Store,
    database::{
        Database,
        Param::{self, Int, Null, Text},
        Row,
    },
    now, since,
};

/// A holder that has not renewed its lease for this long has died.
const LEASE: Duration = Duration::from_secs(6);

const COLUMNS: &str = "id, kind, owner, parent, key, holder, identity, request, summary, details, state, result, \
                       created_at, updated_at, expires";
const REPLACE: &str = "UPDATE SET id = $1, holder = $6, identity = $7, request = $8, summary = $9, details = $10, \
                       state = $11, result = $12, created_at = $13, updated_at = $14, expires = $15";
/// True unless the job `$2` has been cancelled.
const JOB_GOES_ON: &str = "NOT EXISTS (SELECT 1 FROM runs job WHERE job.id = $2 AND job.state = 'cancelled')";

fn name(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn named<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

fn state_among(states: &[State]) -> String {
    let names: Vec<_> = states.iter().map(name).collect();
    format!("state IN ('{}')", names.join("', '"))
}

impl Store {
    fn select(&self, database: &Database, condition: &str, texts: &[&str]) -> Result<Vec<Run>> {
        let params: Vec<_> = texts.iter().map(|text| Text(text)).chain([Int(now())]).collect();
        let is_kept = format!("(expires > ${} OR parent <> '')", params.len());
        let sql = format!("SELECT {COLUMNS} FROM runs WHERE {condition} AND {is_kept} ORDER BY id");
        database.query(&sql, &params, |row| self.read_run(row))
    }

    fn read_run(&self, row: &Row) -> Option<Run> {
        let text = |column| row.text(column).map(str::to_owned);
        // A state that only a newer toolsift knows must not free a key.
        let state = named(row.text(10)?).unwrap_or(State::Unknown);
        // No lease could be renewed while the store was down.
        let silence = since(row.int(13)?).min(self.since_outage());
        let is_lapsed = state.is_live() && !row.text(5)?.is_empty() && silence > LEASE;
        Some(Run {
            id: text(0)?,
            kind: named(row.text(1)?)?,
            owner: text(2)?,
            parent: text(3)?,
            key: text(4),
            holder: text(5)?,
            identity: text(6)?,
            request: text(7)?,
            summary: text(8)?,
            details: text(9)?,
            state: if is_lapsed && state == State::Running { State::Unknown } else { state },
            result: self.unseal(row.text(11)?),
            created_at: row.int(12)?,
            updated_at: row.int(13)?,
            life: RESULT_LIFE,
            is_lapsed,
        })
    }

    pub fn run_with_id(&self, id: &str) -> Result<Option<Run>> {
        Ok(self.select(&self.database, "id = $1", &[id])?.pop())
    }

    /// The run that has the key of `wanted`, unless that key is free. A call whose holder died before sending it frees its key.
    pub fn run_with_key(&self, wanted: &Run) -> Result<Option<Run>> {
        let condition = "parent = '' AND owner = $1 AND kind = $2 AND key = $3";
        let key = wanted.key.as_deref().unwrap_or_default();
        let mut found = self.select(&self.database, condition, &[&wanted.owner, &name(wanted.kind), key])?;
        self.withdraw(found.iter_mut().filter(|run| run.is_lapsed))?;
        Ok(found.pop().filter(|run| run.state != State::Cancelled))
    }

    pub fn steps(&self, script: &str) -> Result<Vec<Run>> {
        self.select(&self.database, "parent = $1", &[script])
    }

    /// A job's own run and those that it holds, without the steps and questions that have ended.
    pub fn runs_of_job(&self, owner: &str, job: &str) -> Result<Vec<Run>> {
        let is_live = state_among(&State::LIVE);
        let condition = format!("holder = $1 AND holder <> '' AND owner = $2 AND (parent = '' OR {is_live})");
        self.select(&self.database, &condition, &[job, owner])
    }

    /// The calls with this `request` that nobody holds, and whose answer has not been used.
    pub fn left_calls(&self, request: &str) -> Result<Vec<Run>> {
        let condition = format!("request = $1 AND holder = '' AND {}", state_among(&State::UNSENT));
        self.select(&self.database, &condition, &[request])
    }

    /// The runs in `state` whose holder is alive, oldest first.
    pub fn runs_in(&self, kind: RunKind, state: State) -> Result<Vec<Run>> {
        let mut runs =
            self.select(&self.database, "state = $1 AND kind = $2", &[&name(state), &name(kind)])?;
        runs.retain(|run| !run.is_lapsed);
        Ok(runs)
    }

    /// A call's exact arguments, as JSON. None unless it waits.
    pub fn waiting_arguments(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT arguments FROM runs WHERE id = $1 AND state = 'waiting'";
        Ok(self.database.query(sql, &[Text(id)], |row| row.text(0).map(str::to_owned))?.pop())
    }

    /// `on_conflict` says what happens to a run with the same key. It may use `extra`, from `$16` on.
    fn insert(&self, database: &Database, runs: &[Run], on_conflict: &str, extra: &[Param]) -> Result<u64> {
        let sql = format!(
            "INSERT INTO runs ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
             ON CONFLICT (parent, owner, kind, key) DO {on_conflict}"
        );
        let texts: Vec<_> =
            runs.iter().map(|run| (name(run.kind), name(run.state), self.seal(&run.result))).collect();
        let sets = runs.iter().zip(&texts).map(|(run, (kind, state, result))| {
            let first = [&run.id, kind, &run.owner, &run.parent].map(|text| Text(text));
            let key = [run.key.as_deref().map_or(Null, Text)];
            let rest = [&run.holder, &run.identity, &run.request, &run.summary, &run.details, state]
                .map(|text| Text(text));
            let last = [Text(result), Int(run.created_at), Int(now()), Int(now() + run.life)];
            [&first[..], &key, &rest, &last, extra].concat()
        });
        database.run(&sql, &sets.collect::<Vec<_>>(), &mut |_, _| ())
    }

    /// Adds runs, all at once. A step replaces one with its key only if that did not run, or failed.
    pub fn add_runs(&self, runs: &[Run]) -> Result<()> {
        self.database.transaction(|database| self.add(database, runs).map(drop))
    }

    fn add(&self, database: &Database, runs: &[Run]) -> Result<u64> {
        self.insert(database, runs, &format!("{REPLACE} WHERE runs.state IN ('cancelled', 'failed')"), &[])
    }

    /// Adds a run if its key is free, or if `earlier` still has that key and is unchanged. Of many claimants, one gets true.
    pub fn claim(&self, run: &Run, earlier: Option<&Run>) -> Result<bool> {
        let on_conflict = format!(
            "{REPLACE} WHERE runs.state = 'cancelled' OR runs.expires <= $14 OR (runs.holder = $16 AND runs.updated_at = $17)"
        );
        let version =
            earlier.map_or([Null, Int(0)], |earlier| [Text(&earlier.holder), Int(earlier.updated_at)]);
        Ok(self.insert(&self.database, std::slice::from_ref(run), &on_conflict, &version)? > 0)
    }

    /// Makes a transition. False if the run's state does not allow it, or if the run has another holder by now.
    pub fn advance(&self, run: &Run, event: &Event) -> Result<bool> {
        let (from, to, result) = event.transition();
        let arguments = if let Event::Ask { arguments, .. } = event { arguments.as_str() } else { "" };
        let guard = if to.is_live() { JOB_GOES_ON } else { "TRUE" };
        let sql = format!(
            "UPDATE runs SET state = $3, result = $4, arguments = $5, updated_at = $6, expires = $7
             WHERE id = $1 AND holder = $2 AND {} AND {guard}",
            state_among(from)
        );
        let (state, result) = (name(to), self.seal(result));
        let texts = [&*run.id, &run.holder, &state, &result, arguments].map(Text);
        let update =
            || self.database.execute(&sql, &[&texts[..], &[Int(now()), Int(now() + run.life)]].concat());
        // If a power cut lost the record that a keyed call was sent, it could run twice.
        let is_durable = to == State::Running && run.key.is_some();
        if run.kind == RunKind::Script {
            self.revoke_for_script(run)?;
        }
        Ok(if is_durable { self.database.durably(update)? } else { update()? } > 0)
    }

    /// Cancels those of `runs` that have not been sent. One that its holder moves on meanwhile counts as unknown.
    pub fn withdraw<'a>(&self, runs: impl IntoIterator<Item = &'a mut Run>) -> Result<()> {
        for run in runs.into_iter().filter(|run| run.state.is_unsent()) {
            self.advance(run, &Event::Withdraw)?;
            let is_cancelled = self.run_with_id(&run.id)?.is_none_or(|now| now.state == State::Cancelled);
            run.state = if is_cancelled { State::Cancelled } else { State::Unknown };
        }
        Ok(())
    }

    /// Renews the leases on `runs`, which are sorted by id.
    pub fn renew(&self, runs: &[Arc<Run>]) -> Result<()> {
        let is_live = state_among(&State::LIVE);
        let sql = format!(
            "UPDATE runs SET updated_at = $3, expires = $4 WHERE id = $1 AND holder = $2 AND {is_live}"
        );
        let sets =
            runs.iter().map(|run| [Text(&run.id), Text(&run.holder), Int(now()), Int(now() + run.life)]);
        self.database.execute_all(&sql, &sets.collect::<Vec<_>>()).map(drop)
    }

    /// The stored state of each run. One that has another holder by now counts as cancelled.
    pub fn states(&self, runs: &[Arc<Run>]) -> Result<Vec<State>> {
        let sets: Vec<_> = runs.iter().map(|run| [Text(&run.id), Text(&run.holder)]).collect();
        let mut states = vec![State::Cancelled; runs.len()];
        self.database.run(
            "SELECT state FROM runs WHERE id = $1 AND holder = $2",
            &sets,
            &mut |position, row| {
                states[position] = row.text(0).and_then(named).unwrap_or(State::Unknown);
            },
        )?;
        Ok(states)
    }

    /// Stores a script's details, the steps that it has had `answered`, and the `writes` that it is about to make.
    ///
    /// If an unfinished script has made one of the `guarded` writes, this stores nothing, and gives that script's step.
    pub fn save_steps(
        &self,
        script: &Run,
        answered: &[Run],
        writes: &[Run],
        guarded: &[Run],
    ) -> Result<Option<Run>> {
        self.database.transaction(|database| {
            if let Some(found) = self.find_equal_write(database, guarded)? {
                return Ok(Some(found));
            }
            let sql = format!(
                "UPDATE runs SET details = $3, updated_at = $4 WHERE id = $1 AND holder = $2 AND state = 'running' AND {JOB_GOES_ON}"
            );
            let params = [Text(&script.id), Text(&script.holder), Text(&script.details), Int(now())];
            ensure!(database.execute(&sql, &params)? > 0, "it has been cancelled, or sent again");
            self.insert(database, answered, "UPDATE SET details = $10", &[])?;
            ensure!(self.add(database, writes)? == writes.len() as u64, "an earlier try of one of its writes has not ended");
            Ok(None)
        })
    }

    fn find_equal_write(&self, database: &Database, writes: &[Run]) -> Result<Option<Run>> {
        // Two scripts that come to the same write together must not both find nothing.
        if let Some(write) = writes.first() {
            database.lock(&write.owner)?;
        }
        // A step from a released store has its summary as its request, and may have called any server.
        let condition = "request IN ($1, $5) AND owner = $2 AND identity IN ($3, 'unrecorded') AND parent <> $4 AND kind = 'call'
                         AND EXISTS (SELECT 1 FROM runs script WHERE script.id = runs.parent AND script.state IN ('running', 'failed', 'unknown'))";
        for write in writes {
            for step in self.select(
                database,
                condition,
                &[&write.request, &write.owner, &write.identity, &write.parent, &write.summary],
            )? {
                let is_about_to_run = step.state.is_unsent() && !step.is_lapsed;
                if (step.state.may_have_run() || is_about_to_run) && step.updated_at > now() - RESULT_LIFE {
                    return Ok(Some(step));
                }
            }
        }
        Ok(None)
    }
}
