//! Parses and serializes JSON-RPC messages, leaving results and tool arguments as unparsed text.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use toolsift_util::limits;

use super::{ErrorCode, Json, JsonError, Object, Payload, RpcError, json::Shape};
use crate::wire;

/// One JSON-RPC message.
#[derive(Debug, Clone)]
pub enum Frame {
    Request {
        id: Value,
        method: String,
        params: Object,
        /// The `arguments` of a `tools/call` request. They are moved out of `params` and kept as text,
        /// since they may be huge.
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
    /// The replies to a JSON-RPC batch, which protocol 2025-03-26 allows. Parsing never produces this
    /// variant.
    Batch(Vec<Frame>),
}

/// The error for text that is not a valid JSON-RPC message, with whatever could be recovered from the text.
#[derive(Debug)]
pub struct BadFrame {
    /// The id of the invalid message, or JSON null if the id is unknown.
    pub id: Value,
    pub is_response: bool,
    pub error: RpcError,
}

/// The top-level fields of a received message, each still unparsed.
#[derive(Deserialize)]
struct IncomingFrame<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Serialize, Default)]
struct OutgoingFrame<'a> {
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

impl OutgoingFrame<'_> {
    fn into_line(self) -> Vec<u8> {
        let arguments = self.params.as_ref().and_then(|params| params.arguments);
        let bulk = self.result.map_or(0, Payload::bytes) + arguments.map_or(0, |json| json.text().len());
        let mut line = Vec::with_capacity(bulk + 512);
        // The result is ignored, because serializing strings and JSON values into memory cannot fail.
        let _ = serde_json::to_writer(&mut line, &Self { jsonrpc: "2.0", ..self });
        // Relayed JSON may be pretty-printed, but a frame must be one line. A raw line break never occurs
        // inside a JSON string, so replacing it with a space is safe.
        line.iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte });
        line.push(b'\n');
        line
    }
}

impl Frame {
    /// Serializes a request's result or error as text to save in the store.
    pub fn outcome_to_stored(outcome: Result<Payload, RpcError>) -> String {
        toolsift_util::text::from_bytes(Self::Response { id: 0.into(), outcome }.to_line())
    }

    /// Parses a request's result or error from the text that [`Self::outcome_to_stored`] wrote.
    pub fn outcome_from_stored(stored: &str) -> Option<Result<Payload, RpcError>> {
        if let Ok(Self::Response { outcome, .. }) = Self::parse(stored) { Some(outcome) } else { None }
    }

    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.to_owned(), params }
    }

    /// Splits a JSON-RPC batch into the texts of its messages. Returns `None` if `text` is not a JSON array
    /// with at least one item, and an error if the batch has too many messages.
    pub fn split_batch(text: &str) -> Result<Option<Vec<&str>>, Box<BadFrame>> {
        if !text.trim_start().starts_with('[') {
            return Ok(None);
        }
        match wire::parse_top_level::<Vec<&RawValue>>(text, limits::MESSAGES_PER_BATCH) {
            Ok(items) => Ok((!items.is_empty()).then(|| items.into_iter().map(RawValue::get).collect())),
            Err(JsonError::TooMany(limit)) => {
                let message = format!("past the limit of {limit} messages in a batch");
                Err(BadFrame::request(Value::Null, RpcError::invalid_request(message, None)))
            }
            Err(_) => Ok(None),
        }
    }

    pub fn parse(text: &str) -> Result<Self, Box<BadFrame>> {
        let invalid = |id, message| BadFrame::request(id, RpcError::invalid_request(message, None));
        let not_a_message = || invalid(Value::Null, "this is not a JSON-RPC 2.0 message");
        let IncomingFrame { jsonrpc, id, method, params, result, error } = match serde_json::from_str(text) {
            Ok(frame) => frame,
            Err(why) if why.is_data() => return Err(not_a_message()),
            Err(why) => {
                return Err(BadFrame::request(Value::Null, RpcError::parse_error(why.to_string(), None)));
            }
        };
        let string = |raw: &RawValue| serde_json::from_str::<String>(raw.get()).ok();
        let id = match id.map(RawValue::get) {
            None => Value::Null,
            Some(id) if id.starts_with(['[', '{', 't', 'f']) => return Err(not_a_message()),
            Some(id) => serde_json::from_str(id).map_err(|_| not_a_message())?,
        };
        if jsonrpc.and_then(string).as_deref() != Some("2.0") || !text.trim_start().starts_with('{') {
            return Err(not_a_message());
        }
        let Some(method) = method else {
            let Some(outcome) = read_outcome(result, error) else {
                let error = RpcError::invalid_request("the reply has no result object", None);
                return Err(Box::new(BadFrame { id, is_response: true, error }));
            };
            return Ok(Self::Response { id, outcome });
        };
        let Some(method) = string(method) else { return Err(invalid(id, "the method must be a string")) };
        match read_params(&method, params.map_or("{}", RawValue::get)) {
            Ok((params, _)) if id.is_null() => Ok(Self::Notification { method, params }),
            Ok((params, arguments)) => Ok(Self::Request { id, method, params, arguments }),
            Err(why) => {
                let error = wire::invalid_params(format!("params must be a JSON object: {why}"));
                Err(BadFrame::request(id, error))
            }
        }
    }

    /// Serializes the frame as one line of JSON that ends with a newline.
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
                OutgoingFrame { method: Some(method), params, ..Default::default() }.into_line()
            }
            Self::Response { id, outcome } => {
                let result = outcome.as_ref().ok();
                let error = outcome.as_ref().err();
                OutgoingFrame { id: Some(id), result, error, ..Default::default() }.into_line()
            }
        }
    }

    /// Serializes a request as one line of JSON, from borrowed parts, so that large arguments need not be
    /// cloned.
    pub fn request_line(id: &Value, method: &str, parsed: &Object, arguments: Option<&Json>) -> Vec<u8> {
        let params = Some(Params { parsed, arguments });
        OutgoingFrame { id: Some(id), method: Some(method), params, ..Default::default() }.into_line()
    }

    /// Estimates how many bytes of memory the frame takes.
    pub fn memory_size(&self) -> usize {
        const FRAME_BYTES: usize = 512;
        let content_bytes = match self {
            Self::Batch(frames) => frames.iter().map(Self::memory_size).sum(),
            Self::Request { id, params, arguments, .. } => {
                let arguments = arguments.as_ref().map_or(0, |json| json.text().len());
                wire::memory_size(id) + wire::object_memory_size(params) + arguments
            }
            Self::Notification { params, .. } => wire::object_memory_size(params),
            Self::Response { id, outcome: Ok(result) } => wire::memory_size(id) + result.bytes(),
            Self::Response { id, outcome: Err(error) } => {
                wire::memory_size(id) + error.message.len() + error.data.as_ref().map_or(0, wire::memory_size)
            }
        };
        FRAME_BYTES + content_bytes
    }
}

