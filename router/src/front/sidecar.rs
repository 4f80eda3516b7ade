//! `/v1/select` and `/v1/call`: tools for agents that have no MCP code of their own.

mod format;

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{State, rejection::BytesRejection},
    http::HeaderMap,
};
use format::{Format, ModelCall};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    access::Principal,
    http::{HttpError, HttpServer, read_json},
};
use crate::{
    base::limits,
    call::{Call, Via},
    client::{Caller, ClientKind},
    meta,
    router::Router,
    search::{Conversation, DEFAULT_LIMIT},
    servers::Need,
    tool::schema,
    upstream::Part,
    wire::{Era, Payload},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SelectRequest {
    query: Option<String>,
    messages: Option<Vec<Value>>,
    limit: Option<Value>,
    format: Option<Format>,
    profile: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallRequest {
    calls: Vec<Value>,
    format: Option<Format>,
    profile: Option<String>,
    idempotency_key: Option<String>,
}

#[derive(Serialize)]
pub struct Results {
    results: Vec<Payload>,
}

fn parse<T: DeserializeOwned>(
    given: &HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<T, HttpError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(
        &crate::wire::without_lone_surrogates(&read_json(given, body)?),
    ))
    .map_err(HttpError::bad_request)
}

pub async fn select(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Value>, HttpError> {
    let SelectRequest { query, messages, limit, format, profile } = parse(&given, body)?;
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    server.charge(&principal, 1).await?;
    let conversation = match (query, messages) {
        (Some(query), None) if !query.trim().is_empty() => {
            Conversation { turns: vec![query], used: Vec::new() }
        }
        (None, Some(messages)) => Some(format::conversation(&messages))
            .filter(|read| !read.turns.is_empty())
            .ok_or_else(|| HttpError::bad_request("\"messages\" holds no text from the user"))?,
        _ => {
            return Err(HttpError::bad_request("give either \"query\", a non-empty string, or \"messages\""));
        }
    };
    let limit =
        limit.as_ref().map_or(Ok(DEFAULT_LIMIT), super::read_top_k).map_err(HttpError::bad_request)?;
    let catalog = server.router.servers.settled(&caller, Need::List(Part::Tools)).await;
    let selection = server
        .router
        .searcher
        .select(&catalog, &caller, &conversation, limit)
        .await
        .map_err(HttpError::bad_request)?;
    let pager = meta::pager(&server.router.servers.catalog()).map(crate::wire::object);
    let pager = pager.filter(|_| !conversation.used.is_empty());
    let listed = selection.tools.iter().map(|tool| tool.listed(Era::Legacy)).chain(pager);
    let tools: Vec<_> = listed.map(|tool| format.unwrap_or_default().tool(tool)).collect();
    let mut reply = json!({"tools": tools, "confident": selection.confident});
    if let Some(reason) = selection.degraded {
        reply["degraded"] = reason.to_string().into();
    }
    Ok(Json(reply))
}

pub async fn call(
    State(server): State<Arc<HttpServer>>,
    Extension(principal): Extension<Principal>,
    given: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Results>, HttpError> {
    let CallRequest { calls, format, profile, idempotency_key } = parse(&given, body)?;
    let caller = server.client(ClientKind::Request, &principal, profile)?.caller();
    if calls.len() > limits::CALLS_PER_BATCH {
        return Err(HttpError::bad_request(format!(
            "past the limit of {} calls in one request",
            limits::CALLS_PER_BATCH
        )));
    }
    let format = format.unwrap_or_default();
    let calls: Vec<_> = calls.iter().filter_map(|item| Some((ModelCall::read(item)?, item))).collect();
    if format != Format::Mcp && calls.iter().any(|(call, _)| !call.id.is_string()) {
        return Err(HttpError::bad_request(
            "each call needs the id that the model gave it; send the calls as they were received",
        ));
    }
    server.charge(&principal, calls.len()).await?;
    let shared_key = idempotency_key
        .or_else(|| Some(given.get("idempotency-key")?.to_str().ok()?.to_owned()))
        .filter(|key| !key.is_empty());
    // Spawned, so that a client that times out and retries with its key finds the first result.
    let start = |(position, (call, item)): (usize, (ModelCall, &Value))| {
        let by_position = shared_key
            .as_ref()
            .map(|key| if position == 0 { key.clone() } else { format!("{key}#{position}") });
        let key =
            item["idempotency_key"].as_str().filter(|key| !key.is_empty()).map(str::to_owned).or(by_position);
        (call.id.clone(), server.tasks.spawn(run(server.router.clone(), caller.clone(), call, format, key)))
    };
    let mut results = Vec::new();
    for (id, task) in calls.into_iter().enumerate().map(start).collect::<Vec<_>>() {
        let result = task.await.unwrap_or_else(|_| Payload::error("toolsift failed while it ran this call"));
        results.push((id, result));
    }
    Ok(Json(Results { results: format.results(results) }))
}

async fn run(
    router: Arc<Router>,
    caller: Caller,
    ModelCall { name, mut arguments, .. }: ModelCall,
    format: Format,
    key: Option<String>,
) -> Payload {
    if let Some(tool) = router.servers.view(&caller).visible(&name).filter(|_| format != Format::Mcp) {
        arguments = arguments.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(arguments);
        if let Value::Object(fields) = &mut arguments {
            schema::restore_names(&tool.definition.checker().schema, fields);
        }
    }
    meta::call_for_result(&router, &caller, Call { key, ..Call::new(name, arguments, Via::Name) }).await
}
