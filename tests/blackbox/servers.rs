//! The life of upstream servers: starting, restarting, sharing and stopping them.

mod failures;
mod instances;
mod quirks;
mod starting;
mod stopping;
mod stored_catalog;

use crate::support::*;

/// Configures one upstream, `db`, with the keys of `extra` added to its entry.
pub fn configure_db(world: &World, extra: Value, settings: Value) {
    world.configure(json!({"db": with(world.upstream("db", runner(json!({}))), extra)}), settings);
}

/// Returns pairs of additions to an entry that make two different servers. Each pair differs only in a value
/// that looks random or secret, or in a key that only a host reads.
pub fn similar_entries() -> [[Value; 2]; 4] {
    let env = |name: &str, value: &str| json!({"env": {name: value}});
    [
        [env("STAGE", "DEVELOPMENT"), env("STAGE", "PRODUCTION")],
        [env("API_KEY", "sk_test_4eC39HqLyjWD"), env("API_KEY", "sk_live_4eC39HqLyjWD")],
        [env("DB", "postgres://app:one@h/d"), env("DB", "postgres://app:two@h/d")],
        [json!({"account": "office"}), json!({"account": "private"})],
    ]
}
