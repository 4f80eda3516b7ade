//! Choosing the real tools for an agent's next request to its model.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{Degraded, Search, SearchError, Searcher, live_index::Wait};
use crate::{
    catalog::{Catalog, Tool},
    client::Caller,
};

/// Scales the scores of each earlier turn. They still beat those of a follow-up such as "and Berlin?".
const EARLIER_TURN: f32 = 0.7;
/// The share of the best score that the tool used last has, for lifting its companions.
const LAST_USED: f32 = 0.9;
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

type Scored<'a> = (f32, &'a Arc<Tool>);

impl Searcher {
    pub async fn select(
        &self,
        catalog: &Arc<Catalog>,
        caller: &Caller,
        conversation: &Conversation,
        wanted: Wanted,
    ) -> Result<Selection, SearchError> {
        let (limit, pins) = (wanted.limit, catalog.pins().len());
        let search = |text, limit| self.search(catalog, Search::new(text, limit + pins, Wait::Briefly));
        let mut turns = Vec::new();
        for text in conversation.turns.iter().rev().take(TURNS) {
            turns.push(search(text, limit).await?);
        }
        // The assistant speaks of one step, and must not crowd out the rest of the task.
        let words = match conversation.last_words.as_ref().filter(|(_, age)| *age < 2) {
            Some((text, age)) => {
                let mut found = search(text, limit).await?;
                let kept = found.unpinned(limit.div_ceil(3));
                found.hits.retain(|hit| hit.tool.pinned || kept.contains(&hit.tool.name));
                Some((found, *age))
            }
            None => None,
        };
        let said = || turns.iter().zip(0..).chain(words.iter().map(|(found, age)| (found, *age)));
        let weighted = said().flat_map(|(found, age)| {
            found.hits.iter().map(move |hit| (hit.score * EARLIER_TURN.powi(age as i32), &hit.tool))
        });
        let mut ranked: Vec<Scored> = weighted.collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        let used: Vec<_> = conversation.used.iter().rev().filter_map(|name| catalog.visible(name)).collect();
        if let Some(request) = conversation.turns.last().filter(|_| wanted.companions) {
            let needed = self.needed(catalog, request, &ranked, used.first().copied(), limit / 2);
            lift(&mut ranked, needed, limit / 2);
        }
        // What was said last gets its best tool, however many are in use already.
        let newest = said().filter(|(found, age)| *age == 0 && found.confident);
        let mut best: Vec<_> = newest.filter_map(|(found, _)| Some(&found.hits.first()?.tool)).collect();
        best.reverse();
        let (first, later) = best.split_at(best.len().min(limit - usize::from(!used.is_empty())));
        let used = used.iter().filter(|tool| tool.pinned || !conversation.found.contains(&tool.name));
        let in_order = first.iter().chain(used).chain(later).chain(ranked.iter().map(|(_, tool)| tool));
        let mut places = limit;
        let in_order: IndexSet<_> = in_order.map(|tool| (&tool.name, tool.pinned)).collect();
        let chosen = in_order
            .into_iter()
            .filter(|(_, pinned)| *pinned || places.checked_sub(1).map(|rest| places = rest).is_some());
        let names = conversation.found.iter().chain(chosen.map(|(name, _)| name)).collect();
        let (tools, omitted) = fit(catalog, &names, wanted.room);

        // A follow-up such as "and for Berlin" describes no tool, and should teach nothing.
        if let Some((text, found)) = conversation.turns.last().zip(turns.first())
            && (found.confident || turns.len() == 1)
        {
            self.remember_search(caller, text, found);
        }
        let confident = said().any(|(found, _)| found.confident);
        Ok(Selection {
            tools,
            omitted,
            confident,
            degraded: turns.into_iter().find_map(|found| found.degraded),
        })
    }

    /// What the request, its `most` best tools and the one used last need, each scored just below what needs it.
    fn needed<'a>(
        &self,
        catalog: &'a Catalog,
        request: &str,
        ranked: &[Scored<'a>],
        last_used: Option<&Arc<Tool>>,
        most: usize,
    ) -> Vec<Scored<'a>> {
        let Some((best, _)) = ranked.first() else { return Vec::new() };
        let leaders = ranked.iter().copied().take(most).chain(last_used.map(|tool| (best * LAST_USED, tool)));
        let groups = leaders.map(|(score, tool)| (score, self.companions(catalog, tool)));
        let groups = groups.chain([(*best, self.request_companions(catalog, request))]);
        groups
            .flat_map(|(score, group)| group.into_iter().map(move |(share, tool)| (share * score, tool)))
            .collect()
    }
}

/// Puts the best `most` of `needed` into `ranked`, leaving out those that stand as high already.
fn lift<'a>(ranked: &mut Vec<Scored<'a>>, mut needed: Vec<Scored<'a>>, most: usize) {
    needed.retain(|(score, tool)| {
        !tool.pinned && ranked.iter().all(|(own, other)| own < score || other.name != tool.name)
    });
    needed.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut seen = IndexSet::new();
    ranked.extend(needed.into_iter().filter(|(_, tool)| seen.insert(&tool.name)).take(most));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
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
