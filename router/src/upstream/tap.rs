//! Every message of a link passes here before rmcp's types, which drop unknown fields, can change it.
//!
//! rmcp runs the handshake, ids, sessions, resumption and cancellation. Real params go out from
//! here, and real results and notifications go from here straight to their call, in order. rmcp
//! gets a bare stand-in for each reply, which is all that its bookkeeping needs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, CustomRequest, GetExtensions, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerRequest, ServerResult,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::request::{Event, Failure, InFlight};
use crate::{
    base::limits,
    client::Answer,
    wire::{self, Frame, Object, RpcError, meta},
};

/// Hears the notifications that belong to no call.
pub type Listener = Box<dyn Fn(String, Object) + Send + Sync>;

pub struct Tap {
    state: Mutex<State>,
    listener: Listener,
    /// The link takes no new calls.
    pub retired: CancellationToken,
    /// The link's calls in flight have failed too.
    pub closed: CancellationToken,
}

#[derive(Default)]
struct State {
    calls: BTreeMap<i64, Arc<InFlight>>,
    questions: HashMap<u64, ServerQuestion>,
    handshake: Option<Handshake>,
    greeting: Value,
    frames_heard: u64,
    end_reason: Option<String>,
}

struct Handshake {
    id: RequestId,
    is_probe: bool,
}

/// A server's request, with the calls that may have caused it.
pub struct ServerQuestion {
    pub method: String,
    pub params: Object,
    pub candidates: Vec<Arc<InFlight>>,
}

pub struct Outgoing {
    pub line: Vec<u8>,
    pub call: Option<Arc<InFlight>>,
}

impl Outgoing {
    pub fn begin(&self) -> bool {
        self.call.as_ref().is_none_or(|call| call.begin())
    }

    pub fn never_arrived(&self) {
        self.call.iter().for_each(|call| call.never_arrived());
    }
}

impl Tap {
    pub fn new(listener: Listener) -> Arc<Self> {
        let closed = CancellationToken::new();
        Arc::new(Self { state: Mutex::default(), listener, retired: closed.child_token(), closed })
    }

    /// The text to send for one of rmcp's messages.
    pub fn outbound(&self, message: &ClientJsonRpcMessage) -> Outgoing {
        if let JsonRpcMessage::Request(sent) = message {
            if let (Some(call), RequestId::Number(id)) =
                (sent.request.extensions().get::<Arc<InFlight>>(), &sent.id)
            {
                let mut state = self.state.lock();
                if !call.ended.is_cancelled() {
                    state.calls.insert(*id, call.clone());
                }
                drop(state);
                let mut params = call.request.params.clone();
                if call.request.client.is_some() {
                    wire::set_meta(&mut params, meta::PROGRESS_TOKEN, (*id).into());
                }
                let frame =
                    Frame::Request { id: (*id).into(), method: call.request.method.to_owned(), params };
                return Outgoing { line: frame.to_line(), call: Some(call.clone()) };
            }
            let is_probe = matches!(sent.request, ClientRequest::DiscoverRequest(_));
            self.state.lock().handshake = Some(Handshake { id: sent.id.clone(), is_probe });
        }
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        Outgoing { line, call: None }
    }

    /// Delivers what `text` holds, and returns what rmcp must hear of it. `origin` is the call
    /// whose HTTP response carried it.
    pub fn inbound(&self, text: &str, origin: Option<&Arc<InFlight>>) -> Vec<ServerJsonRpcMessage> {
        let items = Frame::split_batch(text).unwrap_or_else(|| vec![text]);
        items.into_iter().filter_map(|item| self.receive(find_frame(item)?, origin)).collect()
    }

    fn receive(&self, frame: Frame, origin: Option<&Arc<InFlight>>) -> Option<ServerJsonRpcMessage> {
        let mut state = self.state.lock();
        state.frames_heard += 1;
        match frame {
            Frame::Batch(_) => None,
            Frame::Response { id, outcome } => {
                let id = number(&id);
                if let Some(handshake) =
                    state.handshake.take_if(|sent| id.is_none_or(|id| sent.id == RequestId::Number(id)))
                {
                    return Some(state.greet(handshake, outcome));
                }
                // An error with no id says that a request was unreadable.
                let id = id.or_else(|| state.only_call().filter(|_| outcome.is_err()));
                state.calls.remove(&id?)?.finish(outcome.map_err(Failure::Rpc));
                Some(JsonRpcMessage::response(ServerResult::empty(()), RequestId::Number(id?)))
            }
            Frame::Request { id, method, params } => {
                let id = serde_json::from_value(id).ok()?;
                let (ticket, candidates) = (state.frames_heard, state.candidates(origin));
                // rmcp answers only pings during the handshake, and would leave a ticket unclaimed.
                let request = match method.as_str() {
                    "ping" => ServerRequest::PingRequest(Default::default()),
                    _ if state.handshake.is_some() => return None,
                    _ => {
                        state.questions.insert(ticket, ServerQuestion { method, params, candidates });
                        let ticket = Some(json!({"ticket": ticket}));
                        ServerRequest::CustomRequest(CustomRequest::new("toolsift/question", ticket))
                    }
                };
                Some(JsonRpcMessage::request(request, id))
            }
            Frame::Notification { method, params } => {
                let call = match method.as_str() {
                    "notifications/cancelled" => {
                        return serde_json::from_slice(&Frame::Notification { method, params }.to_line())
                            .ok();
                    }
                    "notifications/progress" => {
                        Some(state.calls.get(&number(params.get(meta::PROGRESS_TOKEN)?)?)?.clone())
                    }
                    "notifications/message" => latest_if_one_client(&state.candidates(origin)),
                    _ => None,
                };
                drop(state);
                match call {
                    Some(call) => call.emit(Event::Notification { method, params }),
                    None => (self.listener)(method, params),
                }
                None
            }
        }
    }

