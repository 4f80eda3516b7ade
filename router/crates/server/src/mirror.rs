//! Checking that a 2026-07-28 request's headers say what its body says.
//!
//! A gateway in front may route or authorise by the headers, while the body is what gets run.

use axum::http::HeaderMap;
use serde_json::Value;
use toolsift_core::catalog::Catalog;
use toolsift_protocol::{
    wire,
    wire::{Json, Object, RpcError, headers, headers::Mirrored, meta},
};

use super::dialect;

pub fn check(
    catalog: &Catalog,
    given: &HeaderMap,
    method: &str,
    params: &Object,
    arguments: Option<&Json>,
) -> Result<(), RpcError> {
    let revision = wire::meta_of(params, meta::REVISION)
        .and_then(Value::as_str)
        .ok_or_else(|| dialect::missing_meta(meta::REVISION))?;
    expect(given, headers::REVISION, Some(revision))?;
    if dialect::known_revision(&revision.into()).is_none() {
        // The session refuses it, and lists the revisions that there are.
        return Ok(());
    }
    wire::meta_of(params, meta::CAPABILITIES)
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
    let Some(tool) = catalog.get(subject).filter(|_| method == "tools/call") else { return Ok(()) };
    let texts = Mirrored::texts(&tool.definition.checker().mirrored, arguments.unwrap_or(&Json::default()));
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
