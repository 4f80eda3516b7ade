//! Maintenance of the SQLite file: detecting damage, and reclaiming the space of deleted rows.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Result;

use super::{BUSY_TIMEOUT, NotSent, Sqlite};

/// The value of `PRAGMA auto_vacuum` in a file whose free pages can be dropped a few at a time.
const INCREMENTAL_VACUUM: i64 = 2;
/// How many free pages one vacuum step drops. Other writers can take the lock between steps.
const PAGES_PER_STEP: u64 = 2_000;
/// The largest database that counts as quick to rewrite. Rewriting this many bytes blocks writers for about a second.
const QUICK_REWRITE_BYTES: i64 = 128 << 20;
/// How long a WAL checkpoint waits for readers. The timeout is short because writers are blocked in the meantime.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(200);

impl Sqlite {
    /// Checks the integrity of every page of the file, and that each of `tables` can be read.
    pub fn check(&self, tables: &[&str]) -> Result<()> {
        self.availability.check()?;
        let mut verdict = String::new();
        self.run("SELECT * FROM pragma_quick_check(1)", &[&[]], &mut |_, row| verdict.extend(row.text(0)))?;
        if verdict != "ok" {
            return Err(self.report_damage(&toolsift_util::text::excerpt(&verdict, 200)));
        }
        for table in tables {
            self.run(&format!("SELECT 1 FROM {table} LIMIT 1"), &[&[]], &mut |_, _| ())
                .map_err(|error| self.report_damage(&error))?;
        }
        Ok(())
    }

    /// Returns an error that explains how to recover a damaged file, and logs that advice the first time.
    pub(super) fn report_damage(&self, cause: &dyn std::fmt::Display) -> anyhow::Error {
        let path = self.path.display();
        let advice = format!(
            "{path} is damaged ({cause}). To recover, stop every toolsift, move that file away with its -wal and -shm \
             files, and run `toolsift copy-store MOVED_FILE`. That copies what can be read into a new store"
        );
        if !self.has_logged_damage.swap(true, Relaxed) {
            tracing::warn!("{advice}");
        }
        NotSent(advice).into()
    }

    /// Drops the file's free pages and truncates the write-ahead log, because both still contain deleted text.
    pub fn reclaim(&self) -> Result<()> {
        let free = self.pragma("freelist_count")?;
        if self.can_drop_free_pages()? {
            for _ in 0..(free as u64).div_ceil(PAGES_PER_STEP) {
                self.pragma(&format!("incremental_vacuum({PAGES_PER_STEP})"))?;
            }
            return self.truncate_log();
        }
        // An earlier release created this file without incremental vacuuming, which only a full rewrite turns on.
        let used = self.pragma("page_count")? - free;
        let is_worthwhile = free >= used || used * self.pragma("page_size")? <= QUICK_REWRITE_BYTES;
        if is_worthwhile { self.compact() } else { self.truncate_log() }
    }

    pub(super) fn can_drop_free_pages(&self) -> Result<bool> {
        Ok(self.pragma("auto_vacuum")? == INCREMENTAL_VACUUM)
    }

    /// Rewrites the whole file with `VACUUM`, and turns on incremental vacuuming.
    pub fn compact(&self) -> Result<()> {
        let sql = "PRAGMA auto_vacuum = incremental; VACUUM";
        self.writer()?.execute_batch(sql).map_err(|error| self.diagnose(error))?;
        self.truncate_log()
    }

    fn truncate_log(&self) -> Result<()> {
        let connection = self.writer()?;
        connection.busy_timeout(CHECKPOINT_TIMEOUT)?;
        let result = self.pragma("wal_checkpoint(truncate)");
        connection.busy_timeout(BUSY_TIMEOUT)?;
        result.map(drop)
    }

    /// Runs a pragma to completion, and returns the last number that the pragma produced, or 0.
    pub(super) fn pragma(&self, name: &str) -> Result<i64> {
        // The statement is not cached, because SQLite may compute a pragma's result when it prepares the statement.
        let run = |connection: &rusqlite::Connection| {
            let mut statement = connection.prepare(&format!("PRAGMA {name}"))?;
            let mut numbers = statement.query_map([], |row| Ok(row.get(0).ok()))?;
            numbers.try_fold(0, |last, number| Ok(number?.unwrap_or(last)))
        };
        run(&*self.writer()?).map_err(|error| self.diagnose(error))
    }
}
