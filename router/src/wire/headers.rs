//! The HTTP headers that mirror a 2026-07-28 request's body.

use axum::http::{HeaderName, HeaderValue};
use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_PARAM_PREFIX,
};
use serde_json::Value;

use crate::wire;

pub const SESSION: &str = "mcp-session-id";
pub const REVISION: &str = "mcp-protocol-version";
pub const EVENT_STREAM: &str = "text/event-stream";

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Debug)]
pub struct Mirrored {
    pub header: HeaderName,
    path: Vec<String>,
}

impl Mirrored {
    /// Every marked property of `schema`. A mark that is no legal header name is ignored.
    pub fn all_in(schema: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        let mut pending = vec![(Vec::new(), schema)];
        while let Some((path, schema)) = pending.pop() {
            for (name, property) in wire::fields(&schema["properties"]) {
                let path = [path.as_slice(), std::slice::from_ref(name)].concat();
                let mark = property["x-mcp-header"].as_str().filter(|mark| !mark.is_empty());
                if let Some(Ok(header)) = mark.map(|mark| format!("{HEADER_MCP_PARAM_PREFIX}{mark}").parse())
                {
                    found.push(Self { header, path: path.clone() });
                }
                pending.push((path, property));
            }
        }
        found
    }

    /// What the header must say for these arguments, before encoding.
    pub fn text(&self, arguments: &Value) -> Option<String> {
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_survives_a_header(text in "(?s).{0,20}|=\\?base64\\?[a-z]{0,8}\\?=|[ a\r\n]{0,6}") {
            prop_assert_eq!(super::decode(&super::encode(&text).unwrap()), Some(text));
        }
    }
}
