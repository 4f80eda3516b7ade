//! `run_script`: its arguments, and the calls that a script makes.

mod reply;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
pub use reply::describe;
use serde_json::Value;
use toolsift_protocol::{
    client::Caller,
    tool::{
        meta_names,
        meta_names::{CALL, RUN_SCRIPT},
    },
    wire::Payload,
};
use toolsift_store::State;
use toolsift_util::{limits, text};

use super::{Mistake, explain, into_fields, job};
use crate::{
    call::{Call, CallError, Via, check_key},
    catalog::Tool,
    router::Router,
    script::{Host, Outcome, Script},
};

const SHAPE: &str = r#"Send {"code": "const a = await call(\"server__tool\", {…}); return a.length"}."#;
/// The longest that a script's call waits for its access token's rate limit. If a longer wait is needed, the
/// call fails.
const RATE_WAIT: Duration = Duration::from_secs(60);
const LEFT_OUT_BYTES: usize = 300;
const ERROR_BYTES: usize = 64 << 10;

/// Runs the script in `call` as part of the job with the id `job`.
pub async fn run(router: &Router, caller: &Caller, call: Call, job: &str) -> Result<Payload, Mistake> {
    if call.via == Via::ReadOnlyName {
        return Err(
            format!("A script may change things. Call {RUN_SCRIPT} itself, or through {CALL}.").into()
        );
    }
    let fields = into_fields(call.arguments).unwrap_or_default();
    let code = fields.get::<String>("code").map(without_fence).filter(|code| !code.trim().is_empty());
    let code = code.ok_or_else(|| {
        format!("{RUN_SCRIPT} needs \"code\", the body of an async JavaScript function. {SHAPE}")
    })?;
    if code.len() > limits::SCRIPT_BYTES {
        return Err(format!("The code is past the limit of {} MiB.", limits::SCRIPT_BYTES >> 20).into());
    }
    let key = fields.json("idempotency_key").filter(|key| !key.is_null());
    let key = check_key(key.map(|key| key.string().unwrap_or_else(|| key.text().to_owned())).or(call.key))?;
    // Each call has questions and progress of its own, and none of them is the script's.
    caller.job.iter().for_each(|job| _ = job.keep_questions());
    let caller = &Caller { progress_token: None, ..caller.clone() };
    let catalog = router.servers.catalog();
    let output_bytes = limits::SCRIPT_OUTPUT[usize::from(catalog.settings.pages_results())];
    let script = Script { owner: caller.owner(), job: job.to_owned(), code: code.clone(), key, output_bytes };
    let calling = Calling { router, caller, left_out: Mutex::default(), was_declined: false.into() };
    let ended = router.scripts.run(&calling, catalog, script).await.map_err(reply::not_started)?;
    let go_on = if calling.was_declined.into_inner() { reply::IF_ASKED } else { reply::GO_ON };
    let mut result = reply::ended(ended, &code, go_on);
    for (tool, blocks) in calling.left_out.into_inner() {
        result.append_text(&format!(
            "call() gave the script only the structured content of {tool}. Beside it was: {blocks}"
        ));
    }
    Ok(result)
}

/// Removes the Markdown fence that a model may put around `code`, without changing the code's line numbers.
fn without_fence(code: String) -> String {
    let inside = code.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside
        .map(|inside| inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()).to_owned())
        .unwrap_or(code)
}

/// Performs one script's steps through the router, as the script's caller.
struct Calling<'a> {
    router: &'a Router,
    caller: &'a Caller,
    /// By tool name, an excerpt of content blocks that the script did not receive because `call()` returned
    /// only the structured content.
    left_out: Mutex<IndexMap<String, String>>,
    /// True if the user has declined one of the script's calls.
    was_declined: AtomicBool,
}

impl Calling<'_> {
    fn note_left_out(&self, tool: &Tool, result: &Payload) {
        let mut left_out = self.left_out.lock();
        if result.is_error() || left_out.contains_key(&tool.name) {
            return;
        }
        let blocks = result.blocks_beyond_structure();
        let show = |block: &Value| block["text"].as_str().map_or_else(|| block.to_string(), str::to_owned);
        if !blocks.is_empty() {
            let shown: Vec<_> = blocks.iter().map(show).collect();
            left_out.insert(tool.name.clone(), text::excerpt(&shown.join(" | "), LEFT_OUT_BYTES));
        }
    }

    /// Counts a call against its token's rate, or says how long the wait would be.
    async fn charge(&self) -> Result<(), Duration> {
        let (token, settings) = (self.caller.owner(), self.router.servers.catalog().settings.clone());
        let Some(rate) = settings.http.tokens.get(&token).and_then(|token| token.rate_limit) else {
            return Ok(());
        };
        while let Some(wait) = self.router.rates.spend(token.clone(), rate, 1).await {
            tokio::time::sleep(Some(wait).filter(|wait| *wait <= RATE_WAIT).ok_or(wait)?).await;
        }
        Ok(())
    }
}

fn outcome_of(result: &Payload) -> Outcome {
    match result.is_error() {
        true => {
            let text = Some(result.joined_text()).filter(|text| !text.is_empty());
            let mut message = text.unwrap_or_else(|| result.value().text().to_owned());
            text::cut(&mut message, ERROR_BYTES);
            Outcome::Error(message)
        }
        false => Outcome::Value(result.value()),
    }
}

impl Host for Calling<'_> {
    async fn resolve(&self, name: &str) -> Option<Arc<Tool>> {
        self.router.calls.resolve(self.caller, name).await
    }

    async fn call(&self, call: Call) -> (Outcome, State) {
        let name = &call.name;
        if meta_names::ALL.contains(&name.as_str()) {
            let message = format!(
                "A script cannot call {name}. Find tools before you write it, and pass their own names to call()."
            );
            return (Outcome::Error(message), State::Cancelled);
        }
        if let Err(wait) = self.charge().await {
            let message =
                format!("{name} did not run: this token is at its rate limit for {} s more.", wait.as_secs());
            return (Outcome::Error(message), State::Cancelled);
        }
        match self.router.calls.call(self.caller, call).await {
            Ok((tool, result)) => {
                self.note_left_out(&tool, &result);
                // An error result fails the step, so that a resumed script can retry it. A call with an
                // idempotency key counts the same result as done.
                (outcome_of(&result), if result.is_error() { State::Failed } else { State::Done })
            }
            Err(error) => {
                self.was_declined.fetch_or(matches!(error, CallError::Declined { .. }), Ordering::Relaxed);
                let state = match error {
                    CallError::Rpc { .. } => State::Failed,
                    CallError::Lost { .. } => State::Unknown,
                    _ => State::Cancelled,
                };
                (Outcome::Error(explain(&error)), state)
            }
        }
    }

    async fn result(&self, id: String) -> Outcome {
        let (Self { router, caller, .. }, id) = (self, id.trim().replace('\0', ""));
        let read = async {
            let job = router.jobs.wait(caller, &id, None).await?;
            let kept = router.results.value(caller, &id).await?;
            anyhow::Ok(kept.map(Outcome::Value).or_else(|| Some(outcome_of(&job::result(&job?, caller)))))
        };
        match read.await {
            Ok(outcome) => outcome.unwrap_or_else(|| Outcome::Error(super::read::NO_RESULT.into())),
            Err(error) => Outcome::Error(job::out_of_reach(&error)),
        }
    }
}
