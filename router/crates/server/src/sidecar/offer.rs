//! `/v1/select` and `/v1/tools`: the tools for an agent's next request.

use std::sync::Arc;

use axum::{Extension, extract::State};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use toolsift_core::{
    catalog::Catalog,
    meta,
    meta::shortlist,
    router::Router,
    search::{Conversation, DEFAULT_LIMIT, Wanted},
    servers::Need,
};
use toolsift_protocol::{
    client::{Caller, ClientKind},
    wire,
    wire::Json,
};
use toolsift_upstream::Part;
use toolsift_util::limits;

use super::{
    conversation::{self, History, PastSearch},
    definitions::{listed, tool_search},
    format::{DEFERRED_TOOLS, Format},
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
    messages: Option<Vec<Value>>,
    limit: Option<Value>,
    format: Option<Format>,
    profile: Option<String>,
    search: Option<bool>,
    companions: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolsRequest {
    format: Option<Format>,
    profile: Option<String>,
    defer: Option<bool>,
    messages: Option<Vec<Value>>,
}

#[derive(Serialize)]
pub struct Offer {
    tools: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    confident: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    degraded: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<usize>,
}

fn parse<T: DeserializeOwned>(body: &str) -> Result<T, HttpError> {
    let unreadable = |why| HttpError::bad_request(format!("the body cannot be read: {why}"));
    super::parse(&wire::within_limits(body).map_err(unreadable)?)
}

pub async fn select(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    JsonBody(body, _held): JsonBody,
) -> Result<axum::Json<Offer>, HttpError> {
    let SelectRequest { query, messages, limit, format, profile, search, companions } = parse(&body)?;
    let (router, format, search) = (&server.router, format.unwrap_or_default(), search == Some(true));
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    server.charge(&principal, 1).await?;
    let (mut conversation, searches) = match (query, messages) {
        (Some(query), None) if !query.trim().is_empty() => {
            (Conversation { turns: vec![query], ..Conversation::default() }, Vec::new())
        }
        (None, Some(messages)) => match conversation::read(&messages) {
            History { conversation, searches, .. } if !conversation.turns.is_empty() => {
                (conversation, searches)
            }
            _ => return Err(HttpError::bad_request("\"messages\" holds no text from the user")),
        },
        _ => {
            return Err(HttpError::bad_request("give either \"query\", a non-empty string, or \"messages\""));
        }
    };
    let limit = limit.as_ref().map_or(Ok(DEFAULT_LIMIT), read_top_k).map_err(HttpError::bad_request)?;
    let catalog = router.servers.settled(&caller, Need::List(Part::Tools)).await;
    if search {
        conversation.found = found(router, &caller, &catalog, &searches).await;
    }
    let forgotten = conversation.found.len().saturating_sub(limits::FOUND_TOOLS);
    conversation.found.truncate(limits::FOUND_TOOLS);
    // An agent that only sets `maxResultBytes` has nothing to read before its first call.
    let settings = &catalog.settings;
    let reads = search || settings.scripts || settings.call_wait.is_some() || !conversation.used.is_empty();
    let finder = search.then(|| meta::tool_finder(&catalog));
    let own = Vec::from_iter(own_tools(&catalog).filter(|_| reads));
    let room = format.most_tools() - own.len() - usize::from(search);
    let wanted = Wanted { limit, room, companions: companions != Some(false) };
    let selection = router
        .searcher
        .select(&catalog, &caller, &conversation, wanted)
        .await
        .map_err(HttpError::bad_request)?;
    let tools = finder.into_iter().chain(selection.tools.iter().map(|tool| listed(tool))).chain(own);
    Ok(axum::Json(Offer {
        tools: format.tool_list(tools.map(|tool| Json::of(&format.tool(tool))).collect()),
        confident: Some(selection.confident),
        degraded: selection.degraded.map(|reason| reason.to_string()),
        omitted: Some(selection.omitted + forgotten).filter(|omitted| *omitted > 0),
    }))
}

/// `run_script` and `read_result`, if the config has them.
fn own_tools(catalog: &Catalog) -> impl Iterator<Item = Value> {
    meta::script_runner(catalog).into_iter().chain(meta::reader(catalog))
}

/// The conversation holds all that this needs, so any replica gives the same.
async fn found(router: &Router, caller: &Caller, catalog: &Catalog, searches: &[PastSearch]) -> Vec<String> {
    let mut found = IndexSet::new();
    for search in searches.iter().rev().take(limits::PAST_SEARCHES) {
        let mut tools: Vec<_> =
            search.names.iter().filter_map(|name| catalog.visible(name)).cloned().collect();
        if tools.is_empty() {
            tools = shortlist::repeat(router, caller, &search.arguments).await;
        }
        found.extend(tools.iter().map(|tool| tool.name.clone()));
    }
    found.into_iter().collect()
}

pub async fn tools(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    JsonBody(body, _held): JsonBody,
) -> Result<axum::Json<Offer>, HttpError> {
    let ToolsRequest { format, profile, defer, messages } = parse(&body)?;
    let format = format.unwrap_or_default();
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    server.charge(&principal, 1).await?;
    let catalog = server.router.servers.settled(&caller, Need::List(Part::Tools)).await;
    let write = move || {
        let tools = match defer {
            Some(true) => {
                deferred(&catalog, format, &conversation::read(&messages.unwrap_or_default()).searches)
            }
            _ => whole(&catalog, format),
        };
        tools.map(|tools| format.tool_list(tools))
    };
    let tools = tokio::task::spawn_blocking(write).await.map_err(HttpError::bad_request)??;
    Ok(axum::Json(Offer { tools, confident: None, degraded: None, omitted: None }))
}

fn check_count(count: usize, most: usize) -> Result<(), HttpError> {
    let advice = "use /v1/select, or a profile with fewer";
    (count <= most).then_some(()).ok_or_else(|| {
        HttpError::bad_request(format!(
            "there are {count} tools, and this API has a limit of {most}; {advice}"
        ))
    })
}

fn whole(catalog: &Catalog, format: Format) -> Result<Vec<Json>, HttpError> {
    check_count(catalog.tools.len() + own_tools(catalog).count(), format.most_tools())?;
    let tools = catalog.tools.iter().map(|tool| listed(tool)).chain(own_tools(catalog));
    Ok(tools.map(|tool| Json::of(&format.tool(tool))).collect())
}

/// The tools for a vendor's own tool search. They change only with the catalog, so the prompt cache holds.
fn deferred(catalog: &Catalog, format: Format, searches: &[PastSearch]) -> Result<Vec<Json>, HttpError> {
    let (pins, others): (Vec<_>, Vec<_>) = catalog.tools.iter().partition(|tool| tool.pinned);
    let finder = meta::tool_finder(catalog);
    let loaded =
        pins.into_iter().map(|tool| listed(tool)).chain(own_tools(catalog)).map(|tool| format.tool(tool));
    match format {
        // This API is given the others in each search's result.
        Format::OpenaiResponses => {
            Ok([tool_search(&finder)].into_iter().chain(loaded).map(|tool| Json::of(&tool)).collect())
        }
        Format::Anthropic => {
            // It refuses a conversation that refers to a tool which is not in the list.
            let own: Vec<_> = own_tools(catalog).chain([finder.clone()]).collect();
            let referred = searches.iter().flat_map(|search| &search.references);
            let gone: IndexSet<_> = referred
                .filter(|name| {
                    catalog.visible(name).is_none() && !own.iter().any(|tool| tool["name"] == **name)
                })
                .collect();
            check_count(others.len() + gone.len(), DEFERRED_TOOLS)?;
            let gone = gone.into_iter().map(|name| {
                json!({"name": name, "description": "No longer available.", "inputSchema": {"type": "object"}})
            });
            let others = others
                .into_iter()
                .map(|tool| listed(tool))
                .chain(gone)
                .map(|tool| format.deferred_tool(tool));
            Ok([format.tool(finder)]
                .into_iter()
                .chain(loaded)
                .chain(others)
                .map(|tool| Json::of(&tool))
                .collect())
        }
        _ => Err(super::no_tool_search()),
    }
}
