//! The phrasings (example requests) that a language model wrote for `toolsift enrich`, stored by a hash of the tool.

use std::collections::HashMap;

use anyhow::Result;

use super::{Store, Update, database::Param::Text};

/// The phrasings of one tool. Each inner list has a few ways to ask for one use of the tool.
pub type ToolPhrasings = Vec<Vec<String>>;
/// The phrasings that `toolsift enrich` has saved, by a hash of the tool that the phrasings describe.
pub type StoredPhrasings = HashMap<String, ToolPhrasings>;

impl Store {
    pub fn phrasings(&self) -> Result<StoredPhrasings> {
        let sql = "SELECT key, uses FROM phrasings";
        Ok(HashMap::from_iter(self.database.query(sql, &[], |row| row.string(0).zip(row.json(1)))?))
    }

    /// Saves the phrasings of the tool whose hash is `key`, and notifies the other processes.
    pub fn save_phrasings(&self, key: &str, phrasings: &ToolPhrasings) -> Result<()> {
        let sql = "INSERT INTO phrasings (key, uses) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET uses = excluded.uses";
        let json = serde_json::to_string(phrasings)?;
        self.execute_and_announce(sql, &[Text(key), Text(&json)], &Update::Phrasings).map(drop)
    }

    /// Deletes the phrasings of the tools whose hashes are `keys`. Returns how many of those tools had phrasings.
    pub fn forget_phrasings(&self, keys: &[String]) -> Result<u64> {
        let sets = keys.iter().map(|key| [Text(key)]);
        let deleted = self.database.execute_all("DELETE FROM phrasings WHERE key = $1", sets)?;
        self.database.transaction(|database| self.announce(database, &Update::Phrasings))?;
        Ok(deleted)
    }
}
