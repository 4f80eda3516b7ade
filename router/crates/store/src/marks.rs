//! Marks: the user's statements that a tool is the right one for a request. Unlike a learned query, a mark is
//! never deleted to make room for another.

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{Store, Update, now};
use crate::database::Param::{Int, Text};

/// The user's statement that the tool `id` is the right one for a request.
#[derive(Debug, Clone, PartialEq)]
pub struct Mark {
    pub id: ToolId,
    /// The request key of the whole request.
    pub request: String,
    /// The request as the user typed it, or the start of a long request.
    pub query: String,
}

impl Store {
    /// Saves `mark` as the newest mark, and notifies the other processes.
    pub fn save_mark(&self, Mark { id, request, query }: &Mark) -> Result<()> {
        // A new mark must sort after every other, even if it was made on a machine whose clock is behind.
        let latest = self.database.int("SELECT max(marked_at) FROM marks", &[])?.unwrap_or(0);
        let marked_at = now().max(latest + 1);
        let sql = "INSERT INTO marks (server, tool, request, query, marked_at) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (server, tool, request) DO UPDATE SET query = excluded.query, marked_at = excluded.marked_at";
        let params = [Text(&id.server), Text(&id.tool), Text(request), Text(query), Int(marked_at)];
        self.execute_and_announce(sql, &params, &Update::Marks).map(drop)
    }

    /// Deletes the mark of the tool `id` for the request key `request`, and notifies the other processes.
    pub fn forget_mark(&self, id: &ToolId, request: &str) -> Result<()> {
        let sql = "DELETE FROM marks WHERE server = $1 AND tool = $2 AND request = $3";
        let params = [Text(&id.server), Text(&id.tool), Text(request)];
        self.execute_and_announce(sql, &params, &Update::Marks).map(drop)
    }

    /// Returns all marks, newest first.
    pub fn marks(&self) -> Result<Vec<Mark>> {
        let sql = "SELECT server, tool, request, query FROM marks ORDER BY marked_at DESC, server, tool";
        self.database.query(sql, &[], |row| {
            Some(Mark { id: row.tool_id(0)?, request: row.string(2)?, query: row.string(3)? })
        })
    }
}
