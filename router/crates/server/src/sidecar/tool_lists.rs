//! The sidecar's routes `/v1/select` and `/v1/tools`, which return the tools for an agent's next request to
//! its model.

use std::{iter::once, sync::Arc};

use axum::{Extension, extract::State};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use toolsift_core::{
    catalog::Catalog,
    meta,
    meta::shortlist,
    router::Router,
    search::{DEFAULT_LIMIT, SelectionOptions},
    servers::ListingNeed,
};
use toolsift_protocol::{
    client::{Caller, ClientKind},
    wire,
    wire::Json,
};
use toolsift_upstream::ListingPart;
use toolsift_util::limits;

use super::{
    conversation::{self, PastSearch},
    definitions::{listed, tool_search},
    format::{Format, MAX_DEFERRED_TOOLS},
    parse,
};
use crate::{
    access::Principal,
    http::{HttpError, HttpServer, JsonBody},
    read_top_k,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelectRequest {
    query: Option<String>,
    messages: Option<Json>,
    limit: Option<Json>,
    format: Option<Format>,
    profile: Option<String>,
    search: Option<bool>,
    companions: Option<bool>,
    /// The client's own tools. They stay unparsed JSON, because the same list comes with every request.
    tools: Option<Json>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolsRequest {
    format: Option<Format>,
    profile: Option<String>,
    defer: Option<bool>,
    messages: Option<Json>,
}

#[derive(Default, Serialize)]
pub struct ToolList {
    tools: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// False if no tool fits the conversation well.
    confident: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// Why the ranking is worse than usual, for example because the embedding model has not loaded.
    degraded: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// How many tools were left out to stay within a limit.
    omitted: Option<usize>,
}

/// Parses one field of a request's body, within the limits on parsed JSON.
fn parse_field<T: DeserializeOwned>(name: &str, field: Option<Json>) -> Result<Option<T>, HttpError> {
    let parsed = field.map(|field| wire::parse_json(field.text())).transpose();
    parsed.map_err(|why| HttpError::bad_request(format!("{name}: {why}")))
}

/// Handles `/v1/select`: returns the tools that fit a query or a conversation.
pub async fn select(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    JsonBody(body, _reservation): JsonBody,
) -> Result<axum::Json<ToolList>, HttpError> {
    let SelectRequest { query, messages, limit, format, profile, search, companions, tools } = parse(&body)?;
    drop(body);
    let messages: Option<Vec<Value>> = parse_field("messages", messages)?;
    let limit: Option<Value> = parse_field("limit", limit)?;
    let router = &server.router;
    let format = format.unwrap_or_default();
    let search = search == Some(true);
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    server.charge(&principal, 1).await?;
    let mut transcript = conversation::read(messages.as_deref().unwrap_or_default());
    match (query, messages) {
        (Some(query), None) if !query.trim().is_empty() => transcript.conversation.turns.push(query),
        (None, Some(_)) if !transcript.conversation.turns.is_empty() => {}
        (None, Some(_)) => return Err(HttpError::bad_request("\"messages\" holds no text from the user")),
        _ => {
            return Err(HttpError::bad_request("give either \"query\", a non-empty string, or \"messages\""));
        }
    }
    let mut conversation = transcript.conversation;
    let limit = limit.as_ref().map_or(Ok(DEFAULT_LIMIT), read_top_k).map_err(HttpError::bad_request)?;
    router.servers.settled(&caller, ListingNeed::List(ListingPart::Tools)).await;
    let given = server.own_tools.attach(&caller.client, tools, router.servers.catalog().tools.len()).await?;
    let catalog = router.servers.view(&caller);
    if search {
        conversation.found = found_by_searches(router, &caller, &catalog, &transcript.searches).await;
    }
    let forgotten = conversation.found.len().saturating_sub(limits::FOUND_TOOLS);
    conversation.found.truncate(limits::FOUND_TOOLS);
    // If the config sets only `maxResultBytes`, `read_result` is left out until the agent has called a tool,
    // because there is no result to read before that.
    let settings = &catalog.settings;
    let reads = search || settings.scripts || settings.call_wait.is_some() || !conversation.used.is_empty();
    let finder = search.then(|| meta::sidecar_search_definition(&catalog));
    let is_unreplaced = |tool: &Value| !given.has(tool["name"].as_str().unwrap_or_default());
    let meta: Vec<_> = meta_tools(&catalog).filter(|tool| reads && is_unreplaced(tool)).collect();
    let room = format.max_tools().saturating_sub(meta.len() + given.built_in.len() + usize::from(search));
    let wanted = SelectionOptions { limit, max_tools: room, companions: companions != Some(false) };
    let selection = router.searcher.select(&catalog, &caller, &conversation, wanted).await;
    let selection = selection.map_err(HttpError::bad_request)?;
    let convert = |tool| Json::new(&format.tool(tool));
    // A server's tool gives way to a built-in tool of the same name, as it does to any other of the client's tools.
    let selected = selection.tools.iter().filter(|tool| tool.is_own() || !given.has(&tool.name));
    let selected =
        selected.map(|tool| given.definition(tool).cloned().unwrap_or_else(|| convert(listed(tool))));
    let tools = finder.map(convert).into_iter().chain(selected).chain(meta.into_iter().map(convert));
    Ok(axum::Json(ToolList {
        tools: format.tool_list(tools, &given.built_in),
        confident: Some(selection.confident),
        degraded: selection.degraded.map(|reason| reason.to_string()),
        omitted: Some(selection.omitted + forgotten).filter(|omitted| *omitted > 0),
    }))
}

/// Returns the definitions of the meta-tools `run_script` and `read_result`, each only if the config enables
/// it.
fn meta_tools(catalog: &Catalog) -> impl Iterator<Item = Value> {
    meta::run_script_definition(catalog).into_iter().chain(meta::read_result_definition(catalog))
}

/// Returns the names of the tools that the conversation's searches found, newest search first. A search whose
/// reply names no visible tool is run again. No state is kept between requests, so every replica returns the
/// same tools.
async fn found_by_searches(
    router: &Router,
    caller: &Caller,
    catalog: &Catalog,
    searches: &[PastSearch],
) -> Vec<String> {
    let mut found = IndexSet::new();
    for search in searches.iter().rev().take(limits::PAST_SEARCHES) {
        let mut tools: Vec<_> =
            search.names.iter().filter_map(|name| catalog.tool_or_skill(name)).cloned().collect();
        if tools.is_empty() {
            tools = shortlist::repeat(router, caller, &search.arguments).await;
        }
        found.extend(tools.iter().map(|tool| tool.name.clone()));
    }
    found.into_iter().collect()
}

/// Handles `/v1/tools`: returns every tool, or with `defer` the tools for the model API's own tool search.
pub async fn tools(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    JsonBody(body, _reservation): JsonBody,
) -> Result<axum::Json<ToolList>, HttpError> {
    let ToolsRequest { format, profile, defer, messages } = parse(&body)?;
    let messages: Option<Vec<Value>> = parse_field("messages", messages)?;
    let format = format.unwrap_or_default();
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    server.charge(&principal, 1).await?;
    let catalog = server.router.servers.settled(&caller, ListingNeed::List(ListingPart::Tools)).await;
    let build = move || match defer {
        Some(true) => deferred_tools(&catalog, format, &messages.unwrap_or_default()),
        _ => all_tools(&catalog, format),
    };
    let tools = tokio::task::spawn_blocking(build).await.map_err(HttpError::bad_request)??;
    Ok(axum::Json(ToolList { tools, ..ToolList::default() }))
}

fn check_count(count: usize, max: usize) -> Result<(), HttpError> {
    if count <= max {
        return Ok(());
    }
    let problem = format!("there are {count} tools, and this API has a limit of {max}");
    Err(HttpError::bad_request(problem + "; use /v1/select, or a profile with fewer"))
}

fn all_tools(catalog: &Catalog, format: Format) -> Result<Json, HttpError> {
    check_count(catalog.tools.len() + meta_tools(catalog).count(), format.max_tools())?;
    let tools = catalog.tools.iter().map(listed).chain(meta_tools(catalog));
    Ok(format.tool_list(tools.map(|tool| format.tool(tool)), &[]))
}

/// Returns the tool list for a model API's own tool search. The list changes only when the catalog does, so
/// the API's prompt cache stays valid.
fn deferred_tools(catalog: &Catalog, format: Format, messages: &[Value]) -> Result<Json, HttpError> {
    let skills = catalog.skills_or_none();
    let (pins, others): (Vec<_>, Vec<_>) =
        catalog.tools.iter().chain(&skills.tools).partition(|tool| tool.pinned);
    let finder = meta::sidecar_search_definition(catalog);
    let loaded = pins.into_iter().map(listed).chain(meta_tools(catalog)).map(|tool| format.tool(tool));
    match format {
        // The Responses API gets the unpinned tools' definitions in each search's result instead.
        Format::OpenaiResponses => Ok(format.tool_list(once(tool_search(&finder)).chain(loaded), &[])),
        Format::Anthropic => {
            // Anthropic refuses a conversation that refers to a tool missing from the list, so each tool that
            // has gone gets a placeholder.
            let meta: Vec<_> = meta_tools(catalog).chain([finder.clone()]).collect();
            let is_meta = |name: &str| meta.iter().any(|tool| tool["name"] == name);
            let searches = conversation::read(messages).searches;
            let mut gone: IndexSet<_> = searches.iter().flat_map(|search| &search.references).collect();
            gone.retain(|name| catalog.tool_or_skill(name).is_none() && !is_meta(name));
            check_count(others.len() + gone.len(), MAX_DEFERRED_TOOLS)?;
            let placeholders = gone.into_iter().map(|name| {
                json!({"name": name, "description": "No longer available.", "inputSchema": {"type": "object"}})
            });
            let others = others.into_iter().map(listed).chain(placeholders);
            let deferred = others.map(|tool| format.deferred_tool(tool));
            Ok(format.tool_list(once(format.tool(finder)).chain(loaded).chain(deferred), &[]))
        }
        _ => Err(super::no_tool_search()),
    }
}
