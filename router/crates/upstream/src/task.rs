//! Follows a server's MCP task until it has a result. To the layers above, the task is just a slow call.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use toolsift_config::TimeSpan;
use toolsift_protocol::{
    client::Caller,
    wire::{self, Era, Object, Payload, RpcError, tasks},
};
use toolsift_util::{limits, text};

use super::{
    InstanceLease, RequestError, Upstream, UpstreamRequest,
    link::ServerLink,
    masking,
    relay::{ask_client, forwardable_with_tasks},
};

/// The longest interval between polls of a task whose server suggests no interval.
const DEFAULT_POLL: Duration = Duration::from_secs(1);
const MIN_POLL: Duration = Duration::from_millis(50);
const MAX_POLL: Duration = Duration::from_secs(60);
/// The seconds to wait before each retry of a request about a task. Such a request does not run the tool
/// again, so it is safe to repeat.
const RETRY_SECONDS: [u64; 3] = [1, 2, 3];

/// An MCP task that is running on a server. Dropping the value before the task ends cancels the task.
pub struct ServerTask<'a> {
    id: String,
    caller: &'a Caller,
    upstream: Arc<Upstream>,
    link: Arc<ServerLink>,
    lease: Option<InstanceLease>,
    has_ended: bool,
}

impl<'a> ServerTask<'a> {
    /// Returns true if `result`, the reply to `sent`, announces a task instead of a final result.
    pub fn is_announced_by(result: &Payload, sent: &UpstreamRequest, server: Era) -> bool {
        match server {
            Era::Modern => result.is_task(),
            Era::Legacy => sent.needs_task && result.raw("task").is_some() && result.raw("content").is_none(),
        }
    }

    /// Waits for the result of the task that the `created` reply announced. `time_limit` applies to each
    /// poll. The whole task may take as long as a call that keeps reporting progress.
    pub async fn follow(
        lease: InstanceLease,
        caller: &'a Caller,
        created: &Payload,
        time_limit: TimeSpan,
    ) -> Result<Payload, RequestError> {
        let id = created.get("taskId").or_else(|| created.get::<Payload>("task")?.get("taskId"));
        let id = id.ok_or_else(|| RequestError::Lost("it made a task, and gave no taskId".into()))?;
        if let Some(job) = &caller.job {
            job.route_questions_through_store();
            job.became_task.cancel();
        }
        let upstream = lease.upstream.clone();
        let link = lease.link.clone();
        let mut task = Self { id, caller, upstream, link, lease: Some(lease), has_ended: false };
        let longest = TimeSpan(limits::CALL_DURATION.max(time_limit.0));
        let follow = async {
            match task.link.era {
                Era::Legacy => task.wait(longest).await,
                Era::Modern => task.poll(time_limit).await,
            }
        };
        let overdue =
            |_| RequestError::Lost(format!("its task did not end within {longest}, and was cancelled"));
        let mut result = timeout(longest.0, follow).await.map_err(overdue)??;
        result.remove_meta(tasks::RELATED);
        Ok(result)
    }

    /// Waits for a legacy server's task with `tasks/result`. The server answers that request when the task
    /// ends, and sends its questions as part of the request until then.
    async fn wait(&mut self, time_limit: TimeSpan) -> Result<Payload, RequestError> {
        let outcome = self.send("tasks/result", Object::new(), time_limit).await;
        self.has_ended = matches!(outcome, Ok(_) | Err(RequestError::Rpc(_)));
        let Err(RequestError::Rpc(error)) = outcome else { return outcome };
        // The error may come from the tool, or may only mean that the task is gone. The task's status tells
        // which.
        let state = self.send("tasks/get", Object::new(), TimeSpan(MAX_POLL)).await;
        match state.ok().and_then(|state| state.get::<String>("status")).as_deref() {
            Some("failed") => Err(RequestError::Rpc(error)),
            _ => Err(lost(RequestError::Rpc(error))),
        }
    }

