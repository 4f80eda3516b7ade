//! Describes a detached job to a model or its host: the job's result, its questions, or why it has no result
//! yet.

use serde_json::{Value, json};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    tool::meta_names::READ_RESULT,
    wire::{self, Era, Frame, Payload},
};
use toolsift_store::{RunKind, RunState};

use super::Job;
use crate::{approvals::WHERE_TO_ANSWER, script};

/// The prefix of the `requestState` that toolsift returns with a job's questions. The job's id follows it.
pub const STATE_PREFIX: &str = "toolsift-job-";

/// Returns the message for a job or a result that cannot be read because the store is down.
pub fn store_unreachable(error: &anyhow::Error) -> String {
    format!(
        "toolsift cannot reach its store ({error:#}). The call is not affected; ask for its result again later."
    )
}

/// Returns the job's open questions if the client can answer them, its handle if it is still running, and
/// otherwise its outcome.
pub fn answer(job: &Job, caller: &Caller) -> ClientReply {
    match (job.run.state, input_requests(job)) {
        (_, Some(requests)) if caller.era() == Era::Modern => {
            let state = format!("{STATE_PREFIX}{}", job.run.id);
            let result =
                json!({"resultType": "input_required", "inputRequests": requests, "requestState": state});
            Ok(Payload::from_value(result))
        }
        (RunState::Running, _) => Ok(Payload::text(handle(job))),
        _ => Frame::outcome_from_stored(&job.run.result)
            .unwrap_or_else(|| Ok(Payload::error(interruption(job)))),
    }
}

/// Returns [`answer`] with a JSON-RPC error converted into an error result, for `read_result` and scripts.
pub fn result(job: &Job, caller: &Caller) -> Payload {
    answer(job, caller).unwrap_or_else(|error| Payload::error(error.to_string()))
}

/// Returns the job's open questions as an `inputRequests` object, or `None` if it has none.
pub fn input_requests(job: &Job) -> Option<Value> {
    job.questions().next()?;
    let parse = |request| wire::parse_json::<Value>(request).unwrap_or_default();
    Some(job.questions().map(|question| (&question.id, parse(&question.result))).collect())
}

/// Returns a message that says which call waits for the user's approval, if the job has such a call.
pub fn awaited(job: &Job) -> Option<String> {
    Some(format!(
        "{} waits for the user's approval, and goes on by itself once they give it. \
         Ask them to answer {WHERE_TO_ANSWER}. You cannot approve it yourself",
        job.awaited()?.summary
    ))
}

/// Returns the text that tells a model that its call is still running, and how to get the result.
pub fn handle(job: &Job) -> String {
    format!(
        "The call has not failed: {}. Do not send it again. To wait for its result, call {READ_RESULT} with {{\"id\": \"{}\"}}.",
        awaited(job).as_deref().unwrap_or("it is still running"),
        job.run.id
    )
}

/// Describes how far a job got before it was cancelled or its process stopped.
pub fn interruption(job: &Job) -> String {
    let is_cancelled = job.run.state == RunState::Cancelled;
    if let Some(script) = job.parts.iter().find(|part| part.kind == RunKind::Script) {
        let how =
            if is_cancelled { "The script was cancelled" } else { "toolsift stopped while the script ran" };
        return format!("{how}.\n\n{}", script::reply::describe(script, &job.steps));
    }
    let is_unsent = job.parts.iter().any(|part| part.is_call() && part.state == RunState::Cancelled);
    match (is_cancelled, is_unsent) {
        (true, true) => "The call was cancelled, and did not run.",
        (true, false) => "The call was cancelled. What it did before that is not undone.",
        (false, true) => "toolsift stopped before the call was sent, so it did not run.",
        (false, false) => "toolsift stopped while the call was running. It may or may not have taken effect, and was not repeated.",
    }
    .into()
}
