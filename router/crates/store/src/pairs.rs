//! Counts of how often two tools were used together. The row that pairs a tool with itself counts all uses of the tool.

use std::collections::BTreeMap;

use anyhow::Result;
use toolsift_protocol::tool::ToolId;

use super::{CACHE_TTL_MS, Store, Update, now};
use crate::database::Param::{Int, Text};

/// The fewest times that two tools must be used together to count as related. Fewer times may be a coincidence.
const MIN_TIMES: i64 = 3;
/// The most tool pairs that a process loads from the store.
const MAX_LOADED_PAIRS: i64 = 10_000;

/// The number of times that each ordered pair of tools was used together.
pub type PairCounts = BTreeMap<(ToolId, ToolId), i64>;
/// For each tool, the other tools that accompanied at least half of its uses, the most frequent first.
pub type UsedWith = BTreeMap<ToolId, Vec<ToolId>>;

impl Store {
    /// Adds `counts` to the stored counts of tool pairs, and notifies the other processes.
    pub fn count_pairs(&self, counts: &PairCounts) -> Result<()> {
        let sql = "INSERT INTO pairs (server, tool, other_server, other_tool, times, expires) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (server, tool, other_server, other_tool)
                   DO UPDATE SET times = pairs.times + excluded.times, expires = excluded.expires";
        let expires = Int(now() + CACHE_TTL_MS);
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

    /// Returns, for each tool, the tools that are usually used together with that tool.
    pub fn used_with(&self) -> Result<UsedWith> {
        let sql = "SELECT pair.server, pair.tool, pair.other_server, pair.other_tool FROM pairs AS pair
                   JOIN pairs AS own ON own.server = pair.server AND own.tool = pair.tool
                   AND own.other_server = pair.server AND own.other_tool = pair.tool
                   WHERE pair.times >= $1 AND 2 * pair.times >= own.times
                   AND (pair.other_server <> pair.server OR pair.other_tool <> pair.tool)
                   ORDER BY pair.times DESC, pair.other_server, pair.other_tool LIMIT $2";
        let params = [Int(MIN_TIMES), Int(MAX_LOADED_PAIRS)];
        let mut used_with = UsedWith::new();
        for (tool, other) in self.database.query(sql, &params, |row| row.tool_id(0).zip(row.tool_id(2)))? {
            used_with.entry(tool).or_default().push(other);
        }
        Ok(used_with)
    }

    /// Deletes the counts of the pairs that include the tool `only`, or of all pairs if `only` is `None`.
    pub fn forget_pairs(&self, only: Option<&ToolId>) -> Result<()> {
        let Some(id) = only else {
            return self.execute_and_announce("DELETE FROM pairs", &[], &Update::Pairs).map(drop);
        };
        let sql =
            "DELETE FROM pairs WHERE (server = $1 AND tool = $2) OR (other_server = $1 AND other_tool = $2)";
        self.execute_and_announce(sql, &[Text(&id.server), Text(&id.tool)], &Update::Pairs).map(drop)
    }
}
