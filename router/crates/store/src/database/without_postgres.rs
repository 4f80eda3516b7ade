//! Replaces the PostgreSQL backend in a build without the cargo feature `postgres`.

use anyhow::{Result, bail};

use super::{Availability, Database, OnRow, Param};

/// A type with no values, because connecting to PostgreSQL always fails in this build.
pub enum Postgres {}

impl Postgres {
    pub fn connect(_: &toolsift_config::PostgresUrl) -> Result<Self> {
        bail!("this toolsift was built without PostgreSQL; build it with the cargo feature \"postgres\"")
    }

    pub(super) fn run(&self, _: &str, _: &[&[Param]], _: OnRow) -> Result<u64> {
        match *self {}
    }

    pub(super) fn transaction<T>(&self, _: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        match *self {}
    }

    pub(super) fn availability(&self) -> &Availability {
        match *self {}
    }
}
