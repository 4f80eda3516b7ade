//! The health of each server across all processes that share the store. Servers are identified by catalog key.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{Store, now};
use crate::database::Param::{Int, Text};

/// How long a process's report of its running servers stays valid. A process must repeat the report within this time.
pub const RUNNING_TTL: Duration = Duration::from_secs(45);

/// The health of one server, as all processes that share the store have reported it.
#[derive(Clone, Default, Hash)]
pub struct StoredHealth {
    /// The number of toolsift processes that are running the server.
    pub running: i64,
    /// The message and the timestamp of the server's latest failure.
    pub last_error: Option<(String, i64)>,
    /// True if the server has not listed its tools since its latest failure.
    pub is_failing: bool,
}

impl Store {
    /// Saves `error` as the latest failure of the server whose catalog key is `key`. `at` is the failure's timestamp.
    pub fn save_failure(&self, key: &str, error: &str, at: i64) -> Result<()> {
        let sql = "INSERT INTO catalogs (key, listed_at, error, failed_at) VALUES ($1, $3, $2, $3)
                   ON CONFLICT (key) DO UPDATE SET error = excluded.error, failed_at = excluded.failed_at";
        self.database.execute(sql, &[Text(key), Text(error), Int(at)]).map(drop)
    }

    /// Replaces the stored list of the servers that this process is running with the catalog keys in `keys`.
    pub fn save_running(&self, keys: &[String]) -> Result<()> {
        let sql = "INSERT INTO running (process, key, expires) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let process = Text(&self.process_id);
        let expires = Int(now() + RUNNING_TTL.as_millis() as i64);
        let sets: Vec<_> = keys.iter().map(|key| [process, Text(key), expires]).collect();
        self.database.transaction(|database| {
            database.execute("DELETE FROM running WHERE process = $1", &[process])?;
            database.run(sql, &sets, &mut |_, _| ()).map(drop)
        })
    }

    /// Returns the health of every server that is running or has ever failed, by catalog key.
    pub fn health(&self) -> Result<BTreeMap<String, StoredHealth>> {
        let sql = "SELECT key, error, failed_at,
                   CASE WHEN listing IS NULL THEN failed_at - 1 ELSE listed_at END FROM catalogs WHERE error IS NOT NULL";
        let failures = self.database.query(sql, &[], |row| {
            let last_error = Some((row.string(1)?, row.int(2)?));
            let is_failing = row.int(2) > row.int(3);
            Some((row.string(0)?, StoredHealth { running: 0, last_error, is_failing }))
        })?;
        let mut health = BTreeMap::from_iter(failures);
        let sql = "SELECT key, count(*) FROM running WHERE expires > $1 GROUP BY key";
        for (key, count) in self.database.query(sql, &[Int(now())], |row| row.string(0).zip(row.int(1)))? {
            health.entry(key).or_default().running = count;
        }
        Ok(health)
    }
}
