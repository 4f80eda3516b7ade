//! The meta-tool `run_script`: parses its arguments, and connects the script's steps to the router.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use toolsift_protocol::{
    client::Caller,
    tool::meta_names::{self, CALL, RUN_SCRIPT},
    wire::Payload,
};
use toolsift_store::RunState;
use toolsift_util::{limits, text};

use super::{UsageError, into_fields};
use crate::{
    call::{Call, CallError, Via, check_key, explain},
    catalog::Tool,
    jobs,
    router::Router,
    script::{Script, ScriptBackend, StepOutcome, reply},
};

const USAGE: &str = r#"Send {"code": "const a = await call(\"server__tool\", {…}); return a.length"}."#;
/// The longest that a script's call waits for its access token's rate limit. If a longer wait is needed, the
/// call fails.
const RATE_WAIT: Duration = Duration::from_secs(60);
const LEFT_OUT_BYTES: usize = 300;
const ERROR_BYTES: usize = 64 << 10;

/// Runs the script in `call` as part of the job with the id `job`.
pub async fn run(router: &Router, caller: &Caller, call: Call, job: &str) -> Result<Payload, UsageError> {
    if call.via == Via::ReadOnlyName {
        let message = format!("A script may change things. Call {RUN_SCRIPT} itself, or through {CALL}.");
        return Err(message.into());
    }
    let fields = into_fields(call.arguments).unwrap_or_default();
    let code = fields.get::<String>("code").map(without_fence).filter(|code| !code.trim().is_empty());
    let code = code.ok_or_else(|| {
        format!("{RUN_SCRIPT} needs \"code\", the body of an async JavaScript function. {USAGE}")
    })?;
    if code.len() > limits::SCRIPT_BYTES {
        return Err(format!("The code is past the limit of {} MiB.", limits::SCRIPT_BYTES >> 20).into());
    }
    let key = fields.json("idempotency_key").filter(|key| !key.is_null());
    let key = check_key(key.map(|key| key.string().unwrap_or_else(|| key.text().to_owned())).or(call.key))?;
    // A question from one of the script's calls must not end the script, and one call's progress is not the
    // script's progress.
    if let Some(job) = &caller.job {
        job.route_questions_through_store();
    }
    let caller = &Caller { progress_token: None, ..caller.clone() };
    let catalog = router.servers.catalog();
    let output_bytes = if catalog.settings.pages_results() || call.via == Via::ScriptFile {
        limits::PAGED_SCRIPT_OUTPUT_BYTES
    } else {
        limits::SCRIPT_OUTPUT_BYTES
    };
    let script = Script { owner: caller.owner(), job: job.to_owned(), code: code.clone(), key, output_bytes };
    let backend = RouterBackend { router, caller, left_out: Mutex::default(), was_declined: false.into() };
    let ended = router.scripts.run(&backend, catalog, script).await.map_err(reply::not_started)?;
    let resume_intro =
        if backend.was_declined.into_inner() { reply::RESUME_INTRO_IF_DECLINED } else { reply::RESUME_INTRO };
    let needs_empty_value = call.via == Via::ScriptFile && ended.has_returned_nothing();
    let mut result = reply::ended(ended, &code, resume_intro);
    // `toolsift run` prints the first block as the script's value, and the other blocks as notes.
    if needs_empty_value {
        let note = std::mem::replace(&mut result, Payload::text("")).joined_text();
        result.append_text(&note);
    }
    for (tool, blocks) in backend.left_out.into_inner() {
        result.append_text(&format!(
            "call() gave the script only the structured content of {tool}. Beside it was: {blocks}"
        ));
    }
    Ok(result)
}

/// Removes the Markdown fence that a model may put around `code`, without changing the code's line numbers.
fn without_fence(code: String) -> String {
    let inside = code.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let Some(inside) = inside else { return code };
    inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()).to_owned()
}

