//! The sidecar's route `/v1/call`, which runs a model's tool calls.

use std::sync::Arc;

use axum::{Extension, extract::State, http::HeaderMap};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolsift_core::{
    call::{Call, CallError, Via},
    catalog::{Catalog, Tool},
    dispatch,
    meta::shortlist,
    router::Router,
    servers::ListingNeed,
};
use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::{
        meta_names::{READ_RESULT, RUN_SCRIPT, SEARCH},
        schema,
    },
    wire,
    wire::{Json, JsonError, Object, Payload},
};
use toolsift_upstream::ListingPart;
use toolsift_util::{limits, sha256_hex, text::excerpt};
use tracing::Instrument;

use super::{
    definitions::{deferred, listed},
    format::{Format, real_name},
    model_call::{CallLabel, ModelCall},
    own_tools::GivenTools,
    results::CallOutcome,
};
use crate::{
    access::Principal,
    http::{HttpError, HttpServer, JsonBody, header_text},
};

/// The most tools that a search loads when no tool fits well. A model API's own tool search has no way to
/// tell the model that nothing fits.
const DOUBTFUL_TOOLS: usize = 3;
/// Appended to the full reply of `search_tools`, because that reply mentions call tools that the agent may
/// not have.
const CALL_DIRECTLY: &str = "If you have no call tool, call these tools directly. For one that is only named, search for its name first.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallRequest {
    /// The model's tool calls. They stay unparsed JSON, because their arguments may be huge.
    calls: Json,
    format: Option<Format>,
    profile: Option<String>,
    idempotency_key: Option<String>,
    search: Option<bool>,
    defer: Option<bool>,
    /// The client's own tools.
    tools: Option<Json>,
}

#[derive(Serialize)]
pub struct CallResponse {
    results: Vec<Payload>,
    /// The calls that the client must run itself. Present if the request lists the client's own tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    own_calls: Option<Vec<OwnCall>>,
}

/// A call of one of the client's own tools.
#[derive(Serialize)]
struct OwnCall {
    /// The call's position in the request's `calls`.
    index: usize,
    id: Value,
    name: String,
    /// The arguments exactly as the model gave them, which for OpenAI's APIs is a string.
    arguments: Json,
}

/// The form in which a search returns the tools that it found.
#[derive(Clone, Copy, PartialEq)]
enum SearchReply {
    /// The same text that `search_tools` returns over MCP.
    Full,
    /// The tools' names. `/v1/select` then adds the named tools to the agent's next request.
    Names,
    /// Anthropic's `tool_reference` blocks.
    References,
    /// Whole tool definitions, in answer to a `tool_search_call` of OpenAI's Responses API.
    Definitions,
}

