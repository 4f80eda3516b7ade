//! The rate limit of each access token, counted across all processes that share the store.

use std::time::Duration;

use anyhow::Result;

use super::{Store, now};
use crate::database::Param::{Int, Text};

impl Store {
    /// Charges `cost` requests to an access token's rate limit. Returns `None` if the requests are allowed, or
    /// else how long the caller must wait.
    ///
    /// This method implements the generic cell rate algorithm. The column `full_at` holds the time, in microseconds,
    /// at which the token's allowance will be completely refilled.
    pub fn spend(&self, token: &str, rate: toolsift_config::Rate, cost: usize) -> Result<Option<Duration>> {
        let now = now() * 1000;
        let limit = now + rate.period.as_micros() as i64;
        let price = rate.time_for(cost).as_micros() as i64;
        let sql = "INSERT INTO rates (token, full_at) VALUES ($1, $2) ON CONFLICT (token) DO UPDATE
                   SET full_at = CASE WHEN rates.full_at + $3 > excluded.full_at THEN rates.full_at + $3 ELSE excluded.full_at END
                   WHERE rates.full_at + $3 <= $4";
        if self.database.execute(sql, &[Text(token), Int(now + price), Int(price), Int(limit)])? > 0 {
            return Ok(None);
        }
        let full_at = self.database.int("SELECT full_at FROM rates WHERE token = $1", &[Text(token)])?;
        let wait = full_at.unwrap_or(now) + price - limit;
        Ok(Some(Duration::from_micros(wait.max(0) as u64)))
    }
}