/// Performs one script's steps through the router, as the script's caller.
struct RouterBackend<'a> {
    router: &'a Router,
    caller: &'a Caller,
    /// By tool name, an excerpt of content blocks that the script did not receive because `call()` returned
    /// only the structured content.
    left_out: Mutex<IndexMap<String, String>>,
    /// True if the user has declined one of the script's calls.
    was_declined: AtomicBool,
}

impl RouterBackend<'_> {
    fn note_left_out(&self, tool: &Tool, result: &Payload) {
        let mut left_out = self.left_out.lock();
        if result.is_error() || left_out.contains_key(&tool.name) {
            return;
        }
        let blocks = result.blocks_missing_from_structured();
        let show = |block: &Value| block["text"].as_str().map_or_else(|| block.to_string(), str::to_owned);
        if !blocks.is_empty() {
            let shown: Vec<_> = blocks.iter().map(show).collect();
            left_out.insert(tool.name.clone(), text::excerpt(&shown.join(" | "), LEFT_OUT_BYTES));
        }
    }

    /// Counts a call against the access token's rate limit, waiting up to `RATE_WAIT` at a time. The error is
    /// the required wait if that is longer.
    async fn charge(&self) -> Result<(), Duration> {
        let token = self.caller.owner();
        let rate =
            self.router.servers.catalog().settings.http.tokens.get(&token).and_then(|token| token.rate_limit);
        let Some(rate) = rate else { return Ok(()) };
        while let Some(wait) = self.router.rates.spend(token.clone(), rate, 1).await {
            if wait > RATE_WAIT {
                return Err(wait);
            }
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }
}

fn outcome_of(result: &Payload) -> StepOutcome {
    if !result.is_error() {
        return StepOutcome::Value(result.script_value());
    }
    let text = Some(result.joined_text()).filter(|text| !text.is_empty());
    let mut message = text.unwrap_or_else(|| result.script_value().text().to_owned());
    text::truncate_with_note(&mut message, ERROR_BYTES);
    StepOutcome::Error(message)
}

impl ScriptBackend for RouterBackend<'_> {
    async fn resolve(&self, name: &str) -> Option<Arc<Tool>> {
        self.router.calls.resolve(self.caller, name).await
    }

    async fn call(&self, call: Call) -> (StepOutcome, RunState) {
        let name = &call.name;
        if meta_names::ALL.contains(&name.as_str()) {
            let message = format!(
                "A script cannot call {name}. Find tools before you write it, and pass their own names to call()."
            );
            return (StepOutcome::Error(message), RunState::Cancelled);
        }
        if let Err(wait) = self.charge().await {
            let message =
                format!("{name} did not run: this token is at its rate limit for {} s more.", wait.as_secs());
            return (StepOutcome::Error(message), RunState::Cancelled);
        }
        match self.router.calls.call(self.caller, call).await {
            Ok((tool, result)) => {
                self.note_left_out(&tool, &result);
                // An error result fails the step, so that a resumed script can retry it. A call with an
                // idempotency key counts the same result as done.
                (outcome_of(&result), if result.is_error() { RunState::Failed } else { RunState::Done })
            }
            Err(error) => {
                self.was_declined.fetch_or(matches!(error, CallError::Declined { .. }), Ordering::Relaxed);
                let state = match error {
                    CallError::Rpc { .. } => RunState::Failed,
                    CallError::Lost { .. } => RunState::Unknown,
                    _ => RunState::Cancelled,
                };
                (StepOutcome::Error(explain(&error)), state)
            }
        }
    }

    async fn result(&self, id: String) -> StepOutcome {
        let id = id.trim().replace('\0', "");
        let read = async {
            let job = self.router.jobs.wait(self.caller, &id, None).await?;
            let stored = self.router.results.value(self.caller, &id).await?;
            let from_job = || Some(outcome_of(&jobs::reply::result(&job?, self.caller)));
            anyhow::Ok(stored.map(StepOutcome::Value).or_else(from_job))
        };
        match read.await {
            Ok(outcome) => outcome.unwrap_or_else(|| StepOutcome::Error(super::read::NO_RESULT.into())),
            Err(error) => StepOutcome::Error(jobs::reply::store_unreachable(&error)),
        }
    }
}
