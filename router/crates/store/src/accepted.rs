//! The accepted definitions of each tool, which let toolsift notice when a server changes a tool. A tool's first
//! definition is accepted automatically, and a changed definition is accepted by the user.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use toolsift_config::ServerConfig;
use toolsift_protocol::tool::{Definition, Listing};
use toolsift_secrets::{Secrets, mask_strings};

use super::{Store, Update, now};
use crate::database::Param::{Int, Text};

/// Returns the fields of a tool definition that a user reviews, with secrets replaced by hashes. The store keeps
/// this form in order to show later what has changed.
pub fn sealed_fields(tool: &Definition, secrets: &Secrets) -> serde_json::Value {
    let mut fields = tool.reviewed_fields();
    mask_strings(&mut fields, &|text| secrets.seal(text).into_owned());
    fields
}

impl Store {
    /// Returns the hashes of the accepted definitions of each tool of `server`, by tool name. A tool may have several
    /// accepted definitions, because two projects can use the same name for different servers.
    pub fn accepted(&self, server: &str) -> Result<HashMap<String, Vec<String>>> {
        let sql = "SELECT tool, hash FROM known_tools WHERE server = $1";
        let mut accepted = HashMap::<_, Vec<_>>::new();
        for (tool, hash) in
            self.database.query(sql, &[Text(server)], |row| row.string(0).zip(row.string(1)))?
        {
            accepted.entry(tool).or_default().push(hash);
        }
        Ok(accepted)
    }

    /// Accepts a tool's changed definition, and notifies the other processes, which may be withholding the tool.
    pub fn accept(&self, server: &str, secrets: &Secrets, tool: &Definition) -> Result<()> {
        self.insert_accepted(server, secrets, &[tool])?;
        self.database.transaction(|database| self.announce(database, &Update::Accepted))
    }

    /// Accepts the definitions of the `tools` that have no accepted definition yet.
    pub fn accept_new(&self, server: &str, secrets: &Secrets, tools: &[Arc<Definition>]) -> Result<()> {
        let accepted = self.accepted(server)?;
        let new = tools.iter().map(Arc::as_ref).filter(|tool| !accepted.contains_key(&tool.name));
        self.insert_accepted(server, secrets, &Vec::from_iter(new))
    }

    fn insert_accepted(&self, server: &str, secrets: &Secrets, tools: &[&Definition]) -> Result<()> {
        let sql = "INSERT INTO known_tools (server, tool, hash, definition, accepted_at) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let json = |tool: &Definition| sealed_fields(tool, secrets).to_string();
        let mut rows: Vec<_> = tools.iter().map(|tool| (&tool.name, tool.hash(), json(tool))).collect();
        rows.sort_unstable();
        for batch in rows.chunks(100) {
            let sets = batch
                .iter()
                .map(|(name, hash, json)| [Text(server), Text(name), Text(hash), Text(json), Int(now())]);
            self.database.execute_all(sql, sets)?;
        }
        Ok(())
    }

    /// Returns, by tool name, the hash of the accepted definition that each changed tool had before its change.
    /// `key` is the server's catalog key.
    fn replaced(&self, key: &str) -> Result<HashMap<String, String>> {
        let sql = "SELECT replaced FROM catalogs WHERE key = $1";
        Ok(self.database.query(sql, &[Text(key)], |row| row.json(0))?.pop().unwrap_or_default())
    }

    /// Records which accepted tool definitions a server's new `listing` replaces. Call this method before saving the
    /// listing, because the method compares the new listing with the stored one.
    pub fn save_replaced(&self, entry: &ServerConfig, listing: &Listing) -> Result<()> {
        let key = entry.catalog_key();
        let Some(old) = self.catalog(&key, &entry.secrets)?.and_then(|stored| stored.listing) else {
            return Ok(());
        };
        let new: HashMap<_, _> = listing.reviewed().map(|tool| (&tool.name, tool)).collect();
        let accepted = self.accepted(&entry.name)?;
        let mut replaced = self.replaced(&key)?;
        for tool in old.reviewed().filter(|tool| new.get(&tool.name) != Some(tool)) {
            if accepted.get(&tool.name).is_some_and(|hashes| hashes.contains(&tool.hash())) {
                replaced.insert(tool.name.clone(), tool.hash());
            }
        }
        let sql = "UPDATE catalogs SET replaced = $2 WHERE key = $1 AND replaced <> $2";
        self.database.execute(sql, &[Text(&key), Text(&serde_json::to_string(&replaced)?)]).map(drop)
    }

    /// Returns the JSON of the definition that a changed tool should be compared with: the accepted definition that
    /// the server with the catalog key `key` had before the change, or else the definition accepted most recently.
    pub fn previous_definition(&self, key: &str, server: &str, tool: &str) -> Result<Option<String>> {
        let hash = self.replaced(key)?.remove(tool).unwrap_or_default();
        let sql = "SELECT definition FROM known_tools WHERE server = $1 AND tool = $2
                   ORDER BY hash = $3 DESC, accepted_at DESC LIMIT 1";
        Ok(self.database.strings(sql, &[Text(server), Text(tool), Text(&hash)])?.pop())
    }
}
