//! Copying a SQLite store's rows: into PostgreSQL, or out of a damaged file.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{
    Store,
    database::{
        Database,
        Param::{self, Int, Text},
        Sqlite,
    },
    schema,
};

const ROWS_PER_BATCH: i64 = 500;

#[derive(Debug)]
pub struct Copied {
    pub table: String,
    pub copied: u64,
    /// Rows whose key was there already, and which were left as they were.
    pub present: u64,
    /// The table could not be read to its end.
    pub is_damaged: bool,
}

enum Owned {
    Plain(Param<'static>),
    Text(String),
    Bytes(Vec<u8>),
}

impl Store {
    /// Adds every row that can be read of the SQLite store at `path`. If it is cut short, it can be run again.
    pub fn copy_from(&self, path: &Path) -> Result<Vec<Copied>> {
        ensure!(path.is_file(), "there is no store at {}", path.display());
        let open = || {
            // One snapshot, which lets a toolsift that still runs go on writing.
            Sqlite::open(path)
                .and_then(|source| source.hold_snapshot().map(|()| Database::Sqlite(source.into())))
                .and_then(|source| Ok((schema::version(&source)?, source)))
        };
        let (version, source) =
            open().with_context(|| format!("{} is not a toolsift store", path.display()))?;
        let is_known = version <= schema::VERSION;
        ensure!(is_known, "{} is from a newer toolsift; copy it with that one", path.display());
        let mut copied = self.copy_tables(&source, &schema::DATA)?;
        if copied.iter().all(|copied| copied.table != "runs") {
            copied.push(self.copy_old_runs(&source, version)?);
        }
        Ok(copied)
    }

    /// Copies those of `tables` that the source has.
    fn copy_tables(&self, source: &Database, tables: &[&str]) -> Result<Vec<Copied>> {
        let present = names(source, "SELECT name FROM sqlite_schema WHERE type = $1 ORDER BY name", "table")?;
        let copy =
            |table: &&str| self.copy_table(source, table).with_context(|| format!("cannot copy {table}"));
        tables.iter().filter(|table| present.iter().any(|name| name == *table)).map(copy).collect()
    }

    /// Migrates the runs of an earlier `version` in a temporary store, since the source must stay as it is.
    fn copy_old_runs(&self, source: &Database, version: usize) -> Result<Copied> {
        let folder = tempfile::tempdir()?;
        let staging = Sqlite::open(&folder.path().join("staging.db"))?;
        let staging = Self::new(Database::Sqlite(staging.into()), String::new());
        schema::migrate_to(&staging.database, version)?;
        let is_damaged =
            staging.copy_tables(source, &schema::MOVED_TO_RUNS)?.iter().any(|table| table.is_damaged);
        schema::migrate(&staging.database)?;
        Ok(Copied { is_damaged, ..self.copy_table(&staging.database, "runs")? })
    }

    fn copy_table(&self, source: &Database, table: &str) -> Result<Copied> {
        let columns = names(source, "SELECT name FROM pragma_table_info($1)", table)?;
        let places: Vec<_> = (1..=columns.len()).map(|n| format!("${n}")).collect();
        let columns: Vec<_> =
            columns.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
        let (columns, places) = (columns.join(", "), places.join(", "));
        let select = format!("SELECT rowid, {columns} FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT $2");
        let insert = format!("INSERT INTO {table} ({columns}) VALUES ({places}) ON CONFLICT DO NOTHING");
        let mut total = Copied { table: table.into(), copied: 0, present: 0, is_damaged: false };
        let mut last = 0;
        loop {
            let mut rows = Vec::new();
            let read = source.query(&select, &[Int(last), Int(ROWS_PER_BATCH)], |row| {
                last = row.int(0)?;
                rows.push(row.0[1..].iter().map(Owned::of).collect::<Vec<_>>());
                Some(())
            });
            let sets: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(Owned::param).collect()).collect();
            let copied = self.database.execute_all(&insert, &sets)?;
            total.copied += copied;
            total.present += rows.len() as u64 - copied;
            total.is_damaged = read.is_err();
            if rows.is_empty() || total.is_damaged {
                return Ok(total);
            }
        }
    }
}

fn names(source: &Database, sql: &str, of: &str) -> Result<Vec<String>> {
    source.query(sql, &[Text(of)], |row| row.text(0).map(str::to_owned))
}

impl Owned {
    fn of(value: &Param) -> Self {
        match *value {
            Int(number) => Self::Plain(Int(number)),
            Text(text) => Self::Text(text.to_owned()),
            Param::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            Param::Null => Self::Plain(Param::Null),
        }
    }

    fn param(&self) -> Param<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(text) => Text(text),
            Self::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}
