//! Describes the upstream servers to a model: their names, what they do, and which are failing.

use std::collections::HashSet;

use indexmap::IndexMap;
use toolsift_util::text::{excerpt, first_sentence, printable_json};

use crate::{
    catalog::{Catalog, Server},
    servers::Health,
};

const BLURB_BYTES: usize = 160;
const NAME_BYTES: usize = 60;
const OWN_TOOLS: &str = "this application's own tools.";
/// Words that are common in tool names and reveal nothing about a server's subject.
const GENERIC: [&str; 14] = [
    "get", "list", "create", "update", "delete", "set", "add", "remove", "api", "mcp", "tool", "new",
    "retrieve", "info",
];

pub fn name(server: &Server) -> String {
    excerpt(&server.name, NAME_BYTES)
}

/// Returns a short description of a server: its own if it has one, or else the most common words in its
/// tools' names.
fn blurb<'a>(catalog: &Catalog, server: &'a Server) -> &'a str {
    server.short_description.get_or_init(|| {
        if !server.description.trim().is_empty() {
            return first_sentence(&server.description, BLURB_BYTES);
        }
        let own: HashSet<_> = toolsift_index::words(&server.name).into_iter().collect();
        let mut counts: IndexMap<String, (String, usize)> = IndexMap::new();
        for word in catalog.tools_of(server).flat_map(|tool| toolsift_index::keywords(&tool.definition.name))
        {
            if word.len() > 2 && !own.contains(&word) && !GENERIC.contains(&word.as_str()) {
                counts.entry(word.trim_end_matches('s').to_owned()).or_insert((word, 0)).1 += 1;
            }
        }
        counts.sort_by(|_, a, _, b| b.1.cmp(&a.1));
        let words: Vec<_> = counts.into_values().map(|(word, _)| word).take(14).collect();
        // Fewer than four words would say less than the first sentences of the tools' descriptions.
        if words.len() < 4 {
            let leads = catalog.tools_of(server).take(3).map(|tool| tool.summary(80));
            let leads: Vec<_> = leads.filter(|lead| !lead.is_empty()).map(as_sentence).collect();
            return excerpt(&leads.join(" "), BLURB_BYTES);
        }
        excerpt(&words.join(", "), BLURB_BYTES)
    })
}

fn as_sentence(text: String) -> String {
    if text.ends_with(['.', '!', '?', '…', '。']) { text } else { text + "." }
}

/// Lists the servers on one line that takes at most `bytes` as a JSON string. To fit, descriptions are
/// shortened first, and then servers are left out.
pub fn brief(catalog: &Catalog, bytes: usize) -> String {
    match catalog.own_tools() {
        None => brief_servers(catalog, bytes),
        Some(_) if catalog.servers.is_empty() => format!("none, only {OWN_TOOLS}"),
        Some(_) => format!("{} There are also {OWN_TOOLS}", brief_servers(catalog, bytes)),
    }
}

fn brief_servers(catalog: &Catalog, bytes: usize) -> String {
    // A server whose tools are all denied is left out, because searching it would find nothing.
    let useful =
        |server: &&Server| server.listing.tools.is_empty() || catalog.tools_of(server).next().is_some();
    let servers: Vec<&Server> = catalog.servers.iter().map(|server| &**server).filter(useful).collect();
    let line = |count: usize, blurb_bytes: usize| {
        let entry = |server: &&Server| {
            let blurb =
                if blurb_bytes > 0 { excerpt(blurb(catalog, server), blurb_bytes) } else { String::new() };
            if blurb.is_empty() {
                return name(server);
            }
            format!("{} ({})", name(server), blurb.trim_end_matches('.').replace(",…", "…"))
        };
        let more = (count < servers.len()).then(|| format!("and {} more", servers.len() - count));
        servers[..count].iter().map(entry).chain(more).collect::<Vec<_>>().join("; ")
    };
    let shown = servers.len().min(bytes / 4);
    let sizes = [BLURB_BYTES, 120, 90, 70, 50, 35, 24].into_iter().filter(|blurb| shown * blurb < 4 * bytes);
    let lines = sizes.map(|blurb_bytes| line(shown, blurb_bytes));
    let mut lines = lines.chain((0..=shown).rev().map(|count| line(count, 0)));
    let fitting = lines.find(|line| printable_json(line).len() <= bytes);
    fitting.filter(|line| !line.is_empty()).unwrap_or_else(|| "none".into())
}

/// Lists the servers, one per line, each with its number of tools and a short description.
pub fn full(catalog: &Catalog) -> String {
    let line = |server: &Server| {
        let tools = catalog.tools_of(server).count();
        let unit = if tools == 1 { "tool" } else { "tools" };
        format!("- {} ({tools} {unit}): {}", name(server), blurb(catalog, server))
    };
    catalog.servers.iter().map(|server| line(server).trim_end_matches([':', ' ']).to_owned() + "\n").collect()
}

/// Returns the phrase that tells a model which language to search in. Queries rank best in the language of
/// the tools' descriptions.
pub fn language(catalog: &Catalog) -> &'static str {
    let sample: Vec<_> = catalog.tools.iter().step_by(catalog.tools.len() / 64 + 1).collect();
    let foreign =
        sample.iter().filter(|tool| toolsift_index::is_foreign(&excerpt(tool.description(), 200))).count();
    if 2 * foreign > sample.len() { " in the language of the servers' descriptions" } else { " in English" }
}

/// Returns a note for each server that is failing or has not answered yet. After the first four, the servers
/// share one note.
pub fn failure_notes(health: &[Health]) -> Vec<String> {
    const SHOWN: usize = 4;
    let trouble = |health: &Health| match (&health.failure, health.server.is_listed) {
        (Some(reason), false) => Some(format!("is unavailable: {}", excerpt(reason, 240))),
        (None, false) => Some("has not answered yet, so its tools are missing.".to_owned()),
        (Some(reason), true) if !health.running => Some(format!("last failed: {}", excerpt(reason, 240))),
        _ => None,
    };
    let troubled: Vec<_> = health.iter().filter_map(|one| Some((name(&one.server), trouble(one)?))).collect();
    let mut lines: Vec<_> =
        troubled.iter().take(SHOWN).map(|(name, trouble)| format!("Server {name} {trouble}")).collect();
    let others: Vec<_> = troubled.iter().skip(SHOWN).map(|(name, _)| name.as_str()).collect();
    if !others.is_empty() {
        lines.push(format!("Also unavailable: {}", excerpt(&others.join(", "), 300)));
    }
    lines
}
