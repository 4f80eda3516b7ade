//! Copies the rows of a SQLite store into another store, to move to PostgreSQL or to recover a damaged file.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Database, Sqlite, Store, schema};
use crate::database::Param::{self, Int, Text};

const ROWS_PER_BATCH: i64 = 500;

/// The result of copying one table.
#[derive(Debug)]
pub struct CopiedTable {
    pub table: String,
    pub copied: u64,
    /// The number of rows that were skipped because the target already had a row with the same key.
    pub present: u64,
    /// True if the source table could not be read to its end.
    pub is_damaged: bool,
}

/// A SQL value that owns its data, so that the value outlives the row that it was read from.
enum OwnedParam {
    Scalar(Param<'static>),
    Text(String),
    Bytes(Vec<u8>),
}

impl Store {
    /// Copies every readable row of the SQLite store at `path` into this store. An interrupted copy can safely be
    /// run again.
    pub fn copy_from(&self, path: &Path) -> Result<Vec<CopiedTable>> {
        ensure!(path.is_file(), "there is no store at {}", path.display());
        let (source, version) =
            open_snapshot(path).with_context(|| format!("{} is not a toolsift store", path.display()))?;
        let is_known = version <= schema::VERSION;
        ensure!(is_known, "{} is from a newer toolsift; copy it with that one", path.display());
        let mut copied = self.copy_tables(&source, &schema::DATA_TABLES)?;
        if copied.iter().all(|copied| copied.table != "runs") {
            copied.push(self.copy_old_runs(&source, version)?);
        }
        Ok(copied)
    }

    /// Copies each of `tables` that exists in the source.
    fn copy_tables(&self, source: &Database, tables: &[&str]) -> Result<Vec<CopiedTable>> {
        let present = source.strings("SELECT name FROM sqlite_schema WHERE type = 'table'", &[])?;
        let copy =
            |table: &&str| self.copy_table(source, table).with_context(|| format!("cannot copy {table}"));
        tables.iter().filter(|table| present.iter().any(|name| name == *table)).map(copy).collect()
    }

    /// Copies the runs of a source whose schema `version` predates the table `runs`. The old rows are migrated in a
    /// temporary store, because the source must not be modified.
    fn copy_old_runs(&self, source: &Database, version: usize) -> Result<CopiedTable> {
        let folder = tempfile::tempdir()?;
        let staging = Sqlite::open(&folder.path().join("staging.db"))?;
        let staging = Self::new(Database::Sqlite(staging.into()), String::new());
        schema::migrate_to(&staging.database, version)?;
        let old_tables = staging.copy_tables(source, &schema::MOVED_TO_RUNS)?;
        schema::migrate_to(&staging.database, schema::VERSION)?;
        let is_damaged = old_tables.iter().any(|table| table.is_damaged);
        Ok(CopiedTable { is_damaged, ..self.copy_table(&staging.database, "runs")? })
    }

    fn copy_table(&self, source: &Database, table: &str) -> Result<CopiedTable> {
        let names = source.strings("SELECT name FROM pragma_table_info($1)", &[Text(table)])?;
        let quoted = names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
        let columns = Vec::from_iter(quoted).join(", ");
        let values = Vec::from_iter((1..=names.len()).map(|n| format!("${n}"))).join(", ");
        let select = format!("SELECT rowid, {columns} FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT $2");
        let insert = format!("INSERT INTO {table} ({columns}) VALUES ({values}) ON CONFLICT DO NOTHING");
        let mut total = CopiedTable { table: table.into(), copied: 0, present: 0, is_damaged: false };
        let mut last_rowid = 0;
        loop {
            // The rows are collected outside the query, so that the rows before any damage are still copied.
            let mut rows = Vec::new();
            let read = source.query(&select, &[Int(last_rowid), Int(ROWS_PER_BATCH)], |row| {
                last_rowid = row.int(0)?;
                rows.push(row.0[1..].iter().map(OwnedParam::new).collect::<Vec<_>>());
                Some(())
            });
            let sets = rows.iter().map(|row| row.iter().map(OwnedParam::as_param).collect::<Vec<_>>());
            let copied = self.database.execute_all(&insert, sets)?;
            total.copied += copied;
            total.present += rows.len() as u64 - copied;
            total.is_damaged = read.is_err();
            if rows.is_empty() || total.is_damaged {
                return Ok(total);
            }
        }
    }
}

/// Opens a consistent snapshot of a SQLite store, and returns the snapshot with its schema version. A running
/// toolsift can go on writing to the store meanwhile.
fn open_snapshot(path: &Path) -> Result<(Database, usize)> {
    let sqlite = Sqlite::open(path)?;
    sqlite.hold_snapshot()?;
    let snapshot = Database::Sqlite(sqlite.into());
    schema::version(&snapshot).map(|version| (snapshot, version))
}

impl OwnedParam {
    fn new(value: &Param) -> Self {
        match *value {
            Int(number) => Self::Scalar(Int(number)),
            Text(text) => Self::Text(text.to_owned()),
            Param::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            Param::Null => Self::Scalar(Param::Null),
        }
    }

    fn as_param(&self) -> Param<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Text(text) => Text(text),
            Self::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}
