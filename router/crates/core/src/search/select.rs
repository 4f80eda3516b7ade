//! Selects the upstream tools that an agent should put in its next request to its model, from the
//! conversation so far.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use indexmap::IndexSet;
use toolsift_protocol::client::Caller;

use super::{
    Degraded, SearchError, SearchRequest, SearchResults, Searcher, ToolHit, live_index::Wait, steps::steps,
};
use crate::catalog::{Catalog, Tool};

/// The factor by which a hit's score shrinks for each user turn since its message. The factor is high enough
/// that an earlier turn's tools still beat the hits of a follow-up such as "and Berlin?".
const TURN_DECAY: f32 = 0.7;
/// The maximum number of top-ranked tools whose companions are added to a selection.
const MAX_LEADERS: usize = 8;
/// The fraction of the best score that the most recently called tool is assumed to have when its companions
/// are scored.
const LAST_USED_WEIGHT: f32 = 0.9;
/// The fraction of the best score that the best tool for one step of a multi-step request gets.
const STEP_WEIGHT: f32 = 0.9;
/// How many times its shortfall a step's second hit loses, so that only a close second is selected.
const RUNNER_UP_PENALTY: f32 = 2.0;
/// The most that a tool's score loses because the request is unlikely to be for the tool's server.
const SERVER_PENALTY: f32 = 0.1;
/// The difference in score at which a tool counts `e` times less as evidence for its server.
const SERVER_TEMPERATURE: f32 = 0.08;
/// The fewest hits that are ranked for a message. Those beyond the limit help to choose among companions.
const MIN_DEPTH: usize = 40;
/// The number of the user's latest turns that are searched.
const MAX_TURNS: usize = 3;
/// The number of selected tools that are kept even if pinned tools alone would fill a model API's tool limit.
const MIN_SELECTED: usize = 16;

/// The parts of an agent's conversation from which tools are selected.
#[derive(Default)]
pub struct Conversation {
    /// The user's messages, oldest first.
    pub turns: Vec<String>,
    /// The assistant's latest text, and the number of user messages that came after that text.
    pub last_reply: Option<(String, usize)>,
    /// The names of the tools that the model has called so far, oldest first.
    pub used: Vec<String>,
    /// The names of the tools that the model's own searches found, with the newest search first.
    pub found: Vec<String>,
}

/// The limits and options of one tool selection.
pub struct SelectionOptions {
    /// The number of tools to select. Pinned tools and tools that the model's searches found are extra.
    pub limit: usize,
    /// The maximum number of tools in the whole selection, including pinned and found tools.
    pub max_tools: usize,
    /// True if the selection also gets tools that the best tools depend on, and a tool for each step of the
    /// request.
    pub companions: bool,
}

/// The tools selected for an agent's next request to its model.
pub struct ToolSelection {
    /// The pinned tools, and then the selected tools in the catalog's order, and then any skills. So the same set of tools always
    /// gives the same list.
    pub tools: Vec<Arc<Tool>>,
    /// The number of tools that were left out to stay within the maximum number of tools.
    pub omitted: usize,
    /// True if at least one searched message had a good match.
    pub confident: bool,
    pub degraded: Option<Degraded>,
}

type Scored = (f32, Arc<Tool>);

/// The search results for one message of the conversation, from the user or from the assistant.
struct MessageResults {
    found: SearchResults,
    /// The number of user messages that came after this message.
    age: usize,
}

impl MessageResults {
    fn scored(&self) -> impl Iterator<Item = Scored> {
        self.found
            .hits
            .iter()
            .map(|hit| (hit.score.max(0.0) * TURN_DECAY.powi(self.age as i32), hit.tool.clone()))
    }
}

