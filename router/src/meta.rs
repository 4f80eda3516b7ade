//! The four meta-tools. Their descriptions and replies are the product's interface, and a model
//! is the reader: plain text, and every mistake answered with what to send.

mod definitions;
mod describe;
mod directory;
mod invoke;
mod refusal;
mod search;
mod suppliers;

use std::sync::Arc;

pub use definitions::definitions;
pub use refusal::{explain, to_reply};
pub use search::reply as search_reply;
use serde_json::Value;

use crate::{
    catalog::Tool,
    client::{Answer, Caller},
    router::{Router, Via},
    wire::{Object, Payload},
};

pub const SEARCH: &str = "search_tools";
pub const DESCRIBE: &str = "describe_tools";
pub const CALL: &str = "call_tool";
pub const CALL_READ_ONLY: &str = "call_read_only_tool";
pub const NAMES: [&str; 4] = [SEARCH, DESCRIBE, CALL, CALL_READ_ONLY];

/// Runs the meta-tool `name`. `rest` is the request's other params.
pub async fn run(
    router: &Arc<Router>,
    caller: &Caller,
    name: &str,
    arguments: Value,
    rest: Object,
) -> Answer {
    let Some(arguments) = as_object(arguments) else {
        return Ok(Payload::error(format!("{name} takes a JSON object of arguments.")));
    };
    let reply = match name {
        SEARCH => search::run(router, caller, &arguments).await,
        DESCRIBE => describe::run(router, caller, &arguments).await,
        _ => {
            let via = if name == CALL { Via::Name } else { Via::ReadOnlyName };
            match invoke::read(arguments, rest, via) {
                Ok(call) => return to_reply(router.call(caller, call).await, via),
                Err(mistake) => Err(mistake),
            }
        }
    };
    Ok(reply.map_or_else(Payload::error, Payload::text))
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
