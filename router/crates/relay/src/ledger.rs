//! What a relay remembers of its host's conversation, so that the conversation can go on with another daemon.
//!
//! When the daemon is lost, each request in flight either fails or is sent again. Only a request that toolsift
//! answers without running anything is sent again. The next daemon also gets the host's handshake and
//! subscriptions, and its replies to those become notifications of whatever the host may have missed.

use std::{borrow::Cow, collections::HashSet};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use toolsift_protocol::wire::{self, Frame, Object, Payload, meta};

/// The message for a call that was in flight when the daemon was lost.
pub const UNKNOWN_OUTCOME: &str = "The outcome is unknown: the call may or may not have taken effect, and was not repeated. \
    toolsift's daemon ended before it answered, and its servers have lost any state that they kept.";

const INITIALIZE: &str = "initialize";
const LISTEN: &str = "subscriptions/listen";
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const CANCELLED: &str = "notifications/cancelled";
const SET_LEVEL: &str = "logging/setLevel";
const SUBSCRIBE: &str = "resources/subscribe";
const UNSUBSCRIBE: &str = "resources/unsubscribe";
/// The methods that may be sent again, apart from those that end with `/list`.
const REPEATABLE: [&str; 7] =
    [INITIALIZE, "server/discover", "ping", LISTEN, SET_LEVEL, SUBSCRIBE, UNSUBSCRIBE];
const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

#[derive(Default)]
pub struct Ledger {
    /// The requests that the daemon has not answered, by id, oldest first.
    pending: IndexMap<Value, Pending>,
    /// The answered requests that set up the host's session, by their method and their resource's URI.
    setup: IndexMap<(String, Value), Request>,
    /// The ids of the daemon's questions that the host has not answered.
    questions: HashSet<Value>,
}

/// A request as the host sent it. It stays text, because parsed JSON can take a hundred times the memory.
#[derive(Clone)]
struct Request {
    method: String,
    text: String,
}

impl Request {
    fn uri(&self) -> Value {
        field(&params(&self.text), "uri")
    }
}

enum Pending {
    Call,
    /// A request other than a tool call that may reach a server.
    Forwarded,
    Repeatable(Request),
    /// A `subscriptions/listen` that an earlier daemon, or this one, has acknowledged.
    Listening(Request),
    /// A request of [`Ledger::setup`] that the relay has sent again under an id of its own.
    Replayed(Request),
}

/// The fields of a frame that decide how it is tracked. The rest, which may be huge, is skipped.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
}

/// Returns the id, the method and the text of each readable frame of a line. Only a batch has several frames. The
/// id is null unless it is a number or a string.
fn frames(line: &str) -> impl Iterator<Item = (Value, Option<Cow<'_, str>>, &str)> {
    let texts = Frame::split_batch(line).ok().flatten().unwrap_or_else(|| vec![line]);
    texts.into_iter().filter_map(|text| {
        let Head { id, method } = serde_json::from_str(text).ok()?;
        let id = id.map(RawValue::get).filter(|id| !id.starts_with(['[', '{', 't', 'f']));
        Some((id.and_then(|id| serde_json::from_str(id).ok()).unwrap_or_default(), method, text))
    })
}

fn params(text: &str) -> Object {
    match Frame::parse(text) {
        Ok(Frame::Request { params, .. } | Frame::Notification { params, .. }) => params,
        _ => Object::new(),
    }
}

fn field(params: &Object, key: &str) -> Value {
    params.get(key).cloned().unwrap_or_default()
}

fn list_changed(list: &str) -> Frame {
    Frame::notification(&format!("notifications/{list}/list_changed"), Object::new())
}

fn resource_updated(uri: &Value) -> Frame {
    Frame::notification("notifications/resources/updated", wire::object(json!({"uri": uri})))
}

impl Ledger {
    /// Records a line that the host has sent, before the line goes to the daemon.
    pub fn note_from_host(&mut self, line: &str) {
        for (id, method, text) in frames(line) {
            let pending = match method.as_deref() {
                None => {
                    self.questions.remove(&id);
                    continue;
                }
                Some(CANCELLED) => {
                    self.pending.shift_remove(&field(&params(text), "requestId"));
                    continue;
                }
                Some(_) if id.is_null() => continue,
                Some("tools/call") => Pending::Call,
                Some(method) if REPEATABLE.contains(&method) || method.ends_with("/list") => {
                    Pending::Repeatable(Request { method: method.to_owned(), text: text.to_owned() })
                }
                Some(_) => Pending::Forwarded,
            };
            self.pending.entry(id).or_insert(pending);
        }
    }

