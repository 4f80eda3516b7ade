//! Carries one client's request to a server and the result back, whichever protocol era each side speaks.
//!
//! | Client | Server | When the server needs input |
//! |---|---|---|
//! | legacy | legacy | The server's question goes to the client. |
//! | modern | modern | The server's `input_required` result goes to the client, which repeats the call. |
//! | legacy | modern | toolsift asks the client, and repeats the call itself. |
//! | modern | legacy | The call is *parked*: it stays open until the client repeats it with the answer. |
//!
//! If a modern client's call has become a job, the client is asked through the job, as if it were a legacy
//! client.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::TimeSpan;
use toolsift_protocol::{
    client::{Caller, ClientReply, JobQuestion},
    wire::{self, Era, Object, Payload, meta, tasks},
};
use toolsift_util::limits;
use tracing::{Instrument, field::Empty, info_span};

use super::{
    link::Exchange,
    request::{RequestError, RequestEvent, UpstreamRequest},
    supervise::pool::InstanceLease,
    task::ServerTask,
};

/// The start of the `requestState` that identifies a parked call.
const HANDLE_PREFIX: &str = "toolsift-parked-";
/// The key of the only input request in the `input_required` result of a parked call.
const INPUT: &str = "input";

/// The calls to legacy servers that are waiting for a modern client to answer a question, by `requestState`.
#[derive(Default, Clone)]
pub struct ParkedCalls(Arc<Mutex<HashMap<String, ParkedCall>>>);

struct ParkedCall {
    attempt: Attempt,
    reply: oneshot::Sender<ClientReply>,
    /// The name of the access token that made the call. No other token may resume the call.
    token: Option<String>,
    _expiry: AbortOnDropHandle<()>,
}

/// One attempt at a client's request, from when it is sent until the server replies.
struct Attempt {
    lease: InstanceLease,
    request: Arc<UpstreamRequest>,
    exchange: Exchange,
    time_limit: TimeSpan,
}

impl InstanceLease {
    /// Sends `request` and returns its result, passing on the server's notifications and questions meanwhile.
    /// A request that fails is resent only if it certainly never arrived.
    pub async fn relay(
        self,
        caller: &Caller,
        request: UpstreamRequest,
        time_limit: TimeSpan,
        parked: &ParkedCalls,
    ) -> Result<Payload, RequestError> {
        let link = self.link.clone();
        let party = self.upstream.party_of(&caller.client);
        let began = std::time::Instant::now();
        let span =
            info_span!("upstream", server = self.upstream.name(), method = request.method, outcome = Empty);
        // The future is large, so it is pinned in place instead of being moved into the span's wrapper.
        let sending = std::pin::pin!(self.send_until_done(caller, request, time_limit, parked));
        let mut outcome = sending.instrument(span.clone()).await;
        span.record("outcome", if outcome.is_ok() { "ok" } else { "error" });
        link.add_sandbox_note(&mut outcome, began, &party);
        outcome
    }

    /// Sends `request` as often as needed: again if it never arrived, if the server demands the tasks
    /// extension, or if the server asked for input that toolsift then obtained from the client.
    async fn send_until_done(
        mut self,
        caller: &Caller,
        mut request: UpstreamRequest,
        time_limit: TimeSpan,
        parked: &ParkedCalls,
    ) -> Result<Payload, RequestError> {
        if let Some(attempt) = parked.resume(caller, &request)? {
            // The answer lets the parked call continue, so this request too may have had an effect.
            request.delivery.count_copy();
            return attempt.follow(caller, parked).await.0;
        }
        request.set_client(&caller.client, &self.upstream);
        let mut retries = if self.link.is_child() && request.is_large() { 0 } else { 2 };
        let delivery = request.delivery.clone();
        let is_call = request.method == "tools/call";
        let mut declares_tasks = is_call && caller.supports_tasks();
        for _ in 0..limits::INPUT_ROUNDS {
            let link = self.link.clone();
            let capabilities = if declares_tasks { forwardable_with_tasks } else { forwardable };
            link.add_client_meta(&mut request.params, &capabilities(&caller.capabilities));
            if request.needs_task && link.era == Era::Legacy {
                request.params.insert("task".into(), json!({}));
            }
            if let (Era::Modern, Some(level)) = (link.era, &caller.log_level) {
                wire::set_meta(&mut request.params, meta::LOG_LEVEL, level.as_str().into());
            }
            let sent = Arc::new(request);
            let exchange = link.send(sent.clone()).await;
            let attempt = Attempt { exchange, lease: self, request: sent.clone(), time_limit };
            self = match attempt.follow(caller, parked).await {
                (Err(_), Some(lease)) if !delivery.may_have_run() && retries > 0 => {
                    retries -= 1;
                    let upstream = lease.upstream.clone();
                    drop(lease);
                    request = Arc::unwrap_or_clone(sent);
                    upstream.connect(caller).await?
                }
                (Err(RequestError::Rpc(error)), Some(lease))
                    if sent.may_add_tasks
                        && !declares_tasks
                        && link.era == Era::Modern
                        && tasks::is_undeclared_error(&error) =>
                {
                    request = Arc::unwrap_or_clone(sent);
                    declares_tasks = true;
                    lease
                }
                (Ok(result), Some(lease))
                    if is_call && ServerTask::is_announced_by(&result, &sent, link.era) =>
                {
                    let result = ServerTask::follow(lease, caller, &result, time_limit).await?;
                    return Ok(strip_hop_fields(result, link.era, caller.era()));
                }
                (Ok(result), Some(lease)) if result.needs_input() && !caller.must_return_question() => {
                    request = Arc::unwrap_or_clone(sent);
                    supply_input(caller, &result, &mut request.params).await?;
                    lease
                }
                (outcome, _) => return outcome,
            };
        }
        let limit = limits::INPUT_ROUNDS;
        Err(RequestError::Lost(format!("it asked for input more often than the limit of {limit} times")))
    }

