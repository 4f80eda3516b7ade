//! The four meta-tools. Their descriptions and replies are the product's interface, and a model
//! is the reader: plain text, and every mistake answered with what to send.

mod definitions;
mod describe;
mod directory;
mod invoke;
mod refusal;
mod search;
mod suppliers;
mod verdict;

use std::sync::Arc;

pub use definitions::{definitions, pager};
pub use refusal::explain;
pub use search::{DEFAULT_DEPTH, default_reply};
use serde_json::Value;

use crate::{
    catalog::Tool,
    client::{Answer, Caller},
    router::{Call, Found, Router, Via},
    tool::meta_names::{self, CALL, CALL_READ_ONLY, DESCRIBE, READ_RESULT, SEARCH},
    wire::{Object, Payload},
};

/// Runs the meta-tool that `call` names. `on_found` hears what a search finds.
pub async fn run(router: &Arc<Router>, caller: &Caller, call: Call, on_found: impl FnOnce(&Found)) -> Answer {
    let Some(arguments) = as_object(call.arguments) else {
        return Ok(Payload::error(format!("{} takes a JSON object of arguments.", call.name)));
    };
    let reply = match call.name.as_str() {
        SEARCH => search::run(router, caller, &arguments, on_found).await,
        DESCRIBE => describe::run(router, caller, &arguments).await,
        name => {
            match invoke::read(arguments, call.rest, if name == CALL { Via::Name } else { Via::ReadOnlyName })
            {
                Ok(inner) => {
                    return call_real(router, caller, Call { key: inner.key.clone().or(call.key), ..inner })
                        .await;
                }
                Err(mistake) => Err(mistake),
            }
        }
    };
    Ok(reply.map_or_else(Payload::error, Payload::text))
}

/// Calls a server's tool, or reads a page of an earlier result.
pub async fn call_real(router: &Arc<Router>, caller: &Caller, call: Call) -> Answer {
    if call.name == READ_RESULT && pager(&router.catalog()).is_some() {
        let arguments = Value::from(as_object(call.arguments).unwrap_or_default());
        let page = arguments["page"].as_i64().or_else(|| arguments["page"].as_str()?.parse().ok());
        return Ok(router
            .read_result(caller, arguments["id"].as_str().unwrap_or_default(), page.unwrap_or(2))
            .await);
    }
    let via = call.via;
    refusal::to_reply(router.call(caller, call).await, via)
}

/// For callers that have no protocol errors: every failure is a result.
pub async fn call_for_result(router: &Arc<Router>, caller: &Caller, call: Call) -> Payload {
    let answer = if meta_names::ALL.contains(&call.name.as_str()) {
        run(router, caller, call, |_| {}).await
    } else {
        call_real(router, caller, call).await
    };
    answer.unwrap_or_else(|error| Payload::error(error.to_string()))
}

fn as_object(value: Value) -> Option<Object> {
    match value {
        Value::Null => Some(Object::new()),
        Value::Object(fields) => Some(fields),
        Value::String(text) => serde_json::from_str(&text).ok(),
        _ => None,
    }
}

/// The call tool that takes `tool`.
fn call_tool_for(tool: &Tool) -> &'static str {
    if tool.is_read_only() { CALL_READ_ONLY } else { CALL }
}
