//! `toolsift copy-store`, which copies the rows of a SQLite file into the store.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Args;
use toolsift_store::Store;

use super::output::{exit_code, say, table};

#[derive(Args)]
pub struct CopyStoreCommand {
    /// The SQLite store [default: toolsift.db in your data folder]
    file: Option<PathBuf>,
}

impl CopyStoreCommand {
    pub fn run(self, target: &Store) -> Result<ExitCode> {
        let file = self.file.unwrap_or_else(Store::default_path);
        let is_default_file = file.canonicalize().ok() == Store::default_path().canonicalize().ok();
        if is_default_file && !target.is_for_replicas() {
            bail_usage!(
                "name the database to copy into with --store postgres://…, or another file to copy from"
            );
        }
        let tables = target.copy_from(&file)?;
        let damaged: Vec<_> = tables.iter().filter(|rows| rows.is_damaged).map(|rows| &*rows.table).collect();
        let rows =
            tables.iter().map(|rows| [rows.table.clone(), rows.copied.to_string(), rows.present.to_string()]);
        say(table(["table", "copied", "there already"], rows))?;
        say(format!("\nCopied {} into {}.", file.display(), target.location))?;
        if !damaged.is_empty() {
            let names = damaged.join(", ");
            say(format!("These tables are damaged, so some of their rows are missing: {names}."))?;
        }
        Ok(exit_code(damaged.is_empty()))
    }
}
