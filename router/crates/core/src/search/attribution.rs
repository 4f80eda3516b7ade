//! Decides which of a client's recent searches a call answers, and whether one such call is enough to learn
//! the search's query.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::ToolId,
};
use toolsift_store::{HitStrength, ShownHit, Store};

use super::{SearchResults, ToolHit, learning::ATTRIBUTION_WINDOW};
use crate::catalog::Tool;

/// The largest shortfall, in thousandths, at which a call of a tool counts as an answer to the search.
const MAX_PLAUSIBLE_SHORTFALL: i64 = 200;
/// The largest shortfall, in thousandths, at which a tool is tied with the best hit. A tool that is further
/// behind has lost to a clear match, which one call must not overturn.
const MAX_TIED_SHORTFALL: i64 = 50;
/// How many of a search's hits are remembered, to recognise the call that follows the search.
const REMEMBERED_HITS: usize = 12;
/// The verbs that, in a tool's name, show that the tool only looks things up.
const LOOKUP_VERBS: [&str; 5] = ["find", "get", "list", "read", "search"];

/// A search that a call may still answer.
pub struct RecentSearch {
    query: String,
    time: Instant,
    /// The tools that plausibly answer the search and have not been called since.
    candidates: BTreeMap<ToolId, HitStrength>,
    /// True if the query's words were unknown, so that whichever tool is called next may be the answer.
    accepts_any_tool: bool,
    /// The search's first hits, or None once a call has followed the search.
    unfollowed_hits: Option<Vec<ToolId>>,
}

/// The query that a call teaches its tool.
pub enum Lesson {
    /// The tool was the best hit for the query, or was tied with the best hit.
    Certain(String),
    /// The call may be a mistake or a coincidence, so the query is learned only if the call is repeated.
    Doubtful(String),
    /// The call followed the search, but does not plausibly answer it. It is only recorded, for evaluation.
    Observed(String),
}

impl RecentSearch {
    pub fn new(query: String, found: &SearchResults) -> Self {
        let accepts_any_tool = found.is_jargon && !found.is_sure() && found.no_match_reason.is_none();
        // toolsift never sees the call of an own tool, so a later call must not be taken for the answer.
        let is_for_own_tool = found.hits.first().is_some_and(|best| best.tool.is_own());
        let first_hits = found.hits.iter().take(REMEMBERED_HITS).map(|hit| hit.tool.id());
        let unfollowed_hits = (!is_for_own_tool).then(|| first_hits.collect());
        Self {
            query,
            time: Instant::now(),
            candidates: found.candidates().collect(),
            accepts_any_tool,
            unfollowed_hits,
        }
    }
}

impl Lesson {
    pub fn from_hit(ShownHit { query, strength }: ShownHit) -> Self {
        if is_tied_with_best(strength) { Self::Certain(query) } else { Self::Doubtful(query) }
    }

    /// Stores the lesson for the tool `id`. Blocks on the store.
    pub fn save(&self, store: &Store, id: &ToolId) -> anyhow::Result<()> {
        let (Self::Certain(query) | Self::Doubtful(query) | Self::Observed(query)) = self;
        match self {
            Self::Certain(_) => store.learn(id, query)?,
            Self::Doubtful(_) => store.learn_if_repeated(id, query)?,
            Self::Observed(_) => {}
        }
        store.observe(id, query)
    }
}

impl SearchResults {
    /// Returns true if a single call of the tool `id` would make toolsift learn this search's query.
    pub fn is_learned_from_one_call(&self, id: &ToolId) -> bool {
        self.candidates().any(|(candidate, strength)| candidate == *id && is_tied_with_best(strength))
    }

    /// Returns the tools whose call would count as an answer to this search.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (ToolId, HitStrength)> {
        // Few searches are confident without an embedding model, so one matching word is enough in that case.
        let is_match =
            |best: &&ToolHit| self.confident || (self.degraded.is_some() && !best.matched.is_empty());
        let best = self.hits.first().filter(is_match).filter(|best| !best.tool.is_own());
        // A model often looks things up before it writes, so a look-up tool does not answer a search whose
        // best hit is a writing tool.
        let may_answer =
            move |hit: &&ToolHit| best.is_some_and(|best| is_lookup(&best.tool) || !is_lookup(&hit.tool));
        let hits = self.hits.iter().filter(may_answer).filter(|hit| !hit.tool.is_own());
        let hits = hits.map(|hit| (hit.tool.id(), self.strength(hit)));
        hits.filter(|(_, strength)| strength.shortfall <= MAX_PLAUSIBLE_SHORTFALL)
    }

    fn strength(&self, hit: &ToolHit) -> HitStrength {
        let thousandths = |number: f32| (1_000.0 * number).round() as i64;
        // The learned signal is left out, or else a query that is already learned would win over every new one.
        let learned = hit.evidence.map_or(0.0, |evidence| evidence.learned);
        HitStrength { shortfall: thousandths(self.shortfall(hit)), score: thousandths(hit.score - learned) }
    }
}

/// Returns what a call of `tool` teaches, given the caller's `searches`, newest first. The call is attributed to
/// the search that the tool answers best, or else to the latest search if that search's words were unknown.
pub fn attribute(searches: &mut VecDeque<RecentSearch>, caller: &Caller, tool: &Tool) -> Option<Lesson> {
    searches.retain(|search| search.time.elapsed() < ATTRIBUTION_WINDOW);
    let id = tool.id();
    // The tool is removed from every search, so that a second call is not attributed to the next best search.
    let oldest_first = searches.iter_mut().rev();
    let answered = oldest_first.filter_map(|search| Some((search.candidates.remove(&id)?, search)));
    if let Some((strength, search)) = answered.max_by_key(|(strength, _)| strength.sort_key()) {
        search.accepts_any_tool = false;
        search.unfollowed_hits = None;
        return Some(Lesson::from_hit(ShownHit { query: search.query.clone(), strength }));
    }
    // A pinned tool is called without any search. And without a session, the latest search may be another
    // user's.
    let may_follow = !tool.pinned && caller.client.kind != ClientKind::Request;
    let latest = searches.front_mut()?;
    latest.unfollowed_hits.take_if(|hits| may_follow || hits.contains(&id))?;
    let is_plausible = std::mem::take(&mut latest.accepts_any_tool) && may_follow;
    let query = latest.query.clone();
    Some(if is_plausible { Lesson::Doubtful(query) } else { Lesson::Observed(query) })
}

fn is_tied_with_best(strength: HitStrength) -> bool {
    strength.shortfall <= MAX_TIED_SHORTFALL
}

fn is_lookup(tool: &Tool) -> bool {
    let name = toolsift_index::words(&tool.definition.name);
    tool.is_read_only() || name.iter().any(|word| LOOKUP_VERBS.contains(&word.as_str()))
}
