//! The store's tables, as a list of migrations.
//!
//! An older toolsift may still be using the database, so a migration drops a table only if the older version must
//! be stopped from using that table.

use anyhow::Result;

use super::database::{Database, Param};

/// The SQL statements of each migration. Schema version `n` is the result of the first `n` migrations. Never edit
/// a migration that has been released.
const MIGRATIONS: &[&[&str]] = &[
    &[
        "CREATE TABLE catalogs (key TEXT PRIMARY KEY, listing TEXT, listed_at BIGINT NOT NULL)",
        "CREATE TABLE vectors (key BYTEA PRIMARY KEY, vector BYTEA NOT NULL)",
        "CREATE TABLE lessons (
        server TEXT NOT NULL, tool TEXT NOT NULL, query TEXT NOT NULL, learned_at BIGINT NOT NULL,
        PRIMARY KEY (server, tool, query))",
        "CREATE TABLE usage (
        server TEXT NOT NULL, tool TEXT NOT NULL, calls BIGINT NOT NULL, failures BIGINT NOT NULL,
        PRIMARY KEY (server, tool))",
        "CREATE TABLE audit (
        id TEXT PRIMARY KEY, at BIGINT NOT NULL, who TEXT NOT NULL, name TEXT NOT NULL, server TEXT NOT NULL,
        tool TEXT NOT NULL, arguments TEXT NOT NULL, outcome TEXT NOT NULL, detail TEXT NOT NULL,
        micros BIGINT NOT NULL)",
        "CREATE TABLE known_tools (
        server TEXT NOT NULL, tool TEXT NOT NULL, hash TEXT NOT NULL, definition TEXT NOT NULL,
        accepted_at BIGINT NOT NULL, PRIMARY KEY (server, tool, hash))",
        "CREATE TABLE approvals (
        fingerprint TEXT NOT NULL, state TEXT NOT NULL, who TEXT NOT NULL, name TEXT NOT NULL,
        arguments TEXT NOT NULL, expires BIGINT NOT NULL, PRIMARY KEY (fingerprint, state))",
        "CREATE TABLE idempotency (
        token TEXT NOT NULL, key TEXT NOT NULL, fingerprint TEXT NOT NULL, attempt TEXT NOT NULL,
        state TEXT NOT NULL, alive_at BIGINT NOT NULL, expires BIGINT NOT NULL, result TEXT NOT NULL,
        PRIMARY KEY (token, key))",
        "CREATE TABLE pages (
        id TEXT NOT NULL, page BIGINT NOT NULL, pages BIGINT NOT NULL, token TEXT NOT NULL,
        expires BIGINT NOT NULL, text BYTEA NOT NULL, PRIMARY KEY (id, page))",
        "CREATE TABLE rates (token TEXT PRIMARY KEY, full_at BIGINT NOT NULL)",
        "CREATE TABLE shown (
        who TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, expires BIGINT NOT NULL,
        query TEXT NOT NULL, PRIMARY KEY (who, server, tool, expires))",
        "CREATE TABLE clock (version BIGINT NOT NULL)",
        "INSERT INTO clock VALUES (0)",
        "CREATE TABLE updates (
        kind TEXT NOT NULL, subject TEXT NOT NULL, tool TEXT NOT NULL, writer TEXT NOT NULL,
        version BIGINT NOT NULL, PRIMARY KEY (kind, subject, tool))",
        "CREATE INDEX updates_by_version ON updates (version)",
    ],
    &["CREATE TABLE phrasings (key TEXT PRIMARY KEY, uses TEXT NOT NULL)"],
    &[
        "ALTER TABLE idempotency ADD COLUMN identity TEXT",
        "ALTER TABLE vectors ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE vectors ADD COLUMN is_query BIGINT NOT NULL DEFAULT 0",
        "CREATE INDEX vectors_by_use ON vectors (used_at)",
    ],
    &[
        "CREATE TABLE jobs (
        id TEXT PRIMARY KEY, token TEXT NOT NULL, state TEXT NOT NULL, reply TEXT NOT NULL,
        created_at BIGINT NOT NULL, alive_at BIGINT NOT NULL, expires BIGINT NOT NULL)",
        "CREATE TABLE job_questions (
        job TEXT NOT NULL, key TEXT NOT NULL, request TEXT NOT NULL, answer TEXT NOT NULL,
        expires BIGINT NOT NULL, PRIMARY KEY (job, key))",
        "CREATE TABLE scripts (
        token TEXT NOT NULL, key TEXT NOT NULL, id TEXT NOT NULL, code TEXT NOT NULL, state TEXT NOT NULL,
        job TEXT NOT NULL, created_at BIGINT NOT NULL, alive_at BIGINT NOT NULL, expires BIGINT NOT NULL,
        PRIMARY KEY (token, key))",
        "CREATE TABLE steps (
        script TEXT NOT NULL, step TEXT NOT NULL, position BIGINT NOT NULL, at BIGINT NOT NULL,
        outcome TEXT NOT NULL, call TEXT NOT NULL, state TEXT NOT NULL, expires BIGINT NOT NULL,
        PRIMARY KEY (script, step))",
        "CREATE TABLE shapes (
        token TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, shape TEXT NOT NULL,
        expires BIGINT NOT NULL, PRIMARY KEY (token, server, tool))",
        "ALTER TABLE audit ADD COLUMN script TEXT NOT NULL DEFAULT ''",
    ],
    &["CREATE TABLE pairs (
        server TEXT NOT NULL, tool TEXT NOT NULL, other_server TEXT NOT NULL, other_tool TEXT NOT NULL,
        times BIGINT NOT NULL, expires BIGINT NOT NULL, PRIMARY KEY (server, tool, other_server, other_tool))"],
    &[
        "ALTER TABLE approvals ADD COLUMN job TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE approvals ADD COLUMN details TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE grants (
        id TEXT PRIMARY KEY, identity TEXT NOT NULL, script TEXT NOT NULL, terms TEXT NOT NULL,
        expires BIGINT NOT NULL)",
        "ALTER TABLE catalogs ADD COLUMN error TEXT",
        "ALTER TABLE catalogs ADD COLUMN failed_at BIGINT NOT NULL DEFAULT 0",
        "CREATE TABLE running (
        process TEXT NOT NULL, key TEXT NOT NULL, expires BIGINT NOT NULL, PRIMARY KEY (process, key))",
    ],
    &[
        "CREATE TABLE registries (source TEXT PRIMARY KEY, state TEXT NOT NULL)",
        "CREATE TABLE registry_entries (
        source TEXT NOT NULL, name TEXT NOT NULL, entry TEXT NOT NULL, seen_at BIGINT NOT NULL,
        PRIMARY KEY (source, name))",
    ],
    &[
        "ALTER TABLE steps ADD COLUMN identity TEXT NOT NULL DEFAULT ''",
        // Earlier releases masked secrets in stored listings, which could corrupt tool names and schemas. Those
        // listings are deleted, and their servers will list their tools again.
        "DELETE FROM catalogs WHERE listing LIKE '%***%'",
    ],
    &[
        "CREATE TABLE runs (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, owner TEXT NOT NULL, parent TEXT NOT NULL DEFAULT '', key TEXT,
        holder TEXT NOT NULL DEFAULT '', identity TEXT NOT NULL DEFAULT '', request TEXT NOT NULL DEFAULT '',
        state TEXT NOT NULL, created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL, expires BIGINT NOT NULL,
        summary TEXT NOT NULL DEFAULT '', details TEXT NOT NULL DEFAULT '', result TEXT NOT NULL DEFAULT '',
        arguments TEXT NOT NULL DEFAULT '', UNIQUE (parent, owner, kind, key))",
        "CREATE INDEX runs_by_holder ON runs (holder)",
        "CREATE INDEX runs_by_request ON runs (request)",
        "CREATE INDEX runs_by_state ON runs (state, kind)",
        "INSERT INTO runs (id, kind, owner, key, identity, request, state, result, created_at, updated_at, expires)
        SELECT 'key-' || attempt, 'call', token, key, COALESCE(identity, 'unrecorded'), fingerprint,
        CASE state WHEN 'done' THEN 'done' ELSE 'unknown' END, result, alive_at, alive_at, expires
        FROM idempotency WHERE key NOT IN (SELECT step FROM steps)",
        "INSERT INTO runs (id, kind, owner, holder, state, result, created_at, updated_at, expires)
        SELECT id, 'job', token, id, CASE WHEN state IN ('done', 'cancelled') THEN state ELSE 'unknown' END,
        reply, created_at, alive_at, expires FROM jobs",
        "INSERT INTO runs (id, kind, owner, key, holder, request, state, created_at, updated_at, expires)
        SELECT 'script-' || id, 'script', token, key, job, code, CASE state WHEN 'finished' THEN 'done' ELSE 'failed' END,
        created_at, alive_at, expires FROM scripts",
        "INSERT INTO runs (id, kind, owner, parent, key, identity, request, summary, state, result, created_at, updated_at, expires)
        SELECT step, CASE steps.call WHEN '' THEN 'read' ELSE 'call' END, scripts.token, 'script-' || script, step,
        'unrecorded', steps.call, steps.call,
        CASE WHEN steps.state IN ('', 'completed') THEN 'done' WHEN steps.state = 'failed' THEN 'failed'
        WHEN steps.state = 'not-run' OR fingerprint IS NULL THEN 'cancelled' ELSE 'unknown' END,
        outcome, at, steps.expires - 86400000, steps.expires
        FROM steps JOIN scripts ON scripts.id = script
        LEFT JOIN idempotency ON idempotency.token = scripts.token AND idempotency.key = step",
        "INSERT INTO runs (id, kind, owner, request, summary, state, result, arguments, created_at, updated_at, expires)
        SELECT '0-' || state || fingerprint, 'call', who, fingerprint, name, state, details, arguments, 0, 0, expires
        FROM approvals WHERE state IN ('waiting', 'approved', 'declined')",
        // If the old tables stayed, an older toolsift could repeat a call whose idempotency key is only in `runs`.
        "DROP TABLE idempotency",
        "DROP TABLE jobs",
        "DROP TABLE job_questions",
        "DROP TABLE scripts",
        "DROP TABLE steps",
        "DROP TABLE approvals",
        "CREATE TABLE written_entries (written TEXT PRIMARY KEY, key TEXT NOT NULL)",
        "ALTER TABLE catalogs ADD COLUMN replaced TEXT NOT NULL DEFAULT '{}'",
        "CREATE TABLE marks (
        server TEXT NOT NULL, tool TEXT NOT NULL, request TEXT NOT NULL, query TEXT NOT NULL,
        marked_at BIGINT NOT NULL, PRIMARY KEY (server, tool, request))",
        "CREATE TABLE unconfirmed_lessons (
        server TEXT NOT NULL, tool TEXT NOT NULL, request TEXT NOT NULL, expires BIGINT NOT NULL,
        PRIMARY KEY (server, tool, request))",
        "ALTER TABLE shown ADD COLUMN shortfall BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE shown ADD COLUMN score BIGINT NOT NULL DEFAULT 0",
    ],
    &[
        "CREATE INDEX own_tool_vectors ON vectors (used_at) WHERE is_query = 2",
        "CREATE TABLE observed (
        query TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, times BIGINT NOT NULL,
        expires BIGINT NOT NULL, PRIMARY KEY (query, server, tool))",
    ],
];

