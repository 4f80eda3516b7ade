//! What use has taught. It follows the server's and the tool's names, so it outlives a new token.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    Store,
    database::Param::{Int, Text},
    now,
};

/// Older lessons give way, so a tool follows how it is used now.
const LESSONS_PER_TOOL: i64 = 16;

/// A tool by its original names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ToolId {
    pub server: String,
    pub tool: String,
}

impl std::fmt::Display for ToolId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}__{}", self.server, self.tool)
    }
}

/// The queries that led to each tool, oldest first.
pub type Lessons = BTreeMap<ToolId, Vec<String>>;

impl Store {
    pub fn learn(&self, id: &ToolId, query: &str) -> Result<()> {
        let (server, tool) = (Text(&id.server), Text(&id.tool));
        self.database.transaction(|database| {
            database.execute(
                "INSERT INTO lessons (server, tool, query, learned_at) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (server, tool, query) DO UPDATE SET learned_at = excluded.learned_at",
                &[server, tool, Text(query), Int(now())],
            )?;
            database.execute(
                "DELETE FROM lessons WHERE server = $1 AND tool = $2 AND query NOT IN
                 (SELECT query FROM lessons WHERE server = $1 AND tool = $2 ORDER BY learned_at DESC LIMIT $3)",
                &[server, tool, Int(LESSONS_PER_TOOL)],
            )?;
            Ok(())
        })
    }

    pub fn lessons(&self) -> Result<Lessons> {
        let mut lessons = Lessons::new();
        self.database.query("SELECT server, tool, query FROM lessons ORDER BY learned_at", &[], |row| {
            let id = ToolId { server: row.text(0)?.into(), tool: row.text(1)?.into() };
            lessons.entry(id).or_default().push(row.text(2)?.into());
            Some(())
        })?;
        Ok(lessons)
    }

    /// Differs whenever the lessons do, and is cheap to read.
    pub fn lessons_stamp(&self) -> Result<Vec<(i64, i64)>> {
        self.database.query("SELECT count(*), max(learned_at) FROM lessons", &[], |row| {
            Some((row.int(0)?, row.int(1)?))
        })
    }

    pub fn forget(&self, id: &ToolId) -> Result<u64> {
        self.database.execute(
            "DELETE FROM lessons WHERE server = $1 AND tool = $2",
            &[Text(&id.server), Text(&id.tool)],
        )
    }
}
