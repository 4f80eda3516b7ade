//! Observed calls: each search query with the tools that were called after it. They do not affect the ranking, and
//! are kept so that `toolsift eval --export` can turn them into cases.

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{CACHE_TTL_MS, Store, now};
use crate::database::Param::{Int, Text};

impl Store {
    /// Records that a successful call of the tool `id` followed a search for `query`.
    pub fn observe(&self, id: &ToolId, query: &str) -> Result<()> {
        let sql = "INSERT INTO observed (query, server, tool, times, expires) VALUES ($1, $2, $3, 1, $4)
                   ON CONFLICT (query, server, tool) DO UPDATE SET times = observed.times + 1, expires = excluded.expires";
        let params = [Text(query), Text(&id.server), Text(&id.tool), Int(now() + CACHE_TTL_MS)];
        self.database.execute(sql, &params).map(drop)
    }

    /// Returns each observed query and tool. A query's most often called tool comes first.
    pub fn observed(&self) -> Result<Vec<(String, ToolId)>> {
        let sql = "SELECT query, server, tool FROM observed ORDER BY query, times DESC, server, tool";
        self.database.query(sql, &[], |row| row.string(0).zip(row.tool_id(1)))
    }

    /// Deletes the observed calls for which `is_meant` returns true, and returns how many were deleted.
    pub fn forget_observed(&self, is_meant: impl Fn(&str, &ToolId) -> bool) -> Result<u64> {
        let mut meant = self.observed()?;
        meant.retain(|(query, id)| is_meant(query, id));
        if meant.is_empty() {
            return Ok(0);
        }
        let sets = meant.iter().map(|(query, id)| [Text(query), Text(&id.server), Text(&id.tool)]);
        self.database.execute_all("DELETE FROM observed WHERE query = $1 AND server = $2 AND tool = $3", sets)
    }

    /// Deletes all but about the latest `keep` observed calls, and returns how many were deleted.
    pub fn trim_observed(&self, keep: i64) -> Result<u64> {
        let sql = "SELECT expires FROM observed ORDER BY expires DESC LIMIT 1 OFFSET $1";
        let Some(newest_surplus) = self.database.int(sql, &[Int(keep)])? else { return Ok(0) };
        self.database.execute("DELETE FROM observed WHERE expires <= $1", &[Int(newest_surplus)])
    }
}