    /// Records a line that the daemon has sent. Returns the frames that the host must get instead of the line,
    /// or `None` if the host must get the line itself.
    pub fn note_from_daemon(&mut self, line: &str) -> Option<Vec<Frame>> {
        let mut replacement = None;
        for (id, method, text) in frames(line) {
            match method.as_deref() {
                None => replacement = self.note_reply(&id, text),
                Some(ACKNOWLEDGED) => replacement = self.note_acknowledgement(&params(text)),
                Some(CANCELLED) => _ = self.questions.remove(&field(&params(text), "requestId")),
                Some(_) if id.is_null() => {}
                Some(_) => _ = self.questions.insert(id),
            }
        }
        replacement
    }

    fn note_reply(&mut self, id: &Value, text: &str) -> Option<Vec<Frame>> {
        match self.pending.shift_remove(id)? {
            Pending::Replayed(request) => Some(match request.method.as_str() {
                INITIALIZE => LISTS.map(list_changed).into(),
                SUBSCRIBE => vec![resource_updated(&request.uri())],
                _ => Vec::new(),
            }),
            Pending::Repeatable(request) => {
                let has_succeeded =
                    || matches!(Frame::parse(text), Ok(Frame::Response { outcome: Ok(_), .. }));
                match request.method.as_str() {
                    INITIALIZE | SET_LEVEL | SUBSCRIBE if has_succeeded() => {
                        self.setup.insert((request.method.clone(), request.uri()), request);
                    }
                    UNSUBSCRIBE => _ = self.setup.shift_remove(&(SUBSCRIBE.to_owned(), request.uri())),
                    _ => {}
                }
                None
            }
            _ => None,
        }
    }

    /// Lets the first acknowledgement of a `subscriptions/listen` pass, and turns any later one into a
    /// notification for everything that the host listens to.
    fn note_acknowledgement(&mut self, params: &Object) -> Option<Vec<Frame>> {
        let id = wire::get_meta(params, meta::SUBSCRIPTION)?;
        let pending = self.pending.get_mut(id)?;
        if let Pending::Repeatable(request) = pending {
            *pending = Pending::Listening(request.clone());
            return None;
        }
        let accepted = field(params, "notifications");
        let lists = LISTS.into_iter().filter(|list| accepted[format!("{list}ListChanged")] == true);
        let resources = wire::items(&accepted["resourceSubscriptions"]).map(resource_updated);
        let mut missed: Vec<_> = lists.map(list_changed).chain(resources).collect();
        for frame in &mut missed {
            if let Frame::Notification { params, .. } = frame {
                wire::set_meta(params, meta::SUBSCRIPTION, id.clone());
            }
        }
        Some(missed)
    }

    /// Records that the daemon is lost. Returns the frames that tell the host so: an error for each request that
    /// must not be sent again, and a cancellation of each open question.
    pub fn lose_daemon(&mut self) -> Vec<Frame> {
        let mut unknown = Payload::error(UNKNOWN_OUTCOME);
        // Only protocol 2026-07-28 has no handshake, and there every result states its type.
        if !self.setup.keys().any(|(method, _)| method == INITIALIZE) {
            unknown.set("resultType", &"complete");
        }
        let cancel = |id| Frame::notification(CANCELLED, wire::object(json!({"requestId": id})));
        let mut frames: Vec<_> = self.questions.drain().map(cancel).collect();
        self.pending.retain(|id, pending| {
            let outcome = match pending {
                Pending::Repeatable(_) | Pending::Listening(_) => return true,
                Pending::Replayed(_) => return false,
                Pending::Call => Ok(unknown.clone()),
                Pending::Forwarded => Err(wire::internal_error(UNKNOWN_OUTCOME)),
            };
            frames.push(Frame::Response { id: id.clone(), outcome });
            false
        });
        frames
    }

    pub fn has_request_in_flight(&self) -> bool {
        self.pending.values().any(|pending| !matches!(pending, Pending::Listening(_)))
    }

