//! The local copy of a Registry, by its address.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Store,
    database::Param::{Int, Text},
    now,
};

/// How far the copy has got.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RegistryState {
    /// When the last refresh that got to its end began, and the last such that fetched everything.
    pub refreshed_at: Option<i64>,
    pub whole_at: Option<i64>,
    pub unfinished: Option<Refresh>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refresh {
    pub began: i64,
    /// None fetches everything.
    pub since: Option<i64>,
    pub cursor: Option<String>,
}

impl Store {
    pub fn registry_state(&self, source: &str) -> Result<RegistryState> {
        let sql = "SELECT state FROM registries WHERE source = $1";
        let mut found =
            self.database.query(sql, &[Text(source)], |row| serde_json::from_str(row.text(0)?).ok())?;
        Ok(found.pop().unwrap_or_default())
    }

    /// Stores a page's servers by name, or removes those with no entry, together with the new `state`.
    pub fn save_registry_page(
        &self,
        source: &str,
        page: &[(String, Option<String>)],
        state: &RegistryState,
    ) -> Result<()> {
        let (source, text) = (Text(source), serde_json::to_string(state)?);
        self.database.transaction(|database| {
            // First, so that processes that refresh at once take turns.
            let sql = "INSERT INTO registries (source, state) VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET state = excluded.state";
            database.execute(sql, &[source, Text(&text)])?;
            for (name, entry) in page {
                database.execute("DELETE FROM registry_entries WHERE source = $1 AND name = $2", &[source, Text(name)])?;
                let sql = "INSERT INTO registry_entries (source, name, entry, seen_at) VALUES ($1, $2, $3, $4)";
                entry.iter().try_for_each(|entry| database.execute(sql, &[source, Text(name), Text(entry), Int(now())]).map(drop))?;
            }
            // A Registry may drop a server without a word.
            let sql = "DELETE FROM registry_entries WHERE source = $1 AND seen_at < $2";
            let whole_at = state.whole_at.filter(|_| state.unfinished.is_none());
            whole_at.iter().try_for_each(|began| database.execute(sql, &[source, Int(*began)]).map(drop))
        })
    }

    /// As JSON, in the order of their names.
    pub fn registry_entries(&self, source: &str) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM registry_entries WHERE source = $1 ORDER BY name";
        self.database.query(sql, &[Text(source)], |row| row.text(0).map(str::to_owned))
    }
}
