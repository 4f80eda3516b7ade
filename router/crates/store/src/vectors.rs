//! Vectors, by the model that made them and the exact text that it was given.

use std::sync::Arc;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::{
    CACHE_LIFE, Store,
    database::Param::{Bytes, Int},
    now,
};

type Vector = Arc<[f32]>;

/// Few enough that a call does not wait long for the connection.
const READS_PER_TURN: usize = 256;
/// A vector's time of use is renewed once it is this old, so that most starts write nothing.
const RENEW_AFTER: i64 = CACHE_LIFE / 8;

fn key(model: &str, text: &str) -> Vec<u8> {
    Sha256::new().chain_update(model).chain_update([0]).chain_update(text).finalize()[..20].to_vec()
}

impl Store {
    /// A stored vector that is no use, as an earlier release could make from a damaged model, counts as missing.
    pub fn vectors(&self, model: &str, texts: &[impl AsRef<str>]) -> Result<Vec<Option<Vector>>> {
        let keys: Vec<_> = texts.iter().map(|text| key(model, text.as_ref())).collect();
        let (mut found, mut to_renew) = (vec![None; keys.len()], Vec::new());
        for (keys, found) in keys.chunks(READS_PER_TURN).zip(found.chunks_mut(READS_PER_TURN)) {
            let sets: Vec<_> = keys.iter().map(|key| [Bytes(key)]).collect();
            self.database.run(
                "SELECT vector, used_at FROM vectors WHERE key = $1",
                &sets,
                &mut |position, row| {
                    let vector = row
                        .bytes(0)
                        .map(|bytes| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
                    found[position] = vector
                        .filter(|vector: &Vector| vector.iter().map(|x| x * x).sum::<f32>().is_normal());
                    if row.int(1) < Some(now() - RENEW_AFTER) {
                        to_renew.push(keys[position].clone());
                    }
                },
            )?;
        }
        self.vectors_to_renew.lock().append(&mut to_renew);
        Ok(found)
    }

    /// Whether [`vectors`](Self::vectors) would renew any of these.
    pub fn are_due(&self, model: &str, texts: &[String]) -> Result<bool> {
        let keys: Vec<_> = texts.iter().map(|text| key(model, text)).collect();
        let sets: Vec<_> = keys.iter().map(|key| [Bytes(key), Int(now() - RENEW_AFTER)]).collect();
        let mut is_due = false;
        let sql = "SELECT used_at FROM vectors WHERE key = $1 AND used_at < $2";
        self.database.run(sql, &sets, &mut |_, _| is_due = true).map(|_| is_due)
    }

    /// Notes the use of the vectors that have been read, apart from reading so that no search waits for a write.
    pub fn renew_vectors(&self) -> Result<()> {
        let mut keys = std::mem::take(&mut *self.vectors_to_renew.lock());
        keys.sort_unstable();
        let sets: Vec<_> = keys.iter().map(|key| [Bytes(key), Int(now())]).collect();
        let renew = |sets| {
            self.database.execute_all("UPDATE vectors SET used_at = $2 WHERE key = $1", sets).map(drop)
        };
        sets.chunks(READS_PER_TURN).try_for_each(renew)
    }

    /// Drops the vectors that nothing has read for a long time. Those of a release that kept no times get today's.
    pub fn sweep_vectors(&self) -> Result<()> {
        let date = "UPDATE vectors SET used_at = $1 WHERE key IN (SELECT key FROM vectors WHERE used_at = 0 LIMIT 500)";
        while self.database.execute(date, &[Int(now())])? > 0 {}
        let drop = "DELETE FROM vectors WHERE key IN (SELECT key FROM vectors WHERE used_at BETWEEN 1 AND $1 LIMIT 500)";
        while self.database.execute(drop, &[Int(now() - CACHE_LIFE)])? > 0 {}
        Ok(())
    }

    /// Drops the vectors of learned queries and examples. Those that are still wanted are made again.
    pub fn forget_query_vectors(&self) -> Result<()> {
        self.database.execute("DELETE FROM vectors WHERE is_query = 1", &[]).map(drop)
    }

    pub fn save_vectors(&self, model: &str, vectors: &[(&str, Vector)], are_queries: bool) -> Result<()> {
        let bytes = |vector: &Vector| vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>();
        let mut rows: Vec<_> =
            vectors.iter().map(|(text, vector)| (key(model, text), bytes(vector))).collect();
        rows.sort_unstable();
        let sets: Vec<_> = rows
            .iter()
            .map(|(key, vector)| [Bytes(key), Bytes(vector), Int(now()), Int(are_queries.into())])
            .collect();
        let sql = "INSERT INTO vectors (key, vector, used_at, is_query) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (key) DO UPDATE SET vector = excluded.vector, used_at = excluded.used_at";
        self.database.execute_all(sql, &sets).map(drop)
    }
}
