//! The local copy of an MCP Registry's list of servers. A `source` parameter is the Registry's URL.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Store, now};
use crate::database::Param::{Int, Text};

/// The progress of copying an MCP Registry into the store.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RegistryState {
    /// The timestamp at which the latest completed refresh began.
    pub refreshed_at: Option<i64>,
    /// The timestamp at which the latest completed full refresh, which fetched every server, began.
    pub whole_at: Option<i64>,
    /// The refresh that is in progress or was interrupted.
    pub unfinished: Option<RegistryRefresh>,
}

/// One pass over the pages of an MCP Registry, which can be resumed after an interruption.
#[derive(Clone, Serialize, Deserialize)]
pub struct RegistryRefresh {
    pub began: i64,
    /// The refresh fetches only the servers that changed after this timestamp, or all servers if this is `None`.
    pub since: Option<i64>,
    /// The Registry's pagination cursor for the next page to fetch.
    pub cursor: Option<String>,
}

impl Store {
    pub fn registry_state(&self, source: &str) -> Result<RegistryState> {
        let sql = "SELECT state FROM registries WHERE source = $1";
        Ok(self.database.query(sql, &[Text(source)], |row| row.json(0))?.pop().unwrap_or_default())
    }

    /// Saves one page of a Registry and the new `state` in one transaction. Each item of `page` is a server's name
    /// with the server's JSON, or with `None` to delete the server.
    pub fn save_registry_page(
        &self,
        source: &str,
        page: &[(String, Option<String>)],
        state: &RegistryState,
    ) -> Result<()> {
        let save_state = "INSERT INTO registries (source, state) VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET state = excluded.state";
        let delete = "DELETE FROM registry_entries WHERE source = $1 AND name = $2";
        let insert = "INSERT INTO registry_entries (source, name, entry, seen_at) VALUES ($1, $2, $3, $4)";
        let json = serde_json::to_string(state)?;
        self.database.transaction(|database| {
            // Writing the state first locks its row, so processes that refresh at the same time take turns.
            database.execute(save_state, &[Text(source), Text(&json)])?;
            for (name, entry) in page {
                database.execute(delete, &[Text(source), Text(name)])?;
                if let Some(entry) = entry {
                    database.execute(insert, &[Text(source), Text(name), Text(entry), Int(now())])?;
                }
            }
            // A Registry may remove a server silently, so delete the servers that the last full refresh did not see.
            if let RegistryState { whole_at: Some(began), unfinished: None, .. } = state {
                let sql = "DELETE FROM registry_entries WHERE source = $1 AND seen_at < $2";
                database.execute(sql, &[Text(source), Int(*began)])?;
            }
            Ok(())
        })
    }

    /// Returns the JSON of each server in the local copy of a Registry, sorted by the servers' names.
    pub fn registry_entries(&self, source: &str) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM registry_entries WHERE source = $1 ORDER BY name";
        self.database.strings(sql, &[Text(source)])
    }
}
