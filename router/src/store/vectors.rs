//! Vectors, by the model that made them and the exact text that it was given.

use anyhow::Result;
use sha2::{Digest, Sha256};
use toolsift_index::Vector;

use super::{Store, database::Param::Bytes};

/// Few enough that a call does not wait long for the connection.
const READS_PER_TURN: usize = 256;

fn key(model: &str, text: &str) -> Vec<u8> {
    Sha256::new().chain_update(model).chain_update([0]).chain_update(text).finalize()[..20].to_vec()
}

impl Store {
    pub fn vectors(&self, model: &str, texts: &[impl AsRef<str>]) -> Result<Vec<Option<Vector>>> {
        let keys: Vec<_> = texts.iter().map(|text| key(model, text.as_ref())).collect();
        let mut found = vec![None; keys.len()];
        let sets: Vec<_> = keys.iter().map(|key| [Bytes(key)]).collect();
        for (sets, found) in sets.chunks(READS_PER_TURN).zip(found.chunks_mut(READS_PER_TURN)) {
            self.database.run("SELECT vector FROM vectors WHERE key = $1", sets, &mut |position, row| {
                found[position] = row
                    .bytes(0)
                    .map(|bytes| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect());
            })?;
        }
        Ok(found)
    }

    pub fn forget_vectors(&self, model: &str, texts: &[&str]) -> Result<()> {
        let mut keys: Vec<_> = texts.iter().map(|text| key(model, text)).collect();
        keys.sort_unstable();
        let sets: Vec<_> = keys.iter().map(|key| [Bytes(key)]).collect();
        self.database.execute_all("DELETE FROM vectors WHERE key = $1", &sets).map(drop)
    }

    pub fn save_vectors(&self, model: &str, vectors: &[(&str, Vector)]) -> Result<()> {
        let bytes = |vector: &Vector| vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>();
        let mut rows: Vec<_> =
            vectors.iter().map(|(text, vector)| (key(model, text), bytes(vector))).collect();
        rows.sort_unstable();
        let sets: Vec<_> = rows.iter().map(|(key, vector)| [Bytes(key), Bytes(vector)]).collect();
        self.database
            .execute_all("INSERT INTO vectors (key, vector) VALUES ($1, $2) ON CONFLICT DO NOTHING", &sets)
            .map(drop)
    }
}
