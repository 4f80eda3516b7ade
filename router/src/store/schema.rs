//! The tables. Migrations only add, since an older process may still be using the database.

use anyhow::Result;

use super::database::{Database, Param};

/// Version `n` is reached by running the first `n` of these. Never edit a released one.
const MIGRATIONS: &[&[&str]] = &[&[
    "CREATE TABLE catalogs (key TEXT PRIMARY KEY, listing TEXT, listed_at BIGINT NOT NULL)",
    "CREATE TABLE vectors (key BYTEA PRIMARY KEY, vector BYTEA NOT NULL)",
    "CREATE TABLE lessons (
        server TEXT NOT NULL, tool TEXT NOT NULL, query TEXT NOT NULL, learned_at BIGINT NOT NULL,
        PRIMARY KEY (server, tool, query))",
]];

pub fn migrate(database: &Database) -> Result<()> {
    let version = |database: &Database| {
        let versions = database.query("SELECT max(version) FROM schema_versions", &[], |row| row.int(0))?;
        Ok::<_, anyhow::Error>(versions.first().map_or(0, |&version| version as usize))
    };
    // The usual start takes no write lock.
    if version(database).is_ok_and(|version| version >= MIGRATIONS.len()) {
        return Ok(());
    }
    database.transaction(|database| {
        database.execute("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)", &[])?;
        for (number, statements) in (1..).zip(MIGRATIONS).skip(version(database)?) {
            statements.iter().try_for_each(|statement| database.execute(statement, &[]).map(drop))?;
            database.execute("INSERT INTO schema_versions VALUES ($1)", &[Param::Int(number)])?;
        }
        Ok(())
    })
}