pub const VERSION: usize = MIGRATIONS.len();

/// The tables that `copy-store` copies. The list omits the store's own bookkeeping, the list of running servers,
/// the local page's cache, and the local copy of the MCP Registry.
pub const DATA_TABLES: [&str; 17] = [
    "catalogs",
    "vectors",
    "lessons",
    "unconfirmed_lessons",
    "marks",
    "observed",
    "usage",
    "audit",
    "known_tools",
    "runs",
    "pages",
    "rates",
    "shown",
    "phrasings",
    "shapes",
    "pairs",
    "grants",
];

/// The tables of earlier schema versions whose rows a migration moves into the table `runs`.
pub const MOVED_TO_RUNS: [&str; 5] = ["approvals", "idempotency", "jobs", "scripts", "steps"];

/// The id of the PostgreSQL advisory lock that lets only one process migrate at a time.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"toolsift");

/// Returns the database's schema version, which is the number of migrations that have been applied.
pub fn version(database: &Database) -> Result<usize> {
    Ok(database.int("SELECT max(version) FROM schema_versions", &[])?.unwrap_or(0) as usize)
}

/// Applies, in one transaction, the migrations that the database lacks up to the schema version `target`.
pub fn migrate_to(database: &Database, target: usize) -> Result<()> {
    // The schema is usually current, so check the version before taking a write lock.
    if version(database).is_ok_and(|version| version >= target) {
        return Ok(());
    }
    database.transaction(|database| {
        // SQLite needs no lock, because SQLite allows only one write transaction at a time.
        if let Database::Postgres(_) = database {
            database.execute("SELECT pg_advisory_xact_lock($1)", &[Param::Int(MIGRATION_LOCK)])?;
        }
        database.execute("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)", &[])?;
        for (number, statements) in (1..).zip(&MIGRATIONS[..target]).skip(version(database)?) {
            for statement in *statements {
                database.execute(statement, &[])?;
            }
            database.execute("INSERT INTO schema_versions VALUES ($1)", &[Param::Int(number)])?;
        }
        Ok(())
    })
}
