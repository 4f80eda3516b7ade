//! `search_tools` for an agent that is given what it finds as real tools. Their definitions come
//! separately, so the reply only names them.

use std::{ops::RangeInclusive, sync::Arc};

use indexmap::IndexMap;

use super::{
    super::{Mistake, verdict::nothing_fits},
    IN_FULL, INSTRUCTION_BYTES, SHAPE_BYTES, Searched, footer, instructions, list_servers, request, returns,
};
use crate::{
    base::limits,
    catalog::Tool,
    client::Caller,
    router::Router,
    tool::meta_names::DESCRIBE,
    wire::{Object, Payload},
};

/// Without a `limit`, a search offers this many hits: those with [`NEAR_BEST`] of the best score.
const OFFERED: RangeInclusive<usize> = 3..=8;
const NEAR_BEST: f32 = 0.8;
/// The hits after those are only named, down to this rank.
const DEPTH: usize = 12;
const COMPANIONS: usize = 2;

pub struct Shortlist {
    /// Best first.
    pub tools: Vec<Arc<Tool>>,
    pub reply: Payload,
}

pub async fn run(router: &Router, caller: &Caller, arguments: &Object) -> Shortlist {
    let searched = match request::search(router, caller, arguments, DEPTH).await {
        Ok(searched) => searched,
        Err(Mistake(message)) => return Shortlist { tools: Vec::new(), reply: Payload::error(message) },
    };
    let (tools, Searched { catalog, query, server, found, notes, .. }) =
        (choose(router, &searched), searched);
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
        text.extend(
            tools
                .iter()
                .map(|tool| format!("- {}\n{}", tool.name, returns(shapes.get(&tool.name), SHAPE_BYTES))),
        );
        let further = found.iter().flat_map(|found| &found.hits).map(|hit| hit.tool.name.as_str());
        let further: Vec<_> = further.filter(|name| tools.iter().all(|tool| tool.name != *name)).collect();
        if !further.is_empty() {
            text += &format!("For one of these, search for its name: {}\n", further.join(", "));
        }
        text += &instructions(&best.server, 2 * INSTRUCTION_BYTES)
            .replace(&format!(" ({DESCRIBE} gives all)"), "");
    } else if text.is_empty() {
        text += "That server has no tools.";
    }
    Shortlist { tools, reply: Payload::text((text + &footer(&notes)).trim_end()) }
}

/// The tools of an earlier search whose reply is not at hand. It teaches nothing.
pub async fn repeat(router: &Router, caller: &Caller, arguments: &Object) -> Vec<Arc<Tool>> {
    let searched = request::search(router, caller, arguments, DEPTH).await;
    searched.map(|searched| choose(router, &searched)).unwrap_or_default()
}

/// The hits and the best one's companions or, for an empty query, the server's tools.
fn choose(router: &Router, Searched { catalog, server, found, limit, .. }: &Searched) -> Vec<Arc<Tool>> {
    let Some(found) = found else {
        let own = server.iter().flat_map(|server| catalog.tools_of(server));
        return own.take(limit.unwrap_or(usize::MAX).min(limits::SEARCH_HITS)).cloned().collect();
    };
    let near_best = found.hits.iter().take_while(|hit| hit.score >= NEAR_BEST * found.hits[0].score).count();
    let offered = found.hits.iter().take(limit.unwrap_or(near_best.clamp(*OFFERED.start(), *OFFERED.end())));
    let mut tools: IndexMap<_, _> = offered.map(|hit| (&hit.tool.name, &hit.tool)).collect();
    let most = tools.len() + COMPANIONS;
    // A model that gives a limit gets no more.
    let best = found.hits.first().filter(|_| found.confident && limit.is_none());
    let companions = best.into_iter().flat_map(|best| router.searcher.companions(catalog, &best.tool));
    tools.extend(companions.map(|(_, tool)| (&tool.name, tool)));
    tools.into_values().take(most).cloned().collect()
}

/// The tools that have a line of their own in a reply of either kind. Text from servers never starts a line.
pub fn names_in(reply: &str) -> impl Iterator<Item = &str> {
    reply.lines().filter_map(|line| match line.strip_prefix("- ") {
        Some(rest) => rest.split('(').next(),
        None => Some(line.split_once(" [call_")?.0),
    })
}