/// Parses a request's params. The `arguments` of a `tools/call` are returned separately, as unparsed text.
fn read_params(method: &str, params: &str) -> Result<(Object, Option<Json>), JsonError> {
    if method != "tools/call" {
        return Ok((wire::parse_json(params)?, None));
    }
    if Shape::measure(params).depth > limits::NESTING {
        return Err(JsonError::TooDeep);
    }
    let mut fields = Payload::parse(params)?;
    let arguments = fields.remove("arguments");
    Ok((fields.to_object()?, arguments))
}

/// Parses a response's error or, if it has none, its result. Returns `None` if the result is not an object.
fn read_outcome(result: Option<&RawValue>, error: Option<&RawValue>) -> Option<Result<Payload, RpcError>> {
    match error {
        Some(error) => Some(Err(lenient_error(error))),
        None => Payload::parse(result?.get()).ok().map(Ok),
    }
}

impl BadFrame {
    fn request(id: Value, error: RpcError) -> Box<Self> {
        Box::new(Self { id, is_response: false, error })
    }

    /// Converts the parse failure into the error response to send back.
    pub fn into_reply(self) -> Frame {
        Frame::Response { id: self.id, outcome: Err(self.error) }
    }
}

/// Parses the `error` of a response, making up a code or message that is missing. A malformed error must
/// still end the call that it answers.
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
        fn a_result_is_relayed_unchanged_except_for_line_breaks(z in json_text(), a in json_text()) {
            let text = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{{"z":{z},"a":{a}}}}}"#);
            let line = String::from_utf8(Frame::parse(&text).unwrap().to_line()).unwrap();
            prop_assert_eq!(line, text.replace('\n', " ") + "\n");
        }

        #[test]
        fn json_that_is_not_json_rpc_is_rejected(text in json_text()) {
            prop_assert!(Frame::parse(&text).unwrap_err().id.is_null());
        }
    }

    #[test]
    fn an_error_with_a_lone_surrogate_still_answers_its_call() {
        let text = r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"row \ud83d"}}"#;
        let Ok(Frame::Response { outcome, .. }) = Frame::parse(text) else { panic!("not a response") };
        assert_eq!(outcome.unwrap_err().message, "row \u{fffd}");
    }

    #[test]
    fn params_nested_too_deeply_are_refused_by_id() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let text = format!(r#"{{"jsonrpc":"2.0","method":"m","params":{{"a":{deep}}},"id":4}}"#);
        let bad = Frame::parse(&text).unwrap_err();
        assert_eq!(bad.id, 4);
        assert!(bad.error.message.contains("nesting limit"));
    }
}
