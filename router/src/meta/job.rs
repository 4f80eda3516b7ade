//! Running a call as a job, and what a model or its host is told of one that is not done.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::json;

use super::{script, task};
use crate::{
    call::{Call, Via},
    client::{Answer, Caller},
    jobs::{Reply, input_requests},
    router::Router,
    store::{Job, JobState},
    tool::meta_names::READ_RESULT,
    wire::{self, Era, Frame, Payload},
};

/// Followed by the id of the job whose questions a request answers.
const STATE_PREFIX: &str = "toolsift-job-";

pub async fn start(router: &Arc<Router>, caller: &Caller, call: Call) -> Answer {
    let (is_typed, bytes) = (is_typed(router, caller, &call), call.arguments.text().len());
    let work = |caller: Caller| {
        let (router, id) =
            (router.clone(), caller.job.as_ref().map(|job| job.id.clone()).unwrap_or_default());
        async move { super::perform(&router, &caller, call, id).await }.boxed()
    };
    let patience = router.call_wait();
    let deadline = patience.map(|patience| tokio::time::Instant::now() + patience);
    match router.jobs.run(caller, patience, bytes, work).await {
        Reply::Now(answer) => answer,
        Reply::Later(job) if caller.asks_for_task || caller.takes_tasks() => {
            Ok(task::created(&job, caller.era()))
        }
        Reply::Later(job) => {
            // If it was detached for a question, that comes in a moment.
            let left =
                deadline.map(|deadline| deadline.saturating_duration_since(tokio::time::Instant::now()));
            let later = wait_as_request(router, caller, &job.id, left).await.ok().flatten();
            answer(&later.unwrap_or(job), caller, is_typed)
        }
    }
}

/// If `call` brings answers for a job, gives them to it and waits again.
pub async fn resume(router: &Router, caller: &Caller, call: &Call) -> Option<Answer> {
    let id = call.rest.get("requestState")?.as_str()?.strip_prefix(STATE_PREFIX)?;
    let resume = async {
        router.jobs.answer(caller, id, call.rest.get("inputResponses").unwrap_or(&json!({}))).await?;
        match call.name == READ_RESULT {
            true => wait(router, caller, id, router.call_wait()).await,
            false => wait_as_request(router, caller, id, router.call_wait()).await,
        }
    };
    Some(match resume.await {
        Ok(Some(job)) => answer(&job, caller, is_typed(router, caller, call)),
        Ok(None) => Err(wire::invalid_params("this requestState has expired, or belongs to another token")),
        Err(error) => Err(wire::internal_error(out_of_reach(&error))),
    })
}

/// [`crate::jobs::Jobs::wait`], after which a script that was stopped answers with how far it got.
pub async fn wait(
    router: &Router,
    caller: &Caller,
    id: &str,
    patience: Option<Duration>,
) -> anyhow::Result<Option<Job>> {
    let mut job = router.jobs.wait(caller, id, patience).await?;
    if let Some(Job { id, state: state @ (JobState::Cancelled | JobState::Lost), .. }) = &mut job
        && let Some(progress) = router.scripts.progress(caller, id).await?
    {
        let how = if matches!(state, JobState::Lost) {
            "toolsift stopped while the script ran"
        } else {
            "The script was cancelled"
        };
        *state = JobState::Done(Frame::store(Ok(Payload::error(format!(
            "{how}.\n\n{}",
            script::describe(&progress)
        )))));
    }
    Ok(job)
}

/// For a client that has no handle, and so can cancel the job only by cancelling this request.
async fn wait_as_request(
    router: &Router,
    caller: &Caller,
    id: &str,
    patience: Option<Duration>,
) -> anyhow::Result<Option<Job>> {
    let answered = router.jobs.cancel_unless(caller, id);
    let job = wait(router, caller, id, patience).await;
    let _ = answered.send(());
    job
}

/// Whether the client refuses a success that lacks the tool's structured content.
fn is_typed(router: &Router, caller: &Caller, call: &Call) -> bool {
    call.via == Via::List
        && router.servers.view(caller).get(&call.name).is_some_and(|tool| tool.definition.has_output_schema)
}

pub fn out_of_reach(error: &anyhow::Error) -> String {
    format!(
        "toolsift cannot reach its store ({error:#}). The call is not affected; ask for its result again later."
    )
}

/// What the call would have answered, or else its question, or else its handle.
pub fn answer(job: &Job, caller: &Caller, is_typed: bool) -> Answer {
    let id = &job.id;
    match &job.state {
        JobState::Running(open) if !open.is_empty() && caller.era() == Era::Modern => {
            Ok(Payload::of(json!({
                "resultType": "input_required", "inputRequests": input_requests(open), "requestState": format!("{STATE_PREFIX}{id}"),
            })))
        }
        JobState::Running(_) => {
            let state = match job.awaits_approval {
                true => {
                    "it waits for the user's approval, and goes on by itself once they give it. Ask them to answer on \
                         toolsift's page (`toolsift ui` opens it, if it is not open), or with `toolsift approve` in a terminal. You cannot approve it yourself"
                }
                false => "it is still running",
            };
            let text = format!(
                "The call has not failed: {state}. Do not send it again. \
                 To wait for its result, call {READ_RESULT} with {{\"id\": \"{id}\"}}."
            );
            Ok(if is_typed { Payload::error(text) } else { Payload::text(text) })
        }
        JobState::Done(reply) => Frame::restore(reply).unwrap_or_else(|| Ok(Payload::error(LOST))),
        JobState::Cancelled => {
            Ok(Payload::error("The call was cancelled. What it did before that is not undone."))
        }
        JobState::Lost => Ok(Payload::error(LOST)),
    }
}

/// [`answer`], for a model that asks after the job: a server's error is a result too.
pub fn result(job: &Job, caller: &Caller) -> Payload {
    answer(job, caller, false).unwrap_or_else(|error| Payload::error(error.to_string()))
}

pub const LOST: &str =
    "toolsift stopped while the call was running. It may or may not have taken effect, and was not repeated.";
