//! Carrying one client's request to a server and back, whichever era each of them speaks.
//!
//! | Client | Server | When the server needs input |
//! |---|---|---|
//! | legacy | legacy | Its request goes to the client. |
//! | modern | modern | Its `input_required` result goes to the client, who repeats the call. |
//! | legacy | modern | The proxy asks the client, and repeats the call itself. |
//! | modern | legacy | The call is parked, and resumed when the client comes back with the answer. |
//!
//! A modern client whose call has outlasted its request is asked like a legacy one, through its job.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::Span;
use toolsift_protocol::{
    client::{Answer, Caller, Question},
    wire,
    wire::{Era, Object, Payload, meta, tasks},
};
use toolsift_util::limits;

use super::{
    forwardable,
    link::Exchange,
    request::{Event, Failure, Request},
    supervise::pool::Lease,
    task::Task,
};

const HANDLE_PREFIX: &str = "toolsift-parked-";
/// The key of the one input request in a parked call's result.
const INPUT: &str = "input";

/// Calls on legacy servers that wait for a modern client's answer.
#[derive(Default, Clone)]
pub struct Parked(Arc<Mutex<HashMap<String, ParkedCall>>>);

struct ParkedCall {
    flight: Flight,
    reply: oneshot::Sender<Answer>,
    token: Option<String>,
    _expiry: AbortOnDropHandle<()>,
}

struct Flight {
    lease: Lease,
    request: Arc<Request>,
    exchange: Exchange,
    time_limit: Span,
}

impl Lease {
    /// Sends `request`, and again only if it surely never arrived.
    pub async fn relay(
        self,
        caller: &Caller,
        request: Request,
        time_limit: Span,
        parked: &Parked,
    ) -> Result<Payload, Failure> {
        let (link, began) = (self.link.clone(), std::time::Instant::now());
        let mut outcome = self.carry(caller, request, time_limit, parked).await;
        link.name_blocked(&mut outcome, began, &caller.client.token);
        outcome
    }

    async fn carry(
        mut self,
        caller: &Caller,
        mut request: Request,
        time_limit: Span,
        parked: &Parked,
    ) -> Result<Payload, Failure> {
        if let Some(flight) = parked.resume(caller, &request)? {
            // The answer lets the parked call go on, so this request too may have had its effect.
            request.delivery.count_copy();
            return flight.follow(caller, parked).await.0;
        }
        request.client = Some(caller.client.clone());
        let retries = if self.link.is_child() && request.is_large() { 0 } else { 2 };
        let (mut retries, delivery) = (retries, request.delivery.clone());
        let is_call = request.method == "tools/call";
        let mut declares_tasks = is_call && caller.takes_tasks();
        for _ in 0..limits::INPUT_ROUNDS {
            let (link, upstream) = (self.link.clone(), self.upstream.clone());
            link.introduce(&mut request.params, &capabilities(caller, declares_tasks));
            if request.needs_task && link.era == Era::Legacy {
                request.params.insert("task".into(), json!({}));
            }
            if let (Era::Modern, Some(level)) = (link.era, &caller.log_level) {
                wire::set_meta(&mut request.params, meta::LOG_LEVEL, level.as_str().into());
            }
            let sent = Arc::new(request);
            let flight = Flight {
                exchange: link.send(sent.clone()).await,
                lease: self,
                request: sent.clone(),
                time_limit,
            };
            self = match flight.follow(caller, parked).await {
                (Err(_), Some(lease)) if !delivery.may_have_run() && retries > 0 => {
                    retries -= 1;
                    drop(lease);
                    request = Arc::unwrap_or_clone(sent);
                    upstream.connect(caller).await?
                }
                (Err(Failure::Rpc(error)), Some(lease))
                    if sent.may_add_tasks
                        && !declares_tasks
                        && link.era == Era::Modern
                        && tasks::is_demanded(&error) =>
                {
                    (request, declares_tasks) = (Arc::unwrap_or_clone(sent), true);
                    lease
                }
                (Ok(result), Some(lease)) if is_call && Task::is_in(&result, &sent, link.era) => {
                    let result = Task::follow(lease, caller, &result, time_limit).await?;
                    return Ok(strip_hop(result, link.era, caller.era()));
                }
                (Ok(result), Some(lease)) if result.needs_input() && !caller.return_question() => {
                    request = Arc::unwrap_or_clone(sent);
                    supply_input(caller, &result, &mut request.params).await?;
                    lease
                }
                (outcome, _) => return outcome,
            };
        }
        let limit = limits::INPUT_ROUNDS;
        Err(Failure::Lost(format!("it asked for input more often than the limit of {limit} times")))
    }
}

