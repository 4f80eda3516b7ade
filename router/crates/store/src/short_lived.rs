//! Rate limits, large results that wait to be read, and sweeping up what has expired.

use std::time::Duration;

use anyhow::Result;
use toolsift_config::Rate;

use super::{
    Store,
    database::{
        Param::{Bytes, Int, Text},
        Row,
    },
    now,
};

pub const RESULT_LIFE: i64 = 24 * 60 * 60 * 1000;
/// The number under which a result's value for scripts is kept, if that is not its text.
pub const VALUE_PAGE: i64 = 0;
/// The number under which the places of a result's pages and sources are kept.
pub const LAYOUT_PAGE: i64 = -1;

/// The tables whose rows have an `expires`.
const EXPIRING: [&str; 7] = ["runs", "pages", "shown", "shapes", "pairs", "grants", "running"];

impl Store {
    /// Spends `cost` requests of a token's allowance, or says how long to wait for them.
    ///
    /// This is the generic cell rate algorithm: `full_at` is when the allowance will be whole again.
    pub fn spend(&self, token: &str, rate: Rate, cost: usize) -> Result<Option<Duration>> {
        let (now, period) = (now() * 1000, rate.period.as_micros() as i64);
        let price = rate.price(cost).as_micros() as i64;
        let sql = "INSERT INTO rates (token, full_at) VALUES ($1, $2) ON CONFLICT (token) DO UPDATE
                   SET full_at = CASE WHEN rates.full_at + $3 > excluded.full_at THEN rates.full_at + $3 ELSE excluded.full_at END
                   WHERE rates.full_at + $3 <= $4";
        if self.database.execute(sql, &[Text(token), Int(now + price), Int(price), Int(now + period)])? > 0 {
            return Ok(None);
        }
        let full_at =
            self.database
                .query("SELECT full_at FROM rates WHERE token = $1", &[Text(token)], |row| row.int(0))?;
        Ok(Some(
            Duration::from_micros((full_at.first().unwrap_or(&now) + price - period - now).max(0) as u64),
        ))
    }

    /// `pages` are numbered from 1. Each of the `extras` comes with its own number.
    pub fn keep_result(&self, id: &str, token: &str, pages: &[&str], extras: &[(i64, &str)]) -> Result<()> {
        let sql = "INSERT INTO pages (id, page, pages, token, text, expires) VALUES ($1, $2, $3, $4, $5, $6)";
        let (count, expires) = (Int(pages.len() as i64), Int(now() + RESULT_LIFE));
        let numbered = extras.iter().copied().chain((1..).zip(pages.iter().copied()));
        let sealed: Vec<_> = numbered.map(|(number, page)| (number, self.seal(page))).collect();
        let sets = sealed.iter().map(|(number, page)| {
            [Text(id), Int(*number), count, Text(token), Bytes(page.as_bytes()), expires]
        });
        self.database.execute_all(sql, &sets.collect::<Vec<_>>()).map(drop)
    }

    /// One page of a kept result, and how many it has.
    pub fn result_page(&self, id: &str, token: &str, page: i64) -> Result<Option<(String, i64)>> {
        let sql = "SELECT text, pages FROM pages WHERE id = $1 AND token = $2 AND page = $3";
        let read = |row: &Row| Some((self.page_text(row)?, row.int(1)?));
        Ok(self.database.query(sql, &[Text(id), Text(token), Int(page)], read)?.pop())
    }

    /// All the pages of a kept result.
    pub fn result_text(&self, id: &str, token: &str) -> Result<Option<String>> {
        let sql = "SELECT text FROM pages WHERE id = $1 AND token = $2 AND page > 0 ORDER BY page";
        let mut whole = String::new();
        let append = |row: &Row| self.page_text(row).map(|page| whole.push_str(&page));
        let pages = self.database.query(sql, &[Text(id), Text(token)], append)?;
        Ok((!pages.is_empty()).then_some(whole))
    }

    fn page_text(&self, row: &Row) -> Option<String> {
        Some(self.unseal(String::from_utf8_lossy(row.bytes(0)?)))
    }

    /// Writes a page that has expired already. It is large, since a full disk may have room for a little.
    pub(super) fn try_writing(&self) -> Result<()> {
        let sql = "INSERT INTO pages (id, page, pages, token, text, expires) VALUES ('', 0, 0, '', $1, 0)
                   ON CONFLICT (id, page) DO UPDATE SET text = excluded.text";
        self.database.execute(sql, &[Bytes(&now().to_le_bytes().repeat(16 << 10))]).map(drop)
    }

    /// Deletes the rows that have expired, and returns how many there were.
    pub fn sweep(&self) -> Result<u64> {
        let mut deleted = 0;
        for table in EXPIRING {
            let mut expired = format!("FROM {table} WHERE expires < $1");
            if table == "runs" {
                expired +=
                    " AND NOT EXISTS (SELECT 1 FROM runs up WHERE up.id = runs.parent AND up.expires >= $1)";
            }
            // Looking first takes no write lock.
            if !self
                .database
                .query(&format!("SELECT expires {expired} LIMIT 1"), &[Int(now())], |_| Some(()))?
                .is_empty()
            {
                deleted += self.database.execute(&format!("DELETE {expired}"), &[Int(now())])?;
            }
        }
        Ok(deleted)
    }
}
