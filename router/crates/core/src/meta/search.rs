//! The meta-tool `search_tools`, which writes a ranking of tools as text that fits a byte budget.

mod layout;
mod request;
pub mod shortlist;

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use layout::Layout;
use request::CompletedSearch;
use serde_json::Value;
use toolsift_protocol::{
    client::Caller,
    tool::{
        meta_names::DESCRIBE,
        schema::{self, SignatureDetail},
    },
    wire::Object,
};
use toolsift_util::text::{self, excerpt};

use super::{Handled, UsageError, directory, instructions::Briefing, readables, verdict::verdict};
use crate::{
    catalog::{Catalog, Server, Tool},
    router::Router,
    search::{SearchError, SearchRequest, SearchResults, ToolHit, Wait, suppliers},
    signature::{how_to_call, in_full},
};

/// The most hits that get a line of their own in the reply to a search without a `limit`.
const DEFAULT_LIMIT: usize = 10;
/// How many tools a search without a `limit` ranks. Hits that get no line of their own may still be named.
pub const DEFAULT_DEPTH: usize = 40;
/// The most bytes that a reply spends on the tools that it shows by name only.
const NAMES_BYTES: usize = 1_400;
/// The most bytes of a search's reply as JSON, with the default limit. This is about 1,200 tokens.
const BUDGET: usize = 4_850;
const BUDGET_PER_EXTRA_HIT: usize = 250;
/// The most hits that are shown with all their arguments.
const IN_FULL: usize = 3;
const READABLE_BYTES: usize = 600;
const SHAPE_BYTES: usize = 300;
const INSTRUCTION_BYTES: usize = 600;
/// The most bytes of a server's instructions that follow the list of that server's tools.
const LISTED_INSTRUCTION_BYTES: usize = 4 * INSTRUCTION_BYTES;
/// The most tools that the reply to an empty query lists for one server.
const MAX_LISTED: usize = 200;
const MAX_LISTED_SKILLS: usize = 20;

/// The parts of a search's reply other than the ranking.
#[derive(Default)]
struct Extras {
    notes: Vec<String>,
    /// The schemas of the top tools' results, by tool name.
    shapes: HashMap<String, Value>,
    /// The section that lists matching resources and prompts.
    readables: String,
    /// The section that lists matching skills. It comes on top of the budget, so that it takes nothing from the tools.
    skills: String,
    briefing: Briefing,
}

pub async fn run(router: &Router, caller: &Caller, arguments: &Object) -> Result<Handled, UsageError> {
    let searched = request::search(router, caller, arguments, DEFAULT_DEPTH).await?;
    if let Some(found) = &searched.found {
        router.searcher.remember_search(caller, &searched.query, found);
    }
    let (text, found) = answer(router, caller, searched).await;
    Ok(Handled::Reply(text, found))
}

/// Returns the reply that a model would get for `query` from the current catalog. No server is started, and
/// nothing is learned from the search.
pub async fn preview(router: &Router, query: &str) -> Result<(String, SearchResults), SearchError> {
    let catalog = router.servers.view(&router.local);
    let found =
        router.searcher.search(&catalog, SearchRequest::new(query, DEFAULT_DEPTH, Wait::Briefly)).await?;
    let notes = found.degraded.iter().map(request::degraded_note).collect();
    let searched = CompletedSearch {
        catalog,
        query: query.into(),
        limit: None,
        server: None,
        found: Some(found),
        notes,
    };
    let (reply, found) = answer(router, &router.local, searched).await;
    Ok((reply, found.unwrap_or_default()))
}

async fn answer(
    router: &Router,
    caller: &Caller,
    searched: CompletedSearch,
) -> (String, Option<SearchResults>) {
    let CompletedSearch { catalog, query, limit, server, found, notes } = searched;
    let briefing = Briefing::of(caller);
    let Some(mut found) = found else {
        let list =
            server.map_or_else(|| list_servers(&catalog), |server| list_tools(&catalog, &server, &briefing));
        return (list + &footer(&notes), None);
    };
    let layout = Layout::new(&found, limit);
    let best: Vec<_> = found.hits.iter().take(layout.in_full).map(|hit| &*hit.tool).collect();
    let shapes =
        if catalog.settings.scripts { router.shapes.for_tools(caller, &best).await } else { HashMap::new() };
    let server = server.as_ref().map(|server| server.name.as_str());
    let readables = router.searcher.readables(&catalog, &query, server).await;
    let request = SearchRequest { server, ..SearchRequest::new(&query, DEFAULT_LIMIT, Wait::Briefly) };
    let skills = router.searcher.fitting_skills(&catalog, request, &found).await;
    let skills = readables::skills_section(skills.iter().map(|hit| &hit.tool));
    let extras =
        Extras { notes, shapes, skills, readables: readables::section(&readables, READABLE_BYTES), briefing };
    let text = reply(&catalog, &found, layout, &extras);
    found.hits.truncate(limit.unwrap_or(DEFAULT_LIMIT));
    (text, Some(found))
}