impl Searcher {
    /// Selects tools by searching for the conversation's latest messages, and adds the tools that the model
    /// has already called or found.
    pub async fn select(
        &self,
        catalog: &Arc<Catalog>,
        caller: &Caller,
        conversation: &Conversation,
        SelectionOptions { limit, max_tools, companions }: SelectionOptions,
    ) -> Result<ToolSelection, SearchError> {
        let request = conversation.turns.last().map_or("", String::as_str);
        let messages = self.search_conversation(catalog, conversation, limit).await?;
        let (turns, last_reply) = messages.split_at(conversation.turns.len().min(MAX_TURNS));
        let mut ranked: Vec<Scored> = turns.iter().flat_map(MessageResults::scored).collect();
        sort(&mut ranked);
        let used: Vec<_> = conversation.used.iter().rev().filter_map(|name| catalog.visible(name)).collect();
        if companions && limit > 1 {
            // An embedding model that has just timed out would time out again for each step of the request.
            if messages.iter().all(|message| !matches!(message.found.degraded, Some(Degraded::TimedOut))) {
                let for_steps = self.best_for_steps(catalog, request, &ranked).await?;
                promote(&mut ranked, for_steps, limit / 2);
            }
            favour_likely_servers(&mut ranked);
            let leaders = &ranked[..ranked.len().min(limit / 2).min(MAX_LEADERS)];
            let hits = messages.first().map_or(&[][..], |latest| &latest.found.hits);
            let companions =
                self.scored_companions(catalog, request, hits, leaders, used.first().copied()).await;
            promote(&mut ranked, companions, limit / 2);
        }
        // The hits for the assistant's reply get no companions, which would crowd out the tools for the
        // user's task.
        ranked.extend(last_reply.iter().flat_map(MessageResults::scored));
        sort(&mut ranked);

        // The best hits for the newest messages go before the tools that were already called, so that those
        // tools cannot fill the selection. One slot stays free for the most recently called tool.
        let newest = messages.iter().filter(|message| message.age == 0 && message.found.confident);
        // An unsure match may be a follow-up that describes no tool, so the best tool of all turns goes before it.
        let is_unsure = newest.clone().any(|message| message.found.is_unsure);
        let overall = ranked.first().filter(|_| is_unsure).map(|(_, tool)| tool);
        let newest_best = newest.filter_map(|message| Some(&message.found.hits.first()?.tool));
        let mut best: Vec<_> = overall.into_iter().chain(newest_best).collect();
        best.dedup_by_key(|tool| tool.id());
        let (first, later) = best.split_at(best.len().min(limit - usize::from(!used.is_empty())));
        let used = used.iter().filter(|tool| tool.pinned || !conversation.found.contains(&tool.name));
        let by_priority =
            first.iter().chain(used).chain(later).copied().chain(ranked.iter().map(|(_, tool)| tool));
        let (pins, chosen): (Vec<_>, Vec<_>) = by_priority.partition(|tool| tool.pinned);
        let chosen: IndexSet<_> = chosen.into_iter().map(|tool| &tool.name).collect();
        let names = conversation.found.iter().chain(chosen.into_iter().take(limit));
        let names = names.chain(pins.iter().map(|pin| &pin.name)).collect();
        let (mut tools, mut omitted) = within_limit(catalog, &names, max_tools);
        let skills = match messages.first() {
            Some(latest) => self.select_skills(catalog, conversation, &latest.found).await,
            None => Vec::new(),
        };
        omitted += (tools.len() + skills.len()).saturating_sub(max_tools);
        tools.extend(skills.into_iter().take(max_tools.saturating_sub(tools.len())));

        // A follow-up such as "and for Berlin" describes no tool, so it must not become a learned query.
        if let Some(latest) = messages.first()
            && (latest.found.is_sure() || conversation.turns.len() == 1)
        {
            self.remember_search(caller, request, &latest.found);
        }
        let confident = messages.iter().any(|message| message.found.confident);
        let degraded = messages.into_iter().find_map(|message| message.found.degraded);
        Ok(ToolSelection { tools, omitted, confident, degraded })
    }

    /// Returns the skills that fit the user's latest message, and those that the model has read or found, by name.
    async fn select_skills(
        &self,
        catalog: &Catalog,
        conversation: &Conversation,
        tools: &SearchResults,
    ) -> Vec<Arc<Tool>> {
        let request = conversation.turns.last().map_or("", String::as_str);
        let fitting =
            self.fitting_skills(catalog, SearchRequest::new(request, MIN_DEPTH, Wait::Briefly), tools).await;
        let known =
            conversation.used.iter().chain(&conversation.found).filter_map(|name| catalog.skill(name));
        let skills: BTreeMap<_, _> =
            fitting.iter().map(|hit| &hit.tool).chain(known).map(|skill| (&skill.name, skill)).collect();
        skills.into_values().filter(|skill| catalog.visible(&skill.name).is_none()).cloned().collect()
    }

    /// Searches for each of the user's latest messages, newest first, and then for the assistant's latest
    /// reply if that reply is recent.
    async fn search_conversation(
        &self,
        catalog: &Arc<Catalog>,
        conversation: &Conversation,
        limit: usize,
    ) -> Result<Vec<MessageResults>, SearchError> {
        let depth = MIN_DEPTH.max(limit + catalog.pins().len());
        let search = |text| self.search(catalog, SearchRequest::new(text, depth, Wait::Briefly));
        let mut messages = Vec::new();
        for (age, text) in conversation.turns.iter().rev().take(MAX_TURNS).enumerate() {
            messages.push(MessageResults { found: search(text).await?, age });
        }
        if let Some((text, age @ (0 | 1))) = &conversation.last_reply {
            let mut found = search(text).await?;
            // The assistant's reply is about a single step, so its hits get at most a third of the selection.
            let best = found.unpinned(limit.div_ceil(3));
            found.hits.retain(|hit| hit.tool.pinned || best.contains(&hit.tool.name));
            messages.push(MessageResults { found, age: *age });
        }
        Ok(messages)
    }

