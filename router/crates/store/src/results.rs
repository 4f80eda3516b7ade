//! Tool results that are too long for one reply, stored in pages so that the client can read the rest later.

use anyhow::Result;

use super::{Store, database::ResultRow, now};
use crate::database::Param::{Bytes, Int, Text};

/// How long a long result or a finished run stays in the store, in milliseconds.
pub const RESULT_TTL_MS: i64 = 24 * 60 * 60 * 1000;
/// The reserved page number for the value that scripts get from a result, if the value differs from the result's text.
pub const VALUE_PAGE: i64 = 0;
/// The reserved page number for a result's layout, which records where each page and each part of the result starts.
pub const LAYOUT_PAGE: i64 = -1;

impl Store {
    /// Saves a long result for the access token `token`. The `pages` are numbered from 1, and each of the `extras`
    /// is a reserved page number with that page's text.
    pub fn save_result(&self, id: &str, token: &str, pages: &[&str], extras: &[(i64, &str)]) -> Result<()> {
        let sql = "INSERT INTO pages (id, page, pages, token, text, expires) VALUES ($1, $2, $3, $4, $5, $6)";
        let count = Int(pages.len() as i64);
        let expires = Int(now() + RESULT_TTL_MS);
        let numbered = extras.iter().copied().chain((1..).zip(pages.iter().copied()));
        let sealed: Vec<_> = numbered.map(|(number, page)| (Int(number), self.seal(page))).collect();
        let sets = sealed
            .iter()
            .map(|(number, page)| [Text(id), *number, count, Text(token), Bytes(page.as_bytes()), expires]);
        self.database.execute_all(sql, sets).map(drop)
    }

    /// Returns the text of one page of a stored result, and the result's total number of pages.
    pub fn result_page(&self, id: &str, token: &str, page: i64) -> Result<Option<(String, i64)>> {
        let sql = "SELECT text, pages FROM pages WHERE id = $1 AND token = $2 AND page = $3";
        let read = |row: &ResultRow| self.page_text(row).zip(row.int(1));
        Ok(self.database.query(sql, &[Text(id), Text(token), Int(page)], read)?.pop())
    }

    /// Returns the whole text of a stored result, by joining its pages.
    pub fn result_text(&self, id: &str, token: &str) -> Result<Option<String>> {
        let sql = "SELECT text FROM pages WHERE id = $1 AND token = $2 AND page > 0 ORDER BY page";
        let mut whole = String::new();
        let append = |row: &ResultRow| self.page_text(row).map(|page| whole.push_str(&page));
        let pages = self.database.query(sql, &[Text(id), Text(token)], append)?;
        Ok((!pages.is_empty()).then_some(whole))
    }

    fn page_text(&self, row: &ResultRow) -> Option<String> {
        Some(self.unseal(String::from_utf8_lossy(row.bytes(0)?)))
    }
}
