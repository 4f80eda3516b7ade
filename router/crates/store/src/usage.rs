//! What use has taught. It follows the server's and the tool's names, so it outlives a new token.

use std::collections::BTreeMap;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{
    Store, Update,
    database::Param::{self, Int, Text},
    now,
};

/// The oldest are dropped first, so that a tool follows how it is used now.
const LESSONS_PER_TOOL: i64 = 16;

/// The queries that led to each tool, oldest first.
pub type Lessons = BTreeMap<ToolId, Vec<String>>;

/// A tool that a search showed to a client. It counts until `expires`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shown {
    pub who: String,
    pub id: ToolId,
    pub expires: i64,
}

impl Shown {
    fn key(&self) -> [Param<'_>; 4] {
        [Text(&self.who), Text(&self.id.server), Text(&self.id.tool), Int(self.expires)]
    }
}

impl Store {
    pub fn learn(&self, id: &ToolId, query: &str) -> Result<()> {
        let (server, tool) = (Text(&id.server), Text(&id.tool));
        let sql = "INSERT INTO lessons (server, tool, query, learned_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (server, tool, query) DO UPDATE SET learned_at = excluded.learned_at";
        self.database.execute(sql, &[server, tool, Text(query), Int(now())])?;
        self.keep_lessons(id, LESSONS_PER_TOOL).map(drop)
    }

    pub fn forget(&self, id: &ToolId) -> Result<u64> {
        self.keep_lessons(id, 0)
    }

    pub fn forget_lesson(&self, id: &ToolId, query: &str) -> Result<()> {
        let sql = "DELETE FROM lessons WHERE server = $1 AND tool = $2 AND query = $3";
        self.database.execute(sql, &[Text(&id.server), Text(&id.tool), Text(query)])?;
        self.keep_lessons(id, LESSONS_PER_TOOL).map(drop)
    }

    /// Forgets the queries that hold a secret, which may have entered the config since. Returns how many there were.
    pub fn forget_secret_lessons(&self) -> Result<u64> {
        let secrets = self.secrets();
        let mut forgotten = 0;
        for (id, queries) in self.lessons()? {
            for query in queries.iter().filter(|query| !secrets.distinctive_spans(query).is_empty()) {
                self.forget_lesson(&id, query)?;
                forgotten += 1;
            }
        }
        Ok(forgotten)
    }

    /// Returns how many were deleted.
    fn keep_lessons(&self, id: &ToolId, newest: i64) -> Result<u64> {
        let sql = "DELETE FROM lessons WHERE server = $1 AND tool = $2 AND query NOT IN
                   (SELECT query FROM lessons WHERE server = $1 AND tool = $2 ORDER BY learned_at DESC LIMIT $3)";
        self.database.transaction(|database| {
            let gone = database.execute(sql, &[Text(&id.server), Text(&id.tool), Int(newest)])?;
            self.announce(database, &Update::Lessons(id.clone())).map(|()| gone)
        })
    }

    pub fn lessons(&self) -> Result<Lessons> {
        let mut lessons = Lessons::new();
        self.database.query("SELECT server, tool, query FROM lessons ORDER BY learned_at", &[], |row| {
            lessons.entry(row.tool_id(0)?).or_default().push(row.text(2)?.into());
            Some(())
        })?;
        Ok(lessons)
    }

    pub fn lessons_of(&self, id: &ToolId) -> Result<Vec<String>> {
        let sql = "SELECT query FROM lessons WHERE server = $1 AND tool = $2 ORDER BY learned_at";
        self.database.query(sql, &[Text(&id.server), Text(&id.tool)], |row| row.text(0).map(Into::into))
    }

    /// Notes the query that showed each tool.
    pub fn note_shown(&self, shown: &BTreeMap<Shown, String>) -> Result<()> {
        let sql = "INSERT INTO shown (who, server, tool, expires, query) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let sets: Vec<_> =
            shown.iter().map(|(shown, query)| [&shown.key()[..], &[Text(query)]].concat()).collect();
        self.database.execute_all(sql, &sets).map(drop)
    }

    /// Forgets the queries that wait to be matched with a call.
    pub fn forget_shown(&self) -> Result<()> {
        self.database.execute("DELETE FROM shown", &[]).map(drop)
    }

    /// Deletes the rows up to `latest` for its client and tool, and gives the last one's query.
    pub fn take_shown(&self, latest: &Shown) -> Result<Option<String>> {
        let sql = "DELETE FROM shown WHERE who = $1 AND server = $2 AND tool = $3 AND expires <= $4 RETURNING expires, query";
        let taken =
            self.database.query(sql, &latest.key(), |row| Some((row.int(0)?, row.text(1)?.to_owned())))?;
        Ok(taken.into_iter().max().filter(|(expires, _)| *expires > now()).map(|(_, query)| query))
    }
}
