//! Fuzz checks for JSON-RPC frames, server-sent events, and the masking of a call's arguments.

use futures::executor::block_on;
use serde_json::{Value, json};
use toolsift_protocol::wire::{self, EventReader, Frame, Json, Line, LineReader};
use toolsift_secrets::Secrets;
use toolsift_util::limits;

use super::input::Input;

#[rustfmt::skip]
const PROTOCOL: &[&str] = &[
    "id", "jsonrpc", "2.0", "method", "params", "arguments", "result", "error", "code", "message", "data", "_meta", "progressToken",
    "requestId", "$serde_json::private::Number", "\"", "\\", "\\ud83d", "\\u0024", "{", "}", "[", "]", ",", ":", " ", "\n", "\r", "1",
];

/// Generates the text of a JSON-RPC message or batch, which may be corrupted.
fn message(input: &mut Input) -> String {
    let methods =
        ["tools/call", "ping", "notifications/progress", "notifications/cancelled", "notifications/message"];
    let mut message = match input.below(4) {
        0 => json!({"result": input.object()}),
        1 => json!({"error": input.json()}),
        2 => json!({"method": "tools/call", "params": {"arguments": input.json(), "name": input.json()}}),
        _ => json!({"method": input.pick(&methods), "params": input.object()}),
    };
    message["jsonrpc"] = "2.0".into();
    message["id"] = if input.below(4) < 3 { 1.into() } else { input.json() };
    let text =
        if input.below(8) < 7 { message.to_string() } else { json!([message, input.json()]).to_string() };
    input.damage(text)
}

/// Checks that any text parses to a frame or an error reply that survives a round trip on one line, and
/// that the line reader keeps to its size limit.
pub fn frames(bytes: &[u8]) {
    let mut input = Input::new(bytes, PROTOCOL);
    let text = message(&mut input);
    for item in Frame::split_batch(&text).ok().flatten().unwrap_or(vec![&text]) {
        let frame = Frame::parse(item).unwrap_or_else(|bad| bad.into_reply());
        let line = String::from_utf8(frame.to_line()).unwrap();
        assert_eq!(line.find(['\n', '\r']), Some(line.len() - 1));
        assert_eq!(String::from_utf8(Frame::parse(&line).unwrap().to_line()).unwrap(), line);
    }
    if let Ok(json) = Json::parse(&text) {
        assert_eq!(json.clone().normalized().to_value().ok(), json.to_value().ok());
        assert!(json.to_value().is_err() || json.to_value().unwrap() == json.outline());
    }
    assert!(!wire::id_at_either_end(&text, &text).is_object());

    let limit = 1 + input.below(1000);
    let mut reader = LineReader::new(text.as_bytes(), limit);
    for line in text.split_terminator('\n') {
        match block_on(reader.next()).unwrap() {
            Line::Text(read) => assert!(read == line && line.len() <= limit),
            Line::TooLong { .. } => assert!(line.len() > limit),
        }
    }
    assert_eq!(block_on(reader.next()), None);
}

/// Checks that a stream of server-sent events yields the same events however it is split into chunks.
pub fn sse(bytes: &[u8]) {
    const LINE_STARTS: &[&str] =
        &["", "data: ", "data:", "", "event: message", "id: ", "retry: 1", ":", "data", "\u{feff}"];
    let mut input = Input::new(bytes, PROTOCOL);
    let mut body = String::new();
    for _ in 0..input.below(12) {
        body += &match input.pick(LINE_STARTS) {
            "" => String::new(),
            start @ ("data: " | "data:") => format!("{start}{}", message(&mut input)),
            start => format!("{start}{}", input.text(1)),
        };
        body += input.pick(&["\n", "\n\n", "\r\n", "\r\n\r\n", "\r"]);
    }
    let read = |chunk_bytes: usize| {
        let mut reader = EventReader::default();
        body.as_bytes().chunks(chunk_bytes).flat_map(|chunk| reader.read(chunk)).collect::<Vec<_>>()
    };
    let whole = read(usize::MAX);
    assert_eq!(read(1 + input.below(40)), whole);
    let tap = toolsift_upstream::Tap::new(Box::new(|_, _| {}));
    for data in whole.into_iter().filter_map(|event| event.data) {
        assert!(tap.inbound(&data, None).len() <= data.matches('{').count());
    }
}

const SECRET: &str = "open-sesame-77";
const PASSWORD: &str = "a password that only its key gives away";

/// Checks that the arguments in an audit record are valid JSON, fit the size limit, and contain no secret,
/// however deeply the secret was nested.
pub fn masking(bytes: &[u8]) {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        SECRET, "password", "token", "Bearer ", "https://u:", "@h/", "?k=", "=", "--env=", "{", "[", "\"", "\\", " ", "\n", "a", "k3j4h5g6f7d8",
    ];
    let mut input = Input::new(bytes, WORDS);
    let name = input.word();
    let value = input.text(8);
    let mut secrets = Secrets::default();
    secrets.add_named(&name, &value);
    assert_eq!(secrets.unseal(secrets.seal(&value).into_owned()), value);

    secrets = Secrets::default();
    secrets.add_named("API_KEY", SECRET);
    let mut arguments = input.object();
    arguments["password"] = PASSWORD.into();
    for _ in 0..input.below(7) {
        let inner = if input.below(2) == 0 { arguments } else { arguments.to_string().into() };
        arguments = Value::from_iter([(input.word(), inner)]);
    }
    let row = secrets.mask_arguments(&Json::new(&arguments));
    assert!(row.len() <= limits::AUDIT_ARGUMENT_BYTES && !row.contains(SECRET) && !row.contains(PASSWORD));
    serde_json::from_str::<serde::de::IgnoredAny>(&row).unwrap();
    assert!(!secrets.mask(&Value::to_string(&arguments)).contains(SECRET));
}

/// Checks that a tool's well-formed part of a language model's answer is read, whatever surrounds the part.
pub fn model_answers(bytes: &[u8]) {
    const WORDS: &[&str] =
        &["\"b\"", "\"uses\"", "\"", "\\", ":", ",", "[", "]", "{", "}", " ", "x", "```", "\n"];
    let mut input = Input::new(bytes, WORDS);
    let before = input.text(30);
    let after = input.text(30);
    toolsift_eval::enrich::read_answer(&before, &["b"]);
    let answer = format!("{before} \"wanted\": [[\"found\"]]{after}");
    let phrasings = toolsift_eval::enrich::read_answer(&answer, &["wanted", "b"]);
    assert_eq!(phrasings[0], Some(vec![vec!["found".to_owned()]]), "{answer}");
}