    /// Sends one request about a server's task. The request is never parked, because the caller's job stores
    /// any question.
    pub(super) async fn exchange(
        self,
        caller: &Caller,
        mut request: UpstreamRequest,
        time_limit: TimeSpan,
    ) -> (Result<Payload, RequestError>, Option<Self>) {
        request.set_client(&caller.client, &self.upstream);
        let request = Arc::new(request);
        let exchange = self.link.send(request.clone()).await;
        Attempt { exchange, lease: self, request, time_limit }.follow(caller, &ParkedCalls::default()).await
    }
}

impl Attempt {
    /// Passes the server's notifications and questions to `caller` until the server replies. Also returns the
    /// lease, unless the call was parked or timed out.
    async fn follow(
        mut self,
        caller: &Caller,
        parked: &ParkedCalls,
    ) -> (Result<Payload, RequestError>, Option<InstanceLease>) {
        let hard_deadline = Instant::now() + limits::CALL_DURATION.max(self.time_limit.0);
        let mut deadline = Instant::now() + self.time_limit.0;
        let mut questions = JoinSet::new();
        let outcome = loop {
            let event = tokio::select! {
                biased;
                event = self.exchange.next() => event,
                Some(_) = questions.join_next() => {
                    deadline = Instant::now() + self.time_limit.0;
                    continue;
                }
                // The time that a person takes to answer a question does not count against the server's
                // timeout.
                () = sleep_until(deadline.min(hard_deadline)), if questions.is_empty() => {
                    self.exchange.time_out();
                    let reason = format!("it did not answer within its timeout of {}, and the request was cancelled", self.time_limit);
                    return (Err(self.request.delivery.failure(reason)), None);
                }
            };
            match event {
                RequestEvent::Done(outcome) => break outcome,
                RequestEvent::Notification { method, mut params } if method == "notifications/progress" => {
                    deadline = Instant::now() + self.time_limit.0;
                    if let Some(token) = &caller.progress_token {
                        params.insert(meta::PROGRESS_TOKEN.into(), token.clone());
                        caller.notify(&method, params).await;
                    }
                }
                RequestEvent::Notification { method, params } if caller.wants_log(&params) => {
                    caller.notify(&method, params).await
                }
                RequestEvent::Notification { .. } => {}
                RequestEvent::Question(question) => {
                    match caller.check_supports(&question.method, &question.params) {
                        Ok(()) if caller.must_return_question() => {
                            return (Ok(parked.park(self, caller, question)), None);
                        }
                        Ok(()) => drop(questions.spawn(pass_on(caller.clone(), question))),
                        Err(error) => drop(question.reply.send(Err(error))),
                    }
                }
            }
        };
        // An open question may belong to another call, so it must still be answered after this call ends.
        questions.detach_all();
        let link = &self.lease.link;
        let outcome = match outcome {
            Err(RequestError::Lost(reason) | RequestError::NotSent(reason)) => {
                let mut reason = link.explain(&reason, &self.request.party).await;
                if link.is_child() && self.request.is_large() {
                    reason += ". The arguments may be larger than it can take";
                }
                Err(self.request.delivery.failure(reason))
            }
            Ok(result) if result.needs_input() && !is_request_for_input(&result, link.era) => {
                let reason = "it answered input_required, which needs revision 2026-07-28, and a question or a requestState";
                Err(self.request.delivery.failure(reason.into()))
            }
            answered => {
                self.lease.upstream.record_success();
                answered.map(|result| strip_hop_fields(result, link.era, caller.era()))
            }
        };
        (outcome, Some(self.lease))
    }
}

/// Returns a client's `capabilities` without those that toolsift cannot pass on to a server.
pub(super) fn forwardable(capabilities: &Value) -> Value {
    let mut capabilities = capabilities.as_object().cloned().unwrap_or_default();
    capabilities.shift_remove("tasks");
    if let Some(Value::Object(extensions)) = capabilities.get_mut("extensions") {
        extensions.retain(|name, _| name == wire::APPS_EXTENSION);
    }
    capabilities.into()
}

/// Returns the [`forwardable`] capabilities of a client, with the tasks extension added.
pub(super) fn forwardable_with_tasks(capabilities: &Value) -> Value {
    let mut capabilities = forwardable(capabilities);
    let mut extensions = wire::object(capabilities["extensions"].take());
    extensions.insert(tasks::EXTENSION.into(), json!({}));
    capabilities["extensions"] = extensions.into();
    capabilities
}

