//! Each server's last listing, by the hash of its entry.

use std::time::Duration;

use anyhow::Result;
use toolsift_protocol::tool::Listing;
use toolsift_secrets::{Secrets, has_seal};

use super::{
    CACHE_LIFE, Store, Update,
    database::Param::{Int, Text},
    now, since,
};

const RENEW: &str = "UPDATE catalogs SET listed_at = $2 WHERE key = $1";

pub struct StoredCatalog {
    /// None if the server has been started but has never answered.
    pub listing: Option<Listing>,
    pub age: Duration,
}

impl Store {
    /// `secrets` are those of the entry that has this `key`.
    pub fn catalog(&self, key: &str, secrets: &Secrets) -> Result<Option<StoredCatalog>> {
        let sql = "SELECT listing, listed_at FROM catalogs WHERE key = $1";
        let mut found = self.database.query(sql, &[Text(key)], |row| {
            let listing = match row.text(0).map(|json| secrets.unseal(json.to_owned())) {
                Some(json) if has_seal(&json) => return None,
                Some(json) => Some(serde_json::from_str(&json).ok()?),
                None => None,
            };
            Some(StoredCatalog { listing, age: since(row.int(1)?) })
        })?;
        Ok(found.pop())
    }

    pub fn save_catalog(&self, key: &str, listing: &Listing, secrets: &Secrets) -> Result<()> {
        // A server may echo its credentials, as in the URI of a database's resource.
        let json = serde_json::to_string(listing)?;
        let json = secrets.seal(&json);
        let sql = "INSERT INTO catalogs (key, listing, listed_at) VALUES ($1, $2, $3)
                   ON CONFLICT (key) DO UPDATE SET listing = excluded.listing WHERE catalogs.listing IS DISTINCT FROM excluded.listing";
        self.database.transaction(|database| {
            let changed = database.execute(sql, &[Text(key), Text(&json), Int(now())])? > 0;
            database.execute(RENEW, &[Text(key), Int(now())])?;
            if changed { self.announce(database, &Update::Catalog(key.to_owned())) } else { Ok(()) }
        })
    }

    /// Notes that the server has been listed again, with no change.
    pub fn renew_catalog(&self, key: &str) -> Result<()> {
        self.database.execute(RENEW, &[Text(key), Int(now())]).map(drop)
    }

    /// Drops the listings that no server has given for a long time, but for those `in_use` here.
    pub fn sweep_catalogs(&self, in_use: &[String]) -> Result<()> {
        let oldest = Int(now() - CACHE_LIFE);
        let sql = "SELECT key FROM catalogs WHERE listed_at < $1 ORDER BY key";
        let unused = self
            .database
            .query(sql, &[oldest], |row| Some(row.text(0)?.to_owned()).filter(|key| !in_use.contains(key)))?;
        let sets: Vec<_> = unused.iter().map(|key| [Text(key), oldest]).collect();
        self.database.execute_all("DELETE FROM catalogs WHERE key = $1 AND listed_at < $2", &sets)?;
        if !unused.is_empty() {
            let sql =
                "DELETE FROM updates WHERE kind = 'catalog' AND subject NOT IN (SELECT key FROM catalogs)";
            self.database.execute(sql, &[])?;
            self.database
                .execute("DELETE FROM written_entries WHERE key NOT IN (SELECT key FROM catalogs)", &[])?;
        }
        Ok(())
    }

    /// Notes the `key` that a `written` entry has in this process, where its variables are set.
    pub fn note_key(&self, written: &str, key: &str) -> Result<()> {
        let sql = "INSERT INTO written_entries (written, key) VALUES ($1, $2) ON CONFLICT (written) DO UPDATE SET key = $2";
        if self.noted_key(written)?.as_deref() != Some(key) {
            self.database.execute(sql, &[Text(written), Text(key)])?;
        }
        Ok(())
    }

    pub fn noted_key(&self, written: &str) -> Result<Option<String>> {
        let sql = "SELECT key FROM written_entries WHERE written = $1";
        Ok(self.database.query(sql, &[Text(written)], |row| row.text(0).map(str::to_owned))?.pop())
    }

    pub fn note_tried(&self, key: &str) -> Result<()> {
        let sql = "INSERT INTO catalogs (key, listed_at) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.database.execute(sql, &[Text(key), Int(now())]).map(drop)
    }
}