/// Returns the reply of a search without a `limit`. `found` must have been ranked to at least
/// [`DEFAULT_DEPTH`].
pub fn default_reply(catalog: &Catalog, found: &SearchResults) -> String {
    reply(catalog, found, Layout::new(found, None), &Extras::default())
}

fn list_servers(catalog: &Catalog) -> String {
    let own: Vec<_> =
        catalog.tools.iter().filter(|tool| tool.is_own()).map(|tool| tool.name.as_str()).collect();
    let own = match own.is_empty() {
        true => String::new(),
        false => format!("This application's own tools: {}\n", excerpt(&own.join(", "), NAMES_BYTES)),
    };
    if catalog.servers.is_empty() && !own.is_empty() {
        return own + "Search with a query, or for a tool's name.\n";
    }
    format!(
        "{own}Servers:\n{}Search with a query, or list one server's tools with {{\"query\": \"\", \"server\": \"…\"}}.\n",
        directory::full(catalog)
    )
}

fn list_tools(catalog: &Catalog, server: &Server, briefing: &Briefing) -> String {
    let tools: Vec<_> = catalog.tools_of(server).collect();
    let name = directory::name(server);
    let mut text = format!("Server {name} has {} tools. {DESCRIBE} gives their arguments.\n", tools.len());
    text.extend(tools.iter().take(MAX_LISTED).map(|tool| one_line(tool, 100)));
    if tools.len() > MAX_LISTED {
        text.push_str(&format!("… and {} more. Give a query to find them.\n", tools.len() - MAX_LISTED));
    }
    let skills = catalog.skills.iter().flat_map(|skills| skills.tools_of(server));
    text += &readables::skills_section(skills.take(MAX_LISTED_SKILLS));
    let own = catalog.readables().iter().filter(|item| item.server.name == server.name);
    text += &readables::section(&own.take(MAX_LISTED).cloned().collect::<Vec<_>>(), 8 * READABLE_BYTES);
    text += &briefing.section(&[server], LISTED_INSTRUCTION_BYTES);
    briefing.record(&[server], LISTED_INSTRUCTION_BYTES);
    text
}

fn footer(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\nNote: {note}")).collect()
}

/// Lists as many of the hits' names as fit in `bytes`, best first, with one line for each server.
fn names(hits: &[ToolHit], bytes: usize) -> String {
    let mut lines = IndexMap::<_, String>::new();
    let mut remaining = bytes;
    for ToolHit { tool, .. } in hits {
        let is_first = !lines.contains_key(&tool.server.name);
        let lead = if is_first { format!("\n{}:", directory::name(&tool.server)) } else { ",".into() };
        let entry = format!("{lead} {}", tool.label());
        let Some(rest) = remaining.checked_sub(entry.len()) else { break };
        lines.entry(&tool.server.name).or_default().push_str(&entry);
        remaining = rest;
    }
    let lines: String = lines.into_values().collect();
    if lines.is_empty() { lines } else { format!("\nLess likely, by server:{lines}\n") }
}

