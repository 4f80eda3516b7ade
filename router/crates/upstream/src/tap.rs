//! Every message of a link passes here before rmcp's types, which drop unknown fields, can change it.
//!
//! rmcp runs the handshake, ids, sessions, resumption and cancellation. Real params go out from
//! here, and real results and notifications go from here straight to their call, in order. rmcp
//! gets a bare stand-in for each reply, which is all that its bookkeeping needs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, CustomRequest, GetExtensions, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage, ServerRequest, ServerResult,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolsift_protocol::{
    client::Answer,
    wire,
    wire::{BadFrame, ErrorCode, Frame, Object, RpcError, meta},
};
use toolsift_util::limits;

use super::{
    audience::Audience,
    request::{Event, Failure, InFlight},
    transport::NeverArrived,
};

/// Hears the notifications that belong to no call.
pub type Listener = Box<dyn Fn(String, Object) + Send + Sync>;

pub struct Tap {
    state: Mutex<State>,
    listener: Listener,
    pub audience: Mutex<Audience>,
    /// A request has failed in a way that may mean that the server has lost the HTTP session.
    pub is_session_in_doubt: AtomicBool,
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
    /// The call that the latest message went to.
    last_addressed: Option<Arc<InFlight>>,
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
    /// It came in the HTTP response to its call.
    pub is_certain: bool,
}

pub struct Outgoing {
    pub line: Vec<u8>,
    pub call: Option<Arc<InFlight>>,
    /// Set for a client's request, which alone may change things.
    pub id: Option<i64>,
}

impl Outgoing {
    pub fn begin(&self) -> bool {
        self.call.as_ref().is_none_or(|call| call.begin())
    }

    pub fn never_arrived(&self, proof: NeverArrived) {
        if let Some(call) = &self.call {
            call.never_arrived(proof);
        }
    }
}

