//! A cache of embedding vectors, keyed by a hash of the embedding model's id and the exact text that was embedded.

use std::sync::Arc;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::{CACHE_TTL_MS, Store, now};
use crate::database::Param::{Bytes, Int};

type Vector = Arc<[f32]>;

/// Says whether an embedded text is a query or a document. Some embedding models need a different prefix for each kind.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind<'a> {
    Query,
    Document,
    /// A document that a sidecar's client sent as one of its own tools, under the access token with this name.
    OwnTool(&'a str),
}

impl TextKind<'_> {
    /// Returns the id under which `model`'s vectors of this kind are stored. Each access token has its own vectors,
    /// so that the time of a request does not reveal whether another token has sent the same tool.
    pub fn model_id(self, model: &str) -> String {
        match self {
            Self::OwnTool(token) => format!("{model}\nfor {token}"),
            Self::Query | Self::Document => model.to_owned(),
        }
    }

    /// Returns the value of the column `is_query`.
    fn number(self) -> i64 {
        match self {
            Self::Document => 0,
            Self::Query => 1,
            Self::OwnTool(_) => 2,
        }
    }
}

/// How many vectors are read or renewed in one batch. Small batches keep tool calls from waiting long for the
/// database connection.
const BATCH_SIZE: usize = 256;
/// The age, in milliseconds, at which a vector's last-used timestamp is updated. Because younger timestamps are left
/// alone, most starts of toolsift write nothing.
const RENEW_AFTER_MS: i64 = CACHE_TTL_MS / 8;

fn key(model: &str, text: &str) -> Vec<u8> {
    Sha256::new().chain_update(model).chain_update([0]).chain_update(text).finalize()[..20].to_vec()
}

/// Decodes a stored vector. Returns `None` if the vector's length is zero, infinite or NaN, because an earlier release
/// could store such vectors when its model was damaged.
fn decode(bytes: &[u8]) -> Option<Vector> {
    let vector: Vector = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    vector.iter().map(|x| x * x).sum::<f32>().is_normal().then_some(vector)
}

impl Store {
    /// Returns the stored vector of each of `texts`, with `None` where the vector is missing or unusable.
    pub fn vectors(&self, model: &str, texts: &[impl AsRef<str>]) -> Result<Vec<Option<Vector>>> {
        let sql = "SELECT vector, used_at FROM vectors WHERE key = $1";
        let keys: Vec<_> = texts.iter().map(|text| key(model, text.as_ref())).collect();
        let mut found = vec![None; keys.len()];
        let mut to_renew = Vec::new();
        for (keys, found) in keys.chunks(BATCH_SIZE).zip(found.chunks_mut(BATCH_SIZE)) {
            let sets: Vec<_> = keys.iter().map(|key| [Bytes(key)]).collect();
            self.database.run(sql, &sets, &mut |index, row| {
                found[index] = row.bytes(0).and_then(decode);
                if row.int(1) < Some(now() - RENEW_AFTER_MS) {
                    to_renew.push(keys[index].clone());
                }
            })?;
        }
        self.vectors_to_renew.lock().append(&mut to_renew);
        Ok(found)
    }

    /// Returns true if the stored vector of any of `texts` has a last-used timestamp that is old enough to be renewed.
    pub fn vectors_need_renewal(&self, model: &str, texts: &[String]) -> Result<bool> {
        let keys: Vec<_> = texts.iter().map(|text| key(model, text)).collect();
        let sets: Vec<_> = keys.iter().map(|key| [Bytes(key), Int(now() - RENEW_AFTER_MS)]).collect();
        let mut is_due = false;
        let sql = "SELECT used_at FROM vectors WHERE key = $1 AND used_at < $2";
        self.database.run(sql, &sets, &mut |_, _| is_due = true).map(|_| is_due)
    }

    /// Updates the old last-used timestamps of the vectors that this process has read. This step is separate from
    /// reading, so that no search waits for a database write.
    pub fn renew_vectors(&self) -> Result<()> {
        let mut keys = std::mem::take(&mut *self.vectors_to_renew.lock());
        keys.sort_unstable();
        for batch in keys.chunks(BATCH_SIZE) {
            let sets = batch.iter().map(|key| [Bytes(key), Int(now())]);
            self.database.execute_all("UPDATE vectors SET used_at = $2 WHERE key = $1", sets)?;
        }
        Ok(())
    }

    /// Deletes the vectors that have not been used for 60 days. Vectors from a release that stored no last-used
    /// timestamp are first given the current time.
    pub fn sweep_vectors(&self) -> Result<()> {
        let sql = "UPDATE vectors SET used_at = $1 WHERE key IN (SELECT key FROM vectors WHERE used_at = 0 LIMIT 500)";
        while self.database.execute(sql, &[Int(now())])? > 0 {}
        let sql = "DELETE FROM vectors WHERE key IN (SELECT key FROM vectors WHERE used_at BETWEEN 1 AND $1 LIMIT 500)";
        while self.database.execute(sql, &[Int(now() - CACHE_TTL_MS)])? > 0 {}
        Ok(())
    }

    /// Deletes the vectors of learned queries and example queries. The queries that are still in use get embedded again.
    pub fn forget_query_vectors(&self) -> Result<()> {
        self.database.execute("DELETE FROM vectors WHERE is_query = 1", &[]).map(drop)
    }

    /// Deletes all but the newest `keep` vectors of clients' own tools.
    pub fn trim_own_tool_vectors(&self, keep: i64) -> Result<()> {
        let sql = "DELETE FROM vectors WHERE is_query = 2 AND key NOT IN
                   (SELECT key FROM vectors WHERE is_query = 2 ORDER BY used_at DESC LIMIT $1)";
        let count = self.database.int("SELECT count(*) FROM vectors WHERE is_query = 2", &[])?;
        if count > Some(keep) {
            self.database.execute(sql, &[Int(keep)])?;
        }
        Ok(())
    }

    /// Saves pairs of a text and its vector.
    pub fn save_vectors(&self, model: &str, vectors: &[(&str, Vector)], kind: TextKind) -> Result<()> {
        let encode = |vector: &Vector| vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>();
        let mut rows =
            Vec::from_iter(vectors.iter().map(|(text, vector)| (key(model, text), encode(vector))));
        rows.sort_unstable();
        let is_query = Int(kind.number());
        let sets = rows.iter().map(|(key, vector)| [Bytes(key), Bytes(vector), Int(now()), is_query]);
        let sql = "INSERT INTO vectors (key, vector, used_at, is_query) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (key) DO UPDATE SET vector = excluded.vector, used_at = excluded.used_at";
        self.database.execute_all(sql, sets).map(drop)
    }
}