    /// Ends the call whose reply was past the size limit.
    pub fn refuse_oversized(&self, id: &Value) {
        let state = self.state.lock();
        if let Some(call) = number(id).or_else(|| state.only_call()).and_then(|id| state.calls.get(&id)) {
            call.finish(Err(Failure::Lost(limits::message_too_large())));
        }
    }

    /// What to tell rmcp if `server/discover` is still unanswered, so that it tries `initialize`.
    pub fn give_up_probe(&self) -> Option<ServerJsonRpcMessage> {
        let probe = self.state.lock().handshake.take_if(|handshake| handshake.is_probe)?;
        Some(JsonRpcMessage::error(wire::method_not_found("server/discover"), Some(probe.id)))
    }

    pub fn claim_question(&self, ticket: u64) -> Option<ServerQuestion> {
        self.state.lock().questions.remove(&ticket)
    }

    pub fn forget(&self, id: &RequestId) {
        if let RequestId::Number(id) = id {
            self.state.lock().calls.remove(id);
        }
    }

    /// The id of the oldest call that a client is waiting for.
    pub fn oldest_call(&self) -> Option<i64> {
        self.state.lock().calls.iter().find(|(_, call)| call.request.client.is_some()).map(|(id, _)| *id)
    }

    pub fn frames_heard(&self) -> u64 {
        self.state.lock().frames_heard
    }

    /// The server's reply to the handshake.
    pub fn greeting(&self) -> Value {
        self.state.lock().greeting.clone()
    }

    pub fn end_reason(&self) -> Option<String> {
        self.state.lock().end_reason.clone()
    }

    pub fn retire(&self, reason: &str) {
        self.state.lock().end_reason.get_or_insert_with(|| reason.to_owned());
        self.retired.cancel();
    }

    pub fn close(&self, reason: &str) {
        self.retire(reason);
        self.closed.cancel();
    }
}

impl State {
    fn only_call(&self) -> Option<i64> {
        let mut waiting = self.calls.iter().filter(|(_, call)| call.request.method != "subscriptions/listen");
        waiting.next().filter(|_| waiting.next().is_none()).map(|(id, _)| *id)
    }

    fn candidates(&self, origin: Option<&Arc<InFlight>>) -> Vec<Arc<InFlight>> {
        let possible: Vec<_> = origin.map_or_else(|| self.calls.values().collect(), |call| vec![call]);
        possible.into_iter().filter(|call| call.request.client.is_some()).cloned().collect()
    }

    /// Keeps the server's greeting, and gives rmcp only the part that it acts on.
    fn greet(&mut self, handshake: Handshake, outcome: Answer) -> ServerJsonRpcMessage {
        let stand_in = outcome.and_then(|result| {
            self.greeting = result.to_value();
            let typed = if handshake.is_probe {
                let versions = &self.greeting["supportedVersions"];
                let result = json!({"resultType": "complete", "supportedVersions": versions, "capabilities": {}, "ttlMs": 0, "cacheScope": "private"});
                serde_json::from_value(result).map(ServerResult::DiscoverResult)
            } else {
                let result = json!({"protocolVersion": self.greeting["protocolVersion"], "capabilities": {}, "serverInfo": {"name": "", "version": ""}});
                serde_json::from_value(result).map(ServerResult::InitializeResult)
            };
            typed.map_err(|_| RpcError::invalid_request("its reply to the handshake names no protocol revision", None))
        });
        match stand_in {
            Ok(result) => JsonRpcMessage::response(result, handshake.id),
            Err(error) => JsonRpcMessage::error(error, Some(handshake.id)),
        }
    }
}

/// The latest of `calls`, if one client made them all.
pub fn latest_if_one_client(calls: &[Arc<InFlight>]) -> Option<Arc<InFlight>> {
    let latest = calls.last()?;
    calls.iter().all(|call| call.request.client == latest.request.client).then(|| latest.clone())
}

/// Some servers send a numeric id back as a string.
fn number(id: &Value) -> Option<i64> {
    id.as_i64().or_else(|| id.as_str()?.parse().ok())
}

/// The frame in a line of output, which may follow a stray print that had no newline.
fn find_frame(line: &str) -> Option<Frame> {
    const ATTEMPTS: usize = 8;
    let frame =
        line.match_indices('{').take(ATTEMPTS).find_map(|(start, _)| match Frame::parse(&line[start..]) {
            Ok(frame) => Some(frame),
            Err(bad) if bad.is_response && !bad.id.is_null() => Some(bad.into_reply()),
            Err(_) => None,
        });
    if frame.is_none() {
        tracing::debug!(bytes = line.len(), "skipped output that is not JSON-RPC");
    }
    frame
}
