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
    super::{Mistake, verdict::nothing_fits},
    IN_FULL, INSTRUCTION_BYTES, SHAPE_BYTES, Searched, footer, instructions, list_servers, request, returns,
};
use crate::{catalog::Tool, router::Router};

/// Without a `limit`, a search offers this many hits: those with [`NEAR_BEST`] of the best score.
const OFFERED: RangeInclusive<usize> = 3..=8;
const NEAR_BEST: f32 = 0.8;
/// The hits after those are only named, down to this rank.
const DEPTH: usize = 12;
const COMPANIONS: usize = 2;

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
        Err(Mistake(message)) => {
            return Shortlist { tools: Vec::new(), is_doubtful: true, reply: Payload::error(message) };
        }
    };
    let (tools, Searched { catalog, query, server, found, notes, .. }) =
        (choose(router, &searched).await, searched);
    let mut text = match &found {
        Some(found) => {
            router.searcher.remember_search(caller, &query, found);
            if found.confident { String::new() } else { nothing_fits(&catalog, found) }
        }
        None if server.is_none() => list_servers(&catalog),
        None => String::new(),
    };
    if let Some(best) = tools.first() {
        let first: Vec<_> = tools.iter().take(IN_FULL).map(|tool| &**tool).collect();
        let shapes =
            if catalog.settings.scripts { router.shapes.of(caller, &first).await } else { <_>::default() };
        text += "You can now call:\n";
        text.extend(tools.iter().map(|tool| {
            format!("- {}\n{}", spell(&tool.name), returns(shapes.get(&tool.name), SHAPE_BYTES))
        }));
        let further = found.iter().flat_map(|found| &found.hits).map(|hit| hit.tool.name.as_str());
        let further: Vec<_> = further.filter(|name| tools.iter().all(|tool| tool.name != *name)).collect();
        if !further.is_empty() {
            text += &format!("For one of these, search for its name: {}\n", further.join(", "));
        }
        let unlisted = server
            .iter()
            .filter(|_| found.is_none())
            .flat_map(|server| catalog.tools_of(server))
            .skip(tools.len())
            .count();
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
    match request::search(router, caller, arguments, DEPTH).await {
        Ok(searched) => choose(router, &searched).await,
        Err(_) => Vec::new(),
    }
}

/// The hits and the best one's companions or, for an empty query, the server's tools.
async fn choose(
    router: &Router,
    Searched { catalog, server, found, limit, .. }: &Searched,
) -> Vec<Arc<Tool>> {
    let Some(found) = found else {
        let own = server.iter().flat_map(|server| catalog.tools_of(server));
        return own.take(limit.unwrap_or(usize::MAX).min(limits::SEARCH_HITS)).cloned().collect();
    };
    let near_best = found.hits.iter().take_while(|hit| hit.score >= NEAR_BEST * found.hits[0].score).count();
    let offered = found.hits.iter().take(limit.unwrap_or(near_best.clamp(*OFFERED.start(), *OFFERED.end())));
    let mut tools: Vec<_> = offered.map(|hit| hit.tool.clone()).collect();
    // Companions are left out if the model gave a limit, so that it gets no more tools than it asked for.
    if let Some(best) = tools.first().filter(|_| found.confident && limit.is_none()) {
        let mut companions = router.searcher.companions(catalog, best).await;
        companions.retain(|(_, companion)| tools.iter().all(|tool| tool.name != companion.name));
        tools.extend(companions.into_iter().take(COMPANIONS).map(|(_, tool)| tool));
    }
    tools
}

/// Returns the names of the tools that have their own line in a reply of `search_tools`, from MCP or the
/// sidecar. A server cannot forge such a line, because its text never starts a line.
pub fn names_in(reply: &str) -> impl Iterator<Item = &str> {
    reply.lines().filter_map(|line| match line.strip_prefix("- ") {
        Some(rest) => rest.split('(').next(),
        None => Some(line.split_once(" [call_")?.0),
    })
}
