//! Reads and writes the phrasings that `toolsift enrich` generates for tools that the built-in phrasebook
//! lacks. Every function here blocks on the store.

use anyhow::Result;
use toolsift_store::{StoredPhrasings, ToolPhrasings};

use super::Searcher;

impl Searcher {
    /// Returns all the phrasings that `toolsift enrich` has stored, by each tool's phrasings key.
    pub fn own_phrasings(&self) -> Result<StoredPhrasings> {
        self.shared.store.phrasings()
    }

    /// Stores one tool's phrasings under `key`, which comes from `Catalog::phrasings_key`.
    pub fn save_phrasings(&self, key: &str, uses: &ToolPhrasings) -> Result<()> {
        self.shared.store.save_phrasings(key, uses)
    }

    /// Deletes the stored phrasings with these keys, and returns how many were deleted.
    pub fn forget_phrasings(&self, keys: &[String]) -> Result<u64> {
        self.shared.store.forget_phrasings(keys)
    }
}
