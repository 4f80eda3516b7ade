//! The latest listing of each server's tools, stored under the server's catalog key (a hash of its config entry).

use std::time::Duration;

use anyhow::Result;
use toolsift_protocol::tool::Listing;
use toolsift_secrets::{Secrets, has_seal};

use super::{CACHE_TTL_MS, Store, Update, now, since};
use crate::database::Param::{Int, Text};

const RENEW_LISTING: &str = "UPDATE catalogs SET listed_at = $2 WHERE key = $1";

pub struct StoredCatalog {
    /// The server's latest listing, or `None` if the server has been started but has never listed its tools.
    pub listing: Option<Listing>,
    /// The time since the server last listed its tools or, if there is no listing, was first started.
    pub age: Duration,
}

impl Store {
    /// Returns the stored listing of the server whose catalog key is `key`. `secrets` must be the secrets of that
    /// server's config entry; a listing that contains any other sealed secret is treated as missing.
    pub fn catalog(&self, key: &str, secrets: &Secrets) -> Result<Option<StoredCatalog>> {
        let sql = "SELECT listing, listed_at FROM catalogs WHERE key = $1";
        let mut found = self.database.query(sql, &[Text(key)], |row| {
            let listing = match row.string(0).map(|json| secrets.unseal(json)) {
                Some(json) if has_seal(&json) => return None,
                Some(json) => Some(serde_json::from_str(&json).ok()?),
                None => None,
            };
            Some(StoredCatalog { listing, age: since(row.int(1)?) })
        })?;
        Ok(found.pop())
    }

    /// Saves a server's listing, and notifies the other processes if the listing has changed.
    pub fn save_catalog(&self, key: &str, listing: &Listing, secrets: &Secrets) -> Result<()> {
        // Secrets are sealed because a listing may echo the server's credentials, for example in a resource's URI.
        let json = serde_json::to_string(listing)?;
        let json = secrets.seal(&json);
        let sql = "INSERT INTO catalogs (key, listing, listed_at) VALUES ($1, $2, $3)
                   ON CONFLICT (key) DO UPDATE SET listing = excluded.listing WHERE catalogs.listing IS DISTINCT FROM excluded.listing";
        self.database.transaction(|database| {
            let changed = database.execute(sql, &[Text(key), Text(&json), Int(now())])? > 0;
            database.execute(RENEW_LISTING, &[Text(key), Int(now())])?;
            if changed { self.announce(database, &Update::Catalog(key.to_owned())) } else { Ok(()) }
        })
    }

    /// Resets the age of a stored listing, after the server has returned the same listing again.
    pub fn renew_catalog(&self, key: &str) -> Result<()> {
        self.database.execute(RENEW_LISTING, &[Text(key), Int(now())]).map(drop)
    }

    /// Deletes the listings that have not been renewed for 60 days, except those whose catalog key is in `in_use`.
    pub fn sweep_catalogs(&self, in_use: &[String]) -> Result<()> {
        let database = &self.database;
        let oldest = Int(now() - CACHE_TTL_MS);
        let mut unused =
            database.strings("SELECT key FROM catalogs WHERE listed_at < $1 ORDER BY key", &[oldest])?;
        unused.retain(|key| !in_use.contains(key));
        if unused.is_empty() {
            return Ok(());
        }
        let sets = unused.iter().map(|key| [Text(key), oldest]);
        database.execute_all("DELETE FROM catalogs WHERE key = $1 AND listed_at < $2", sets)?;
        let sql = "DELETE FROM updates WHERE kind = 'catalog' AND subject NOT IN (SELECT key FROM catalogs)";
        database.execute(sql, &[])?;
        database
            .execute("DELETE FROM written_entries WHERE key NOT IN (SELECT key FROM catalogs)", &[])
            .map(drop)
    }

    /// Saves the catalog key that a config entry has once this process has expanded the entry's variables, so that
    /// a process without those variables can find the server's data. `written` identifies the unexpanded entry.
    pub fn save_expanded_key(&self, written: &str, key: &str) -> Result<()> {
        let sql = "INSERT INTO written_entries (written, key) VALUES ($1, $2) ON CONFLICT (written) DO UPDATE SET key = $2";
        if self.expanded_key(written)?.as_deref() != Some(key) {
            self.database.execute(sql, &[Text(written), Text(key)])?;
        }
        Ok(())
    }

    /// Returns the catalog key that some process saved for the unexpanded config entry identified by `written`.
    pub fn expanded_key(&self, written: &str) -> Result<Option<String>> {
        let sql = "SELECT key FROM written_entries WHERE written = $1";
        Ok(self.database.strings(sql, &[Text(written)])?.pop())
    }

    /// Records that toolsift has tried to start the server whose catalog key is `key`.
    pub fn mark_tried(&self, key: &str) -> Result<()> {
        let sql = "INSERT INTO catalogs (key, listed_at) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.database.execute(sql, &[Text(key), Int(now())]).map(drop)
    }
}
