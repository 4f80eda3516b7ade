//! `/v1/call`: running a model's tool calls.

use std::sync::Arc;

use axum::{Extension, extract::State, http::HeaderMap};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolsift_core::{
    call::{Call, Via},
    meta,
    meta::shortlist,
    router::Router,
};
use toolsift_protocol::{
    client::{Caller, ClientKind},
    tool::{meta_names::SEARCH, schema},
    wire,
    wire::{Json, Object, Payload, Unparsed},
};
use toolsift_util::{hash_of, limits};

use super::{
    format::{Format, real_name},
    model_call::ModelCall,
    results::Outcome,
};
use crate::{
    access::Principal,
    http::{HttpError, HttpServer, JsonBody},
};

/// A vendor's own search cannot say that nothing fits, so it then loads only the nearest tools.
const DOUBTFUL_TOOLS: usize = 3;
/// Ends the full reply of `search_tools`, which speaks of call tools that an agent may not have.
const CALL_DIRECTLY: &str = "If you have no call tool, call these tools directly. For one that is only named, search for its name first.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallRequest {
    /// Kept as text, since their arguments may be huge.
    calls: Json,
    format: Option<Format>,
    profile: Option<String>,
    idempotency_key: Option<String>,
    search: Option<bool>,
    defer: Option<bool>,
}

#[derive(Serialize)]
pub struct Results {
    results: Vec<Payload>,
}

/// How `search_tools` answers.
#[derive(Clone, Copy, PartialEq)]
enum SearchReply {
    /// As it does over MCP.
    Full,
    Names,
    /// Anthropic's `tool_reference` blocks.
    References,
}

pub async fn call(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
    JsonBody(body, held): JsonBody,
) -> Result<axum::Json<Results>, HttpError> {
    let CallRequest { calls, format, profile, idempotency_key, search, defer } =
        super::parse(&wire::without_lone_surrogates(&body))?;
    drop(body);
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    let items: Vec<Json> =
        wire::top_level(calls.text(), limits::CALLS_PER_BATCH).map_err(|why| match why {
            Unparsed::TooMany(limit) => {
                HttpError::bad_request(format!("past the limit of {limit} calls in one request"))
            }
            why => HttpError::bad_request(format!("calls: {why}")),
        })?;
    drop(calls);
    let format = format.unwrap_or_default();
    let reply = match (defer, format) {
        (Some(true), Format::Anthropic) => SearchReply::References,
        (Some(true), Format::Mcp | Format::Openai | Format::Gemini) => return Err(super::no_tool_search()),
        _ if search == Some(true) => SearchReply::Names,
        _ => SearchReply::Full,
    };
    let calls: Vec<_> = items.into_iter().filter_map(|item| ModelCall::read(item, format)).collect();
    if let Some(fault) = calls.iter().find_map(|call| call.fault(format)) {
        return Err(HttpError::bad_request(fault));
    }
    server.charge(&principal, calls.len()).await?;
    let shared_key = idempotency_key
        .or_else(|| Some(given.get("idempotency-key")?.to_str().ok()?.to_owned()))
        .filter(|key| !key.is_empty());
    let held = Arc::new(held);
    // Spawned, so that a client that times out and retries with its key finds the first result.
    let start = |(position, mut call): (usize, ModelCall)| {
        call.key = call.key.or_else(|| Some(key_at(shared_key.as_ref()?, position)));
        let (label, held) = (call.label.clone(), held.clone());
        let work = run(server.router.clone(), caller.clone(), call, format, reply);
        (label, server.tasks.spawn(work.inspect(|_| drop(held))))
    };
    let mut outcomes = Vec::new();
    for (label, task) in calls.into_iter().enumerate().map(start).collect::<Vec<_>>() {
        let crashed = |_| Outcome::Result(Payload::error("toolsift failed while it ran this call"));
        outcomes.push((label, task.await.unwrap_or_else(crashed)));
    }
    Ok(axum::Json(Results { results: format.results(outcomes) }))
}

/// The key of one call in a batch that has one key for all.
fn key_at(shared: &str, position: usize) -> String {
    match format!("{shared}#{position}") {
        // A key that is too long is refused for every call alike.
        _ if position == 0 || shared.len() > limits::KEY_BYTES => shared.to_owned(),
        key if key.len() > limits::KEY_BYTES => format!("{}#{position}", hash_of(shared)),
        key => key,
    }
}

async fn run(
    router: Arc<Router>,
    caller: Caller,
    call: ModelCall,
    format: Format,
    reply: SearchReply,
) -> Outcome {
    let ModelCall { label, mut arguments, key, is_tool_search } = call;
    let name = real_name(&label.name).to_owned();
    let is_search = name == SEARCH;
    if is_tool_search || (is_search && reply != SearchReply::Full) {
        return search(&router, &caller, &arguments, is_tool_search, format, reply).await;
    }
    if let Some(tool) = router.servers.view(&caller).visible(&name).filter(|_| format != Format::Mcp) {
        arguments = arguments.string().and_then(|text| Json::parse(&text).ok()).unwrap_or(arguments);
        if let Some(fields) = arguments.fields() {
            arguments = Json::of(&schema::restore_names(&tool.definition.checker().schema, fields));
        }
    }
    let call = Call { key, ..Call::new(name, arguments, Via::Name) };
    let mut result = meta::call_for_result(&router, &caller, call).await;
    if is_search && format != Format::Mcp && !result.is_error() {
        result = Payload::text(format!("{}\n\n{CALL_DIRECTLY}", result.joined_text()));
    }
    Outcome::Result(result)
}

async fn search(
    router: &Router,
    caller: &Caller,
    arguments: &Json,
    is_tool_search: bool,
    format: Format,
    reply: SearchReply,
) -> Outcome {
    let mut arguments = match arguments.string().map_or_else(|| arguments.tree(), |text| wire::tree(&text)) {
        Ok(Value::Object(fields)) => fields,
        Ok(Value::Null) => Object::new(),
        _ if is_tool_search => return Outcome::Loaded(Vec::new()),
        _ => return Outcome::Result(Payload::error(format!("{SEARCH} takes a JSON object of arguments."))),
    };
    // An application may declare the search with parameters of its own, such as "goal".
    if is_tool_search && !arguments.contains_key("query") {
        let values = arguments.iter().filter(|(key, _)| *key != "server").map(|(_, value)| value);
        let texts: Vec<_> =
            values.flat_map(|value| wire::items(value).chain([value])).filter_map(Value::as_str).collect();
        arguments.insert("query".into(), json!(texts));
    }
    let spell = |name: &str| format.name(name);
    let mut found = shortlist::run(router, caller, &arguments, spell).await;
    // That reply has no text to say that the server or the limit was wrong.
    if is_tool_search && found.reply.is_error() {
        arguments.retain(|key, _| key == "query");
        found = shortlist::run(router, caller, &arguments, spell).await;
    }
    if found.is_doubtful {
        found.tools.truncate(DOUBTFUL_TOOLS);
    }
    // Pins are loaded already.
    found.tools.retain(|tool| !tool.pinned);
    match reply {
        _ if is_tool_search => Outcome::Loaded(found.tools),
        SearchReply::References if !found.tools.is_empty() => Outcome::Referred(found.tools),
        _ => Outcome::Result(found.reply),
    }
}
