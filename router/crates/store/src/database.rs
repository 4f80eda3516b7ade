//! The few operations that the store needs of a database.

mod postgres;
mod sqlite;
mod tls;

use std::time::{Duration, Instant};

use anyhow::Result;
pub use postgres::Postgres;
pub use sqlite::Sqlite;
use toolsift_protocol::tool::ToolId;

pub enum Database {
    Sqlite(Box<Sqlite>),
    Postgres(Postgres),
}

/// The database did not take the statement, so it surely had no effect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotSent(pub(super) String);

enum Reachability {
    /// With when the last outage ended.
    Up(Option<Instant>),
    Down(String),
}

impl Reachability {
    fn since_outage(&self) -> Duration {
        match self {
            Self::Up(since) => since.map_or(Duration::MAX, |since| since.elapsed()),
            Self::Down(_) => Duration::ZERO,
        }
    }
}

/// A parameter, written `$1`, `$2`, … in SQL, or a column of a row.
#[derive(Debug, Clone, Copy)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// As a parameter, it has the type of a text.
    Null,
}

pub struct Row<'a>(pub &'a [Param<'a>]);

/// Gets each row, with the position of the parameters that found it.
type Reader<'a> = &'a mut dyn FnMut(usize, &Row);

impl Row<'_> {
    pub fn int(&self, column: usize) -> Option<i64> {
        if let Param::Int(number) = self.0.get(column)? { Some(*number) } else { None }
    }

    pub fn text(&self, column: usize) -> Option<&str> {
        if let Param::Text(text) = self.0.get(column)? { Some(text) } else { None }
    }

    /// From the server's name at `column` and the tool's after it.
    pub fn tool_id(&self, column: usize) -> Option<ToolId> {
        Some(ToolId { server: self.text(column)?.into(), tool: self.text(column + 1)?.into() })
    }

    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        if let Param::Bytes(bytes) = self.0.get(column)? { Some(bytes) } else { None }
    }
}

impl Database {
    /// Runs `sql` once for each set of parameters, without a round trip for each. Returns how many
    /// rows changed.
    pub fn run<'a>(&self, sql: &str, sets: &[impl AsRef<[Param<'a>]>], read: Reader) -> Result<u64> {
        let sets: Vec<_> = sets.iter().map(AsRef::as_ref).collect();
        match self {
            _ if sets.is_empty() => Ok(0),
            Self::Sqlite(sqlite) => sqlite.run(sql, &sets, read),
            Self::Postgres(postgres) => postgres.run(sql, &sets, read),
        }
    }

    /// Returns how many rows changed.
    pub fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        self.run(sql, &[params], &mut |_, _| ())
    }

    /// Executes `sql` for every set, or for none. Sort the sets by key: writers that lock rows in
    /// one order cannot deadlock.
    pub fn execute_all<'a>(&self, sql: &str, sets: &[impl AsRef<[Param<'a>]>]) -> Result<u64> {
        if sets.len() < 2 {
            return self.run(sql, sets, &mut |_, _| ());
        }
        self.transaction(|database| database.run(sql, sets, &mut |_, _| ()))
    }

    /// What `read` makes of each row.
    pub fn query<T>(
        &self,
        sql: &str,
        params: &[Param],
        mut read: impl FnMut(&Row) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.run(sql, &[params], &mut |_, row| found.extend(read(row)))?;
        Ok(found)
    }

    /// Runs `work` as one write transaction. They do not nest.
    pub fn transaction<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transaction(|| work(self)),
            Self::Postgres(postgres) => postgres.transaction(work),
        }
    }

    /// Makes other transactions that lock `name` wait until this one ends. SQLite has one writer anyway.
    pub fn lock(&self, name: &str) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(_) => {
                self.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[Param::Text(name)]).map(drop)
            }
        }
    }

    /// What `work` commits survives a power cut. PostgreSQL's commits always do.
    pub fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.durably(work),
            Self::Postgres(_) => work(),
        }
    }

    /// How long ago the database was last out of reach: zero if it still is.
    pub fn since_outage(&self) -> Duration {
        match self {
            Self::Sqlite(sqlite) => sqlite.since_outage(),
            Self::Postgres(postgres) => postgres.since_outage(),
        }
    }
}
