//! The meta-tools. Their descriptions and replies are the product's interface, and a model
//! is the reader: plain text, and every mistake answered with what to send.

mod definitions;
mod describe;
mod directory;
mod invoke;
mod job;
mod read;
mod readables;
mod refusal;
mod script;
mod search;
pub mod task;
mod verdict;

use std::sync::Arc;

pub use definitions::{definitions, reader, script_runner, tool_finder};
pub use refusal::explain;
pub use search::{DEFAULT_DEPTH, default_reply, preview, shortlist};
use toolsift_config::Mode;
use toolsift_protocol::{
    client::{Answer, Caller},
    tool::{
        meta_names,
        meta_names::{CALL, CALL_READ_ONLY, DESCRIBE, READ_RESULT, RUN_SCRIPT, SEARCH},
    },
    wire::{Json, Payload},
};

use crate::{
    call::{Call, Via},
    catalog::Tool,
    results::{Cut, PageLimit},
    router::Router,
    search::Found,
};

/// What a model got wrong, and what to send instead.
pub struct Mistake(String);

impl<T: ToString> From<T> for Mistake {
    fn from(message: T) -> Self {
        Self(message.to_string())
    }
}

/// Runs the meta-tool or the real tool that `call` names. Every front's calls come here. In
/// [`Mode::All`] the four meta-tools do not exist. With the answer comes what a search found.
pub async fn dispatch(
    router: &Arc<Router>,
    caller: &Caller,
    call: Call,
    mode: Mode,
) -> (Answer, Option<Found>) {
    if mode == Mode::All || !meta_names::ALL.contains(&call.name.as_str()) {
        return (run(router, caller, call).await, None);
    }
    let Call { name, arguments, rest, key, .. } = call;
    let outcome = async {
        let arguments =
            into_fields(arguments).ok_or_else(|| format!("{name} takes a JSON object of arguments."))?;
        let parsed =
            || arguments.to_object().map_err(|why| format!("{name} cannot read its arguments: {why}."));
        let (text, found) = match name.as_str() {
            SEARCH => search::run(router, caller, &parsed()?).await?,
            DESCRIBE => (describe::run(router, caller, &parsed()?).await?, None),
            _ => {
                let via = if name == CALL { Via::Name } else { Via::ReadOnlyName };
                let mut inner = invoke::read(router, caller, arguments, rest, via).await?;
                inner.key = inner.key.or(key);
                return Ok((run(router, caller, inner).await, None));
            }
        };
        Ok((Ok(within_hosts_limit(router, caller, Payload::text(text)).await), found))
    };
    outcome.await.unwrap_or_else(|Mistake(message)| (Ok(Payload::error(message)), None))
}

/// Pages a search's reply or a description only if the host would cut it. Those have budgets of their own.
async fn within_hosts_limit(router: &Router, caller: &Caller, reply: Payload) -> Payload {
    let settings = router.servers.catalog().settings.clone();
    let Some(limit) = PageLimit::of_host(&settings, caller.result_handling()) else { return reply };
    router.results.shorten(caller, reply, Cut { id: toolsift_store::new_id(), limit, checked: None }).await
}

/// [`dispatch`], for callers that have no tool list and no protocol errors: every failure is a result.
pub async fn call_for_result(router: &Arc<Router>, caller: &Caller, call: Call) -> Payload {
    let (answer, _) = dispatch(router, caller, call, Mode::Search).await;
    answer.unwrap_or_else(|error| Payload::error(error.to_string()))
}

/// Runs what is not one of the four: a real tool, `read_result` or `run_script`.
async fn run(router: &Arc<Router>, caller: &Caller, call: Call) -> Answer {
    if let Some(answer) = job::resume(router, caller, &call).await {
        return answer;
    }
    if call.name == READ_RESULT && router.servers.catalog().settings.leaves_results() {
        let arguments = into_fields(call.arguments).and_then(|fields| fields.to_object().ok());
        let outcome = read::run(router, caller, &arguments.unwrap_or_default()).await;
        return Ok(outcome.unwrap_or_else(|Mistake(message)| Payload::error(message)));
    }
    job::start(router, caller, call).await
}

/// The work of the job `id`: a script, or a real tool. A long result is kept under the same id.
async fn perform(router: &Router, caller: &Caller, call: Call, id: String) -> Answer {
    let via = call.via;
    let limit = router.result_limit(caller).filter(|_| !is_from_app(router, caller, &call));
    let (result, checked) = if call.name == RUN_SCRIPT && router.servers.catalog().settings.scripts {
        let outcome = Box::pin(script::run(router, caller, call, &id)).await;
        (outcome.unwrap_or_else(|Mistake(message)| Payload::error(message)), None)
    } else {
        match router.calls.call(caller, call).await {
            Ok((tool, result)) => (result, (via == Via::List).then(|| tool.definition.clone())),
            Err(error) => match refusal::to_answer(error, via) {
                // Hosts show a model such an error, and only a result can be paged.
                Err(error) if limit.is_some_and(|limit| refusal::is_past(&error, limit.bytes)) => {
                    (Payload::error(error.to_string()), None)
                }
                answer => (answer?, None),
            },
        }
    };
    let Some(limit) = limit else { return Ok(result) };
    Ok(router.results.shorten(caller, result, Cut { id, limit, checked }).await)
}

/// Whether an MCP App makes `call`. An App cannot use `read_result`, so it needs its whole result in the
/// reply.
fn is_from_app(router: &Router, caller: &Caller, call: &Call) -> bool {
    call.via == Via::List && caller.shows_apps() && router.servers.view(caller).is_only_for_apps(&call.name)
}

fn into_fields(arguments: Json) -> Option<Payload> {
    match arguments.string() {
        Some(text) => Payload::parse(&text).ok(),
        None if arguments.is_null() => Some(Payload::default()),
        None => arguments.fields(),
    }
}

/// What follows a tool's name in a reply: the call tool that takes it, and its real names if the name has
/// lost them.
fn how_to_call(tool: &Tool) -> String {
    let call_tool = if tool.is_read_only() { CALL_READ_ONLY } else { CALL };
    match tool.real_name() {
        Some(real) => format!("[{call_tool}] ({real})"),
        None => format!("[{call_tool}]"),
    }
}
