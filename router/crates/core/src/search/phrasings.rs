//! The phrasings that `enrich` has written for tools that the phrasebook lacks. All of it blocks.

use anyhow::Result;
use toolsift_store::{OwnPhrasings, Uses};

use super::Searcher;

impl Searcher {
    pub fn own_phrasings(&self) -> Result<OwnPhrasings> {
        self.shared.store.phrasings()
    }

    pub fn save_phrasings(&self, key: &str, uses: &Uses) -> Result<()> {
        self.shared.store.save_phrasings(key, uses)
    }

    pub fn forget_phrasings(&self, keys: &[String]) -> Result<u64> {
        self.shared.store.forget_phrasings(keys)
    }
}
