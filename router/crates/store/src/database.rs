//! A small blocking interface that runs the same SQL on SQLite and on PostgreSQL.

mod availability;
#[cfg_attr(not(feature = "postgres"), path = "database/without_postgres.rs")]
mod postgres;
mod sqlite;

use anyhow::Result;
use availability::Availability;
pub use availability::NotSent;
pub use postgres::Postgres;
pub use sqlite::Sqlite;
use toolsift_protocol::tool::ToolId;

pub enum Database {
    Sqlite(Box<Sqlite>),
    Postgres(Postgres),
}

/// A SQL value: either a statement's parameter (`$1`, `$2`, …) or one column of a result row.
#[derive(Debug, Clone, Copy)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// SQL's NULL. As a parameter, NULL is sent with the type TEXT.
    Null,
}

/// One row of a query's result. Each getter returns `None` if the column is missing, NULL or of another type.
pub struct ResultRow<'a>(pub &'a [Param<'a>]);

/// A callback for each row of a batched query. Its first argument is the index of the parameter set that
/// produced the row.
type OnRow<'a> = &'a mut dyn FnMut(usize, &ResultRow);

impl ResultRow<'_> {
    pub fn int(&self, column: usize) -> Option<i64> {
        if let Param::Int(number) = self.0.get(column)? { Some(*number) } else { None }
    }

    pub fn text(&self, column: usize) -> Option<&str> {
        if let Param::Text(text) = self.0.get(column)? { Some(text) } else { None }
    }

    pub fn string(&self, column: usize) -> Option<String> {
        self.text(column).map(str::to_owned)
    }

    /// Parses the JSON text in `column`. Returns `None` if the text is not a valid `T`.
    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Option<T> {
        serde_json::from_str(self.text(column)?).ok()
    }

    /// Reads a tool's id from two columns: the server's name in `column`, and the tool's name in the next column.
    pub fn tool_id(&self, column: usize) -> Option<ToolId> {
        Some(ToolId { server: self.text(column)?.into(), tool: self.text(column + 1)?.into() })
    }

    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        if let Param::Bytes(bytes) = self.0.get(column)? { Some(bytes) } else { None }
    }
}

impl Database {
    /// Runs `sql` once for each parameter set, without waiting for a network round trip between the sets. Returns
    /// how many rows changed.
    pub fn run<'a>(&self, sql: &str, sets: &[impl AsRef<[Param<'a>]>], on_row: OnRow) -> Result<u64> {
        let sets: Vec<_> = sets.iter().map(AsRef::as_ref).collect();
        match self {
            _ if sets.is_empty() => Ok(0),
            Self::Sqlite(sqlite) => sqlite.run(sql, &sets, on_row),
            Self::Postgres(postgres) => postgres.run(sql, &sets, on_row),
        }
    }

    /// Executes one statement, and returns how many rows changed.
    pub fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        self.run(sql, &[params], &mut |_, _| ())
    }

    /// Executes `sql` once for each parameter set, in a transaction of its own, and returns how many rows changed.
    /// Callers should sort the sets by key, because writers that lock rows in the same order cannot deadlock.
    pub fn execute_all<'a, S>(&self, sql: &str, sets: impl IntoIterator<Item = S>) -> Result<u64>
    where
        S: AsRef<[Param<'a>]>,
    {
        let sets = Vec::from_iter(sets);
        let execute = |database: &Self| database.run(sql, &sets, &mut |_, _| ());
        if sets.len() < 2 { execute(self) } else { self.transaction(execute) }
    }

    /// Runs a query and converts each row with `read`. Skips the rows for which `read` returns `None`.
    pub fn query<T>(
        &self,
        sql: &str,
        params: &[Param],
        mut read: impl FnMut(&ResultRow) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.run(sql, &[params], &mut |_, row| found.extend(read(row)))?;
        Ok(found)
    }

    /// Runs a query, and returns the text in the first column of each row.
    pub fn strings(&self, sql: &str, params: &[Param]) -> Result<Vec<String>> {
        self.query(sql, params, |row| row.string(0))
    }

    /// Runs a query for a single integer. Returns `None` if the query finds no row or a NULL.
    pub fn int(&self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.query(sql, params, |row| row.int(0))?.pop())
    }

    /// Returns true if the query finds any row.
    pub fn exists(&self, sql: &str, params: &[Param]) -> Result<bool> {
        Ok(!self.query(sql, params, |_| Some(()))?.is_empty())
    }

    /// Runs `work` in one write transaction. Transactions cannot be nested.
    pub fn transaction<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transaction(|| work(self)),
            Self::Postgres(postgres) => postgres.transaction(work),
        }
    }

    /// Takes the lock called `name` until the current transaction ends. Does nothing on SQLite, which allows only
    /// one write transaction at a time.
    pub fn lock(&self, name: &str) -> Result<()> {
        if let Self::Postgres(_) = self {
            self.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[Param::Text(name)])?;
        }
        Ok(())
    }

    /// Runs `work` so that its commits survive a power failure. PostgreSQL's commits are always that durable.
    pub fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.durably(work),
            Self::Postgres(_) => work(),
        }
    }

    pub fn sqlite(&self) -> Option<&Sqlite> {
        if let Self::Sqlite(sqlite) = self { Some(sqlite) } else { None }
    }

    pub fn availability(&self) -> &Availability {
        match self {
            Self::Sqlite(sqlite) => &sqlite.availability,
            Self::Postgres(postgres) => postgres.availability(),
        }
    }
}
