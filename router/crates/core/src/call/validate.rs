//! Parses a call's arguments, and checks them against the tool's schema.

use std::sync::Arc;

use toolsift_protocol::{
    tool::{
        schema,
        schema::{Accepted, Detail},
    },
    wire::{ErrorCode, Json, Payload},
};

use super::CallError;
use crate::catalog::{Kind, Tool};

const SIGNATURE_BYTES: usize = 6_000;
/// What the official SDKs, and the validators behind them, say when they refuse arguments.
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
    if tool.kind == Kind::Template {
        return Err(invalid(vec![
            "this is a template: send its URI as the name, with each {…} filled in".into(),
        ]));
    }
    if !tool.server.settings.validate {
        return Ok(Accepted::default());
    }
    tool.definition.checker().check(arguments).map_err(invalid)
}

/// Adds the tool's signature to a failure that the arguments may have caused. What the server said stays as
/// it is.
pub fn add_signature(tool: &Tool, accepted: &Accepted, outcome: &mut Result<Payload, CallError>) {
    let blames_arguments =
        |said: &str| accepted.is_doubtful || REFUSALS.iter().any(|words| said.contains(words));
    match outcome {
        Ok(result) if result.is_error() && blames_arguments(result.raw("content").unwrap_or_default()) => {
            result.append_text(&signature(tool));
        }
        Err(CallError::Rpc { error, .. })
            if error.code == ErrorCode::INVALID_PARAMS || blames_arguments(&error.message) =>
        {
            error.message = format!("{}\n{}", error.message, signature(tool)).into();
        }
        _ => {}
    }
}

fn signature(tool: &Tool) -> String {
    let schema = &tool.definition.checker().schema;
    let mut signatures = Detail::LEVELS.into_iter().map(|detail| schema::signature(schema, detail));
    let signature = signatures.find(|text| text.len() <= SIGNATURE_BYTES);
    let signature = signature.unwrap_or_else(|| "too long to show here".into());
    format!("The signature of {} is {}", tool.name, signature.replace('\n', "\n  "))
}
