//! Handles the differences between MCP protocol revisions, in clients' requests and in the replies to
//! clients.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use toolsift_protocol::{
    client::{Caller, Client, ClientReply, LOG_LEVELS},
    wire,
    wire::{Era, ErrorCode, Object, Payload, Revision, RpcError, meta},
};
use toolsift_util::text;

/// The methods whose results must carry cache hints on protocol 2026-07-28.
const CACHEABLE: [&str; 9] = [
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/directory/read",
    "skills/list",
    "skills/get",
];

/// Parses a protocol revision's name. Returns `None` unless toolsift supports the revision.
pub fn known_revision(name: &Value) -> Option<Revision> {
    Revision::deserialize(name).ok().filter(|revision| Revision::KNOWN_VERSIONS.contains(revision))
}

pub fn missing_meta(key: &str) -> RpcError {
    wire::invalid_params(format!("_meta lacks {key}"))
}

/// Stores the protocol revision, the capabilities and the host's name from a legacy client's `initialize`
/// request.
pub fn initialize(client: &Client, params: &Object) {
    let asked = params.get("protocolVersion").and_then(known_revision).filter(Revision::has_initialize);
    let mut state = client.state.lock();
    state.revision = Some(asked.unwrap_or(Revision::LATEST_WITH_INITIALIZE));
    state.capabilities = Arc::new(params.get("capabilities").cloned().unwrap_or_default());
    state.host = params.get("clientInfo").and_then(host_name);
}

fn host_name(client_info: &Value) -> Option<Arc<str>> {
    Some(text::excerpt(client_info["name"].as_str()?, 60).into())
}

/// Builds the [`Caller`] of a request. Removes from `params` the fields that concern only the connection
/// between the client and toolsift, so that no upstream receives them.
pub fn caller(client: &Arc<Client>, method: &str, params: &mut Object) -> Result<Caller, RpcError> {
    let keys = [meta::REVISION, meta::CAPABILITIES, meta::LOG_LEVEL, meta::PROGRESS_TOKEN, meta::CLIENT_INFO];
    let [revision, capabilities, log_level, progress_token, client_info] =
        keys.map(|key| wire::take_meta(params, key));
    let mut caller = Caller { progress_token, ..client.caller() };
    let task = params.shift_remove("task").filter(|task| task.is_object() && method == "tools/call");
    caller.asks_for_task = task.is_some() && has_legacy_tasks(&caller.revision) && revision.is_none();
    let asked = match revision {
        _ if method == "initialize" => return Ok(caller),
        Some(asked @ Value::String(_)) => asked,
        None if method != "server/discover" => return Ok(caller),
        _ => return Err(missing_meta(meta::REVISION)),
    };
    caller.revision = known_revision(&asked).ok_or_else(|| {
        let data = json!({"supported": Revision::KNOWN_VERSIONS, "requested": asked});
        RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", Some(data))
    })?;
    if caller.era() == Era::Modern {
        let capabilities = capabilities.filter(Value::is_object);
        caller.capabilities = Arc::new(capabilities.ok_or_else(|| missing_meta(meta::CAPABILITIES))?);
        client.take_roots(params);
        caller.host = client_info.as_ref().and_then(host_name);
        caller.log_level = log_level.as_ref().map(read_log_level).transpose()?;
    }
    Ok(caller)
}

/// Returns true for protocol 2025-11-25, the only revision that has tasks in its core and not as an
/// extension.
pub fn has_legacy_tasks(revision: &Revision) -> bool {
    *revision == Revision::V_2025_11_25
}

pub fn read_log_level(level: &Value) -> Result<String, RpcError> {
    let known = level.as_str().filter(|level| LOG_LEVELS.contains(level));
    known.map(str::to_owned).ok_or_else(|| {
        wire::invalid_params(format!("the log level must be one of {}", LOG_LEVELS.join(", ")))
    })
}

/// Adapts a result or an error code to the caller's protocol era. Changes only what the era demands.
pub fn adapt(era: Era, method: &str, answer: ClientReply) -> ClientReply {
    answer.map(|result| adapt_result(era, method, result)).map_err(|mut error| {
        error.code = match error.code {
            ErrorCode::RESOURCE_NOT_FOUND if era == Era::Modern => ErrorCode::INVALID_PARAMS,
            wire::URL_ELICITATION_REQUIRED if era == Era::Modern => ErrorCode::INTERNAL_ERROR,
            // When an upstream sends either of these two codes, the fault is in toolsift's request, not in
            // the client's.
            ErrorCode::HEADER_MISMATCH | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => ErrorCode::INTERNAL_ERROR,
            code => code,
        };
        error
    })
}

fn adapt_result(era: Era, method: &str, mut result: Payload) -> Payload {
    if era == Era::Legacy {
        // Legacy revisions allow only an object as `structuredContent`. Any other value is removed, and
        // becomes the result's text if the result has no content.
        if ["tools/call", "tasks/result"].contains(&method)
            && result.raw("structuredContent").is_some_and(|raw| !raw.starts_with('{') && raw != "null")
        {
            if result.raw("content").is_none_or(|content| content.len() < 8) {
                result.set("content", &json!([{"type": "text", "text": result.raw("structuredContent")}]));
            }
            result.remove("structuredContent");
        }
        return result;
    }
    result.set_default("resultType", &"complete");
    if CACHEABLE.contains(&method) && !result.needs_input() {
        result.set_default("ttlMs", &0);
        result.set_default("cacheScope", &"private");
    }
    result
}