/// Handles `/v1/call`: runs the calls concurrently, and returns their results in the order of the calls.
pub async fn call(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    headers: HeaderMap,
    JsonBody(body, reservation): JsonBody,
) -> Result<axum::Json<CallResponse>, HttpError> {
    let CallRequest { calls, format, profile, idempotency_key, search, defer, tools } = super::parse(&body)?;
    drop(body);
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    let unreadable = |why| match why {
        JsonError::TooMany(limit) => format!("past the limit of {limit} calls in one request"),
        why => format!("calls: {why}"),
    };
    let items: Vec<Json> = wire::parse_top_level(calls.text(), limits::CALLS_PER_BATCH)
        .map_err(|why| HttpError::bad_request(unreadable(why)))?;
    drop(calls);
    let format = format.unwrap_or_default();
    let reply = match (defer, format) {
        (Some(true), Format::Anthropic) => SearchReply::References,
        (Some(true), Format::Mcp | Format::Openai | Format::Gemini) => return Err(super::no_tool_search()),
        _ if search == Some(true) => SearchReply::Names,
        _ => SearchReply::Full,
    };
    let catalog_size = server.router.servers.catalog().tools.len();
    let given = server.own_tools.attach(&caller.client, tools, catalog_size).await?;
    let calls: Vec<_> = items
        .into_iter()
        .enumerate()
        .filter_map(|(index, item)| Some((index, ModelCall::read(item, format)?)))
        .filter(|(_, call)| !call.is_custom || given.has(&call.label.name))
        .collect();
    if let Some(fault) = calls.iter().find_map(|(_, call)| call.fault(format)) {
        return Err(HttpError::bad_request(fault));
    }
    server.charge(&principal, calls.len()).await?;
    if !given.is_listed {
        check_no_own_tool(&server, &caller, calls.iter().map(|(_, call)| call.label.name.as_str()))?;
    }
    let shared_key = idempotency_key.as_deref().or(header_text(&headers, "idempotency-key"));
    let shared_key = shared_key.filter(|key| !key.is_empty());
    let reservation = Arc::new(reservation);
    // Each call runs in a task of its own, which outlives the connection. So a client that times out and
    // retries with the same idempotency key gets the first call's result.
    let mut tasks = Vec::new();
    let mut own_calls = Vec::new();
    for (position, (index, mut call)) in calls.into_iter().enumerate() {
        if given.has(&call.label.name) && !call.is_tool_search {
            let CallLabel { id, name } = call.label;
            own_calls.push(OwnCall { index, id, name, arguments: call.arguments });
            continue;
        }
        call.key = call.key.or_else(|| Some(key_at(shared_key?, position)));
        let label = call.label.clone();
        let reservation = reservation.clone();
        let work = run(server.router.clone(), caller.clone(), given.clone(), call, format, reply);
        tasks.push((label, server.tasks.spawn(work.inspect(|_| drop(reservation)).in_current_span())));
    }
    let mut outcomes = Vec::new();
    for (label, task) in tasks {
        let crashed = |_| CallOutcome::error("toolsift failed while it ran this call".into());
        outcomes.push((label, task.await.unwrap_or_else(crashed)));
    }
    Ok(axum::Json(CallResponse {
        results: format.results(outcomes),
        own_calls: given.is_listed.then_some(own_calls),
    }))
}

/// Refuses a request without `tools` that calls a tool which the client has lately listed as its own. Otherwise a call
/// of the client's `read_file` could be taken for an inexact name of a server's `files__read_file`.
fn check_no_own_tool<'a>(
    server: &HttpServer,
    caller: &Caller,
    mut names: impl Iterator<Item = &'a str>,
) -> Result<(), HttpError> {
    let view = server.router.servers.view(caller);
    let is_own = |name: &&str| {
        view.visible(name).is_none()
            && !view.matching(name).is_empty()
            && server.own_tools.has_seen(&caller.client, name)
    };
    match names.find(is_own) {
        Some(name) => Err(HttpError::bad_request(format!(
            "\"{}\" is one of your own tools, so nothing ran; send \"tools\" to /v1/call as you do to /v1/select",
            excerpt(name, 100)
        ))),
        None => Ok(()),
    }
}

/// Derives the idempotency key of the call at `position` from the key that the whole batch shares.
fn key_at(shared: &str, position: usize) -> String {
    match format!("{shared}#{position}") {
        // A shared key that is too long is left unchanged, so that every call in the batch is refused alike.
        _ if position == 0 || shared.len() > limits::IDEMPOTENCY_KEY_BYTES => shared.to_owned(),
        key if key.len() > limits::IDEMPOTENCY_KEY_BYTES => format!("{}#{position}", sha256_hex(shared)),
        key => key,
    }
}

