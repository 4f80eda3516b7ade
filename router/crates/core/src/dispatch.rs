//! The entry point for every `tools/call`, whether it comes from MCP, the sidecar, a command or the library.
//!
//! This module decides between a meta-tool and an upstream tool, and does what both need: it runs slow work
//! as a job, pages a long result, and turns a refused call into a result.

mod job;
pub mod task;

use std::sync::Arc;

use toolsift_config::Mode;
use toolsift_protocol::{
    client::{Caller, ClientReply},
    tool::meta_names::{self, READ_RESULT, RUN_SCRIPT},
    wire::{self, ErrorCode, Payload},
};
use toolsift_util::text::excerpt;

use crate::{
    call::{Call, CallError, Via, explain},
    catalog::WithheldReason,
    meta::{self, Handled, UsageError},
    results::{PageLimit, Paging},
    router::Router,
    search::SearchResults,
};

/// The codes of the errors that a host handles itself, so they must reach the host as JSON-RPC errors.
const HANDLED_BY_HOST: [ErrorCode; 2] =
    [wire::URL_ELICITATION_REQUIRED, ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY];

/// Runs the meta-tool or upstream tool that `call` names. Returns the answer, and the hits if the call was a
/// search. In [`Mode::All`], the meta-tools for searching, describing and calling do not exist.
pub async fn dispatch(
    router: &Arc<Router>,
    caller: &Caller,
    call: Call,
    mode: Mode,
) -> (ClientReply, Option<SearchResults>) {
    if mode == Mode::All || !meta_names::ALL.contains(&call.name.as_str()) {
        return (run(router, caller, call).await, None);
    }
    match meta::handle(router, caller, call).await {
        Ok(Handled::Reply(text, found)) => {
            (Ok(page_for_host(router, caller, Payload::text(text)).await), found)
        }
        Ok(Handled::Unwrapped(inner)) => (run(router, caller, inner).await, None),
        Err(error) => (Ok(error.into_result()), None),
    }
}

/// Runs [`dispatch`] for a caller that does not speak MCP, so every failure is returned as an error result.
pub async fn call_for_result(router: &Arc<Router>, caller: &Caller, call: Call) -> Payload {
    let (answer, _) = dispatch(router, caller, call, Mode::Search).await;
    answer.unwrap_or_else(|error| Payload::error(error.to_string()))
}

/// Pages the reply of `search_tools` or `describe_tools` only if the host would cut it. The configured page
/// limit does not apply, because these replies have their own budgets.
async fn page_for_host(router: &Router, caller: &Caller, reply: Payload) -> Payload {
    let limit = PageLimit::for_host(&router.servers.catalog().settings, caller.result_handling());
    let Some(limit) = limit else { return reply };
    router.results.shorten(caller, reply, Paging { id: toolsift_store::new_id(), limit, checked: None }).await
}

/// Runs a call that starts, resumes or reads a job: an upstream tool, `run_script` or `read_result`.
async fn run(router: &Arc<Router>, caller: &Caller, call: Call) -> ClientReply {
    if let Some(answer) = job::resume(router, caller, &call).await {
        return answer;
    }
    if call.name == READ_RESULT && router.servers.catalog().settings.needs_read_result() {
        let outcome = meta::read::run(router, caller, call.arguments).await;
        return Ok(outcome.unwrap_or_else(UsageError::into_result));
    }
    job::start(router, caller, call).await
}

/// Does the work of the job `id`, which is a script or a call of an upstream tool. A long result is stored
/// under the same id.
async fn perform(router: &Router, caller: &Caller, call: Call, id: String) -> ClientReply {
    let via = call.via;
    let limit = router.result_limit(caller).filter(|_| !is_from_app(router, caller, &call));
    let is_script =
        via == Via::ScriptFile || (call.name == RUN_SCRIPT && router.servers.catalog().settings.scripts);
    let (result, checked) = if is_script {
        let outcome = Box::pin(meta::script::run(router, caller, call, &id)).await;
        (outcome.unwrap_or_else(UsageError::into_result), None)
    } else {
        match router.calls.call(caller, call).await {
            Ok((tool, result)) => (result, (via == Via::List).then(|| tool.definition.clone())),
            Err(error) => (answer_failure(error, via, limit)?, None),
        }
    };
    let Some(limit) = limit else { return Ok(result) };
    Ok(router.results.shorten(caller, result, Paging { id, limit, checked }).await)
}

/// Converts a failed call into its answer. Most failures become error results, which a model is sure to see.
/// A host that called a listed tool gets the JSON-RPC error that it would get from the server itself.
fn answer_failure(error: CallError, via: Via, limit: Option<PageLimit>) -> ClientReply {
    let error = match error {
        CallError::Rpc { error, .. } if HANDLED_BY_HOST.contains(&error.code) => return Err(error),
        CallError::Rpc { error, .. } if via == Via::List => error,
        CallError::Unknown { name, nearest, withheld: None | Some((WithheldReason::Denied, _)) }
            if via == Via::List =>
        {
            let hint = nearest.first().map_or(String::new(), |name| format!(". Did you mean {name}?"));
            wire::invalid_params(format!("Unknown tool: {}{hint}", excerpt(&name, 100)))
        }
        error => return Ok(Payload::error(explain(&error))),
    };
    // Hosts show a JSON-RPC error to the model, and only a result can be paged, so a long error becomes a
    // result.
    let is_too_long = limit.is_some_and(|limit| error.to_string().len() > limit.bytes);
    if is_too_long { Ok(Payload::error(error.to_string())) } else { Err(error) }
}

/// Returns true if an MCP App makes `call`. An App cannot use `read_result`, so it needs its whole result in
/// the reply.
fn is_from_app(router: &Router, caller: &Caller, call: &Call) -> bool {
    call.via == Via::List && caller.shows_apps() && router.servers.view(caller).is_only_for_apps(&call.name)
}
