//! Presents a job, which is a call or script that may outlast its request, as an MCP task in the form that the
//! client's protocol revision defines.

use serde_json::{Value, json};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    wire::{self, Era, Frame, Object, Payload, tasks},
};
use toolsift_store::{RESULT_TTL_MS, RunState};
use toolsift_util::text::timestamp;

use crate::{
    jobs::{Job, reply},
    router::Router,
};

const POLL_MILLIS: u64 = 500;

/// Returns the reply to a call that has become a task.
pub(super) fn created(job: &Job, era: Era) -> Payload {
    let mut task = describe(job, era);
    match era {
        Era::Legacy => Payload::from_value(json!({"task": task})),
        Era::Modern => {
            task.set("resultType", &"task");
            task
        }
    }
}

/// Answers a request for a `tasks/` method, such as `tasks/get` or `tasks/cancel`.
pub async fn answer(router: &Router, caller: &Caller, method: &str, params: &Object) -> ClientReply {
    let jobs = &router.jobs;
    let era = caller.era();
    let id = params.get("taskId").and_then(Value::as_str).unwrap_or_default();
    let found = |job: anyhow::Result<Option<Job>>| {
        let job = job.map_err(|error| wire::internal_error(reply::store_unreachable(&error)))?;
        job.ok_or_else(|| wire::invalid_params("There is no such task; tasks are kept for a day"))
    };
    match (method, era) {
        ("tasks/get" | "tasks/update" | "tasks/cancel", Era::Modern) if !caller.supports_tasks() => {
            Err(tasks::undeclared_error())
        }
        ("tasks/get", _) => Ok(describe(&found(jobs.get(caller, id).await)?, era)),
        ("tasks/update", Era::Modern) => {
            let responses = params.get("inputResponses").unwrap_or(&Value::Null);
            found(jobs.answer(caller, id, responses).await).map(|_| Payload::default())
        }
        ("tasks/cancel", Era::Modern) => found(jobs.cancel(caller, id).await).map(|_| Payload::default()),
        ("tasks/cancel", Era::Legacy) => match found(jobs.get(caller, id).await)?.can_be_cancelled() {
            true => Ok(describe(&found(jobs.cancel(caller, id).await)?, era)),
            false => Err(wire::invalid_params("The task has ended already")),
        },
        ("tasks/result", Era::Legacy) => {
            let mut result = reply::answer(&found(jobs.wait(caller, id, None).await)?, caller)?;
            result.set_meta(tasks::RELATED, &json!({"taskId": id}));
            Ok(result)
        }
        _ => Err(wire::method_not_found(method)),
    }
}

fn describe(job: &Job, era: Era) -> Payload {
    let [ttl, poll] = if era == Era::Modern { ["ttlMs", "pollIntervalMs"] } else { ["ttl", "pollInterval"] };
    let mut task = Payload::from_value(json!({
        "taskId": job.run.id, "createdAt": timestamp(job.run.created_at), "lastUpdatedAt": timestamp(job.run.updated_at),
        ttl: (job.run.updated_at - job.run.created_at).max(0) + RESULT_TTL_MS, poll: POLL_MILLIS,
    }));
    let status = match (job.run.state, Frame::outcome_from_stored(&job.run.result), era) {
        (RunState::Running, ..) => {
            if let Some(awaited) = reply::awaited(job) {
                task.set("statusMessage", &awaited);
            }
            let requests = reply::input_requests(job).filter(|_| era == Era::Modern);
            if let Some(requests) = &requests {
                task.set("inputRequests", requests);
            }
            if requests.is_some() { "input_required" } else { "working" }
        }
        (RunState::Cancelled, ..) => {
            task.set("statusMessage", &reply::interruption(job));
            "cancelled"
        }
        (_, Some(Ok(mut result)), Era::Modern) => {
            result.set_default("resultType", &"complete");
            task.set("result", &result);
            "completed"
        }
        (_, Some(Ok(result)), Era::Legacy) if result.is_error() => {
            // Some clients never fetch the result of a failed task, so the error's text goes into the status.
            task.set("statusMessage", &result.joined_text());
            "failed"
        }
        (_, Some(Ok(_)), Era::Legacy) => "completed",
        (_, outcome, _) => {
            let interrupted = || wire::internal_error(reply::interruption(job));
            let error = outcome.and_then(Result::err).unwrap_or_else(interrupted);
            task.set("statusMessage", &error.message);
            if era == Era::Modern {
                task.set("error", &error);
            }
            "failed"
        }
    };
    task.set("status", &status);
    task
}
