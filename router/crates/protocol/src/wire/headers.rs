//! The HTTP headers that mirror a 2026-07-28 request's body.

use axum::http::{HeaderName, HeaderValue};
use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_PARAM_PREFIX,
};
use serde_json::Value;

use crate::{wire, wire::Json};

pub const SESSION: &str = "mcp-session-id";
pub const REVISION: &str = "mcp-protocol-version";
pub const EVENT_STREAM: &str = "text/event-stream";
/// Servers take about this many headers in a request.
const MOST_MARKS: usize = 100;

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Debug)]
pub struct Mirrored {
    header: HeaderName,
    path: Vec<String>,
}

impl Mirrored {
    /// Every marked property of `schema`. A mark that is no legal header name is ignored.
    pub fn all_in(schema: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        Self::collect(schema, &mut Vec::new(), &mut found);
        found
    }

    fn collect<'a>(schema: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<Self>) {
        for (name, property) in wire::fields(&schema["properties"]) {
            path.push(name);
            let mark =
                property["x-mcp-header"].as_str().filter(|mark| !mark.is_empty() && found.len() < MOST_MARKS);
            if let Some(Ok(header)) = mark.map(|mark| format!("{HEADER_MCP_PARAM_PREFIX}{mark}").parse()) {
                found.push(Self { header, path: path.iter().map(|&key| key.to_owned()).collect() });
            }
            Self::collect(property, path, found);
            path.pop();
        }
    }

    /// Each of `marked`, with what its header must say for these arguments, before encoding.
    pub fn texts<'a>(marked: &'a [Self], arguments: &Json) -> Vec<(&'a HeaderName, Option<String>)> {
        let arguments = if marked.is_empty() { Value::Null } else { arguments.outline() };
        marked.iter().map(|one| (&one.header, one.text(&arguments))).collect()
    }

    fn text(&self, arguments: &Value) -> Option<String> {
        match self.path.iter().try_fold(arguments, |value, key| value.get(key))? {
            Value::String(text) => Some(text.clone()),
            plain @ (Value::Bool(_) | Value::Number(_)) => Some(plain.to_string()),
            _ => None,
        }
    }
}

pub fn encode(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    if plain {
        return text.parse().ok();
    }
    format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(text)).parse().ok()
}

pub fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match wrapped(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

fn wrapped(text: &str) -> Option<&str> {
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
