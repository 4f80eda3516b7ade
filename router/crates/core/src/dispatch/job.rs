//! Runs a call as a job, and answers its request with the result, the job's questions, a task or a handle.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::Value;
use tokio::time::Instant;
use toolsift_protocol::{
    client::{Caller, ClientReply},
    tool::meta_names::READ_RESULT,
    wire::{self, Payload},
};
use toolsift_store::RunState;

use super::task;
use crate::{
    call::{Call, Via},
    jobs::{Job, JobReply, reply},
    router::Router,
};

/// What kind of successful result a client accepts for a call.
#[derive(PartialEq)]
enum Expected {
    Anything,
    /// The client rejects a success that lacks the structured content of the tool's `outputSchema`.
    StructuredContent,
}

/// Starts `call` as a job, and returns the answer to its request.
pub async fn start(router: &Arc<Router>, caller: &Caller, call: Call) -> ClientReply {
    let expected = expected_result(router, caller, &call);
    let bytes = call.arguments.text().len();
    let timeout = router.call_wait().filter(|_| !super::is_from_app(router, caller, &call));
    let work = |caller: Caller| {
        let router = router.clone();
        let id = caller.job.as_ref().map(|job| job.id.clone()).unwrap_or_default();
        async move { super::perform(&router, &caller, call, id).await }.boxed()
    };
    let began = Instant::now();
    match router.jobs.run(caller, timeout, bytes, work).await {
        JobReply::Now(answer) => answer,
        JobReply::Task(job) => Ok(task::created(&job, caller.era())),
        JobReply::Later(job) => {
            // A job that was detached because it has a question stores the question a moment later, so the
            // request keeps waiting.
            let remaining = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
            let later = wait_as_request(router, caller, &job.run.id, remaining).await.ok().flatten();
            answer_call(&later.unwrap_or(job), caller, expected)
        }
    }
}

/// If `call` carries a client's answers to a job's questions, passes them to the job and waits for the job
/// again. Returns `None` for any other call.
pub async fn resume(router: &Router, caller: &Caller, call: &Call) -> Option<ClientReply> {
    let id = call.rest.get("requestState")?.as_str()?.strip_prefix(reply::STATE_PREFIX)?;
    let has_handle = call.name == READ_RESULT;
    let resume = async {
        router.jobs.answer(caller, id, call.rest.get("inputResponses").unwrap_or(&Value::Null)).await?;
        match has_handle {
            true => router.jobs.wait(caller, id, router.call_wait()).await,
            false => wait_as_request(router, caller, id, router.call_wait()).await,
        }
    };
    Some(match resume.await {
        Ok(Some(job)) if has_handle => reply::answer(&job, caller),
        Ok(Some(job)) => answer_call(&job, caller, expected_result(router, caller, call)),
        Ok(None) => Err(wire::invalid_params("this requestState has expired, or belongs to another token")),
        Err(error) => Err(wire::internal_error(reply::store_unreachable(&error))),
    })
}

/// Waits for a job, and cancels the job if the request is cancelled meanwhile. A client that has no handle
/// yet has no other way to cancel it.
async fn wait_as_request(
    router: &Router,
    caller: &Caller,
    id: &str,
    timeout: Option<Duration>,
) -> anyhow::Result<Option<Job>> {
    let answered = router.jobs.cancel_on_drop(caller, id);
    let job = router.jobs.wait(caller, id, timeout).await;
    let _ = answered.send(());
    job
}

fn expected_result(router: &Router, caller: &Caller, call: &Call) -> Expected {
    let is_typed = call.via == Via::List
        && router.servers.view(caller).get(&call.name).is_some_and(|tool| tool.definition.has_output_schema);
    if is_typed { Expected::StructuredContent } else { Expected::Anything }
}

/// Answers the request that started a detached job. A job with an open question is never returned as a task,
/// because the model would carry on while the task waits.
fn answer_call(job: &Job, caller: &Caller, expected: Expected) -> ClientReply {
    match job.run.state {
        RunState::Running if job.questions().next().is_some() => reply::answer(job, caller),
        RunState::Running if caller.supports_tasks() => Ok(task::created(job, caller.era())),
        RunState::Running if expected == Expected::StructuredContent => {
            Ok(Payload::error(reply::handle(job)))
        }
        _ => reply::answer(job, caller),
    }
}
