//! Idempotency keys.

use anyhow::Result;

use super::{
    Store,
    database::Param::{Int, Text},
    now,
};

const KEY_LIFE: i64 = 24 * 60 * 60 * 1000;

/// A key, within the token that sent it.
#[derive(Clone)]
pub struct Key {
    pub token: String,
    pub key: String,
    /// Stands for the tool and the arguments.
    pub fingerprint: String,
    /// Names this attempt, so that no other can end or release its claim.
    pub attempt: String,
}

pub enum Claim {
    /// The caller runs the call.
    Won,
    OtherCall,
    Done(String),
    /// An attempt last showed life this many milliseconds ago.
    Running(i64),
    /// The server asked for input, and the attempt has not come back with it.
    Suspended,
    Unknown,
}

impl Store {
    /// `continues` lets a request that brings input take over a suspended attempt.
    pub fn claim_key(&self, key: &Key, continues: bool) -> Result<Claim> {
        let [token, name, fingerprint, attempt] =
            [&key.token, &key.key, &key.fingerprint, &key.attempt].map(|text| Text(text));
        loop {
            let sql =
                "SELECT fingerprint, state, result, alive_at FROM idempotency WHERE token = $1 AND key = $2";
            let known = self.database.query(sql, &[token, name], |row| {
                Some(match row.text(1)? {
                    _ if row.text(0)? != key.fingerprint => Claim::OtherCall,
                    "done" => Claim::Done(row.text(2)?.to_owned()),
                    "running" => Claim::Running(now() - row.int(3)?),
                    "suspended" => Claim::Suspended,
                    _ => Claim::Unknown,
                })
            })?;
            match known.into_iter().next() {
                Some(Claim::Suspended) if continues => {}
                Some(claim) => return Ok(claim),
                None => {}
            }
            let sql = "INSERT INTO idempotency (token, key, fingerprint, attempt, state, result, alive_at, expires)
                       VALUES ($1, $2, $3, $4, 'running', '', $5, $6)
                       ON CONFLICT (token, key) DO UPDATE SET attempt = excluded.attempt, state = 'running', alive_at = excluded.alive_at
                       WHERE idempotency.state = 'suspended' AND idempotency.fingerprint = excluded.fingerprint AND $7 = 1";
            if self.database.execute(
                sql,
                &[
                    token,
                    name,
                    fingerprint,
                    attempt,
                    Int(now()),
                    Int(now() + KEY_LIFE),
                    Int(continues.into()),
                ],
            )? > 0
            {
                return Ok(Claim::Won);
            }
        }
    }

    /// Sets the state of a running attempt: "running" again, "done", "suspended" or "unknown".
    pub fn update_key(&self, key: &Key, state: &str, result: &str) -> Result<()> {
        let sql = "UPDATE idempotency SET state = $4, result = $5, alive_at = $6, expires = $7
                   WHERE token = $1 AND key = $2 AND attempt = $3 AND state = 'running'";
        self.database
            .execute(
                sql,
                &[
                    Text(&key.token),
                    Text(&key.key),
                    Text(&key.attempt),
                    Text(state),
                    Text(result),
                    Int(now()),
                    Int(now() + KEY_LIFE),
                ],
            )
            .map(drop)
    }

    /// Frees the key of a call that surely did not run.
    pub fn release_key(&self, key: &Key) -> Result<()> {
        let sql = "DELETE FROM idempotency WHERE token = $1 AND key = $2 AND attempt = $3";
        self.database.execute(sql, &[Text(&key.token), Text(&key.key), Text(&key.attempt)]).map(drop)
    }
}
