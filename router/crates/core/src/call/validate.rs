//! Parses a call's arguments, and checks them against the tool's schema.

use std::sync::Arc;

use toolsift_protocol::{
    tool::schema::Accepted,
    wire::{ErrorCode, Json, Payload},
};

use super::CallError;
use crate::{
    catalog::{Tool, ToolKind},
    signature,
};

/// Phrases that the official MCP SDKs and their validators use when they reject a call's arguments.
const REFUSALS: [&str; 4] = ["validation error", "Invalid arguments", "Invalid params", "-32602"];

/// Converts arguments that are missing, or that a model sent as a string of JSON, into a JSON object. Returns
/// `None` if they already are an object.
pub fn as_object(tool: &Arc<Tool>, given: &Json) -> Result<Option<Json>, CallError> {
    if given.is_object() {
        return Ok(None);
    }
    let invalid = |problem| CallError::Invalid { tool: tool.clone(), problems: vec![problem] };
    let text = given.string().unwrap_or_else(|| given.text().to_owned());
    let is_left_out = ["", "null"].contains(&text.trim());
    match Json::parse(if is_left_out { "{}" } else { &text }) {
        Ok(parsed) if parsed.is_object() => Ok(Some(parsed)),
        Ok(_) => Err(invalid("arguments must be a JSON object of parameter names and values".into())),
        Err(error) => Err(invalid(format!(
            "arguments must be a JSON object, and this string is not valid JSON ({error})"
        ))),
    }
}

/// Rejects arguments that certainly violate the tool's schema. Doubtful cases are left to the server.
pub fn against_schema(tool: &Arc<Tool>, arguments: &Json) -> Result<Accepted, CallError> {
    let invalid = |problems| CallError::Invalid { tool: tool.clone(), problems };
    if tool.kind == ToolKind::Template {
        let problem = "this is a template: send its URI as the name, with each {…} filled in";
        return Err(invalid(vec![problem.into()]));
    }
    if !tool.server.settings.validate {
        return Ok(Accepted::default());
    }
    tool.definition.checker().check(arguments).map_err(invalid)
}

/// Returns the arguments exactly as a call would send them to `tool`, or `None` if the call would reject
/// them.
pub fn as_forwarded(tool: &Arc<Tool>, given: &Json) -> Option<Json> {
    let arguments = as_object(tool, given).ok()?.unwrap_or_else(|| given.clone()).normalized();
    Some(against_schema(tool, &arguments).ok()?.parsed.unwrap_or(arguments))
}

/// Appends the tool's signature to a server's error that wrong arguments may have caused. The server's own
/// text is kept.
pub fn add_signature(tool: &Tool, accepted: &Accepted, outcome: &mut Result<Payload, CallError>) {
    let blames_arguments =
        |message: &str| accepted.is_doubtful || REFUSALS.iter().any(|words| message.contains(words));
    match outcome {
        Ok(result) if result.is_error() && blames_arguments(result.raw("content").unwrap_or_default()) => {
            result.append_text(&signature::after_server_error(tool));
        }
        Err(CallError::Rpc { error, .. })
            if error.code == ErrorCode::INVALID_PARAMS || blames_arguments(&error.message) =>
        {
            error.message = format!("{}\n{}", error.message, signature::after_server_error(tool)).into();
        }
        _ => {}
    }
}
