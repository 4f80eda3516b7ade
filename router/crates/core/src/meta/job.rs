//! Running a call as a job, and what a model or its host is told of one that is not done.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use toolsift_protocol::{
    client::{Answer, Caller},
    tool::meta_names::READ_RESULT,
    wire,
    wire::{Era, Frame, Payload},
};
use toolsift_store::{RunKind, State};

use super::{script, task};
use crate::{
    approvals::WHERE_TO_ANSWER,
    call::{Call, Via},
    jobs::{Job, Reply},
    router::Router,
    script::Progress,
};

/// Followed by the id of the job whose questions a request answers.
const STATE_PREFIX: &str = "toolsift-job-";

pub async fn start(router: &Arc<Router>, caller: &Caller, call: Call) -> Answer {
    let (is_typed, bytes) = (is_typed(router, caller, &call), call.arguments.text().len());
    let patience = router.call_wait().filter(|_| !super::is_from_app(router, caller, &call));
    let work = |caller: Caller| {
        let (router, id) =
            (router.clone(), caller.job.as_ref().map(|job| job.id.clone()).unwrap_or_default());
        async move { super::perform(&router, &caller, call, id).await }.boxed()
    };
    let began = Instant::now();
    match router.jobs.run(caller, patience, bytes, work).await {
        Reply::Now(answer) => answer,
        Reply::Task(job) => Ok(task::created(&job, caller.era())),
        Reply::Later(job) => {
            // If it was detached for a question, that comes in a moment.
            let left = patience.map(|patience| patience.saturating_sub(began.elapsed()));
            let later = wait_as_request(router, caller, &job.run.id, left).await.ok().flatten();
            answer_call(&later.unwrap_or(job), caller, is_typed)
        }
    }
}

/// If `call` brings answers for a job, gives them to it and waits again.
pub async fn resume(router: &Router, caller: &Caller, call: &Call) -> Option<Answer> {
    let id = call.rest.get("requestState")?.as_str()?.strip_prefix(STATE_PREFIX)?;
    let has_handle = call.name == READ_RESULT;
    let resume = async {
        router.jobs.answer(caller, id, call.rest.get("inputResponses").unwrap_or(&Value::Null)).await?;
        match has_handle {
            true => router.jobs.wait(caller, id, router.call_wait()).await,
            false => wait_as_request(router, caller, id, router.call_wait()).await,
        }
    };
    Some(match resume.await {
        Ok(Some(job)) if has_handle => answer(&job, caller),
        Ok(Some(job)) => answer_call(&job, caller, is_typed(router, caller, call)),
        Ok(None) => Err(wire::invalid_params("this requestState has expired, or belongs to another token")),
        Err(error) => Err(wire::internal_error(out_of_reach(&error))),
    })
}

/// For a client that has no handle, and so can cancel the job only by cancelling this request.
async fn wait_as_request(
    router: &Router,
    caller: &Caller,
    id: &str,
    patience: Option<Duration>,
) -> anyhow::Result<Option<Job>> {
    let answered = router.jobs.cancel_unless(caller, id);
    let job = router.jobs.wait(caller, id, patience).await;
    let _ = answered.send(());
    job
}

/// Whether the client refuses a success that lacks the tool's structured content.
fn is_typed(router: &Router, caller: &Caller, call: &Call) -> bool {
    call.via == Via::List
        && router.servers.view(caller).get(&call.name).is_some_and(|tool| tool.definition.has_output_schema)
}

/// Returns the message for a job or a result that cannot be read because the store is down.
pub fn out_of_reach(error: &anyhow::Error) -> String {
    format!(
        "toolsift cannot reach its store ({error:#}). The call is not affected; ask for its result again later."
    )
}

/// The reply to the call itself. A question never becomes a task, since a model goes on while a task runs.
fn answer_call(job: &Job, caller: &Caller, is_typed: bool) -> Answer {
    match job.run.state {
        State::Running if job.questions().next().is_some() => answer(job, caller),
        State::Running if caller.takes_tasks() => Ok(task::created(job, caller.era())),
        State::Running if is_typed => Ok(Payload::error(handle(job))),
        _ => answer(job, caller),
    }
}

/// What the call would have answered, or else its questions, or else its handle.
pub fn answer(job: &Job, caller: &Caller) -> Answer {
    match (job.run.state, input_requests(job)) {
        (_, Some(requests)) if caller.era() == Era::Modern => {
            let state = format!("{STATE_PREFIX}{}", job.run.id);
            Ok(Payload::of(
                json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}),
            ))
        }
        (State::Running, _) => Ok(Payload::text(handle(job))),
        _ => Frame::restore(&job.run.result).unwrap_or_else(|| Ok(Payload::error(interruption(job)))),
    }
}

/// Returns [`answer`] with a JSON-RPC error converted into an error result, for `read_result` and scripts.
pub fn result(job: &Job, caller: &Caller) -> Payload {
    answer(job, caller).unwrap_or_else(|error| Payload::error(error.to_string()))
}

/// Returns the job's open questions as an `inputRequests` object, or `None` if it has none.
pub fn input_requests(job: &Job) -> Option<Value> {
    job.questions().next()?;
    Some(
        job.questions()
            .map(|question| (&question.id, wire::tree::<Value>(&question.result).unwrap_or_default()))
            .collect(),
    )
}

/// Returns a message that says which call waits for the user's approval, if the job has such a call.
pub fn awaited(job: &Job) -> Option<String> {
    Some(format!(
        "{} waits for the user's approval, and goes on by itself once they give it. \
         Ask them to answer {WHERE_TO_ANSWER}. You cannot approve it yourself",
        job.awaited()?.summary
    ))
}

fn handle(job: &Job) -> String {
    format!(
        "The call has not failed: {}. Do not send it again. To wait for its result, call {READ_RESULT} with {{\"id\": \"{}\"}}.",
        awaited(job).as_deref().unwrap_or("it is still running"),
        job.run.id
    )
}

/// Describes how far a job got before it was cancelled or its process stopped.
pub fn interruption(job: &Job) -> String {
    let is_cancelled = job.run.state == State::Cancelled;
    if let Some(script) = job.parts.iter().find(|part| part.kind == RunKind::Script) {
        let how =
            if is_cancelled { "The script was cancelled" } else { "toolsift stopped while the script ran" };
        return format!("{how}.\n\n{}", script::describe(&Progress::of(script, &job.steps)));
    }
    let is_unsent = job.parts.iter().any(|part| part.is_call() && part.state == State::Cancelled);
    match (is_cancelled, is_unsent) {
        (true, true) => "The call was cancelled, and did not run.",
        (true, false) => "The call was cancelled. What it did before that is not undone.",
        (false, true) => "toolsift stopped before the call was sent, so it did not run.",
        (false, false) => "toolsift stopped while the call was running. It may or may not have taken effect, and was not repeated.",
    }
    .into()
}
