//! Vectors, by the model that made them and the exact text that it was given.

use anyhow::Result;
use sha2::{Digest, Sha256};
use toolsift_index::Vector;

use super::{Store, database::Param::Bytes};

fn key(model: &str, text: &str) -> Vec<u8> {
    Sha256::new().chain_update(model).chain_update([0]).chain_update(text).finalize()[..20].to_vec()
}

impl Store {
    pub fn vectors(&self, model: &str, texts: &[impl AsRef<str>]) -> Result<Vec<Option<Vector>>> {
        let read = |text: &str| {
            let mut found = self.database.query(
                "SELECT vector FROM vectors WHERE key = $1",
                &[Bytes(&key(model, text))],
                |row| Some(row.bytes(0)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
            )?;
            Ok(found.pop())
        };
        texts.iter().map(|text| read(text.as_ref())).collect()
    }

    pub fn save_vectors(&self, model: &str, vectors: &[(&str, Vector)]) -> Result<()> {
        self.database.transaction(|database| {
            vectors.iter().try_for_each(|(text, vector)| {
                let bytes: Vec<u8> = vector.iter().flat_map(|x| x.to_le_bytes()).collect();
                let sql = "INSERT INTO vectors (key, vector) VALUES ($1, $2) ON CONFLICT DO NOTHING";
                database.execute(sql, &[Bytes(&key(model, text)), Bytes(&bytes)]).map(drop)
            })
        })
    }
}
