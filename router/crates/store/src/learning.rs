//! Learned queries: the search queries after which a client called a tool. They are stored by the names of the
//! server and the tool, so they survive a change to the server's config entry, such as a new token.

use std::collections::BTreeMap;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{Store, Update, now};
use crate::database::Param::{self, Int, Text};

/// The most learned queries that are kept for one tool. The oldest are deleted first, so that ranking follows how
/// the tool is used now.
const MAX_QUERIES_PER_TOOL: i64 = 16;

/// The learned queries of each tool, oldest first.
pub type LearnedQueries = BTreeMap<ToolId, Vec<String>>;

/// A record that a search showed a tool to a client. If the client calls the tool before the timestamp `expires`,
/// toolsift learns the search's query.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShownTool {
    pub who: String,
    pub id: ToolId,
    pub expires: i64,
}

impl ShownTool {
    fn key(&self) -> [Param<'_>; 4] {
        [Text(&self.who), Text(&self.id.server), Text(&self.id.tool), Int(self.expires)]
    }
}

impl Store {
    /// Saves `query` as a learned query of the tool `id`, and deletes the tool's oldest queries beyond the limit.
    pub fn learn(&self, id: &ToolId, query: &str) -> Result<()> {
        let sql = "INSERT INTO lessons (server, tool, query, learned_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (server, tool, query) DO UPDATE SET learned_at = excluded.learned_at";
        self.database.execute(sql, &[Text(&id.server), Text(&id.tool), Text(query), Int(now())])?;
        self.trim_queries(id, MAX_QUERIES_PER_TOOL).map(drop)
    }

    /// Deletes all learned queries of the tool `id`, and returns how many were deleted.
    pub fn forget_queries(&self, id: &ToolId) -> Result<u64> {
        self.trim_queries(id, 0)
    }

    /// Deletes one learned query of the tool `id`.
    pub fn forget_query(&self, id: &ToolId, query: &str) -> Result<()> {
        let sql = "DELETE FROM lessons WHERE server = $1 AND tool = $2 AND query = $3";
        self.database.execute(sql, &[Text(&id.server), Text(&id.tool), Text(query)])?;
        self.trim_queries(id, MAX_QUERIES_PER_TOOL).map(drop)
    }

    /// Deletes the learned queries that contain one of the config's secrets, and returns how many were deleted. A
    /// secret may have been added to the config after the query was learned.
    pub fn forget_secret_queries(&self) -> Result<u64> {
        let secrets = self.secrets();
        let mut forgotten = 0;
        for (id, queries) in self.learned_queries()? {
            for query in queries.iter().filter(|query| !secrets.distinctive_spans(query).is_empty()) {
                self.forget_query(&id, query)?;
                forgotten += 1;
            }
        }
        Ok(forgotten)
    }

    /// Deletes all but the newest `keep` learned queries of a tool, and notifies the other processes. Returns how
    /// many queries were deleted.
    fn trim_queries(&self, id: &ToolId, keep: i64) -> Result<u64> {
        let sql = "DELETE FROM lessons WHERE server = $1 AND tool = $2 AND query NOT IN
                   (SELECT query FROM lessons WHERE server = $1 AND tool = $2 ORDER BY learned_at DESC LIMIT $3)";
        let params = [Text(&id.server), Text(&id.tool), Int(keep)];
        self.execute_and_announce(sql, &params, &Update::LearnedQueries(id.clone()))
    }

    /// Returns the learned queries of every tool.
    pub fn learned_queries(&self) -> Result<LearnedQueries> {
        let sql = "SELECT server, tool, query FROM lessons ORDER BY learned_at";
        let mut learned = LearnedQueries::new();
        for (id, query) in self.database.query(sql, &[], |row| row.tool_id(0).zip(row.string(2)))? {
            learned.entry(id).or_default().push(query);
        }
        Ok(learned)
    }

    /// Returns the learned queries of the tool `id`, oldest first.
    pub fn learned_queries_of(&self, id: &ToolId) -> Result<Vec<String>> {
        let sql = "SELECT query FROM lessons WHERE server = $1 AND tool = $2 ORDER BY learned_at";
        self.database.strings(sql, &[Text(&id.server), Text(&id.tool)])
    }

    /// Saves the tools that searches have shown, each with the search's query, so that any process can match a
    /// later call with the query.
    pub fn save_shown(&self, shown: &BTreeMap<ShownTool, String>) -> Result<()> {
        let sql = "INSERT INTO shown (who, server, tool, expires, query) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let sets = shown.iter().map(|(shown, query)| [&shown.key()[..], &[Text(query)]].concat());
        self.database.execute_all(sql, sets).map(drop)
    }

    /// Deletes all saved search queries that are still waiting to be matched with a call.
    pub fn forget_shown(&self) -> Result<()> {
        self.database.execute("DELETE FROM shown", &[]).map(drop)
    }

    /// Returns the query of the last search, up to `latest`, that showed the same tool to the same client, unless
    /// that search has expired. Deletes the records of that search and of the earlier ones.
    pub fn take_shown(&self, latest: &ShownTool) -> Result<Option<String>> {
        let sql = "DELETE FROM shown WHERE who = $1 AND server = $2 AND tool = $3 AND expires <= $4 RETURNING expires, query";
        let taken = self.database.query(sql, &latest.key(), |row| row.int(0).zip(row.string(1)))?;
        Ok(taken.into_iter().max().filter(|(expires, _)| *expires > now()).map(|(_, query)| query))
    }
}
