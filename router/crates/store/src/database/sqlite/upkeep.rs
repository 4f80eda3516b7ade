//! Looking after the file: finding damage, and giving back the space of deleted rows.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Result;

use super::{BUSY_TIMEOUT, NotSent, Reachability, Sqlite};

/// The value of `PRAGMA auto_vacuum` with which free pages can be dropped a few at a time.
const INCREMENTAL: i64 = 2;
const PAGES_PER_TURN: i64 = 2_000;
/// Rewriting this much keeps other writers waiting for about a second.
const QUICK_REWRITE_BYTES: i64 = 128 << 20;
/// Writers wait while a checkpoint waits for readers.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(200);

impl Sqlite {
    /// Checks every page, and that the `tables` are there.
    pub fn check(&self, tables: &[&str]) -> Result<()> {
        if let Reachability::Down(reason) = &*self.health.lock() {
            return Err(NotSent(reason.clone()).into());
        }
        let mut verdict = String::new();
        self.run("SELECT * FROM pragma_quick_check(1)", &[&[]], &mut |_, row| verdict.extend(row.text(0)))?;
        if verdict != "ok" {
            return Err(self.damage(&toolsift_util::text::excerpt(&verdict, 200)).into());
        }
        for table in tables {
            self.run(&format!("SELECT 1 FROM {table} LIMIT 1"), &[&[]], &mut |_, _| ())
                .map_err(|error| self.damage(&error))?;
        }
        Ok(())
    }

    pub(super) fn damage(&self, cause: &dyn std::fmt::Display) -> NotSent {
        let path = self.path.display();
        let advice = format!(
            "{path} is damaged ({cause}). To recover, stop every toolsift, move that file away with its -wal and -shm \
             files, and run `toolsift copy-store MOVED_FILE`. That copies what can be read into a new store"
        );
        if !self.has_told_of_damage.swap(true, Relaxed) {
            tracing::warn!("{advice}");
        }
        NotSent(advice)
    }

    /// Drops the free pages and empties the write-ahead log, since both still hold deleted text.
    pub fn reclaim(&self) -> Result<()> {
        let free = self.pragma("freelist_count")?;
        if self.can_drop_free_pages()? {
            for _ in 0..(free as u64).div_ceil(PAGES_PER_TURN as u64) {
                self.pragma(&format!("incremental_vacuum({PAGES_PER_TURN})"))?;
            }
            return self.empty_log();
        }
        // An earlier release made this file, and only a rewrite changes its mode.
        let used = self.pragma("page_count")? - free;
        let is_worthwhile = free >= used || used * self.pragma("page_size")? <= QUICK_REWRITE_BYTES;
        if is_worthwhile { self.compact() } else { self.empty_log() }
    }

    pub(super) fn can_drop_free_pages(&self) -> Result<bool> {
        Ok(self.pragma("auto_vacuum")? == INCREMENTAL)
    }

    /// Writes the whole file anew.
    pub fn compact(&self) -> Result<()> {
        let sql = "PRAGMA auto_vacuum = incremental; VACUUM";
        self.writer()?.execute_batch(sql).map_err(|error| self.note(error))?;
        self.empty_log()
    }

    fn empty_log(&self) -> Result<()> {
        let connection = self.writer()?;
        connection.busy_timeout(CHECKPOINT_TIMEOUT)?;
        let outcome = self.pragma("wal_checkpoint(truncate)");
        connection.busy_timeout(BUSY_TIMEOUT)?;
        outcome.map(drop)
    }

    /// Runs a pragma to its end, and gives the last number that it returned.
    fn pragma(&self, name: &str) -> Result<i64> {
        // A prepared pragma may have its answer built in, so none is cached.
        let run = |connection: &rusqlite::Connection| {
            let mut statement = connection.prepare(&format!("PRAGMA {name}"))?;
            let mut rows = statement.query([])?;
            let mut last = 0;
            while let Some(row) = rows.next()? {
                last = row.get(0).unwrap_or(last);
            }
            Ok(last)
        };
        run(&*self.writer()?).map_err(|error| self.note(error))
    }
}