/// Writes the reply to a search, with as much of the detail in `layout` as fits the budget.
fn reply(catalog: &Catalog, found: &SearchResults, layout: Layout, extras: &Extras) -> String {
    let Extras { notes, shapes, readables, skills, briefing } = extras;
    let (listed, further) = found.hits[..layout.named].split_at(layout.listed);
    let tools: Vec<&Tool> = listed.iter().map(|hit| &*hit.tool).collect();
    let readables = format!("{skills}{readables}");
    let (head, readables) = match found.confident || readables.is_empty() {
        true => (verdict(catalog, found), readables.as_str()),
        false => (format!("No tool fits this well, but something to read may.\n{readables}"), ""),
    };
    let Some(best) = tools.first() else { return head + readables + &footer(notes) };
    let in_full = |tool: &Tool, detail| in_full(tool, detail) + &returns(shapes.get(&tool.name), SHAPE_BYTES);
    let supplied = |(id, tool): (String, &Arc<Tool>)| {
        format!("To get {} for {}:\n{}", schema::quote_name(&id), best.name, one_line(tool, 90))
    };
    let help: String = suppliers(catalog, best).into_iter().map(supplied).collect();
    let help = if help.is_empty() { help } else { format!("\n{help}") };

    let detailed_servers = |full: &[String]| {
        let detailed = tools[..full.len().max(1)].iter();
        let servers: IndexMap<_, _> = detailed.map(|tool| (&tool.server.name, &*tool.server)).collect();
        servers.into_values().collect::<Vec<_>>()
    };

    // The one-line entries are cached by summary length, because each parses a schema and the reply is
    // assembled many times until it fits.
    let lines = RefCell::new(HashMap::<_, Vec<_>>::new());
    let assemble = |full: &[String], (summary_bytes, name_bytes): (usize, usize)| {
        let names = names(further, name_bytes);
        let write = || tools.iter().map(|tool| one_line(tool, summary_bytes)).collect();
        let rest = lines.borrow_mut().entry(summary_bytes).or_insert_with(write)[full.len()..].concat();
        let more = if rest.is_empty() {
            rest
        } else {
            format!("\nMore, with their required arguments ({DESCRIBE} gives the rest):\n{rest}")
        };
        let instructions = briefing.section(&detailed_servers(full), INSTRUCTION_BYTES);
        let text =
            format!("{head}{}{more}{names}{help}{readables}{instructions}{}", full.concat(), footer(notes));
        text.trim_end().to_owned()
    };
    let finish = |full: &[String], sizes| {
        let text = assemble(full, sizes);
        briefing.record(&detailed_servers(full), INSTRUCTION_BYTES);
        text
    };
    let budget = BUDGET + BUDGET_PER_EXTRA_HIT * tools.len().saturating_sub(DEFAULT_LIMIT);
    let budget = budget + if skills.is_empty() { 0 } else { text::printable_json(skills).len() };
    // The reply is measured as a JSON string, because that is how the host receives it.
    let fits = |full: &[String], sizes| text::printable_json(&assemble(full, sizes)).len() <= budget;

    // To make the best hit's arguments fit, the other hits' summaries shrink first, then the best hit's own
    // detail, and last the list of further names.
    let size_options = |name_bytes| [120, 50].map(|summary_bytes| (summary_bytes, name_bytes));
    let with_details =
        |sizes: [_; 2]| SignatureDetail::LEVELS.map(|detail| sizes.map(|sizes| (detail, sizes)));
    let mut attempts =
        [NAMES_BYTES, NAMES_BYTES / 2, 0].map(size_options).into_iter().flat_map(with_details).flatten();
    let Some((detail, sizes)) = attempts.find(|(detail, sizes)| fits(&[in_full(best, *detail)], *sizes))
    else {
        let sizes = [NAMES_BYTES, 0].into_iter().flat_map(size_options).find(|sizes| fits(&[], *sizes));
        return finish(&[], sizes.unwrap_or((0, 0)));
    };
    let mut full = vec![in_full(best, detail)];
    for tool in tools.iter().take(layout.in_full).skip(1) {
        let mut longer = SignatureDetail::LEVELS[..3]
            .iter()
            .map(|detail| [full.as_slice(), &[in_full(tool, *detail)]].concat());
        let Some(longer) = longer.find(|longer| fits(longer, sizes)) else { break };
        full = longer;
    }
    finish(&full, sizes)
}

/// Returns the line that shows the structure of a tool's result, as a script would receive it.
pub fn returns(shape: Option<&Value>, bytes: usize) -> String {
    shape.map(|shape| format!("  returns: {}\n", schema::outline(shape, bytes))).unwrap_or_default()
}

/// Returns a tool's one-line entry: its name, required parameters, call tool and summary.
fn one_line(tool: &Tool, summary_bytes: usize) -> String {
    let schema = tool.definition.schema();
    let mut parameters: Vec<_> = schema::required(&schema).map(schema::quote_name).collect();
    if schema["properties"].as_object().is_some_and(|all| all.len() > parameters.len()) {
        parameters.push("…".into());
    }
    let parameters = excerpt(&parameters.join(", "), 40 + summary_bytes / 2);
    let line = format!("- {}({parameters}) {}", tool.name, how_to_call(tool));
    let summary = if summary_bytes > 0 { tool.summary(summary_bytes) } else { String::new() };
    format!("{line} {summary}").trim_end().to_owned() + "\n"
}
