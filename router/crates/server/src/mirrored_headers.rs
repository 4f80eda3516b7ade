//! Checks that the HTTP headers of a request on protocol 2026-07-28 match the request's body.
//!
//! A gateway may route or authorise a request by its headers, while toolsift runs what the body says.

use axum::http::HeaderMap;
use serde_json::Value;
use toolsift_core::servers::Servers;
use toolsift_protocol::{
    wire,
    wire::{Json, Object, RpcError, headers, headers::MirroredParameter, meta},
};

use super::dialect;

/// Returns an error if a header that mirrors the revision, the method, the name or a tool's argument is
/// missing or differs from the body.
pub fn check(
    servers: &Servers,
    given: &HeaderMap,
    method: &str,
    params: &Object,
    arguments: Option<&Json>,
) -> Result<(), RpcError> {
    let revision = wire::get_meta(params, meta::REVISION)
        .and_then(Value::as_str)
        .ok_or_else(|| dialect::missing_meta(meta::REVISION))?;
    expect(given, headers::REVISION, Some(revision))?;
    if dialect::known_revision(&revision.into()).is_none() {
        // The session refuses an unknown revision later, with an error that lists the supported revisions.
        return Ok(());
    }
    wire::get_meta(params, meta::CAPABILITIES)
        .filter(|value| value.is_object())
        .ok_or_else(|| dialect::missing_meta(meta::CAPABILITIES))?;
    expect(given, "mcp-method", Some(method))?;
    let subject = match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params.get("taskId"),
        _ => None,
    };
    let Some(subject) = subject.and_then(Value::as_str) else { return Ok(()) };
    expect(given, "mcp-name", Some(subject))?;
    let catalog = servers.catalog();
    let Some(tool) = catalog.get(subject).filter(|_| method == "tools/call") else { return Ok(()) };
    let texts = MirroredParameter::header_values(
        &tool.definition.checker().mirrored,
        arguments.unwrap_or(&Json::default()),
    );
    texts.iter().try_for_each(|(name, text)| expect(given, name.as_str(), text.as_deref()))
}

fn expect(given: &HeaderMap, name: &str, expected: Option<&str>) -> Result<(), RpcError> {
    let values: Vec<_> = given.get_all(name).iter().map(headers::decode).collect();
    match (values.as_slice(), expected) {
        ([], None) => Ok(()),
        ([Some(value)], Some(expected)) if value == expected => Ok(()),
        ([], _) => Err(RpcError::header_mismatch(format!("the {name} header is missing"), None)),
        _ => Err(RpcError::header_mismatch(format!("the {name} header does not match the body"), None)),
    }
}
