//! Computes the hashes that serve as keys in the database. Changing a function here would orphan stored
//! data.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Returns a SHA-256 hash of a JSON value, in hex. The order of object keys does not affect the hash.
pub fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    sha256_hex(value.to_string())
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
