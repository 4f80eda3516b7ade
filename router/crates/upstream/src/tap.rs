//! Intercepts every message of a link below the `rmcp` crate, whose types would drop unknown fields.
//!
//! rmcp runs the handshake, ids, sessions, resumption and cancellation. The tap writes each request's real
//! params, and passes results and notifications straight to their call, in order. For each reply, rmcp gets
//! an empty stand-in, which is all that it needs to track the request.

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
    client::ClientReply,
    wire::{self, BadFrame, ErrorCode, Frame, Object, RpcError, meta},
};
use toolsift_util::limits;

use super::{
    audience::Audience,
    request::{InFlight, RequestError, RequestEvent},
    transport::NeverArrived,
};

/// A callback that receives the method and params of each notification that belongs to no call.
pub type Listener = Box<dyn Fn(String, Object) + Send + Sync>;

/// Routes the messages of one link between its transport, its calls in flight and rmcp.
pub struct Tap {
    state: Mutex<State>,
    listener: Listener,
    pub audience: Mutex<Audience>,
    /// True if a request has failed in a way which suggests that the server has lost the HTTP session.
    pub is_session_in_doubt: AtomicBool,
    /// Cancelled when the link stops accepting new calls. Calls in flight may still finish.
    pub retired: CancellationToken,
    /// Cancelled when the link has ended, which fails its calls in flight and also cancels `retired`.
    pub closed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// The calls that await a reply, by JSON-RPC id.
    calls: BTreeMap<i64, Arc<InFlight>>,
    /// The server's questions that rmcp's handler has yet to claim, by the ticket number in their stand-ins.
    questions: HashMap<u64, ServerQuestion>,
    handshake: Option<Handshake>,
    handshake_result: Value,
    frames_received: u64,
    end_reason: Option<String>,
    /// The call that received the server's most recent message.
    last_addressed: Option<Arc<InFlight>>,
}

/// A handshake request that the server has not answered yet.
struct Handshake {
    id: RequestId,
    /// True for `server/discover`, which probes for protocol 2026-07-28, and false for `initialize`.
    is_probe: bool,
}

/// A request from the server, with the calls in flight that may have caused the request.
pub struct ServerQuestion {
    pub method: String,
    pub params: Object,
    pub candidates: Vec<Arc<InFlight>>,
    /// True if the question arrived in the HTTP response to a call, so that its cause is known.
    pub is_certain: bool,
}

/// A serialized message that a transport must write to the server.
pub struct OutgoingMessage {
    pub line: Vec<u8>,
    pub call: Option<Arc<InFlight>>,
    /// The JSON-RPC id, if the message is a request on a client's behalf. Only such a request can have side
    /// effects.
    pub id: Option<i64>,
}

impl OutgoingMessage {
    /// Marks the message as sent. Returns false if its call was withdrawn, so that the message must not be
    /// written.
    pub fn begin(&self) -> bool {
        self.call.as_ref().is_none_or(|call| call.begin())
    }

    pub fn never_arrived(&self, proof: NeverArrived) {
        if let Some(call) = &self.call {
            call.never_arrived(proof);
        }
    }

    /// Fails the message's call, if the message belongs to one.
    pub fn fail(&self, reason: &str) {
        if let Some(call) = &self.call {
            call.fail(reason);
        }
    }
}

impl Tap {
    pub fn new(listener: Listener) -> Arc<Self> {
        let closed = CancellationToken::new();
        let retired = closed.child_token();
        Arc::new(Self {
            state: Mutex::default(),
            listener,
            audience: Mutex::default(),
            is_session_in_doubt: false.into(),
            retired,
            closed,
        })
    }

    /// Serializes one of rmcp's messages. A stand-in request is replaced by the real request, whose call is
    /// registered for the reply.
    pub fn outbound(&self, message: &ClientJsonRpcMessage) -> OutgoingMessage {
        if let JsonRpcMessage::Request(sent) = message {
            let call = sent.request.extensions().get::<Arc<InFlight>>();
            if let (Some(call), RequestId::Number(id)) = (call, &sent.id) {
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
                let id = call.request.client.is_some().then_some(*id);
                return OutgoingMessage { line, call: Some(call.clone()), id };
            }
            let is_probe = matches!(sent.request, ClientRequest::DiscoverRequest(_));
            self.state.lock().handshake = Some(Handshake { id: sent.id.clone(), is_probe });
        }
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        OutgoingMessage { line, call: None, id: None }
    }

    /// Delivers the server's messages in `text` to their calls, and returns the stand-ins that rmcp must
    /// receive. `origin` is the call whose HTTP response carried the text, if there is one.
    pub fn inbound(&self, text: &str, origin: Option<&Arc<InFlight>>) -> Vec<ServerJsonRpcMessage> {
        let receive = |item| match find_frame(item) {
            Ok(frame) => self.receive(frame, origin),
            Err(bad) => self.receive_unreadable(*bad?, origin),
        };
        let items = Frame::split_batch(text).ok().flatten().unwrap_or_else(|| vec![text]);
        items.into_iter().filter_map(receive).collect()
    }