async fn run(
    router: Arc<Router>,
    caller: Caller,
    given: Arc<GivenTools>,
    call: ModelCall,
    format: Format,
    reply: SearchReply,
) -> CallOutcome {
    let ModelCall { label, mut arguments, key, is_tool_search, .. } = call;
    let name = real_name(&label.name).to_owned();
    let is_search = name == SEARCH;
    let reply = if is_tool_search { SearchReply::Definitions } else { reply };
    if is_search && reply != SearchReply::Full {
        return search(&router, &caller, &given, &arguments, format, reply).await;
    }
    if given.is_listed
        && let Err(error) = check_exact(&router, &caller, &name).await
    {
        return CallOutcome::error(error.to_string());
    }
    // The tool's schema may have had parameters renamed for the model API, so the arguments get their
    // original names back.
    if let Some(tool) = router.servers.view(&caller).tool_or_skill(&name).filter(|_| format != Format::Mcp) {
        arguments = arguments.string().and_then(|text| Json::parse(&text).ok()).unwrap_or(arguments);
        if let Some(fields) = arguments.fields() {
            arguments = Json::new(&schema::restore_names(&tool.definition.checker().schema, fields));
        }
    }
    let call = Call { key, ..Call::new(name, arguments, Via::Name) };
    let mut result = dispatch::call_for_result(&router, &caller, call).await;
    if is_search && format != Format::Mcp && !result.is_error() {
        result = Payload::text(format!("{}\n\n{CALL_DIRECTLY}", result.joined_text()));
    }
    CallOutcome::Result(result)
}

/// Fails unless `name` is exactly a name that a selection can offer. A client with tools of its own may have further
/// functions, and may check each call by its name, so no other name may lead to a server's tool.
async fn check_exact(router: &Router, caller: &Caller, name: &str) -> Result<(), CallError> {
    let settings = router.servers.catalog().settings.clone();
    let is_meta_tool = name == SEARCH
        || (name == RUN_SCRIPT && settings.scripts)
        || (name == READ_RESULT && settings.needs_read_result());
    let is_exact = |view: &Catalog| view.visible(name).is_some() || view.readable(name).is_some();
    if is_meta_tool || is_exact(&router.servers.view(caller)) {
        return Ok(());
    }
    let view = router.servers.settled(caller, ListingNeed::List(ListingPart::Tools)).await;
    if is_exact(&view) { Ok(()) } else { Err(CallError::unresolved(&view, name, &[])) }
}

/// Runs a search whose reply is names, references or definitions, and not the full text of `search_tools`.
async fn search(
    router: &Router,
    caller: &Caller,
    given: &GivenTools,
    arguments: &Json,
    format: Format,
    reply: SearchReply,
) -> CallOutcome {
    let is_tool_search = reply == SearchReply::Definitions;
    let mut arguments =
        match arguments.string().map_or_else(|| arguments.to_value(), |text| wire::parse_json(&text)) {
            Ok(Value::Object(fields)) => fields,
            Ok(Value::Null) => Object::new(),
            _ if is_tool_search => return CallOutcome::Loaded(Vec::new()),
            _ => return CallOutcome::error(format!("{SEARCH} takes a JSON object of arguments.")),
        };
    // An agent may declare the tool search with parameters of its own, such as "goal". Their text becomes the
    // query.
    if is_tool_search && !arguments.contains_key("query") {
        let values = arguments.iter().filter(|(key, _)| *key != "server").map(|(_, value)| value);
        let texts: Vec<_> =
            values.flat_map(|value| wire::items(value).chain([value])).filter_map(Value::as_str).collect();
        arguments.insert("query".into(), json!(texts));
    }
    let spell = |name: &str| if given.has(name) { name.to_owned() } else { format.name(name) };
    let mut found = shortlist::run(router, caller, &arguments, spell).await;
    // A `tool_search_output` cannot carry an error about a wrong server or limit, so the search is repeated
    // with only the query.
    if is_tool_search && found.reply.is_error() {
        arguments.retain(|key, _| key == "query");
        found = shortlist::run(router, caller, &arguments, spell).await;
    }
    if found.is_doubtful {
        found.tools.truncate(DOUBTFUL_TOOLS);
    }
    // Pinned tools are left out, because the model has their definitions already.
    found.tools.retain(|tool| !tool.pinned);
    let definition = |tool: &Arc<Tool>| match given.definition(tool).and_then(|own| own.to_value().ok()) {
        Some(own) => deferred(own),
        None => format.deferred_tool(listed(tool)),
    };
    match reply {
        SearchReply::Definitions => CallOutcome::Loaded(found.tools.iter().map(definition).collect()),
        SearchReply::References if !found.tools.is_empty() => CallOutcome::Referred(found.tools),
        _ => CallOutcome::Result(found.reply),
    }
}