    /// Returns true if the host is waiting for a reply that only another daemon can give.
    pub fn awaits_reply(&self) -> bool {
        self.pending.values().any(|pending| matches!(pending, Pending::Repeatable(_)))
    }

    /// Returns the lines that bring a new daemon up to date: the session's setup, and then the pending requests.
    pub fn resume(&mut self) -> Vec<u8> {
        let own_id = |number| Value::from(format!("toolsift-replay-{number}"));
        let replayed = self.setup.values().cloned().map(Pending::Replayed);
        let replayed = replayed.enumerate().map(|(number, request)| (own_id(number), request));
        self.pending = replayed.chain(std::mem::take(&mut self.pending)).collect();
        let mut lines = Vec::new();
        for (id, pending) in &self.pending {
            if let Pending::Repeatable(request) | Pending::Listening(request) | Pending::Replayed(request) =
                pending
            {
                lines.extend(Frame::request_line(id, &request.method, &params(&request.text), None));
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(id: impl Into<Value>, method: &str) -> String {
        json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": {"uri": "a://b"}}).to_string()
    }

    fn reply(id: &Value) -> String {
        json!({"jsonrpc": "2.0", "id": id, "result": {}}).to_string()
    }

    fn heads(lines: &[u8]) -> Vec<(Value, String)> {
        let frames = str::from_utf8(lines).unwrap().lines().flat_map(frames);
        frames.map(|(id, method, _)| (id, method.unwrap().into_owned())).collect()
    }

    #[derive(Debug, Clone)]
    enum Event {
        Request(&'static str),
        Reply(prop::sample::Index),
        LoseDaemon,
    }

    fn event() -> impl Strategy<Value = Event> {
        let methods = [INITIALIZE, SUBSCRIBE, UNSUBSCRIBE, "tools/list", "tools/call", "resources/read"];
        prop_oneof![
            4 => prop::sample::select(methods.to_vec()).prop_map(Event::Request),
            3 => any::<prop::sample::Index>().prop_map(Event::Reply),
            1 => Just(Event::LoseDaemon),
        ]
    }

    proptest! {
        #[test]
        fn each_request_gets_one_reply_and_no_call_is_sent_twice(events in prop::collection::vec(event(), 0..60)) {
            let mut ledger = Ledger::default();
            let (mut asked, mut in_daemon, mut answered) = (Vec::new(), Vec::<Value>::new(), Vec::new());
            for (id, event) in events.into_iter().enumerate() {
                match event {
                    Event::Request(method) => {
                        ledger.note_from_host(&request(id, method));
                        asked.push(Value::from(id));
                        in_daemon.push(id.into());
                    }
                    Event::Reply(_) if in_daemon.is_empty() => {}
                    Event::Reply(index) => {
                        let id = in_daemon.remove(index.index(in_daemon.len()));
                        answered.extend(ledger.note_from_daemon(&reply(&id)).is_none().then_some(id));
                    }
                    Event::LoseDaemon => {
                        for frame in ledger.lose_daemon() {
                            if let Frame::Response { id, .. } = frame {
                                answered.push(id);
                            }
                        }
                        let resent = heads(&ledger.resume());
                        prop_assert!(resent.iter().all(|(_, method)| method != "tools/call" && method != "resources/read"));
                        in_daemon = resent.into_iter().map(|(id, _)| id).collect();
                    }
                }
            }
            answered.extend(in_daemon.into_iter().filter(|id| ledger.note_from_daemon(&reply(id)).is_none()));
            answered.sort_by_key(Value::as_u64);
            prop_assert_eq!(answered, asked);
        }
    }

    #[test]
    fn a_cancelled_request_gets_no_reply_and_an_open_question_is_cancelled() {
        let mut ledger = Ledger::default();
        ledger.note_from_host(&format!("[{},{}]", request(1, "tools/call"), request("x", "tools/call")));
        ledger.note_from_host(
            &json!({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": 1}}).to_string(),
        );
        ledger.note_from_daemon(&request(8, "elicitation/create"));
        ledger.note_from_daemon(&request(9, "elicitation/create"));
        ledger.note_from_host(&reply(&8.into()));
        let frames = ledger.lose_daemon();
        let [Frame::Notification { params, .. }, Frame::Response { id, .. }] = &frames[..] else {
            panic!("{frames:?}")
        };
        assert_eq!((&params["requestId"], id), (&9.into(), &"x".into()));
    }
}
