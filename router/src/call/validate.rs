//! Reading a call's arguments, and checking them against the tool's schema.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{CallError, Via};
use crate::{catalog::Tool, wire::Object};

/// A check that takes longer than this is left to the server.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// The arguments as an object. Models send them as a string, or wrapped once too often.
pub fn as_object(tool: &Arc<Tool>, mut arguments: Value, via: Via) -> Result<Value, CallError> {
    let invalid = |problem| Err(CallError::Invalid { tool: tool.clone(), problems: vec![problem] });
    let is_wrapper = |fields: &Object| {
        let names_this_tool = |name: &Value| {
            name.as_str().is_some_and(|name| name == tool.name || name == tool.definition.name)
        };
        via != Via::List
            && fields.get("arguments").is_some_and(|inner| inner.is_object() || inner.is_string())
            && fields
                .iter()
                .all(|(key, value)| key == "arguments" || (key == "name" && names_this_tool(value)))
            && !tool.definition.checker().has_property("arguments")
    };
    loop {
        arguments = match arguments {
            Value::Null => return Ok(Object::new().into()),
            Value::Object(mut fields) if is_wrapper(&fields) => {
                fields.shift_remove("arguments").unwrap_or_default()
            }
            Value::Object(_) => return Ok(arguments),
            Value::String(text) if text.trim().is_empty() => Value::Null,
            Value::String(text) => match serde_json::from_str(&text) {
                Ok(parsed) => parsed,
                Err(error) => {
                    let problem = "arguments must be a JSON object, and this string is not valid JSON";
                    return invalid(format!("{problem} ({error})"));
                }
            },
            _ => return invalid("arguments must be a JSON object of parameter names and values".into()),
        }
    }
}

pub async fn against_schema(tool: &Arc<Tool>, arguments: Value) -> Result<Value, CallError> {
    if !tool.server.settings.validate {
        return Ok(arguments);
    }
    let outcome = if tool.definition.checker().may_be_slow {
        let (definition, copy) = (tool.definition.clone(), arguments.clone());
        let check = tokio::task::spawn_blocking(move || definition.checker().check(copy));
        tokio::time::timeout(CHECK_TIMEOUT, check).await.ok().and_then(Result::ok).unwrap_or(Ok(arguments))
    } else {
        tool.definition.checker().check(arguments)
    };
    outcome.map_err(|problems| CallError::Invalid { tool: tool.clone(), problems })
}
