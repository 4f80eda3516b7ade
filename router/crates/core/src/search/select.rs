//! Choosing the real tools for an agent's next request to its model.

use std::sync::Arc;

use indexmap::IndexSet;
use toolsift_protocol::client::Caller;

use super::{Degraded, Found, Search, SearchError, Searcher, live_index::Wait, steps::steps};
use crate::catalog::{Catalog, Tool};

/// Scales the scores of each earlier turn. They still beat those of a follow-up such as "and Berlin?".
const EARLIER_TURN: f32 = 0.7;
/// At most this many of the best tools bring companions.
const LEADERS: usize = 8;
/// The tool used last brings its companions as if it had this share of the best score.
const LAST_USED: f32 = 0.9;
/// The best tool for a step of the request gets this share of the best score.
const STEP: f32 = 0.9;
const TURNS: usize = 3;
/// How many chosen tools get a place even if pins alone would fill a vendor's list.
const FEWEST_CHOSEN: usize = 16;

#[derive(Default)]
pub struct Conversation {
    /// What the user said, oldest first.
    pub turns: Vec<String>,
    /// What the assistant last said, and how many of the user's turns came after it.
    pub last_words: Option<(String, usize)>,
    /// The tools called so far, oldest first.
    pub used: Vec<String>,
    /// The tools that the model's searches found, the newest search first.
    pub found: Vec<String>,
}

pub struct Wanted {
    /// How many tools to choose. Pins and what searches found come on top.
    pub limit: usize,
    /// How many there may be in all.
    pub room: usize,
    pub companions: bool,
}

pub struct Selection {
    /// The pins, then the chosen tools in the catalog's order: the same set is always the same list.
    pub tools: Vec<Arc<Tool>>,
    /// How many had no room.
    pub omitted: usize,
    pub confident: bool,
    pub degraded: Option<Degraded>,
}

type Scored = (f32, Arc<Tool>);

/// A user's turn or the assistant's last words, with the tools that fit it.
struct Utterance {
    found: Found,
    /// How many of the user's turns came after it.
    age: usize,
}

impl Utterance {
    fn scored(&self) -> impl Iterator<Item = Scored> {
        self.found.hits.iter().map(|hit| (hit.score * EARLIER_TURN.powi(self.age as i32), hit.tool.clone()))
    }
}

impl Searcher {
    pub async fn select(
        &self,
        catalog: &Arc<Catalog>,
        caller: &Caller,
        conversation: &Conversation,
        wanted: Wanted,
    ) -> Result<Selection, SearchError> {
        let (limit, request) = (wanted.limit, conversation.turns.last().map_or("", String::as_str));
        let said = self.search_conversation(catalog, conversation, limit).await?;
        let (turns, last_words) = said.split_at(conversation.turns.len().min(TURNS));
        let mut ranked: Vec<Scored> = turns.iter().flat_map(Utterance::scored).collect();
        sort(&mut ranked);
        let used: Vec<_> = conversation.used.iter().rev().filter_map(|name| catalog.visible(name)).collect();
        if wanted.companions && limit > 1 {
            // A model that has just timed out would do so again for each step.
            if said.iter().all(|one| !matches!(one.found.degraded, Some(Degraded::TimedOut))) {
                let for_steps = self.best_for_steps(catalog, request, &ranked).await?;
                lift(&mut ranked, for_steps, limit / 2);
            }
            let leaders = &ranked[..ranked.len().min(limit / 2).min(LEADERS)];
            let needed = self.needed(catalog, request, leaders, used.first().copied()).await;
            lift(&mut ranked, needed, limit / 2);
        }
        // These bring no companions, which would crowd out the task's own tools.
        ranked.extend(last_words.iter().flat_map(Utterance::scored));
        sort(&mut ranked);

        // What was said last gets its best tool, however many are in use already.
        let newest = said.iter().filter(|one| one.age == 0 && one.found.confident);
        let best: Vec<_> = newest.filter_map(|one| Some(&one.found.hits.first()?.tool)).collect();
        let (first, later) = best.split_at(best.len().min(limit - usize::from(!used.is_empty())));
        let used = used.iter().filter(|tool| tool.pinned || !conversation.found.contains(&tool.name));
        let in_order =
            first.iter().chain(used).chain(later).copied().chain(ranked.iter().map(|(_, tool)| tool));
        let (pins, chosen): (Vec<_>, Vec<_>) = in_order.partition(|tool| tool.pinned);
        let chosen: IndexSet<_> = chosen.into_iter().map(|tool| &tool.name).collect();
        let names = conversation.found.iter().chain(chosen.into_iter().take(limit));
        let (tools, omitted) =
            fit(catalog, &names.chain(pins.iter().map(|pin| &pin.name)).collect(), wanted.room);

        // A follow-up such as "and for Berlin" describes no tool, and should teach nothing.
        if let Some(latest) =
            said.first().filter(|latest| latest.found.confident || conversation.turns.len() == 1)
        {
            self.remember_search(caller, request, &latest.found);
        }
        let confident = said.iter().any(|one| one.found.confident);
        Ok(Selection {
            tools,
            omitted,
            confident,
            degraded: said.into_iter().find_map(|one| one.found.degraded),
        })
    }

