//! Following a server's task to its result. To the layers above, it is only a slow call.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use toolsift_config::Span;
use toolsift_protocol::{
    client::Caller,
    wire,
    wire::{Era, Object, Payload, RpcError, tasks},
};
use toolsift_util::{limits, text};

use super::{
    Upstream,
    link::Link,
    masking,
    relay::{capabilities, obtain},
    request::{Failure, Request},
    supervise::pool::Lease,
};

const POLL: Duration = Duration::from_secs(1);
const QUICKEST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(60);
/// Asking after a task changes nothing, so a question that got no answer is put again.
const ATTEMPTS: u32 = 4;

/// Dropping it before it has ended cancels it.
pub struct Task<'a> {
    id: String,
    caller: &'a Caller,
    upstream: Arc<Upstream>,
    link: Arc<Link>,
    lease: Option<Lease>,
    has_ended: bool,
}

impl<'a> Task<'a> {
    /// Whether `result`, the answer to `sent`, stands for a task.
    pub fn is_in(result: &Payload, sent: &Request, server: Era) -> bool {
        match server {
            Era::Modern => result.is_task(),
            Era::Legacy => sent.needs_task && result.raw("task").is_some() && result.raw("content").is_none(),
        }
    }

    /// `time_limit` is for each request. The task itself may take as long as a call that reports progress.
    pub async fn follow(
        lease: Lease,
        caller: &'a Caller,
        created: &Payload,
        time_limit: Span,
    ) -> Result<Payload, Failure> {
        let id = created.get("taskId").or_else(|| created.get::<Payload>("task")?.get("taskId"));
        let id = id.ok_or_else(|| Failure::Lost("it made a task, and gave no taskId".into()))?;
        if let Some(job) = &caller.job {
            job.keep_questions();
            job.became_task.cancel();
        }
        let (upstream, link) = (lease.upstream.clone(), lease.link.clone());
        let mut task = Self { id, caller, upstream, link, lease: Some(lease), has_ended: false };
        let longest = Span(limits::CALL_DURATION.max(time_limit.0));
        let follow = async {
            match task.link.era {
                Era::Legacy => task.wait(longest).await,
                Era::Modern => task.poll(time_limit).await,
            }
        };
        let overdue = |_| Failure::Lost(format!("its task did not end within {longest}, and was cancelled"));
        let mut result = timeout(longest.0, follow).await.map_err(overdue)??;
        result.remove_meta(tasks::RELATED);
        Ok(result)
    }

    /// `tasks/result` is answered at the end, and carries the server's questions until then.
    async fn wait(&mut self, time_limit: Span) -> Result<Payload, Failure> {
        let outcome = self.send("tasks/result", Object::new(), time_limit).await;
        self.has_ended = matches!(outcome, Ok(_) | Err(Failure::Rpc(_)));
        let Err(Failure::Rpc(error)) = outcome else { return outcome };
        // The error may be the call's own, or say only that the task is gone.
        let state = self.send("tasks/get", Object::new(), Span(SLOWEST_POLL)).await;
        match state.ok().and_then(|state| state.get::<String>("status")).as_deref() {
            Some("failed") => Err(Failure::Rpc(error)),
            _ => Err(lost(Failure::Rpc(error))),
        }
    }

    async fn poll(&mut self, time_limit: Span) -> Result<Payload, Failure> {
        let (mut asked, mut answers, mut pause) = (HashSet::new(), FuturesUnordered::new(), QUICKEST_POLL);
        loop {
            let mut state = self.send("tasks/get", Object::new(), time_limit).await.map_err(lost)?;
            let status = state.get::<String>("status").unwrap_or_default();
            if !["working", "input_required"].contains(&status.as_str()) {
                self.has_ended = true;
                return self.outcome(&status, &mut state);
            }
            for (key, request) in state.get::<Object>("inputRequests").unwrap_or_default() {
                if asked.len() >= limits::TASK_QUESTIONS {
                    return Err(Failure::Lost(format!(
                        "its task is past the limit of {} questions",
                        asked.len()
                    )));
                }
                if asked.insert(key.clone()) {
                    let caller = self.caller;
                    answers.push(
                        async move { obtain(caller, &request).await.map(|answer| json!({key: answer})) },
                    );
                }
            }
            let wanted = state.get("pollIntervalMs").map(Duration::from_millis);
            pause = wanted.unwrap_or((pause * 2).min(POLL)).clamp(QUICKEST_POLL, SLOWEST_POLL);
            tokio::select! {
                Some(answer) = answers.next() => {
                    let params = wire::object(json!({"inputResponses": answer.map_err(lost)?}));
                    self.send("tasks/update", params, time_limit).await.map_err(lost)?;
                }
                () = sleep(pause) => {}
            }
        }
    }

    fn outcome(&self, status: &str, state: &mut Payload) -> Result<Payload, Failure> {
        let secrets = &self.upstream.config.secrets;
        let result = state.take("result").and_then(|result| result.fields());
        let mut outcome = match (status, result, state.get::<RpcError>("error")) {
            ("completed", Some(result), _) if !result.needs_input() && !result.is_task() => Ok(result),
            ("failed", _, Some(error)) => Err(Failure::Rpc(error)),
            _ => {
                let message = state.get::<String>("statusMessage").unwrap_or_default();
                let reason = format!("its task ended as \"{status}\", with no result. {message}");
                Err(Failure::Lost(text::excerpt(&secrets.mask(&reason), 500)))
            }
        };
        masking::outcome(secrets, &mut outcome);
        outcome
    }

    fn request(&self, method: &'static str, mut params: Object) -> Request {
        params.insert("taskId".into(), Value::from(self.id.as_str()));
        self.link.introduce(&mut params, &capabilities(self.caller, true));
        Request::new(method, params)
    }

    /// The call has run by now, so no failure here is `NotSent`.
    async fn send(
        &mut self,
        method: &'static str,
        params: Object,
        time_limit: Span,
    ) -> Result<Payload, Failure> {
        let mut attempt = 0;
        loop {
            let lease = match self.lease.take().filter(|lease| !lease.link.tap.closed.is_cancelled()) {
                Some(lease) => Ok(lease),
                None => self.upstream.connect(self.caller).await,
            };
            let outcome = match lease {
                Ok(lease) => {
                    self.link = lease.link.clone();
                    let outcome;
                    (outcome, self.lease) =
                        lease.exchange(self.caller, self.request(method, params.clone()), time_limit).await;
                    outcome
                }
                Err(unavailable) => Err(unavailable.into()),
            };
            let Err(Failure::Lost(reason) | Failure::NotSent(reason)) = outcome else { return outcome };
            attempt += 1;
            // A child's tasks end with it, and a legacy server's with their session.
            let is_gone =
                self.link.tap.closed.is_cancelled() && (self.link.is_child() || self.link.era == Era::Legacy);
            if attempt == ATTEMPTS || is_gone {
                return Err(Failure::Lost(reason));
            }
            sleep(POLL * attempt).await;
        }
    }
}

/// The task has begun, so whatever went wrong, it may have taken effect.
fn lost(failure: Failure) -> Failure {
    Failure::Lost(format!("its task cannot be followed: {failure}"))
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.has_ended, tokio::runtime::Handle::try_current()) {
            let (link, request) = (self.link.clone(), self.request("tasks/cancel", Object::new()));
            runtime
                .spawn(timeout(SLOWEST_POLL, async move { link.send(request.into()).await.outcome().await }));
        }
    }
}
