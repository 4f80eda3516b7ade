//! One JSON-RPC message.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{ErrorCode, Object, Payload, RpcError};
use crate::wire;

#[derive(Debug, Clone)]
pub enum Frame {
    Request {
        id: Value,
        method: String,
        params: Object,
    },
    Notification {
        method: String,
        params: Object,
    },
    Response {
        id: Value,
        outcome: Result<Payload, RpcError>,
    },
    /// The replies to a 2025-03-26 batch. Never the result of parsing.
    Batch(Vec<Frame>),
}

/// Text that is no frame, with as much as can be told about it.
#[derive(Debug)]
pub struct BadFrame {
    /// Null if unknown.
    pub id: Value,
    pub is_response: bool,
    pub error: RpcError,
}

#[derive(Deserialize)]
struct Incoming<'a> {
    jsonrpc: Option<Value>,
    #[serde(default)]
    id: Value,
    method: Option<Value>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Serialize, Default)]
struct Outgoing<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RpcError>,
}

impl Frame {
    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.to_owned(), params }
    }

    /// The items of `text`, if it is a batch.
    pub fn split_batch(text: &str) -> Option<Vec<&str>> {
        let items: Vec<&RawValue> =
            serde_json::from_str(Some(text).filter(|text| text.trim_start().starts_with('['))?).ok()?;
        (!items.is_empty()).then(|| items.into_iter().map(RawValue::get).collect())
    }

    pub fn parse(text: &str) -> Result<Self, Box<BadFrame>> {
        let bad = |id, is_response, error| Box::new(BadFrame { id, is_response, error });
        let unattributed = |error| bad(Value::Null, false, error);
        let not_a_message =
            || unattributed(RpcError::invalid_request("this is not a JSON-RPC 2.0 message", None));
        let Incoming { jsonrpc, id, method, params, result, error } =
            serde_json::from_str(text).map_err(|error| {
                if error.is_data() {
                    not_a_message()
                } else {
                    unattributed(RpcError::parse_error(error.to_string(), None))
                }
            })?;
        let usable_id = matches!(id, Value::Null | Value::Number(_) | Value::String(_));
        if jsonrpc.is_none_or(|version| version != "2.0") || !usable_id || !text.trim_start().starts_with('{')
        {
            return Err(not_a_message());
        }
        match (method, result, error) {
            (Some(Value::String(method)), ..) => {
                match params.map(|raw| serde_json::from_str(raw.get())).transpose() {
                    Ok(params) if id.is_null() => {
                        Ok(Self::Notification { method, params: params.unwrap_or_default() })
                    }
                    Ok(params) => Ok(Self::Request { id, method, params: params.unwrap_or_default() }),
                    Err(error) => {
                        let message = format!(
                            "params must be a JSON object within the nesting limit of 127 levels: {error}"
                        );
                        Err(bad(id, false, wire::invalid_params(message)))
                    }
                }
            }
            (Some(_), ..) => {
                Err(bad(id, false, RpcError::invalid_request("the method must be a string", None)))
            }
            (None, _, Some(error)) => Ok(Self::Response { id, outcome: Err(lenient_error(error)) }),
            (None, result, None) => match result.map(|raw| serde_json::from_str(raw.get())) {
                Some(Ok(result)) => Ok(Self::Response { id, outcome: Ok(result) }),
                _ => Err(bad(id, true, RpcError::invalid_request("the reply has no result object", None))),
            },
        }
    }

    /// Its JSON, on one line that ends with a newline.
    pub fn to_line(&self) -> Vec<u8> {
        let mut out = Outgoing { jsonrpc: "2.0", ..Default::default() };
        match self {
            Self::Batch(frames) => {
                let items: Vec<_> =
                    frames.iter().map(|frame| frame.to_line().trim_ascii_end().to_vec()).collect();
                return [b"[", &*items.join(&b','), b"]\n"].concat();
            }
            Self::Request { id, method, params } => {
                (out.id, out.method, out.params) = (Some(id), Some(method.as_str()), Some(params))
            }
            Self::Notification { method, params } => {
                (out.method, out.params) =
                    (Some(method.as_str()), Some(params).filter(|params| !params.is_empty()));
            }
            Self::Response { id, outcome } => {
                (out.id, out.result, out.error) = (Some(id), outcome.as_ref().ok(), outcome.as_ref().err());
            }
        }
        let mut line = Vec::with_capacity(out.result.map_or(0, Payload::bytes) + 256);
        // Writing strings and JSON values to memory cannot fail.
        let _ = serde_json::to_writer(&mut line, &out);
        // A relayed result may be pretty-printed. A raw line break is never inside a string.
        line.iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte });
        line.push(b'\n');
        line
    }
}

impl BadFrame {
    pub fn into_reply(self) -> Frame {
        Frame::Response { id: self.id, outcome: Err(self.error) }
    }
}

/// An error that lacks its code or message still ends the call that it answers.
fn lenient_error(error: &RawValue) -> RpcError {
    let error: Value = serde_json::from_str(&super::without_lone_surrogates(error.get()))
        .unwrap_or_else(|_| "an error nested too deeply to read".into());
    let code = error["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
    RpcError::new(code.map_or(ErrorCode::INTERNAL_ERROR, ErrorCode), message, error.get("data").cloned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn json_text() -> impl Strategy<Value = String> {
        let leaf = prop_oneof![
            "-?[1-9][0-9]{0,30}(\\.[0-9]{1,30})?([eE]-?[0-9]{1,3})?",
            r#""([a-z天]|\\n|\\ud83d|\\u0041){0,6}""#,
            "null|true|false",
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4)
                    .prop_map(|items| format!("[{}]", items.join(", "))),
                prop::collection::vec(("[a-z]{1,3}", inner), 0..4).prop_map(|fields| {
                    let fields: Vec<_> =
                        fields.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
                    format!("{{{}}}", fields.join(",\n"))
                }),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_result_is_relayed_to_the_letter(z in json_text(), a in json_text()) {
            let text = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{{"z":{z},"a":{a}}}}}"#);
            let line = String::from_utf8(Frame::parse(&text).unwrap().to_line()).unwrap();
            prop_assert_eq!(line, text.replace('\n', " ") + "\n");
        }

        #[test]
        fn json_that_is_not_json_rpc_is_no_frame(text in json_text()) {
            prop_assert!(Frame::parse(&text).unwrap_err().id.is_null());
        }
    }

    #[test]
    fn an_error_with_half_an_emoji_still_answers_its_call() {
        let frame =
            Frame::parse(r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"row \ud83d"}}"#).unwrap();
        assert!(
            matches!(frame, Frame::Response { outcome: Err(error), .. } if error.message == "row \u{fffd}")
        );
    }

    #[test]
    fn params_nested_too_deeply_are_refused_by_id() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let bad =
            Frame::parse(&format!(r#"{{"jsonrpc":"2.0","method":"m","params":{{"a":{deep}}},"id":4}}"#))
                .unwrap_err();
        assert_eq!(bad.id, 4);
        assert!(bad.error.message.contains("nesting limit"));
    }
}