    /// The user's turns, newest first, and then the assistant's last words.
    async fn search_conversation(
        &self,
        catalog: &Arc<Catalog>,
        conversation: &Conversation,
        limit: usize,
    ) -> Result<Vec<Utterance>, SearchError> {
        let depth = limit + catalog.pins().len();
        let search = |text| self.search(catalog, Search::new(text, depth, Wait::Briefly));
        let mut said = Vec::new();
        for (age, text) in conversation.turns.iter().rev().take(TURNS).enumerate() {
            said.push(Utterance { found: search(text).await?, age });
        }
        if let Some((text, age @ (0 | 1))) = &conversation.last_words {
            let mut found = search(text).await?;
            // They speak of one step, and must not crowd out the rest of the task.
            let kept = found.unpinned(limit.div_ceil(3));
            found.hits.retain(|hit| hit.tool.pinned || kept.contains(&hit.tool.name));
            said.push(Utterance { found, age: *age });
        }
        Ok(said)
    }

    /// The best tool for each step that `request` spells out.
    async fn best_for_steps(
        &self,
        catalog: &Arc<Catalog>,
        request: &str,
        ranked: &[Scored],
    ) -> Result<Vec<Scored>, SearchError> {
        let (score, mut best) = (ranked.first().map_or(0.0, |(best, _)| STEP * best), Vec::new());
        for step in steps(request) {
            let found = self.search(catalog, Search::new(step, 1, Wait::Briefly)).await?;
            best.extend(found.hits.into_iter().filter(|_| found.confident).map(|hit| (score, hit.tool)));
        }
        Ok(best)
    }

    /// What the request, its best tools and the one used last need, each scored just below what needs it.
    async fn needed(
        &self,
        catalog: &Arc<Catalog>,
        request: &str,
        leaders: &[Scored],
        last_used: Option<&Arc<Tool>>,
    ) -> Vec<Scored> {
        let Some((best, _)) = leaders.first() else { return Vec::new() };
        let (last_used, mut groups) = (last_used.map(|tool| (best * LAST_USED, tool.clone())), Vec::new());
        for (score, tool) in leaders.iter().chain(&last_used) {
            groups.push((*score, self.companions(catalog, tool).await));
        }
        groups.push((*best, self.request_companions(catalog, request).await));
        let scaled = |(score, group): (f32, Vec<Scored>)| {
            group.into_iter().map(move |(share, tool)| (share * score, tool))
        };
        groups.into_iter().flat_map(scaled).collect()
    }
}

fn sort(scored: &mut [Scored]) {
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
}

/// Puts the best `most` of `needed` into `ranked`, leaving out those that stand as high already.
fn lift(ranked: &mut Vec<Scored>, mut needed: Vec<Scored>, most: usize) {
    needed.retain(|(score, tool)| {
        !tool.pinned && ranked.iter().all(|(own, other)| own < score || other.name != tool.name)
    });
    sort(&mut needed);
    let mut seen = IndexSet::new();
    ranked.extend(needed.into_iter().filter(|(_, tool)| seen.insert(tool.name.clone())).take(most));
    sort(ranked);
}

/// The pins and `names`, which come most needed first, and how many of them `room` leaves out.
fn fit(catalog: &Catalog, names: &IndexSet<&String>, room: usize) -> (Vec<Arc<Tool>>, usize) {
    let mut tools = catalog.with_pins(&names.iter().map(|name| (*name).clone()).collect::<Vec<_>>());
    tools.retain(|tool| !tool.definition.app_only);
    let omitted = tools.len().saturating_sub(room);
    if omitted > 0 {
        let mut by_need: Vec<_> = tools.iter().collect();
        by_need.sort_by_key(|tool| names.get_index_of(&tool.name).unwrap_or(usize::MAX));
        let (pins, chosen): (Vec<_>, Vec<_>) = by_need.into_iter().partition(|tool| tool.pinned);
        let (sure, rest) = chosen.split_at(chosen.len().min(FEWEST_CHOSEN));
        let kept: IndexSet<_> =
            sure.iter().chain(&pins).chain(rest).take(room).map(|tool| tool.name.clone()).collect();
        tools.retain(|tool| kept.contains(&tool.name));
    }
    (tools, omitted)
}
