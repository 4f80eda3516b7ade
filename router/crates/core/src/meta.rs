//! The meta-tools: toolsift's own tools, through which a model finds, reads about and calls upstream tools.
//!
//! A model reads their descriptions and replies, so the replies are plain text, and every error says what to
//! send instead. [`crate::dispatch`] decides which calls come here.

mod definitions;
mod describe;
mod directory;
mod instructions;
mod invoke;
pub(crate) mod read;
mod readables;
pub(crate) mod script;
mod search;
mod verdict;

pub use definitions::{
    definitions, read_result_definition, run_script_definition, sidecar_search_definition,
};
pub use search::{DEFAULT_DEPTH, default_reply, preview, shortlist};
use serde_json::Value;
use toolsift_protocol::{
    client::Caller,
    tool::meta_names::{CALL, DESCRIBE, SEARCH},
    wire::{Json, Payload},
};

use crate::{
    call::{Call, Via},
    router::Router,
    search::SearchResults,
};

/// A message that tells a model what was wrong with its use of a meta-tool, and what to send instead.
pub(crate) struct UsageError(String);

impl<T: ToString> From<T> for UsageError {
    fn from(message: T) -> Self {
        Self(message.to_string())
    }
}

impl UsageError {
    pub fn into_result(self) -> Payload {
        Payload::error(self.0)
    }
}

/// What [`handle`] made of a call to a meta-tool.
pub(crate) enum Handled {
    /// The text of the meta-tool's reply, and the hits if it ran a search.
    Reply(String, Option<SearchResults>),
    /// The call that `call_tool` or `call_read_only_tool` wrapped, which has yet to be run.
    Unwrapped(Call),
}

/// Handles a call to `search_tools`, `describe_tools`, `call_tool` or `call_read_only_tool`.
pub(crate) async fn handle(router: &Router, caller: &Caller, call: Call) -> Result<Handled, UsageError> {
    let Call { name, arguments, rest, key, .. } = call;
    let fields = into_fields(arguments).ok_or_else(|| format!("{name} takes a JSON object of arguments."))?;
    let parsed = || fields.to_object().map_err(|why| format!("{name} cannot read its arguments: {why}."));
    match name.as_str() {
        SEARCH => search::run(router, caller, &parsed()?).await,
        DESCRIBE => Ok(Handled::Reply(describe::run(router, caller, &parsed()?).await?, None)),
        _ => {
            let via = if name == CALL { Via::Name } else { Via::ReadOnlyName };
            let inner = invoke::unwrap_call(router, caller, fields, via).await?;
            Ok(Handled::Unwrapped(Call { rest, key: inner.key.or(key), ..inner }))
        }
    }
}

/// Reads arguments as the fields of an object. Null counts as an empty object, and a string is parsed as
/// JSON.
fn into_fields(arguments: Json) -> Option<Payload> {
    match arguments.string() {
        Some(text) => Payload::parse(&text).ok(),
        None if arguments.is_null() => Some(Payload::default()),
        None => arguments.fields(),
    }
}

/// Reads a non-negative integer that a model sent as a number or as a string.
fn whole_number(value: &Value) -> Option<usize> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}