/// Returns true if an `input_required` result is valid, so that repeating the call continues it. After an
/// invalid result, repeating the call would run the tool a second time.
fn is_request_for_input(result: &Payload, server: Era) -> bool {
    let has_questions = result.get::<Object>("inputRequests").is_some_and(|questions| !questions.is_empty());
    server == Era::Modern && (has_questions || result.get::<String>("requestState").is_some())
}

/// Removes the fields of a modern server's result that apply only to the connection between toolsift and that
/// server.
fn strip_hop_fields(mut result: Payload, server: Era, client: Era) -> Payload {
    if server == Era::Legacy {
        return result;
    }
    result.remove_meta(meta::SERVER_INFO);
    if client == Era::Legacy && !result.needs_input() && !result.is_task() {
        for key in ["resultType", "ttlMs", "cacheScope"] {
            result.remove(key);
        }
    }
    result
}

/// Asks `caller` a server's question and sends the answer back, unless the server withdraws the question
/// first.
async fn pass_on(caller: Caller, JobQuestion { method, params, mut reply }: JobQuestion) {
    tokio::select! {
        answer = caller.ask(&method, params) => drop(reply.send(answer)),
        () = reply.closed() => {}
    }
}

/// Asks the client one of a modern server's `inputRequests`, and returns the client's answer.
pub(super) async fn ask_client(caller: &Caller, request: &Value) -> Result<Value, RequestError> {
    let method = request["method"].as_str().unwrap_or_default();
    let mut params = wire::object(request["params"].clone());
    if params.get("mode").is_some_and(|mode| mode == "url") && caller.era() == Era::Legacy {
        params.entry("elicitationId").or_insert_with(|| uuid::Uuid::new_v4().to_string().into());
    }
    let answer = caller.ask(method, params).await.map_err(|error| {
        let message = format!("the server needs input that the client did not give: {}", error.message);
        RequestError::Rpc(wire::internal_error(message))
    })?;
    Ok(answer.to_object().map_err(|why| RequestError::Rpc(wire::invalid_params(why)))?.into())
}

/// Asks the client every question in an `input_required` result, and puts the answers and the `requestState`
/// in `params`.
async fn supply_input(caller: &Caller, result: &Payload, params: &mut Object) -> Result<(), RequestError> {
    let mut responses = Object::new();
    for (key, request) in result.get::<Object>("inputRequests").unwrap_or_default() {
        responses.insert(key, ask_client(caller, &request).await?);
    }
    params.retain(|key, _| key != "inputResponses" && key != "requestState");
    if let Some(state) = result.get("requestState") {
        params.insert("requestState".into(), state);
    }
    if responses.is_empty() {
        // The server asked no question and only wants to be called again, so the pause avoids a busy loop.
        sleep(Duration::from_millis(100)).await;
    } else {
        params.insert("inputResponses".into(), responses.into());
    }
    Ok(())
}

impl ParkedCalls {
    /// Stores a call until its client answers `question`, and returns the `input_required` result that asks
    /// the client.
    fn park(&self, attempt: Attempt, caller: &Caller, question: JobQuestion) -> Payload {
        let JobQuestion { method, mut params, reply } = question;
        // The handle is random so that it cannot be guessed, and is removed on use so that it cannot be
        // replayed.
        let handle = format!("{HANDLE_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let calls = Arc::downgrade(&self.0);
        let expiring = handle.clone();
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(limits::ANSWER_TIMEOUT).await;
            calls.upgrade().and_then(|calls| calls.lock().remove(&expiring));
        }));
        let call = ParkedCall { attempt, reply, token: caller.client.token.clone(), _expiry: expiry };
        self.0.lock().insert(handle.clone(), call);
        params.shift_remove("elicitationId");
        Payload::input_required(INPUT, &method, params, &handle)
    }

    /// If `request` continues a parked call, passes the answer in `request` to the server and returns the
    /// parked call.
    fn resume(&self, caller: &Caller, request: &UpstreamRequest) -> Result<Option<Attempt>, RequestError> {
        let state = request.params.get("requestState").and_then(Value::as_str);
        let Some(handle) = state.filter(|state| state.starts_with(HANDLE_PREFIX)) else { return Ok(None) };
        let invalid = |message| RequestError::Rpc(wire::invalid_params(message));
        let mut calls = self.0.lock();
        let continues =
            |call: &ParkedCall| call.token == caller.client.token && request.repeats(&call.attempt.request);
        let answer = request.params.get("inputResponses").and_then(|responses| responses.get(INPUT));
        let answer = answer.ok_or_else(|| invalid("inputResponses lacks the answer that was asked for"))?;
        let call = if calls.get(handle).is_some_and(continues) { calls.remove(handle) } else { None };
        let call = call.ok_or_else(|| {
            invalid("this requestState has expired, has been used, or belongs to another request")
        })?;
        let _ = call.reply.send(Ok(Payload::from_value(answer.clone())));
        Ok(Some(call.attempt))
    }
}
