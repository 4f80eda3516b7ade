//! One JSON-RPC message.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use toolsift_util::limits;

use super::{ErrorCode, Json, Object, Payload, RpcError, Unparsed, json::Shape};
use crate::wire;

#[derive(Debug, Clone)]
pub enum Frame {
    Request {
        id: Value,
        method: String,
        params: Object,
        /// A tool call's, which are taken out of `params` unparsed, since they may be huge.
        arguments: Option<Json>,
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
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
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
    params: Option<Params<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RpcError>,
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    parsed: &'a Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a Json>,
}

impl Outgoing<'_> {
    fn into_line(self) -> Vec<u8> {
        let arguments = self.params.as_ref().and_then(|params| params.arguments);
        let bulk = self.result.map_or(0, Payload::bytes) + arguments.map_or(0, |json| json.text().len());
        let mut line = Vec::with_capacity(bulk + 512);
        // Writing strings and JSON values to memory cannot fail.
        let _ = serde_json::to_writer(&mut line, &Self { jsonrpc: "2.0", ..self });
        // Relayed JSON may be pretty-printed. A raw line break is never inside a string.
        line.iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte });
        line.push(b'\n');
        line
    }
}

impl Frame {
    /// An answer as the store keeps it.
    pub fn store(outcome: Result<Payload, RpcError>) -> String {
        toolsift_util::text::from_bytes(Self::Response { id: 0.into(), outcome }.to_line())
    }

    pub fn restore(stored: &str) -> Option<Result<Payload, RpcError>> {
        if let Ok(Self::Response { outcome, .. }) = Self::parse(stored) { Some(outcome) } else { None }
    }

    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.to_owned(), params }
    }

    /// The items of `text`, if it is a batch.
    pub fn split_batch(text: &str) -> Result<Option<Vec<&str>>, Box<BadFrame>> {
        let Some(list) = Some(text).filter(|text| text.trim_start().starts_with('[')) else {
            return Ok(None);
        };
        match wire::top_level::<Vec<&RawValue>>(list, limits::MESSAGES_PER_BATCH) {
            Ok(items) => Ok((!items.is_empty()).then(|| items.into_iter().map(RawValue::get).collect())),
            Err(Unparsed::TooMany(limit)) => {
                let error =
                    RpcError::invalid_request(format!("past the limit of {limit} messages in a batch"), None);
                Err(Box::new(BadFrame { id: Value::Null, is_response: false, error }))
            }
            Err(_) => Ok(None),
        }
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
        let string = |raw: &RawValue| serde_json::from_str::<String>(raw.get()).ok();
        let id = match id.map(RawValue::get) {
            None => Value::Null,
            Some(id) if id.starts_with(['[', '{', 't', 'f']) => return Err(not_a_message()),
            Some(id) => serde_json::from_str(id).map_err(|_| not_a_message())?,
        };
        if jsonrpc.and_then(string).is_none_or(|version| version != "2.0")
            || !text.trim_start().starts_with('{')
        {
            return Err(not_a_message());
        }
        match (method.map(string), result, error) {
            (Some(Some(method)), ..) => match read_params(&method, params.map_or("{}", RawValue::get)) {
                Ok((params, _)) if id.is_null() => Ok(Self::Notification { method, params }),
                Ok((params, arguments)) => Ok(Self::Request { id, method, params, arguments }),
                Err(why) => {
                    Err(bad(id, false, wire::invalid_params(format!("params must be a JSON object: {why}"))))
                }
            },
            (Some(None), ..) => {
                Err(bad(id, false, RpcError::invalid_request("the method must be a string", None)))
            }
            (None, _, Some(error)) => Ok(Self::Response { id, outcome: Err(lenient_error(error)) }),
            (None, result, None) => match result.map(|raw| Payload::parse(raw.get())) {
                Some(Ok(result)) => Ok(Self::Response { id, outcome: Ok(result) }),
                _ => Err(bad(id, true, RpcError::invalid_request("the reply has no result object", None))),
            },
        }
    }

    /// Its JSON, on one line that ends with a newline.
    pub fn to_line(&self) -> Vec<u8> {
        match self {
            Self::Batch(frames) => {
                let items: Vec<_> =
                    frames.iter().map(|frame| frame.to_line().trim_ascii_end().to_vec()).collect();
                [b"[", &*items.join(&b','), b"]\n"].concat()
            }
            Self::Request { id, method, params, arguments } => {
                Self::request_line(id, method, params, arguments.as_ref())
            }
            Self::Notification { method, params } => {
                let params = (!params.is_empty()).then_some(Params { parsed: params, arguments: None });
                Outgoing { method: Some(method), params, ..Default::default() }.into_line()
            }
            Self::Response { id, outcome } => {
                let (result, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
                Outgoing { id: Some(id), result, error, ..Default::default() }.into_line()
            }
        }
    }

    /// [`Self::to_line`] of a request whose parts are borrowed.
    pub fn request_line(id: &Value, method: &str, parsed: &Object, arguments: Option<&Json>) -> Vec<u8> {
        let params = Some(Params { parsed, arguments });
        Outgoing { id: Some(id), method: Some(method), params, ..Default::default() }.into_line()
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        const FRAME_BYTES: usize = 512;
        FRAME_BYTES
            + match self {
                Self::Batch(frames) => frames.iter().map(Self::weight).sum(),
                Self::Request { id, params, arguments, .. } => {
                    let arguments = arguments.as_ref().map_or(0, |json| json.text().len());
                    wire::weight(id) + wire::weight_of_fields(params) + arguments
                }
                Self::Notification { params, .. } => wire::weight_of_fields(params),
                Self::Response { id, outcome: Ok(result) } => wire::weight(id) + result.bytes(),
                Self::Response { id, outcome: Err(error) } => {
                    wire::weight(id) + error.message.len() + error.data.as_ref().map_or(0, wire::weight)
                }
            }
    }
}

fn read_params(method: &str, params: &str) -> Result<(Object, Option<Json>), Unparsed> {
    if method != "tools/call" {
        return Ok((wire::tree(params)?, None));
    }
    if Shape::of(params).depth > limits::NESTING {
        return Err(Unparsed::TooDeep);
    }
    let mut fields = Payload::parse(params)?;
    let arguments = fields.take("arguments");
    Ok((fields.to_object()?, arguments))
}

impl BadFrame {
    pub fn into_reply(self) -> Frame {
        Frame::Response { id: self.id, outcome: Err(self.error) }
    }
}

/// An error that lacks its code or message still ends the call that it answers.
fn lenient_error(error: &RawValue) -> RpcError {
    let error = Json::parse(error.get()).unwrap_or_default().outline();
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