impl Lease {
    /// Sends one request about a task, whose job keeps any question.
    pub(super) async fn exchange(
        self,
        caller: &Caller,
        request: Request,
        time_limit: Span,
    ) -> (Result<Payload, Failure>, Option<Self>) {
        let request = Arc::new(Request { client: Some(caller.client.clone()), ..request });
        let exchange = self.link.send(request.clone()).await;
        Flight { exchange, lease: self, request, time_limit }.follow(caller, &Parked::default()).await
    }
}

impl Flight {
    /// Passes on what the server says until it answers. The lease comes back unless it is parked.
    async fn follow(mut self, caller: &Caller, parked: &Parked) -> (Result<Payload, Failure>, Option<Lease>) {
        let last_moment = Instant::now() + limits::CALL_DURATION.max(self.time_limit.0);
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
                // The time that a person takes to answer is not the server's.
                () = sleep_until(deadline.min(last_moment)), if questions.is_empty() => {
                    self.exchange.time_out();
                    let reason = format!("it did not answer within its timeout of {}, and the request was cancelled", self.time_limit);
                    return (Err(self.request.delivery.failure(reason)), None);
                }
            };
            match event {
                Event::Done(outcome) => break outcome,
                Event::Notification { method, mut params } if method == "notifications/progress" => {
                    deadline = Instant::now() + self.time_limit.0;
                    if let Some(token) = &caller.progress_token {
                        params.insert(meta::PROGRESS_TOKEN.into(), token.clone());
                        caller.notify(&method, params).await;
                    }
                }
                Event::Notification { method, params } if caller.wants_log(&params) => {
                    caller.notify(&method, params).await
                }
                Event::Notification { .. } => {}
                Event::Question(question) => match caller.accepts(&question.method, &question.params) {
                    Ok(()) if caller.return_question() => {
                        return (Ok(parked.park(self, caller, question)), None);
                    }
                    Ok(()) => drop(questions.spawn(pass_on(caller.clone(), question))),
                    Err(error) => drop(question.reply.send(Err(error))),
                },
            }
        };
        // A question that this call did not cause is still answered.
        questions.detach_all();
        let link = &self.lease.link;
        let outcome = match outcome {
            Err(Failure::Lost(reason) | Failure::NotSent(reason)) => {
                let mut reason = link.explain(&reason, &caller.client.token).await;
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
                answered.map(|result| strip_hop(result, link.era, caller.era()))
            }
        };
        (outcome, Some(self.lease))
    }
}

/// What a modern server is told that `caller` can do.
pub(super) fn capabilities(caller: &Caller, with_tasks: bool) -> Value {
    let mut capabilities = forwardable(&caller.capabilities);
    if with_tasks {
        let mut extensions = wire::object(capabilities["extensions"].take());
        extensions.insert(tasks::EXTENSION.into(), json!({}));
        capabilities["extensions"] = extensions.into();
    }
    capabilities
}

/// Whether an `input_required` result can be continued. Otherwise, repeating the call would just run it again.
fn is_request_for_input(result: &Payload, server: Era) -> bool {
    let has_questions = result.get::<Object>("inputRequests").is_some_and(|questions| !questions.is_empty());
    server == Era::Modern && (has_questions || result.get::<String>("requestState").is_some())
}

/// Removes what a modern server said about its own hop.
fn strip_hop(mut result: Payload, server: Era, client: Era) -> Payload {
    if server == Era::Legacy {
        return result;
    }
    result.remove_meta(meta::SERVER_INFO);
    if client == Era::Legacy && !result.needs_input() && !result.is_task() {
        ["resultType", "ttlMs", "cacheScope"].iter().for_each(|key| result.remove(key));
    }
    result
}

