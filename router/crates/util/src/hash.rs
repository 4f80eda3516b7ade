//! Hashes that name things in the store, and so must never change.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// A hash of `value` that the order of keys does not change.
pub fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    hash_of(value.to_string())
}

pub fn hash_of(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
