//! Calls that go on after their request, and the questions that they wait on.

use std::time::Duration;

use anyhow::Result;

use super::{
    RESULT_LIFE, Store,
    database::Param::{Int, Text},
    now, since,
};

/// A job whose process has been silent this long has died with it.
const PRESUMED_DEAD: Duration = Duration::from_secs(10);

pub struct Job {
    pub id: String,
    pub state: JobState,
    pub created_at: i64,
    pub updated_at: i64,
    /// It runs, and a call of it waits for a person's yes.
    pub awaits_approval: bool,
}

#[derive(Clone)]
pub enum JobState {
    /// With the key and the request, as JSON, of each question that has no answer.
    Running(Vec<(String, String)>),
    /// With the reply, as a JSON-RPC frame.
    Done(String),
    Cancelled,
    /// Its process stopped.
    Lost,
}

impl Store {
    pub fn start_job(&self, id: &str, token: &str) -> Result<Job> {
        let (sql, now) = (
            "INSERT INTO jobs (id, token, state, reply, created_at, alive_at, expires) VALUES ($1, $2, 'running', '', $3, $3, $4)",
            now(),
        );
        self.database.execute(sql, &[Text(id), Text(token), Int(now), Int(now + RESULT_LIFE)])?;
        Ok(Job {
            id: id.to_owned(),
            state: JobState::Running(Vec::new()),
            created_at: now,
            updated_at: now,
            awaits_approval: false,
        })
    }

    /// Sets the state of a job that is running, which is also its heartbeat. False if there is no such job.
    pub fn update_job(&self, id: &str, token: &str, state: &JobState) -> Result<bool> {
        let (state, reply) = match state {
            JobState::Running(_) => ("running", ""),
            JobState::Done(reply) => ("done", reply.as_str()),
            JobState::Cancelled => ("cancelled", ""),
            JobState::Lost => ("lost", ""),
        };
        let sql = "UPDATE jobs SET state = $3, reply = $4, alive_at = $5, expires = $6 WHERE id = $1 AND token = $2 AND state = 'running'";
        let reply = self.seal(reply);
        let params = [Text(id), Text(token), Text(state), Text(&reply), Int(now()), Int(now() + RESULT_LIFE)];
        Ok(self.database.execute(sql, &params)? > 0)
    }

    /// Whether a process that has been silent so long has died. No heartbeat could be written while the store was down.
    pub(super) fn is_dead(&self, silence: Duration) -> bool {
        silence.min(self.since_outage()) > PRESUMED_DEAD
    }

    pub fn job(&self, id: &str, token: &str) -> Result<Option<Job>> {
        let sql = "SELECT state, reply, created_at, alive_at FROM jobs WHERE id = $1 AND token = $2";
        let mut found = self.database.query(sql, &[Text(id), Text(token)], |row| {
            let state = match row.text(0)? {
                "running" => JobState::Running(Vec::new()),
                "done" => JobState::Done(self.unseal(row.text(1)?)),
                "cancelled" => JobState::Cancelled,
                _ => JobState::Lost,
            };
            Some(Job {
                id: id.to_owned(),
                state,
                created_at: row.int(2)?,
                updated_at: row.int(3)?,
                awaits_approval: false,
            })
        })?;
        let Some(mut job) = found.pop() else { return Ok(None) };
        if let JobState::Running(_) = job.state {
            job.state = match self.is_dead(since(job.updated_at)) {
                true => JobState::Lost,
                false => JobState::Running(self.job_questions(id, "request", "=")?),
            };
            job.awaits_approval = self.awaits_approval(id)?;
        }
        Ok(Some(job))
    }

    /// The key and `column` of each question whose answer compares so with none.
    fn job_questions(&self, job: &str, column: &str, comparison: &str) -> Result<Vec<(String, String)>> {
        let sql = format!(
            "SELECT key, {column} FROM job_questions WHERE job = $1 AND answer {comparison} '' ORDER BY key"
        );
        self.database
            .query(&sql, &[Text(job)], |row| Some((row.text(0)?.to_owned(), self.unseal(row.text(1)?))))
    }

    pub fn job_answers(&self, job: &str) -> Result<Vec<(String, String)>> {
        self.job_questions(job, "answer", "<>")
    }

    /// Adds questions, by key and request, and removes those that are `settled`.
    pub fn ask_for_job(&self, job: &str, new: &[(String, String)], settled: &[String]) -> Result<()> {
        let sql = "INSERT INTO job_questions (job, key, request, answer, expires) VALUES ($1, $2, $3, '', $4) ON CONFLICT DO NOTHING";
        let new: Vec<_> = new.iter().map(|(key, request)| (key, self.seal(request))).collect();
        let sets: Vec<_> = new
            .iter()
            .map(|(key, request)| [Text(job), Text(key), Text(request), Int(now() + RESULT_LIFE)])
            .collect();
        self.database.execute_all(sql, &sets)?;
        let sets: Vec<_> = settled.iter().map(|key| [Text(job), Text(key)]).collect();
        self.database.execute_all("DELETE FROM job_questions WHERE job = $1 AND key = $2", &sets).map(drop)
    }

    /// Only the first answer counts.
    pub fn answer_job(&self, job: &str, key: &str, answer: &str) -> Result<()> {
        let sql = "UPDATE job_questions SET answer = $3 WHERE job = $1 AND key = $2 AND answer = ''";
        self.database.execute(sql, &[Text(job), Text(key), Text(&self.seal(answer))]).map(drop)
    }
}