async fn pass_on(caller: Caller, Question { method, params, mut reply }: Question) {
    tokio::select! {
        answer = caller.ask(&method, params) => drop(reply.send(answer)),
        () = reply.closed() => {}
    }
}

/// The client's answer to one of a modern server's `inputRequests`.
pub(super) async fn obtain(caller: &Caller, request: &Value) -> Result<Value, Failure> {
    let (method, mut params) =
        (request["method"].as_str().unwrap_or_default(), wire::object(request["params"].clone()));
    if params.get("mode").is_some_and(|mode| mode == "url") && caller.era() == Era::Legacy {
        params.entry("elicitationId").or_insert_with(|| uuid::Uuid::new_v4().to_string().into());
    }
    let answer = caller.ask(method, params).await.map_err(|error| {
        let message = format!("the server needs input that the client did not give: {}", error.message);
        Failure::Rpc(wire::internal_error(message))
    })?;
    Ok(answer.to_object().map_err(|why| Failure::Rpc(wire::invalid_params(why)))?.into())
}

/// Asks the client for what an `input_required` result needs, and adds it to `params`.
async fn supply_input(caller: &Caller, result: &Payload, params: &mut Object) -> Result<(), Failure> {
    let mut responses = Object::new();
    for (key, request) in result.get::<Object>("inputRequests").unwrap_or_default() {
        responses.insert(key, obtain(caller, &request).await?);
    }
    params.retain(|key, _| key != "inputResponses" && key != "requestState");
    params.extend(result.get("requestState").map(|state| ("requestState".to_owned(), state)));
    if responses.is_empty() {
        // The server only asked to be called again.
        sleep(Duration::from_millis(100)).await;
    } else {
        params.insert("inputResponses".into(), responses.into());
    }
    Ok(())
}

impl Parked {
    fn park(
        &self,
        flight: Flight,
        caller: &Caller,
        Question { method, mut params, reply }: Question,
    ) -> Payload {
        // Random, so it cannot be guessed; removed on use, so it cannot be replayed.
        let handle = format!("{HANDLE_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let (calls, expiring) = (Arc::downgrade(&self.0), handle.clone());
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(limits::ANSWER_TIME).await;
            calls.upgrade().and_then(|calls| calls.lock().remove(&expiring));
        }));
        let call = ParkedCall { flight, reply, token: caller.client.token.clone(), _expiry: expiry };
        self.0.lock().insert(handle.clone(), call);
        params.shift_remove("elicitationId");
        Payload::input_required(INPUT, &method, params, &handle)
    }

    /// The parked call that `request` continues, now given its answer.
    fn resume(&self, caller: &Caller, request: &Request) -> Result<Option<Flight>, Failure> {
        let state = request.params.get("requestState").and_then(Value::as_str);
        let Some(handle) = state.filter(|state| state.starts_with(HANDLE_PREFIX)) else { return Ok(None) };
        let invalid = |message| Failure::Rpc(wire::invalid_params(message));
        let mut calls = self.0.lock();
        let arguments = |request: &Request| {
            request.arguments.as_ref().map(|json| json.tree().map_err(|_| json.text().to_owned()))
        };
        let continues = |call: &ParkedCall| {
            let first = &call.flight.request;
            call.token == caller.client.token
                && (first.method, first.subject(), first.params.get("arguments"), arguments(first))
                    == (
                        request.method,
                        request.subject(),
                        request.params.get("arguments"),
                        arguments(request),
                    )
        };
        let answer = request.params.get("inputResponses").and_then(|responses| responses.get(INPUT));
        let answer = answer.ok_or_else(|| invalid("inputResponses lacks the answer that was asked for"))?;
        let call = calls.get(handle).is_some_and(continues).then(|| calls.remove(handle)).flatten();
        let call = call.ok_or_else(|| {
            invalid("this requestState has expired, has been used, or belongs to another request")
        })?;
        let _ = call.reply.send(Ok(Payload::of(answer.clone())));
        Ok(Some(call.flight))
    }
}