    /// Searches for each step of a multi-step `request`, and returns the best two tools of each step that has a
    /// good match.
    async fn best_for_steps(
        &self,
        catalog: &Arc<Catalog>,
        request: &str,
        ranked: &[Scored],
    ) -> Result<Vec<Scored>, SearchError> {
        let score = ranked.first().map_or(0.0, |(best, _)| STEP_WEIGHT * best);
        let mut best = Vec::new();
        for step in steps(request) {
            let found = self.search(catalog, SearchRequest::new(step, 2, Wait::Briefly)).await?;
            let scored =
                |hit: &ToolHit| (score * (1.0 - RUNNER_UP_PENALTY * found.shortfall(hit)), hit.tool.clone());
            best.extend(found.hits.iter().filter(|_| found.confident).map(scored));
        }
        Ok(best)
    }

    /// Returns the companions of the top-ranked tools, of the most recently called tool, and of any folder
    /// path in `request`. Each companion scores slightly below the tool that needs it.
    async fn scored_companions(
        &self,
        catalog: &Arc<Catalog>,
        request: &str,
        hits: &[ToolHit],
        leaders: &[Scored],
        last_used: Option<&Arc<Tool>>,
    ) -> Vec<Scored> {
        let Some((best, _)) = leaders.first() else { return Vec::new() };
        let last_used = last_used.map(|tool| (best * LAST_USED_WEIGHT, tool.clone()));
        let scale_by = |score: f32| move |(weight, tool): Scored| (weight * score, tool);
        let mut scored = Vec::new();
        for (score, tool) in leaders.iter().chain(&last_used) {
            scored.extend(self.companions(catalog, tool, hits).await.into_iter().map(scale_by(*score)));
        }
        scored.extend(self.folder_companions(catalog, request).await.into_iter().map(scale_by(*best)));
        scored
    }
}

/// Sorts tools by descending score, and keeps the order of tools with equal scores.
fn sort(scored: &mut [Scored]) {
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
}

/// Lowers the scores of the tools whose servers have few good hits, because a task's tools come from few servers.
/// `ranked` is sorted before and after.
fn favour_likely_servers(ranked: &mut [Scored]) {
    let Some(&(best, _)) = ranked.first() else { return };
    let mut evidence = HashMap::<_, f32>::new();
    let mut seen = IndexSet::new();
    for (score, tool) in ranked.iter().filter(|(_, tool)| seen.insert(&tool.name)) {
        *evidence.entry(tool.server.name.clone()).or_default() += ((score - best) / SERVER_TEMPERATURE).exp();
    }
    let strongest = evidence.values().copied().fold(0.0, f32::max);
    for (score, tool) in ranked.iter_mut() {
        *score -= SERVER_PENALTY * (1.0 - (evidence[&tool.server.name] / strongest).sqrt());
    }
    sort(ranked);
}

/// Inserts the best `limit` of `candidates` into `ranked`. A candidate is skipped if it is pinned, or is
/// already in `ranked` with at least the same score.
fn promote(ranked: &mut Vec<Scored>, mut candidates: Vec<Scored>, limit: usize) {
    candidates.retain(|(score, tool)| {
        !tool.pinned && ranked.iter().all(|(current, other)| current < score || other.name != tool.name)
    });
    sort(&mut candidates);
    let mut seen = IndexSet::new();
    ranked.extend(candidates.into_iter().filter(|(_, tool)| seen.insert(tool.name.clone())).take(limit));
    sort(ranked);
}

/// Returns at most `max_tools` of the pinned tools and the tools in `names`, and the number of tools left
/// out. `names` is in order of priority, so its last tools are left out first.
fn within_limit(catalog: &Catalog, names: &IndexSet<&String>, max_tools: usize) -> (Vec<Arc<Tool>>, usize) {
    let mut tools = catalog.with_pins(&names.iter().map(|name| (*name).clone()).collect::<Vec<_>>());
    tools.retain(|tool| !tool.definition.app_only);
    let omitted = tools.len().saturating_sub(max_tools);
    if omitted > 0 {
        let mut by_priority: Vec<_> = tools.iter().collect();
        by_priority.sort_by_key(|tool| names.get_index_of(&tool.name).unwrap_or(usize::MAX));
        let (pins, chosen): (Vec<_>, Vec<_>) = by_priority.into_iter().partition(|tool| tool.pinned);
        let (guaranteed, rest) = chosen.split_at(chosen.len().min(MIN_SELECTED));
        let retained = guaranteed.iter().chain(&pins).chain(rest).take(max_tools);
        let retained: IndexSet<_> = retained.map(|tool| tool.name.clone()).collect();
        tools.retain(|tool| retained.contains(&tool.name));
    }
    (tools, omitted)
}
