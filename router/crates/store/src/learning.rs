//! Learned queries: the search queries after which a client called a tool. They are stored by the names of the
//! server and the tool, so they survive a change to the server's config entry, such as a new token.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use toolsift_protocol::tool::ToolId;
use toolsift_util::{sha256_hex, text};

use super::{CACHE_TTL_MS, Store, Update, now};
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

/// How well a tool answered a search. Both numbers are in thousandths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HitStrength {
    /// How far the tool was behind the search's best hit.
    pub shortfall: i64,
    pub score: i64,
}

impl HitStrength {
    /// Returns a sort key that is greatest for the search that a tool answered best. The score decides only
    /// between equal shortfalls, as when the tool was first in several searches.
    pub fn sort_key(self) -> impl Ord {
        (Reverse(self.shortfall), self.score)
    }
}

/// The query of a search that showed a tool, and how well the tool answered that search.
#[derive(Debug, Clone, PartialEq)]
pub struct ShownHit {
    pub query: String,
    pub strength: HitStrength,
}

/// Returns a hash that is the same for all queries that differ only in case and spacing. Spaces are removed and
/// not merely collapsed, because Chinese is written both with and without spaces around Latin words.
pub fn request_key(query: &str) -> String {
    sha256_hex(text::one_line(query).to_lowercase().replace(' ', ""))
}

impl Store {
    /// Saves `query` as a learned query of the tool `id`, and deletes the tool's oldest queries beyond the limit.
    pub fn learn(&self, id: &ToolId, query: &str) -> Result<()> {
        let sql = "INSERT INTO lessons (server, tool, query, learned_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (server, tool, query) DO UPDATE SET learned_at = excluded.learned_at";
        self.database.execute(sql, &[Text(&id.server), Text(&id.tool), Text(query), Int(now())])?;
        self.trim_queries(id, MAX_QUERIES_PER_TOOL).map(drop)
    }

    /// Saves `query` as a learned query of the tool `id` if this method has been given the same request and tool
    /// before, by any process. The first time, only the request key is saved.
    pub fn learn_if_repeated(&self, id: &ToolId, query: &str) -> Result<()> {
        let request = request_key(query);
        let key = [Text(&id.server), Text(&id.tool), Text(&request)];
        let sql = "INSERT INTO unconfirmed_lessons (server, tool, request, expires) VALUES ($1, $2, $3, $4)
                   ON CONFLICT DO NOTHING";
        let is_first = self.database.execute(sql, &[&key[..], &[Int(now() + CACHE_TTL_MS)]].concat())? > 0;
        if is_first {
            return Ok(());
        }
        self.learn(id, query)?;
        let sql = "DELETE FROM unconfirmed_lessons WHERE server = $1 AND tool = $2 AND request = $3";
        self.database.execute(sql, &key).map(drop)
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

    /// Deletes the learned queries, marks and observed calls that contain one of the config's secrets, and returns how many were
    /// deleted. A secret may have been added to the config after the query was stored.
    pub fn forget_secret_queries(&self) -> Result<u64> {
        let secrets = self.secrets();
        let holds_secret = |query: &str| !secrets.distinctive_spans(query).is_empty();
        let mut forgotten = self.forget_observed(|query, _| holds_secret(query))?;
        for (id, queries) in self.learned_queries()? {
            for query in queries.iter().filter(|query| holds_secret(query)) {
                self.forget_query(&id, query)?;
                forgotten += 1;
            }
        }
        for mark in self.marks()?.iter().filter(|mark| holds_secret(&mark.query)) {
            self.forget_mark(&mark.id, &mark.request)?;
            forgotten += 1;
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
    pub fn save_shown(&self, shown: &BTreeMap<ShownTool, ShownHit>) -> Result<()> {
        let sql = "INSERT INTO shown (who, server, tool, expires, query, shortfall, score)
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        let sets = shown.iter().map(|(shown, ShownHit { query, strength })| {
            [&shown.key()[..], &[Text(query), Int(strength.shortfall), Int(strength.score)]].concat()
        });
        self.database.execute_all(sql, sets).map(drop)
    }

    /// Deletes all saved searches that are still waiting for a call, or for a second call, to be learned.
    pub fn forget_pending_queries(&self) -> Result<()> {
        self.database.execute("DELETE FROM shown", &[])?;
        self.database.execute("DELETE FROM unconfirmed_lessons", &[]).map(drop)
    }

    /// Deletes the records of the searches, up to `latest`, that showed the same tool to the same client. Returns
    /// the unexpired search that the tool answered best, which is the latest search among equals.
    pub fn take_shown(&self, latest: &ShownTool) -> Result<Option<ShownHit>> {
        let sql = "DELETE FROM shown WHERE who = $1 AND server = $2 AND tool = $3 AND expires <= $4
                   RETURNING expires, query, shortfall, score";
        let taken = self.database.query(sql, &latest.key(), |row| {
            let strength = HitStrength { shortfall: row.int(2)?, score: row.int(3)? };
            Some((row.int(0)?, ShownHit { query: row.string(1)?, strength }))
        })?;
        let unexpired = taken.into_iter().filter(|(expires, _)| *expires > now());
        Ok(unexpired.max_by_key(|(expires, hit)| (hit.strength.sort_key(), *expires)).map(|(_, hit)| hit))
    }
}
