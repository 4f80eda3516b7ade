//! The definitions that each tool is known by, so that a change to one is noticed.

use std::collections::HashMap;

use anyhow::Result;
use toolsift_config::ServerConfig;
use toolsift_protocol::tool::{Definition, Listing};
use toolsift_secrets::{Secrets, mask_strings};

use super::{
    Store, Update,
    database::Param::{Int, Text},
    now,
};

/// A definition as it is kept for showing what has changed.
pub fn sealed_fields(tool: &Definition, secrets: &Secrets) -> serde_json::Value {
    let mut fields = tool.reviewed_fields();
    mask_strings(&mut fields, &|text| secrets.seal(text).into_owned());
    fields
}

impl Store {
    /// For each tool of `server`, the hashes of its accepted definitions. There may be several,
    /// since two projects can have different servers of one name.
    pub fn accepted(&self, server: &str) -> Result<HashMap<String, Vec<String>>> {
        let mut accepted = HashMap::<_, Vec<_>>::new();
        let sql = "SELECT tool, hash FROM known_tools WHERE server = $1";
        self.database.query(sql, &[Text(server)], |row| {
            accepted.entry(row.text(0)?.to_owned()).or_default().push(row.text(1)?.to_owned());
            Some(())
        })?;
        Ok(accepted)
    }

    /// Accepts a change, and tells the processes that are holding the tool back.
    pub fn accept(&self, server: &str, secrets: &Secrets, tool: &Definition) -> Result<()> {
        self.insert_known(server, secrets, std::iter::once(tool))?;
        self.database.transaction(|database| self.announce(database, &Update::Accepted))
    }

    fn insert_known<'a>(
        &self,
        server: &str,
        secrets: &Secrets,
        tools: impl Iterator<Item = &'a Definition>,
    ) -> Result<()> {
        let sql = "INSERT INTO known_tools (server, tool, hash, definition, accepted_at) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let text = |tool: &Definition| sealed_fields(tool, secrets).to_string();
        let mut tools: Vec<_> = tools.map(|tool| (&tool.name, tool.hash(), text(tool))).collect();
        tools.sort_unstable();
        let sets: Vec<_> = tools
            .iter()
            .map(|(name, hash, text)| [Text(server), Text(name), Text(hash), Text(text), Int(now())])
            .collect();
        sets.chunks(100).try_for_each(|batch| self.database.execute_all(sql, batch).map(drop))
    }

    /// Accepts the tools that have never been seen before.
    pub fn accept_new(
        &self,
        server: &str,
        secrets: &Secrets,
        tools: &[std::sync::Arc<Definition>],
    ) -> Result<()> {
        let known = self.accepted(server)?;
        let new = tools.iter().map(|tool| &**tool).filter(|tool| !known.contains_key(&tool.name));
        self.insert_known(server, secrets, new)
    }

    /// For each tool of the entry with this `key` that has changed, the hash of the accepted definition that it had before.
    fn replaced(&self, key: &str) -> Result<HashMap<String, String>> {
        let sql = "SELECT replaced FROM catalogs WHERE key = $1";
        let mut found =
            self.database.query(sql, &[Text(key)], |row| serde_json::from_str(row.text(0)?).ok())?;
        Ok(found.pop().unwrap_or_default())
    }

    /// Notes which accepted definitions `listing` replaces. Call it before that listing is saved.
    pub fn note_replaced(&self, entry: &ServerConfig, listing: &Listing) -> Result<()> {
        let key = entry.key();
        let Some(old) = self.catalog(&key, &entry.secrets)?.and_then(|stored| stored.listing) else {
            return Ok(());
        };
        let new: HashMap<_, _> = listing.tools.iter().map(|tool| (&tool.name, tool)).collect();
        let (accepted, mut replaced) = (self.accepted(&entry.name)?, self.replaced(&key)?);
        for tool in old.tools.iter().filter(|tool| new.get(&tool.name) != Some(tool)) {
            if accepted.get(&tool.name).is_some_and(|hashes| hashes.contains(&tool.hash())) {
                replaced.insert(tool.name.clone(), tool.hash());
            }
        }
        let sql = "UPDATE catalogs SET replaced = $2 WHERE key = $1 AND replaced <> $2";
        self.database.execute(sql, &[Text(&key), Text(&serde_json::to_string(&replaced)?)]).map(drop)
    }

    /// The accepted definition that the entry with this `key` had before its tool changed, or else the one accepted last. As JSON.
    pub fn definition_in_use(&self, key: &str, server: &str, tool: &str) -> Result<Option<String>> {
        let hash = self.replaced(key)?.remove(tool).unwrap_or_default();
        let sql = "SELECT definition FROM known_tools WHERE server = $1 AND tool = $2
                   ORDER BY hash = $3 DESC, accepted_at DESC LIMIT 1";
        let params = [Text(server), Text(tool), Text(&hash)];
        Ok(self.database.query(sql, &params, |row| Some(row.text(0)?.to_owned()))?.pop())
    }
}
