//! Idempotency keys.

use std::time::Duration;

use anyhow::Result;

use super::{
    Store,
    database::Param::{Int, Null, Text},
    now, since,
};

const KEY_LIFE: i64 = 24 * 60 * 60 * 1000;

/// A key, within the token that sent it.
#[derive(Clone)]
pub struct Key {
    pub token: String,
    pub key: String,
    /// The server's identity.
    pub identity: String,
    /// A hash of the tool and the arguments.
    pub fingerprint: String,
    /// Names this attempt, so that no other can end or release its claim.
    pub attempt: String,
}

/// What an attempt says of its call.
pub enum KeyState {
    Running,
    /// With the reply, as a JSON-RPC frame.
    Done(String),
    /// The server asked for input. Only a request with this mark of its `requestState` may bring that.
    Suspended(String),
    /// It may have run.
    Unknown,
    /// It surely did not run, so the key is free again.
    NotRun,
}

pub enum Claim {
    /// The caller runs the call.
    Won,
    /// The key was used with a server that has another identity.
    OtherServer,
    /// The key was used with another tool or other arguments.
    OtherCall,
    Done(String),
    /// With the time since that attempt's last heartbeat.
    Running(Duration),
    /// The server asked for input, and the attempt has not come back with it.
    Suspended,
    Unknown,
}

impl Store {
    /// A request that brings input takes over the attempt that was suspended with the mark that it `continues`.
    pub fn claim_key(&self, key: &Key, continues: Option<&str>) -> Result<Claim> {
        let [token, name, identity, fingerprint, attempt] =
            [&key.token, &key.key, &key.identity, &key.fingerprint, &key.attempt].map(|text| Text(text));
        loop {
            let sql = "SELECT fingerprint, state, result, alive_at, identity FROM idempotency WHERE token = $1 AND key = $2";
            let known = self.database.query(sql, &[token, name], |row| {
                Some(match row.text(1)? {
                    _ if row.text(4) != Some(&key.identity) => Some(Claim::OtherServer),
                    _ if row.text(0)? != key.fingerprint => Some(Claim::OtherCall),
                    "done" => Some(Claim::Done(self.unseal(row.text(2)?))),
                    "running" => Some(Claim::Running(since(row.int(3)?))),
                    "suspended" if continues == row.text(2) => None,
                    "suspended" => Some(Claim::Suspended),
                    _ => Some(Claim::Unknown),
                })
            })?;
            if let Some(Some(claim)) = known.into_iter().next() {
                return Ok(claim);
            }
            let sql = "INSERT INTO idempotency (token, key, fingerprint, attempt, state, result, alive_at, expires, identity)
                       VALUES ($1, $2, $3, $4, 'running', '', $5, $6, $7)
                       ON CONFLICT (token, key) DO UPDATE SET attempt = excluded.attempt, state = 'running', alive_at = excluded.alive_at
                       WHERE idempotency.state = 'suspended' AND idempotency.result = $8
                       AND idempotency.identity = excluded.identity AND idempotency.fingerprint = excluded.fingerprint";
            let (alive_at, expires) = (Int(now()), Int(now() + KEY_LIFE));
            let mark = continues.map_or(Null, Text);
            let params = [token, name, fingerprint, attempt, alive_at, expires, identity, mark];
            // If a power cut lost the claim, the write could run twice.
            if self.database.durably(|| self.database.execute(sql, &params))? > 0 {
                return Ok(Claim::Won);
            }
        }
    }

    /// Sets the state of an attempt that is running.
    pub fn update_key(&self, key: &Key, state: &KeyState) -> Result<()> {
        let [token, name, attempt] = [&key.token, &key.key, &key.attempt].map(|text| Text(text));
        let (state, result) = match state {
            KeyState::Running => ("running", ""),
            KeyState::Done(reply) => ("done", reply.as_str()),
            KeyState::Suspended(mark) => ("suspended", mark.as_str()),
            KeyState::Unknown => ("unknown", ""),
            KeyState::NotRun => {
                let sql = "DELETE FROM idempotency WHERE token = $1 AND key = $2 AND attempt = $3";
                return self.database.execute(sql, &[token, name, attempt]).map(drop);
            }
        };
        let sql = "UPDATE idempotency SET state = $4, result = $5, alive_at = $6, expires = $7
                   WHERE token = $1 AND key = $2 AND attempt = $3 AND state = 'running'";
        let result = self.seal(result);
        let params = [token, name, attempt, Text(state), Text(&result), Int(now()), Int(now() + KEY_LIFE)];
        self.database.execute(sql, &params).map(drop)
    }
}