    /// Applies backpressure before the next read: waits while the client that received the last message has a
    /// full backlog.
    pub async fn wait_for_client(&self) {
        let call = self.state.lock().last_addressed.take();
        // If no client call is in flight, pausing the reader would only make the server look frozen.
        if let Some(call) = call.filter(|_| self.oldest_call().is_some()) {
            self.closed.run_until_cancelled(call.wait_for_client()).await;
        }
    }

    /// Handles a malformed message that has an id, so that neither toolsift nor the server waits forever for
    /// a reply.
    fn receive_unreadable(
        &self,
        bad: BadFrame,
        origin: Option<&Arc<InFlight>>,
    ) -> Option<ServerJsonRpcMessage> {
        if !bad.is_response {
            let id = serde_json::from_value(bad.id).ok()?;
            return Some(JsonRpcMessage::request(question_stand_in(None), id));
        }
        let call = number(&bad.id).and_then(|id| self.state.lock().calls.get(&id).cloned());
        match call.filter(|_| bad.error.code == ErrorCode::PARSE_ERROR) {
            Some(call) => call.fail(&bad.error.message),
            None => return self.receive(bad.into_reply(), origin),
        }
        None
    }

    /// Routes one frame from the server, and returns the stand-in for rmcp if rmcp needs one.
    fn receive(&self, frame: Frame, origin: Option<&Arc<InFlight>>) -> Option<ServerJsonRpcMessage> {
        let mut state = self.state.lock();
        state.frames_received += 1;
        match frame {
            Frame::Batch(_) => None,
            Frame::Response { id, outcome } => {
                let id = number(&id);
                let is_answered = |sent: &mut Handshake| id.is_none_or(|id| sent.id == RequestId::Number(id));
                if let Some(handshake) = state.handshake.take_if(is_answered) {
                    return Some(state.finish_handshake(handshake, outcome));
                }
                // An error with no id means that the server could not read a request. If only one call is in
                // flight, the error is assumed to belong to that call.
                let is_guess = id.is_none();
                let id = id.or_else(|| state.only_call().filter(|_| outcome.is_err()))?;
                let call = state.calls.remove(&id)?;
                state.last_addressed = Some(call.clone());
                match outcome {
                    Err(_) if is_guess && !self.may_receive(&call, origin) => {
                        call.fail("it sent an error with no id")
                    }
                    outcome => call.finish(outcome.map_err(RequestError::Rpc)),
                }
                Some(JsonRpcMessage::response(ServerResult::empty(()), RequestId::Number(id)))
            }
            Frame::Request { id, method, params, .. } => {
                let id = serde_json::from_value(id).ok()?;
                if method == "ping" {
                    return Some(JsonRpcMessage::request(ServerRequest::PingRequest(Default::default()), id));
                }
                // During the handshake rmcp answers only pings, so it would never claim a stored question.
                if state.handshake.is_some() {
                    return None;
                }
                let ticket = state.frames_received;
                let candidates = state.candidates(origin);
                let question = ServerQuestion { method, params, candidates, is_certain: origin.is_some() };
                state.questions.insert(ticket, question);
                Some(JsonRpcMessage::request(question_stand_in(Some(ticket)), id))
            }
            Frame::Notification { method, params } => {
                let call = match method.as_str() {
                    "notifications/cancelled" => {
                        let line = Frame::Notification { method, params }.to_line();
                        return serde_json::from_slice(&line).ok();
                    }
                    "notifications/progress" => {
                        Some(state.calls.get(&number(params.get(meta::PROGRESS_TOKEN)?)?)?.clone())
                    }
                    "notifications/message" => latest_if_one_client(&state.candidates(origin))
                        .filter(|call| self.may_receive(call, origin)),
                    _ => None,
                };
                state.last_addressed.clone_from(&call);
                drop(state);
                match call {
                    Some(call) => call.emit(RequestEvent::Notification { method, params }),
                    None => (self.listener)(method, params),
                }
                None
            }
        }
    }

    /// Returns true if `call` may receive a message that names no call. A message in the call's own HTTP
    /// response is always allowed.
    fn may_receive(&self, call: &InFlight, origin: Option<&Arc<InFlight>>) -> bool {
        origin.is_some() || self.audience.lock().may_read(&call.request.party)
    }

    /// Fails the call whose reply exceeded the size limit. `id` is the reply's id, if it could be found.
    pub fn refuse_oversized(&self, id: &Value) {
        let state = self.state.lock();
        if let Some(call) = number(id).or_else(|| state.only_call()).and_then(|id| state.calls.get(&id)) {
            call.fail(&limits::message_too_large());
        }
    }

