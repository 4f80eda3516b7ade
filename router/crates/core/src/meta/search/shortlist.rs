//! The sidecar's `search_tools`. The sidecar's agents receive the definitions of found tools separately, as
//! real tools, so the reply only names them.

use std::{ops::RangeInclusive, sync::Arc};

use toolsift_protocol::{
    client::Caller,
    tool::meta_names::DESCRIBE,
    wire::{Object, Payload},
};
use toolsift_util::limits;

use super::{
    super::{
        instructions::instructions,
        verdict::{UNSURE, nothing_fits},
    },
    CompletedSearch, IN_FULL, INSTRUCTION_BYTES, SHAPE_BYTES, footer, list_servers, request, returns,
};
use crate::{
    catalog::Tool,
    router::Router,
    search::{SearchRequest, Wait},
};

/// The fewest and the most hits that a search without a `limit` offers as tools.
const OFFERED: RangeInclusive<usize> = 3..=8;
/// How far a hit may be behind the best hit and still be offered beyond the minimum.
const MAX_SHORTFALL: f32 = 0.3;
/// How many tools a search without a `limit` ranks. Hits that are not offered as tools are only named.
const DEPTH: usize = 12;
/// The most companions that are offered with the best hit. A companion is a tool that the hit needs, for
/// example to look up an id.
const MAX_COMPANIONS: usize = 2;

pub struct Shortlist {
    /// The tools to give the agent, best first.
    pub tools: Vec<Arc<Tool>>,
    /// True if no tool fits the query well although the search was complete, or if the arguments were
    /// invalid.
    pub is_doubtful: bool,
    pub reply: Payload,
}

/// Runs a search for the sidecar. `spell` maps a tool's name to the name under which the agent receives the
/// tool.
pub async fn run(
    router: &Router,
    caller: &Caller,
    arguments: &Object,
    spell: impl Fn(&str) -> String,
) -> Shortlist {
    let searched = match request::search(router, caller, arguments, DEPTH).await {
        Ok(searched) => searched,
        Err(error) => return Shortlist { tools: Vec::new(), is_doubtful: true, reply: error.into_result() },
    };
    let tools = choose(router, &searched).await;
    let CompletedSearch { catalog, query, server, found, notes, .. } = searched;
    let mut text = match &found {
        Some(found) => {
            router.searcher.remember_search(caller, &query, found);
            if found.is_unsure {
                format!("{UNSURE}\n")
            } else if found.confident || tools.iter().any(|tool| tool.skill.is_some()) {
                String::new()
            } else {
                nothing_fits(&catalog, found)
            }
        }
        None if server.is_none() => list_servers(&catalog),
        None => String::new(),
    };
    if let Some(best) = tools.first() {
        let first: Vec<_> = tools.iter().take(IN_FULL).map(|tool| &**tool).collect();
        let shapes = if catalog.settings.scripts {
            router.shapes.for_tools(caller, &first).await
        } else {
            <_>::default()
        };
        text += "You can now call:\n";
        for tool in &tools {
            text += &format!("- {}\n{}", spell(&tool.name), returns(shapes.get(&tool.name), SHAPE_BYTES));
        }
        let further = found.iter().flat_map(|found| &found.hits).map(|hit| hit.tool.name.as_str());
        let further: Vec<_> = further.filter(|name| tools.iter().all(|tool| tool.name != *name)).collect();
        if !further.is_empty() {
            text += &format!("For one of these, search for its name: {}\n", further.join(", "));
        }
        let listed_server = server.as_ref().filter(|_| found.is_none());
        let unlisted = listed_server.map_or(0, |server| catalog.tools_of(server).skip(tools.len()).count());
        if unlisted > 0 {
            text += &format!("… and {unlisted} more. Give a query to find them.\n");
        }
        text += &instructions(&best.server, 2 * INSTRUCTION_BYTES)
            .replace(&format!(" ({DESCRIBE} gives all)"), "");
    } else if text.is_empty() {
        text += "That server has no tools.";
    }
    let is_doubtful = found.is_some_and(|found| !found.confident && found.degraded.is_none());
    Shortlist { tools, is_doubtful, reply: Payload::text((text + &footer(&notes)).trim_end()) }
}

/// Runs an earlier search again to recover its tools, when its reply is not available. Nothing is learned
/// from the repeat.
pub async fn repeat(router: &Router, caller: &Caller, arguments: &Object) -> Vec<Arc<Tool>> {
    let Ok(searched) = request::search(router, caller, arguments, DEPTH).await else { return Vec::new() };
    choose(router, &searched).await
}

/// Chooses the tools to offer: the top hits and the best hit's companions or, for an empty query, the tools
/// of the requested server.
async fn choose(router: &Router, searched: &CompletedSearch) -> Vec<Arc<Tool>> {
    let CompletedSearch { catalog, query, server, found, limit, .. } = searched;
    let Some(found) = found else {
        let own = server.iter().flat_map(|server| catalog.tools_of(server));
        return own.take(limit.unwrap_or(usize::MAX).min(limits::SEARCH_HITS)).cloned().collect();
    };
    let near_best = found.hits.iter().take_while(|hit| found.shortfall(hit) <= MAX_SHORTFALL).count();
    let offered = found.hits.iter().take(limit.unwrap_or(near_best.clamp(*OFFERED.start(), *OFFERED.end())));
    let mut tools: Vec<_> = offered.map(|hit| hit.tool.clone()).collect();
    // Companions are left out if the model gave a limit, so that it gets no more tools than it asked for.
    if let Some(best) = tools.first().filter(|_| found.confident && limit.is_none()) {
        let mut companions = router.searcher.companions(catalog, best, &found.hits).await;
        companions.retain(|(_, companion)| tools.iter().all(|tool| tool.name != companion.name));
        tools.extend(companions.into_iter().take(MAX_COMPANIONS).map(|(_, tool)| tool));
    }
    let server = server.as_ref().map(|server| server.name.as_str());
    let request = SearchRequest { server, ..SearchRequest::new(query, DEPTH, Wait::Briefly) };
    let skills = router.searcher.fitting_skills(catalog, request, found).await;
    // If no tool fits, a skill is the answer, so it goes first.
    let place = if found.confident { tools.len() } else { 0 };
    tools.splice(place..place, skills.into_iter().map(|hit| hit.tool));
    tools
}

/// Returns the names of the tools that have their own line in a reply of `search_tools`, from MCP or the
/// sidecar. A server cannot forge such a line, because its text never starts a line.
pub fn names_in(reply: &str) -> impl Iterator<Item = &str> {
    reply.lines().filter_map(|line| match line.strip_prefix("- ") {
        Some(rest) => rest.split('(').next(),
        None if line.starts_with("* skill__") => line.split(' ').nth(1),
        None => Some(line.split_once(" [call_")?.0),
    })
}
