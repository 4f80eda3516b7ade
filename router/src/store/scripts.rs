//! Scripts that may be sent again, and the steps that each has taken.

use anyhow::Result;

use super::{
    RESULT_LIFE, Store,
    database::Param::{Int, Text},
    now, since,
};

/// A script, as one job holds it.
#[derive(Clone)]
pub struct StoredScript {
    pub token: String,
    pub key: String,
    /// Unlike the key, never used again.
    pub id: String,
    pub job: String,
    pub created_at: i64,
    pub expires: i64,
    /// An earlier run reached its end. It stays finished, however this one ends.
    pub was_finished: bool,
}

pub enum ScriptClaim {
    Won(StoredScript),
    /// With its key.
    Running(String),
    /// The key is that of other code, which ran to its end.
    OtherScript,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WriteState {
    /// It was sent or about to be, and nothing more is known.
    Unknown,
    Completed,
    Failed,
    NotRun,
}

impl WriteState {
    /// Whether a script with such a write is not finished.
    pub fn is_open(self) -> bool {
        matches!(self, Self::NotRun | Self::Unknown)
    }
}

const WRITE_STATES: [(WriteState, &str); 4] = [
    (WriteState::Unknown, "unknown"),
    (WriteState::Completed, "completed"),
    (WriteState::Failed, "failed"),
    (WriteState::NotRun, "not-run"),
];

#[derive(Clone)]
pub struct Step {
    /// A write's is also its idempotency key.
    pub id: String,
    /// The identity of the server that it called. Empty if it called none.
    pub identity: String,
    /// Its place among the answers that the script got, from 1. Zero if no write can depend on it.
    pub position: i64,
    /// The script's clock when it was answered, or else when it started.
    pub at: i64,
    /// As JSON. Empty if it is to be tried again.
    pub outcome: String,
    /// A write's tool and arguments, in short, and how it went.
    pub write: Option<(String, WriteState)>,
}

impl Store {
    /// Takes the script with `key`. With none, that is one with the same `code` (a hash) that has not finished, or a new one.
    pub fn claim_script(&self, token: &str, key: Option<&str>, code: &str, job: &str) -> Result<ScriptClaim> {
        let sql =
            "SELECT key FROM scripts WHERE token = $1 AND code = $2 AND state <> 'finished' AND expires > $3
                   AND EXISTS (SELECT 1 FROM steps WHERE script = id) ORDER BY created_at DESC LIMIT 1";
        let unfinished = || {
            self.database
                .query(sql, &[Text(token), Text(code), Int(now())], |row| row.text(0).map(str::to_owned))
        };
        let key = match key {
            Some(key) => key.to_owned(),
            None => unfinished()?.pop().unwrap_or_else(|| format!("script-{}", &job[..12])),
        };
        let ([own, name], began) = ([token, &key].map(Text), now());
        let won = |id: &str, created_at, was_finished| {
            ScriptClaim::Won(StoredScript {
                token: token.into(),
                key: key.clone(),
                id: id.into(),
                job: job.into(),
                created_at,
                expires: began + RESULT_LIFE,
                was_finished,
            })
        };
        self.database.execute(
            "DELETE FROM scripts WHERE token = $1 AND key = $2 AND expires < $3",
            &[own, name, Int(now())],
        )?;
        let sql = "INSERT INTO scripts (token, key, id, code, state, job, created_at, alive_at, expires)
                   VALUES ($1, $2, $3, $4, 'running', $3, $5, $5, $6) ON CONFLICT DO NOTHING";
        if self
            .database
            .execute(sql, &[own, name, Text(job), Text(code), Int(began), Int(began + RESULT_LIFE)])?
            > 0
        {
            return Ok(won(job, began, false));
        }
        let sql =
            "SELECT state, alive_at, code, id, created_at, job FROM scripts WHERE token = $1 AND key = $2";
        let found = self.database.query(sql, &[own, name], |row| {
            let claim = match row.text(0)? {
                "running" if !self.is_dead(since(row.int(1)?)) => ScriptClaim::Running(key.clone()),
                "finished" if row.text(2)? != code => ScriptClaim::OtherScript,
                state => won(row.text(3)?, row.int(4)?, state == "finished"),
            };
            Some((claim, row.text(5)?.to_owned()))
        })?;
        Ok(match found.into_iter().next() {
            Some((ScriptClaim::Won(script), last)) if self.take_over(&script, code, &last)? => {
                ScriptClaim::Won(script)
            }
            Some((ScriptClaim::Won(_), _)) => ScriptClaim::Running(key),
            Some((claim, _)) => claim,
            None => ScriptClaim::Running(key),
        })
    }

    /// Takes a script from the `last` job that held it, and keeps it, its steps and their keys for longer.
    fn take_over(&self, script: &StoredScript, code: &str, last: &str) -> Result<bool> {
        let ([token, key, id, job], expires) = (
            [&script.token, &script.key, &script.id, &script.job].map(|text| Text(text)),
            Int(script.expires),
        );
        self.database.transaction(|database| {
            let sql = "UPDATE scripts SET state = 'running', job = $3, code = $4, alive_at = $5, expires = $6 WHERE token = $1 AND key = $2 AND job = $7";
            if database.execute(sql, &[token, key, job, Text(code), Int(now()), expires, Text(last)])? == 0 {
                return Ok(false);
            }
            database.execute("UPDATE steps SET expires = $2 WHERE script = $1", &[id, expires])?;
            let sql = "UPDATE idempotency SET expires = $3 WHERE token = $1 AND key IN (SELECT step FROM steps WHERE script = $2)";
            database.execute(sql, &[token, id, expires]).map(|_| true)
        })
    }

