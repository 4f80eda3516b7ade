//! MCP's HTTP headers. On protocol 2026-07-28, some headers must repeat values from the request's body.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue};
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_PARAM_PREFIX,
};
use serde_json::Value;

use crate::wire::{self, Json};

pub const SESSION: &str = "mcp-session-id";
pub const REVISION: &str = "mcp-protocol-version";
pub const EVENT_STREAM: &str = "text/event-stream";
/// The most arguments of one call that are copied into HTTP headers. HTTP servers commonly refuse a request
/// with more headers than this.
const MAX_MIRRORED: usize = 100;

/// A tool parameter whose value must be copied into an `Mcp-Param-*` HTTP header, because the tool's schema
/// marks the parameter with `x-mcp-header`.
#[derive(Debug)]
pub struct MirroredParameter {
    header: HeaderName,
    /// The property names that lead from the arguments object to the parameter.
    path: Vec<String>,
}

impl MirroredParameter {
    /// Returns every property that `schema` marks with `x-mcp-header`. A mark that is not a legal header
    /// name is ignored.
    pub(crate) fn all_in(schema: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        Self::collect(schema, &mut Vec::new(), &mut found);
        found
    }

    fn collect<'a>(schema: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<Self>) {
        for (name, property) in wire::fields(&schema["properties"]) {
            path.push(name);
            if let Some(mark) = property["x-mcp-header"].as_str().filter(|mark| !mark.is_empty())
                && found.len() < MAX_MIRRORED
                && let Ok(header) = format!("{HEADER_MCP_PARAM_PREFIX}{mark}").parse()
            {
                found.push(Self { header, path: path.iter().map(|&key| key.to_owned()).collect() });
            }
            Self::collect(property, path, found);
            path.pop();
        }
    }

    /// Returns the header name of each `marked` parameter, with the unencoded value that the header must
    /// have for these `arguments`. The value is `None` if the argument is absent, null, an array or an
    /// object.
    pub fn header_values<'a>(marked: &'a [Self], arguments: &Json) -> Vec<(&'a HeaderName, Option<String>)> {
        let arguments = if marked.is_empty() { Value::Null } else { arguments.outline() };
        marked.iter().map(|parameter| (&parameter.header, parameter.text(&arguments))).collect()
    }

    fn text(&self, arguments: &Value) -> Option<String> {
        match self.path.iter().try_fold(arguments, |value, key| value.get(key))? {
            Value::String(text) => Some(text.clone()),
            plain @ (Value::Bool(_) | Value::Number(_)) => Some(plain.to_string()),
            _ => None,
        }
    }
}

/// Encodes `text` as an MCP header value. Text that a header cannot carry unchanged is wrapped in base64.
pub fn encode(text: &str) -> Option<HeaderValue> {
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_printable && text.trim() == text && base64_part(text).is_none() {
        return text.parse().ok();
    }
    format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(text)).parse().ok()
}

/// Decodes an MCP header value, which may be wrapped in base64.
pub fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match base64_part(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix(BASE64_HEADER_PREFIX)?.strip_suffix(BASE64_HEADER_SUFFIX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_text_survives_a_header(text in "(?s).{0,20}|=\\?base64\\?[a-z]{0,8}\\?=|[ a\r\n]{0,6}") {
            prop_assert_eq!(super::decode(&super::encode(&text).unwrap()), Some(text));
        }
    }
}