    /// If `server/discover` is still unanswered, returns an error reply that makes rmcp fall back to
    /// `initialize`.
    pub fn give_up_probe(&self) -> Option<ServerJsonRpcMessage> {
        let probe = self.state.lock().handshake.take_if(|handshake| handshake.is_probe)?;
        Some(JsonRpcMessage::error(wire::method_not_found("server/discover"), Some(probe.id)))
    }

    /// Removes and returns the server's question that was stored under `ticket`.
    pub fn claim_question(&self, ticket: u64) -> Option<ServerQuestion> {
        self.state.lock().questions.remove(&ticket)
    }

    /// Stops routing messages to the call with this `id`.
    pub fn forget(&self, id: &RequestId) {
        if let RequestId::Number(id) = id {
            self.state.lock().calls.remove(id);
        }
    }

    /// Returns the id of the oldest call in flight that was made on a client's behalf.
    pub fn oldest_call(&self) -> Option<i64> {
        self.state.lock().calls.iter().find(|(_, call)| call.request.client.is_some()).map(|(id, _)| *id)
    }

    pub fn frames_received(&self) -> u64 {
        self.state.lock().frames_received
    }

    /// Returns the result with which the server answered `initialize` or `server/discover`.
    pub fn handshake_result(&self) -> Value {
        self.state.lock().handshake_result.clone()
    }

    pub fn end_reason(&self) -> Option<String> {
        self.state.lock().end_reason.clone()
    }

    /// Stops the link from accepting new calls. Only the first `reason` is kept.
    pub fn retire(&self, reason: &str) {
        self.state.lock().end_reason.get_or_insert_with(|| reason.to_owned());
        self.retired.cancel();
    }

    /// Retires the link, and also fails its calls in flight.
    pub fn close(&self, reason: &str) {
        self.retire(reason);
        self.closed.cancel();
    }
}

impl State {
    /// Returns the id of the call in flight if there is exactly one, ignoring `subscriptions/listen`.
    fn only_call(&self) -> Option<i64> {
        let mut waiting = self.calls.iter().filter(|(_, call)| call.request.method != "subscriptions/listen");
        waiting.next().filter(|_| waiting.next().is_none()).map(|(id, _)| *id)
    }

    /// Returns the client calls that may have caused a message: `origin` if it is known, and otherwise all
    /// calls in flight.
    fn candidates(&self, origin: Option<&Arc<InFlight>>) -> Vec<Arc<InFlight>> {
        let possible: Vec<_> = origin.map_or_else(|| self.calls.values().collect(), |call| vec![call]);
        possible.into_iter().filter(|call| call.request.client.is_some()).cloned().collect()
    }

    /// Stores the server's reply to the handshake, and returns a stand-in with only the fields that rmcp acts
    /// on.
    fn finish_handshake(&mut self, handshake: Handshake, outcome: ClientReply) -> ServerJsonRpcMessage {
        let stand_in = outcome.and_then(|result| {
            self.handshake_result = result.to_object().unwrap_or_default().into();
            let typed = if handshake.is_probe {
                let versions = &self.handshake_result["supportedVersions"];
                let result = json!({"resultType": "complete", "supportedVersions": versions, "capabilities": {}, "ttlMs": 0, "cacheScope": "private"});
                serde_json::from_value(result).map(ServerResult::DiscoverResult)
            } else {
                let result = json!({"protocolVersion": self.handshake_result["protocolVersion"], "capabilities": {}, "serverInfo": {"name": "", "version": ""}});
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

/// Returns the last of `calls` if one client made them all.
pub fn latest_if_one_client(calls: &[Arc<InFlight>]) -> Option<Arc<InFlight>> {
    let latest = calls.last()?;
    let client = |call: &InFlight| call.request.client.as_ref().map(|client| client.id);
    calls.iter().all(|call| client(call) == client(latest)).then(|| latest.clone())
}

/// Reads a JSON-RPC id as a number. Some servers send a numeric id back as a string.
fn number(id: &Value) -> Option<i64> {
    id.as_i64().or_else(|| id.as_str()?.parse().ok())
}

/// Builds the stand-in that rmcp receives for a server's question. A stand-in with no ticket is answered with
/// an error.
fn question_stand_in(ticket: Option<u64>) -> ServerRequest {
    ServerRequest::CustomRequest(CustomRequest::new("toolsift/question", Some(json!({"ticket": ticket}))))
}

/// Parses the frame in a line of the server's output, where the frame may follow stray text that had no
/// newline. Returns `Err(Some(_))` for a malformed message that has an id, and `Err(None)` if the line is not
/// a message.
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
    // Servers also print messages inside log lines, so only a line that is nothing but a message counts as
    // malformed.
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