    /// Stores `steps`, and that the script is alive. An error if its job has been cancelled, or another has taken it over.
    pub fn save_steps(&self, script: &StoredScript, steps: &[Step]) -> Result<()> {
        self.database.transaction(|database| {
            let sql = "UPDATE scripts SET alive_at = $4 WHERE token = $1 AND key = $2 AND job = $3 AND state = 'running'
                       AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = $3 AND jobs.state = 'cancelled')";
            let is_held = database.execute(sql, &[Text(&script.token), Text(&script.key), Text(&script.job), Int(now())])? > 0;
            anyhow::ensure!(is_held, "it has been cancelled, or sent again");
            let sql = "INSERT INTO steps (script, step, position, at, outcome, call, state, expires, identity)
                       VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                       ON CONFLICT (script, step) DO UPDATE SET position = excluded.position, at = excluded.at,
                       outcome = excluded.outcome, call = excluded.call, state = excluded.state";
            let outcomes: Vec<_> = steps.iter().map(|step| self.seal(&step.outcome)).collect();
            let sets = steps.iter().zip(&outcomes).map(|(step, outcome)| {
                let (call, state) = step.write.as_ref().map_or(("", None), |(call, state)| (call, Some(*state)));
                let state = WRITE_STATES.iter().find(|(known, _)| Some(*known) == state).map_or("", |(_, name)| name);
                let expires = Int(script.expires);
                [Text(&script.id), Text(&step.id), Int(step.position), Int(step.at), Text(outcome), Text(call), Text(state), expires, Text(&step.identity)]
            });
            database.run(sql, &sets.collect::<Vec<_>>(), &mut |_, _| ()).map(drop)
        })
    }

    /// A write that was last stored as sent gets its state from its key.
    pub fn steps(&self, token: &str, script: &str) -> Result<Vec<Step>> {
        let sql = "SELECT step, position, at, outcome, call, steps.state, idempotency.state, idempotency.result, steps.identity FROM steps
                   LEFT JOIN idempotency ON token = $1 AND key = step AND steps.state = 'unknown' WHERE script = $2 ORDER BY at, position";
        self.database.query(sql, &[Text(token), Text(script)], |row| {
            let state =
                WRITE_STATES.iter().find(|(_, name)| Some(*name) == row.text(5)).map(|(state, _)| *state);
            let reply = row.text(7).and_then(|frame| crate::wire::Frame::restore(&self.unseal(frame)));
            let state = match (state, row.text(6), reply) {
                (Some(WriteState::Unknown), None, _) => Some(WriteState::NotRun),
                (_, Some("done"), Some(Ok(result))) if !result.is_error() => Some(WriteState::Completed),
                (_, Some("done"), _) => Some(WriteState::Failed),
                _ => state,
            };
            let write = Some(row.text(4)?.to_owned()).zip(state);
            Some(Step {
                id: row.text(0)?.into(),
                position: row.int(1)?,
                at: row.int(2)?,
                outcome: self.unseal(row.text(3)?),
                identity: row.text(8)?.into(),
                write,
            })
        })
    }

    /// The key and the id of the script that `job` last ran, and whether it still runs.
    pub fn script_of(&self, token: &str, job: &str) -> Result<Option<(String, String, bool)>> {
        let sql = "SELECT key, id, state, alive_at FROM scripts WHERE token = $1 AND job = $2";
        let mut found = self.database.query(sql, &[Text(token), Text(job)], |row| {
            Some((
                row.text(0)?.into(),
                row.text(1)?.into(),
                row.text(2)? == "running" && !self.is_dead(since(row.int(3)?)),
            ))
        })?;
        Ok(found.pop())
    }

    /// The key and the id of the token's last script that stopped unfinished, if that was after `since`.
    pub fn last_stopped_script(&self, token: &str, since: i64) -> Result<Option<(String, String)>> {
        let sql = "SELECT key, id FROM scripts WHERE token = $1 AND state = 'stopped' AND alive_at > $2 ORDER BY alive_at DESC LIMIT 1";
        Ok(self
            .database
            .query(sql, &[Text(token), Int(since)], |row| Some((row.text(0)?.into(), row.text(1)?.into())))?
            .pop())
    }

    /// Lets go of a script, and frees the keys of the writes to `retry`. One that has no steps is forgotten.
    pub fn release_script(&self, script: &StoredScript, is_finished: bool, retry: &[String]) -> Result<()> {
        let [token, key, job] = [&script.token, &script.key, &script.job].map(|text| Text(text));
        let is_finished = is_finished || script.was_finished;
        let retry = if is_finished { &[] } else { retry };
        let keys: Vec<_> = retry.iter().map(|step| [token, Text(step)]).collect();
        self.database
            .execute_all("DELETE FROM idempotency WHERE token = $1 AND key = $2 AND state = 'done'", &keys)?;
        is_finished.then(|| self.revoke_for_script(&script.id)).transpose()?;
        let sql = "DELETE FROM scripts WHERE token = $1 AND key = $2 AND job = $3 AND NOT EXISTS (SELECT 1 FROM steps WHERE script = id)";
        if self.database.execute(sql, &[token, key, job])? == 0 {
            let sql = "UPDATE scripts SET state = $4 WHERE token = $1 AND key = $2 AND job = $3";
            self.database
                .execute(sql, &[token, key, job, Text(if is_finished { "finished" } else { "stopped" })])?;
        }
        Ok(())
    }
}