impl Tap {
    pub fn new(listener: Listener) -> Arc<Self> {
        let closed = CancellationToken::new();
        let (state, audience) = Default::default();
        Arc::new(Self {
            state,
            listener,
            audience,
            is_session_in_doubt: false.into(),
            retired: closed.child_token(),
            closed,
        })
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
                let arguments = call.request.arguments.as_ref();
                let line = Frame::request_line(&(*id).into(), call.request.method, &params, arguments);
                return Outgoing {
                    line,
                    call: Some(call.clone()),
                    id: call.request.client.as_ref().map(|_| *id),
                };
            }
            let is_probe = matches!(sent.request, ClientRequest::DiscoverRequest(_));
            self.state.lock().handshake = Some(Handshake { id: sent.id.clone(), is_probe });
        }
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        Outgoing { line, call: None, id: None }
    }

    /// Delivers what `text` holds, and returns what rmcp must hear of it. `origin` is the call
    /// whose HTTP response carried it.
    pub fn inbound(&self, text: &str, origin: Option<&Arc<InFlight>>) -> Vec<ServerJsonRpcMessage> {
        let receive = |item| match find_frame(item) {
            Ok(frame) => self.receive(frame, origin),
            Err(bad) => self.receive_unreadable(*bad?, origin),
        };
        let items = Frame::split_batch(text).ok().flatten().unwrap_or_else(|| vec![text]);
        items.into_iter().filter_map(receive).collect()
    }

    /// Waits, before more is read, for a client that is behind with what has been delivered.
    pub async fn wait_for_client(&self) {
        let call = self.state.lock().last_addressed.take();
        // With no call left, a pause would only make the server look frozen.
        if let Some(call) = call.filter(|_| self.oldest_call().is_some()) {
            self.closed.run_until_cancelled(call.wait_for_client()).await;
        }
    }

    /// Sees to it that neither side waits for an answer that will never come.
    fn receive_unreadable(
        &self,
        bad: BadFrame,
        origin: Option<&Arc<InFlight>>,
    ) -> Option<ServerJsonRpcMessage> {
        if !bad.is_response {
            return Some(JsonRpcMessage::request(question_for(None), serde_json::from_value(bad.id).ok()?));
        }
        let call = number(&bad.id).and_then(|id| self.state.lock().calls.get(&id).cloned());
        match call.filter(|_| bad.error.code == ErrorCode::PARSE_ERROR) {
            Some(call) => call.fail(&bad.error.message),
            None => return self.receive(bad.into_reply(), origin),
        }
        None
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
                let (is_guess, id) =
                    (id.is_none(), id.or_else(|| state.only_call().filter(|_| outcome.is_err()))?);
                let call = state.calls.remove(&id)?;
                state.last_addressed = Some(call.clone());
                match outcome {
                    Err(_) if is_guess && !self.may_hear(&call, origin) => {
                        call.fail("it sent an error with no id")
                    }
                    outcome => call.finish(outcome.map_err(Failure::Rpc)),
                }
                Some(JsonRpcMessage::response(ServerResult::empty(()), RequestId::Number(id)))
            }
            Frame::Request { id, method, params, .. } => {
                let id = serde_json::from_value(id).ok()?;
                let (ticket, candidates) = (state.frames_heard, state.candidates(origin));
                // rmcp answers only pings during the handshake, and would leave a ticket unclaimed.
                let request = match method.as_str() {
                    "ping" => ServerRequest::PingRequest(Default::default()),
                    _ if state.handshake.is_some() => return None,
                    _ => {
                        let is_certain = origin.is_some();
                        state
                            .questions
                            .insert(ticket, ServerQuestion { method, params, candidates, is_certain });
                        question_for(Some(ticket))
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
                    "notifications/message" => latest_if_one_client(&state.candidates(origin))
                        .filter(|call| self.may_hear(call, origin)),
                    _ => None,
                };
                state.last_addressed.clone_from(&call);
                drop(state);
                match call {
                    Some(call) => call.emit(Event::Notification { method, params }),
                    None => (self.listener)(method, params),
                }
                None
            }
        }
    }

    /// Whether `call` may have text that names no call. What came in its own HTTP response is its own.
    fn may_hear(&self, call: &InFlight, origin: Option<&Arc<InFlight>>) -> bool {
        origin.is_some() || self.audience.lock().may_read(call.token())
    }

    /// Ends the call whose reply was past the size limit.
    pub fn refuse_oversized(&self, id: &Value) {
        let state = self.state.lock();
        if let Some(call) = number(id).or_else(|| state.only_call()).and_then(|id| state.calls.get(&id)) {
            call.fail(&limits::message_too_large());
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
            self.greeting = result.to_object().unwrap_or_default().into();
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
    let client = |call: &InFlight| call.request.client.as_ref().map(|client| client.id);
    calls.iter().all(|call| client(call) == client(latest)).then(|| latest.clone())
}

/// Some servers send a numeric id back as a string.
fn number(id: &Value) -> Option<i64> {
    id.as_i64().or_else(|| id.as_str()?.parse().ok())
}

/// What rmcp is told of a server's request. Without a ticket, it is answered with an error.
fn question_for(ticket: Option<u64>) -> ServerRequest {
    ServerRequest::CustomRequest(CustomRequest::new("toolsift/question", Some(json!({"ticket": ticket}))))
}

/// The frame in a line of output, which may follow a stray print that had no newline. The error
/// tells of a message that has an id and cannot be read; none means that the line is no message.
fn find_frame(line: &str) -> Result<Frame, Option<Box<BadFrame>>> {
    const ATTEMPTS: usize = 8;
    let mut first_error = None;
    for (start, _) in line.match_indices('{').take(ATTEMPTS) {
        match Frame::parse(&line[start..]) {
            Ok(frame) => return Ok(frame),
            Err(bad) if !bad.id.is_null() => return Err(Some(bad)),
            Err(bad) => _ = first_error.get_or_insert(bad.error),
        }
    }
    // Servers also log messages, but not alone on a line.
    let line = line.trim();
    let is_message = line.starts_with('{') && line.ends_with('}') && line.contains("\"jsonrpc\"");
    let id = wire::id_at_either_end(line, line);
    let Some(error) =
        first_error.filter(|error| error.code == ErrorCode::PARSE_ERROR && is_message && !id.is_null())
    else {
        tracing::debug!(bytes = line.len(), "skipped output that is not JSON-RPC");
        return Err(None);
    };
    let cause = if line.contains('\u{fffd}') { "is not UTF-8 text, and so not" } else { "is not" };
    let error = RpcError::parse_error(format!("its reply {cause} valid JSON ({})", error.message), None);
    let is_response = !line.split('{').nth(1).is_some_and(|top_level| top_level.contains("\"method\""));
    Err(Some(Box::new(BadFrame { id, is_response, error })))
}
