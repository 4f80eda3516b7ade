//! Getting a person's yes before a call runs.
//!
//! A model controls a tool's name and arguments and nothing else, so an answer counts only if it
//! comes from the host, through elicitation, or from the terminal or the page, through the store.

mod form;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::CallError;
use crate::{
    approvals::{Answer, Approvals, Extent, Held, Request},
    base::fingerprint,
    catalog::Tool,
    client::{Caller, ScriptRun},
    store::ApprovalState,
    wire::{Json, Object, Payload},
};

const STATE_PREFIX: &str = "toolsift-confirm-";
const INPUT: &str = "confirm";
const METHOD: &str = "elicitation/create";
/// Some hosts say that they can ask, and never do. One that has yet to prove it gets this long.
const GRACE: Duration = Duration::from_secs(20);

pub enum Consent {
    /// With how far the yes goes, in words.
    Given(&'static str),
    /// The result that asks a 2026-07-28 client.
    Ask(Payload),
}

pub struct Confirmation<'a> {
    approvals: &'a Approvals,
    request: Request<'a>,
    caller: &'a Caller,
    tool: Arc<Tool>,
    script: Option<Arc<ScriptRun>>,
}

/// Whether a request answers toolsift's own question.
fn is_own_state(params: &Object) -> bool {
    params.get("requestState").and_then(Value::as_str).is_some_and(|state| state.starts_with(STATE_PREFIX))
}

/// Whether a request brings the input that a server asked for.
pub fn continues(params: &Object) -> bool {
    (params.contains_key("requestState") || params.contains_key("inputResponses")) && !is_own_state(params)
}

fn stored<T>(outcome: anyhow::Result<T>) -> Result<T, CallError> {
    outcome.map_err(CallError::store("approval"))
}

impl<'a> Confirmation<'a> {
    /// `call` is its id in the audit log.
    pub fn new(
        approvals: &'a Approvals,
        caller: &'a Caller,
        tool: &Arc<Tool>,
        arguments: &Json,
        script: Option<Arc<ScriptRun>>,
        call: &str,
    ) -> Self {
        let request = approvals.request(caller, tool, arguments, script.as_deref(), call);
        Self { approvals, request, caller, tool: tool.clone(), script }
    }

    /// An answer to this question is taken out of `params`.
    pub async fn obtain(&self, params: &mut Object) -> Result<Consent, CallError> {
        let (request, name) = (&self.request, || self.tool.name.clone());
        let judge = |answer| match answer {
            Answer::Yes(extent) => Ok(Consent::Given(Extent::name(extent))),
            Answer::No(reason) => Err(CallError::Declined { name: name(), reason }),
        };
        if is_own_state(params) {
            let [state, responses] =
                ["requestState", "inputResponses"].map(|key| params.shift_remove(key).unwrap_or_default());
            if stored(request.take(self.asked(state.as_str().unwrap_or_default())).await)? {
                return judge(self.take_reply(&responses[INPUT]).await?);
            }
        } else if continues(params) && stored(request.take(continuation(params.get("requestState"))).await)? {
            return Ok(Consent::Given("before its server's question"));
        }
        if let Some(answer) = stored(request.earlier_answer().await)? {
            return judge(answer);
        }

        let can_ask = self.caller.accepts(METHOD, &Object::new()).is_ok();
        // A call that may wait keeps its question in its job, and so can run on an answer from elsewhere.
        if can_ask && !self.may_wait() && self.caller.return_question() {
            let state = format!("{STATE_PREFIX}{}", uuid::Uuid::new_v4().simple());
            stored(request.put(self.asked(&state)).await.and(request.put(ApprovalState::Waiting).await))?;
            self.doubt_host();
            return Ok(Consent::Ask(Payload::input_required(INPUT, METHOD, form::question(request), &state)));
        }
        if (can_ask || self.may_wait())
            && let Some(answer) = self.wait(can_ask).await?
        {
            return judge(answer);
        }
        stored(request.put(ApprovalState::Waiting).await)?;
        request.draw_attention(Duration::ZERO);
        Err(CallError::NeedsApproval(name()))
    }

    /// The reply counts only for the tool as it was when the host was asked.
    fn asked(&self, request_state: &str) -> ApprovalState {
        ApprovalState::Asked(format!("{request_state} {}", self.request.approval.id()))
    }

    fn may_wait(&self) -> bool {
        self.approvals.call_wait().is_some() && self.caller.job.is_some()
    }

    /// The first answer from anywhere. None if the host failed to ask, and the call may not wait.
    async fn wait(&self, can_ask: bool) -> Result<Option<Answer>, CallError> {
        let (mut held, name) = (stored(Held::new(&self.request).await)?, || self.tool.name.clone());
        let from_host = async {
            if can_ask && let Some(answer) = self.ask_host().await? {
                return Ok(Some(answer));
            }
            if self.may_wait() {
                self.request.draw_attention(Duration::ZERO);
                std::future::pending::<()>().await;
            }
            Ok(None)
        };
        let timed_out = OptionFuture::from(self.may_wait().then(|| sleep(self.approvals.timeout().0)));
        let script_ended = OptionFuture::from(self.script.as_ref().map(|script| script.ended.cancelled()));
        let mut otherwise = std::pin::pin!(async {
            tokio::select! {
                biased;
                Some(()) = script_ended => Err(CallError::Withdrawn(name())),
                answer = from_host => answer,
                Some(()) = timed_out => Err(CallError::Unanswered(name())),
            }
        });
        // A poll is never cut short, since it uses up the answer that it finds.
        loop {
            if let Ok(outcome) = timeout(held.pause(), &mut otherwise).await {
                return outcome;
            }
            if let Some(answer) = held.poll().await {
                return Ok(Some(answer));
            }
        }
    }

    /// None if the host gives an error, or nothing in time.
    async fn ask_host(&self) -> Result<Option<Answer>, CallError> {
        let turn = OptionFuture::from(self.script.as_ref().map(|script| script.asking.lock())).await;
        if turn.is_some()
            && let Some(answer) = stored(self.request.answer().await)?
        {
            return Ok(Some(answer));
        }
        self.doubt_host();
        let Ok(reply) = self.caller.ask(METHOD, form::question(&self.request)).await else { return Ok(None) };
        let answer = self.take_reply(&reply.to_object().unwrap_or_default().into()).await?;
        Ok(Some(answer))
    }

    async fn take_reply(&self, reply: &Value) -> Result<Answer, CallError> {
        self.caller.client.state.lock().shows_questions = true;
        stored(self.request.settle(form::read(reply, &self.request.approval)).await)
    }

    fn doubt_host(&self) {
        if !self.caller.client.state.lock().shows_questions {
            self.request.draw_attention(self.approvals.call_wait().map_or(GRACE, |wait| GRACE.min(wait / 2)));
        }
    }

    /// An error if the tool, as it is `now`, is not the one that was approved.
    pub fn check_unchanged(&self, now: &Tool) -> Result<(), CallError> {
        let [then, now] = [&self.tool.definition, &now.definition];
        let is_same = Arc::ptr_eq(then, now) || then.reviewed_fields() == now.reviewed_fields();
        is_same.then_some(()).ok_or_else(|| CallError::ChangedMeanwhile(self.tool.name.clone()))
    }

    /// The server has a question of its own. The retry that answers it is the same, approved call.
    pub async fn extend_to(&self, input_required: &Payload) -> Result<(), CallError> {
        stored(self.request.put(continuation(input_required.get("requestState").as_ref())).await)
    }
}

fn continuation(state: Option<&Value>) -> ApprovalState {
    ApprovalState::Continuing(fingerprint(json!(state)))
}