    /// Polls a modern server's task until it ends, and passes the task's questions to the client.
    async fn poll(&mut self, time_limit: TimeSpan) -> Result<Payload, RequestError> {
        let mut asked = HashSet::new();
        let mut answers = FuturesUnordered::new();
        let mut pause = MIN_POLL;
        loop {
            let mut state = self.send("tasks/get", Object::new(), time_limit).await.map_err(lost)?;
            let status = state.get::<String>("status").unwrap_or_default();
            if !["working", "input_required"].contains(&status.as_str()) {
                self.has_ended = true;
                return self.outcome(&status, &mut state);
            }
            for (key, request) in state.get::<Object>("inputRequests").unwrap_or_default() {
                if asked.len() >= limits::TASK_QUESTIONS {
                    let reason = format!("its task is past the limit of {} questions", asked.len());
                    return Err(RequestError::Lost(reason));
                }
                if asked.insert(key.clone()) {
                    let caller = self.caller;
                    answers.push(async move { Ok(json!({key: ask_client(caller, &request).await?})) });
                }
            }
            // The pause doubles by hand and not through `backon`, because the server may set it at any poll.
            let suggested = state.get("pollIntervalMs").map(Duration::from_millis);
            pause = suggested.unwrap_or((pause * 2).min(DEFAULT_POLL)).clamp(MIN_POLL, MAX_POLL);
            tokio::select! {
                Some(answer) = answers.next() => {
                    let params = wire::object(json!({"inputResponses": answer.map_err(lost)?}));
                    self.send("tasks/update", params, time_limit).await.map_err(lost)?;
                }
                () = sleep(pause) => {}
            }
        }
    }

    /// Converts the final `state` of a task into the outcome of its call, with secrets masked in errors.
    fn outcome(&self, status: &str, state: &mut Payload) -> Result<Payload, RequestError> {
        let secrets = &self.upstream.config.secrets;
        let result = state.remove("result").and_then(|result| result.fields());
        let mut outcome = match (status, result, state.get::<RpcError>("error")) {
            ("completed", Some(result), _) if !result.needs_input() && !result.is_task() => Ok(result),
            ("failed", _, Some(error)) => Err(RequestError::Rpc(error)),
            _ => {
                let message = state.get::<String>("statusMessage").unwrap_or_default();
                let reason = format!("its task ended as \"{status}\", with no result. {message}");
                Err(RequestError::Lost(text::excerpt(&secrets.mask(&reason), 500)))
            }
        };
        masking::outcome(secrets, &mut outcome);
        outcome
    }

    fn request(&self, method: &'static str, mut params: Object) -> UpstreamRequest {
        params.insert("taskId".into(), Value::from(self.id.as_str()));
        self.link.add_client_meta(&mut params, &forwardable_with_tasks(&self.caller.capabilities));
        UpstreamRequest::new(method, params)
    }

    /// Sends a request about the task, reconnecting and retrying if no reply comes. Never fails with
    /// `NotSent`, because the call that created the task has already run.
    async fn send(
        &mut self,
        method: &'static str,
        params: Object,
        time_limit: TimeSpan,
    ) -> Result<Payload, RequestError> {
        let mut delays = RETRY_SECONDS.into_iter();
        loop {
            let lease = match self.lease.take().filter(|lease| !lease.link.tap.closed.is_cancelled()) {
                Some(lease) => Ok(lease),
                None => self.upstream.connect(self.caller).await,
            };
            let outcome = match lease {
                Ok(lease) => {
                    self.link = lease.link.clone();
                    let request = self.request(method, params.clone());
                    let (outcome, lease) = lease.exchange(self.caller, request, time_limit).await;
                    self.lease = lease;
                    outcome
                }
                Err(unavailable) => Err(unavailable.into()),
            };
            let Err(RequestError::Lost(reason) | RequestError::NotSent(reason)) = outcome else {
                return outcome;
            };
            // A child process's tasks end with the process, and a legacy server's tasks end with the session.
            let is_gone =
                self.link.tap.closed.is_cancelled() && (self.link.is_child() || self.link.era == Era::Legacy);
            match delays.next() {
                Some(seconds) if !is_gone => sleep(Duration::from_secs(seconds)).await,
                _ => return Err(RequestError::Lost(reason)),
            }
        }
    }
}

/// Converts any error into `Lost`, because a task that has started may have had side effects.
fn lost(failure: RequestError) -> RequestError {
    RequestError::Lost(format!("its task cannot be followed: {failure}"))
}

impl Drop for ServerTask<'_> {
    fn drop(&mut self) {
        if !self.has_ended
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let link = self.link.clone();
            let request = self.request("tasks/cancel", Object::new());
            runtime.spawn(timeout(MAX_POLL, async move { link.send(request.into()).await.outcome().await }));
        }
    }
}
