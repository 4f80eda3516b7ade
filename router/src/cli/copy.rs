use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Args;

use super::output::{say, table};
use crate::store::Store;

#[derive(Args)]
pub struct CopyStore {
    /// The SQLite store [default: toolsift.db in your data folder]
    file: Option<PathBuf>,
}

impl CopyStore {
    pub fn run(self, target: &Store) -> Result<ExitCode> {
        if !target.is_for_replicas() {
            bail_usage!("name the database to copy into with --store postgres://…");
        }
        let file = self.file.unwrap_or_else(Store::default_path);
        let tables = target.copy_from(&file)?.into_iter();
        let rows = tables.map(|rows| [rows.table, rows.copied.to_string(), rows.present.to_string()]);
        say(table(["table", "copied", "there already"], rows))?;
        say(format!("\nCopied {} into {}.", file.display(), target.place))?;
        Ok(ExitCode::SUCCESS)
    }
}
