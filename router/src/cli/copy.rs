use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::Args;

use super::{
    output::{say, table},
    usage,
};
use crate::store::Store;

#[derive(Args)]
pub struct CopyStore {
    /// The SQLite store [default: toolsift.db in your data folder]
    file: Option<PathBuf>,
}

impl CopyStore {
    pub fn run(self, target: &Store) -> Result<ExitCode> {
        if !target.is_for_replicas() {
            return Err(usage(anyhow!("name the database to copy into with --store postgres://…")));
        }
        let file = self.file.unwrap_or_else(Store::default_path);
        let rows = target
            .copy_from(&file)?
            .into_iter()
            .map(|rows| [rows.table, rows.copied.to_string(), rows.present.to_string()]);
        say(table(["table", "copied", "there already"], rows))?;
        say(format!("\nCopied {} into {}.", file.display(), target.place))?;
        Ok(ExitCode::SUCCESS)
    }
}
