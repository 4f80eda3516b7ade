//! The phrasings that `enrich` has had written, by a hash of the tool that they were written for.

use std::collections::HashMap;

use anyhow::Result;

use super::{Store, Update, database::Param::Text};

/// A tool's uses, each a few ways to ask for it.
pub type Uses = Vec<Vec<String>>;
pub type OwnPhrasings = HashMap<String, Uses>;

impl Store {
    pub fn phrasings(&self) -> Result<OwnPhrasings> {
        let rows = self.database.query("SELECT key, uses FROM phrasings", &[], |row| {
            Some((row.text(0)?.to_owned(), serde_json::from_str(row.text(1)?).ok()?))
        })?;
        Ok(rows.into_iter().collect())
    }

    pub fn save_phrasings(&self, key: &str, uses: &Uses) -> Result<()> {
        let sql = "INSERT INTO phrasings (key, uses) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET uses = excluded.uses";
        let uses = serde_json::to_string(uses)?;
        self.database.transaction(|database| {
            database.execute(sql, &[Text(key), Text(&uses)])?;
            self.announce(database, &Update::Phrasings)
        })
    }

    /// Returns how many tools had any.
    pub fn forget_phrasings(&self, keys: &[String]) -> Result<u64> {
        let sets: Vec<_> = keys.iter().map(|key| [Text(key)]).collect();
        let gone = self.database.execute_all("DELETE FROM phrasings WHERE key = $1", &sets)?;
        self.database.transaction(|database| self.announce(database, &Update::Phrasings))?;
        Ok(gone)
    }
}
