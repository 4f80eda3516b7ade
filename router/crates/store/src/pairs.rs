//! How often two tools were used together. A tool's row with itself counts all its uses.

use std::collections::BTreeMap;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{
    CACHE_LIFE, Store, Update,
    database::Param::{Int, Text},
    now,
};

/// Fewer may be chance.
const FEWEST_TIMES: i64 = 3;
const MOST_LOADED: i64 = 10_000;

pub type PairCounts = BTreeMap<(ToolId, ToolId), i64>;
/// The tools that came with at least half of each tool's uses, most often first.
pub type UsedWith = BTreeMap<ToolId, Vec<ToolId>>;

impl Store {
    pub fn count_pairs(&self, counts: &PairCounts) -> Result<()> {
        let sql = "INSERT INTO pairs (server, tool, other_server, other_tool, times, expires) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (server, tool, other_server, other_tool)
                   DO UPDATE SET times = pairs.times + excluded.times, expires = excluded.expires";
        let expires = Int(now() + CACHE_LIFE);
        let sets = counts.iter().map(|((a, b), times)| {
            [Text(&a.server), Text(&a.tool), Text(&b.server), Text(&b.tool), Int(*times), expires]
        });
        let sets: Vec<_> = sets.collect();
        self.database.transaction(|database| {
            database.run(sql, &sets, &mut |_, _| ())?;
            let has_pair = counts.keys().any(|(one, other)| one != other);
            if has_pair { self.announce(database, &Update::Pairs) } else { Ok(()) }
        })
    }

    pub fn used_with(&self) -> Result<UsedWith> {
        let sql = "SELECT pair.server, pair.tool, pair.other_server, pair.other_tool FROM pairs AS pair
                   JOIN pairs AS own ON own.server = pair.server AND own.tool = pair.tool
                   AND own.other_server = pair.server AND own.other_tool = pair.tool
                   WHERE pair.times >= $1 AND 2 * pair.times >= own.times
                   AND (pair.other_server <> pair.server OR pair.other_tool <> pair.tool)
                   ORDER BY pair.times DESC, pair.other_server, pair.other_tool LIMIT $2";
        let mut usual = UsedWith::new();
        self.database.query(sql, &[Int(FEWEST_TIMES), Int(MOST_LOADED)], |row| {
            usual.entry(row.tool_id(0)?).or_default().push(row.tool_id(2)?);
            Some(())
        })?;
        Ok(usual)
    }

    /// Those that `only` is in, or else all.
    pub fn forget_pairs(&self, only: Option<&ToolId>) -> Result<()> {
        let sql =
            "DELETE FROM pairs WHERE (server = $1 AND tool = $2) OR (other_server = $1 AND other_tool = $2)";
        self.database.transaction(|database| {
            match only {
                Some(id) => database.execute(sql, &[Text(&id.server), Text(&id.tool)])?,
                None => database.execute("DELETE FROM pairs", &[])?,
            };
            self.announce(database, &Update::Pairs)
        })
    }
}
