//! How each server fares in all the processes that use the store, by the hash of its entry.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{
    Store,
    database::Param::{Int, Text},
    now,
};

/// A process that has been silent this long no longer counts as running its servers.
pub const RUNNING_LIFE: Duration = Duration::from_secs(45);

#[derive(Clone, Default, Hash)]
pub struct StoredHealth {
    /// How many processes run it.
    pub running: i64,
    /// With its time.
    pub last_error: Option<(String, i64)>,
    /// It has not started since that error.
    pub is_failing: bool,
}

impl Store {
    pub fn note_failure(&self, key: &str, error: &str, at: i64) -> Result<()> {
        let sql = "INSERT INTO catalogs (key, listed_at, error, failed_at) VALUES ($1, $3, $2, $3)
                   ON CONFLICT (key) DO UPDATE SET error = excluded.error, failed_at = excluded.failed_at";
        self.database.execute(sql, &[Text(key), Text(error), Int(at)]).map(drop)
    }

    /// Notes that this process runs these servers, and no others.
    pub fn note_running(&self, keys: &[String]) -> Result<()> {
        let (process, expires) = (Text(&self.writer), Int(now() + RUNNING_LIFE.as_millis() as i64));
        let sets: Vec<_> = keys.iter().map(|key| [process, Text(key), expires]).collect();
        self.database.transaction(|database| {
            database.execute("DELETE FROM running WHERE process = $1", &[process])?;
            let sql =
                "INSERT INTO running (process, key, expires) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            database.run(sql, &sets, &mut |_, _| ()).map(drop)
        })
    }

    pub fn health(&self) -> Result<BTreeMap<String, StoredHealth>> {
        let sql =
            "SELECT key, error, failed_at, CASE WHEN listing IS NULL THEN failed_at - 1 ELSE listed_at END
                   FROM catalogs WHERE error IS NOT NULL";
        let failures = self.database.query(sql, &[], |row| {
            let (last_error, is_failing) =
                (Some((row.text(1)?.into(), row.int(2)?)), row.int(2) > row.int(3));
            Some((row.text(0)?.to_owned(), StoredHealth { running: 0, last_error, is_failing }))
        })?;
        let mut all = BTreeMap::from_iter(failures);
        self.database.query(
            "SELECT key, count(*) FROM running WHERE expires > $1 GROUP BY key",
            &[Int(now())],
            |row| {
                all.entry(row.text(0)?.to_owned()).or_default().running = row.int(1)?;
                Some(())
            },
        )?;
        Ok(all)
    }
}
