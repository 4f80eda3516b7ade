//! Gets the user's approval before a call runs.
//!
//! A model controls only a tool's name and arguments, so it cannot approve its own call. A decision counts
//! only if it comes from the host through elicitation, or from the terminal or the page through the store.

mod form;

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use toolsift_protocol::{
    client::Caller,
    wire::{Object, Payload},
};
use toolsift_store::RunState;

use super::{CallError, Calls, Via, permit, tracking::Tracking};
use crate::{
    approvals::{ApprovalChannel, ApprovalRequest, Decision},
    catalog::Tool,
    runs::RunLease,
    script_context::ScriptContext,
};

/// The prefix of the `requestState` that toolsift returns with an approval form. The approval request's id
/// follows it.
const STATE_PREFIX: &str = "toolsift-confirm-";
const INPUT_NAME: &str = "confirm";
const METHOD: &str = "elicitation/create";
/// How long a host that has never answered an approval form gets before toolsift alerts the user itself. Some
/// hosts declare elicitation but never show the form.
const HOST_GRACE: Duration = Duration::from_secs(20);

pub enum Consent {
    /// The call is approved. The text, such as "once" or "always", goes into the audit log.
    Given(&'static str),
    /// The call ends with this result, which asks a client on protocol 2026-07-28 to show the approval form
    /// and send the call again.
    Ask(Payload),
}

/// The approval stage of one call.
pub struct Confirmation<'a> {
    pub calls: &'a Calls,
    pub caller: &'a Caller,
    pub tool: Arc<Tool>,
    pub via: Via,
    pub script: Option<Arc<ScriptContext>>,
    pub request: Arc<ApprovalRequest>,
}

/// Returns the id of the approval request that `params` answer, if they carry the host's reply to an approval
/// form.
fn answered_request(params: &Object) -> Option<&str> {
    params.get("requestState")?.as_str()?.strip_prefix(STATE_PREFIX)
}

/// Returns true if a request carries input that an upstream server asked for, as opposed to a reply to
/// toolsift's approval form.
pub fn continues(params: &Object) -> bool {
    (params.contains_key("requestState") || params.contains_key("inputResponses"))
        && answered_request(params).is_none()
}

/// Reports a failure of the store during approval as the call's error.
fn from_store<T>(outcome: anyhow::Result<T>) -> Result<T, CallError> {
    outcome.map_err(CallError::store("approval"))
}

impl Confirmation<'_> {
    /// Gets a decision on the call: from the host's reply in `params`, from an earlier approval, or by asking
    /// the user. A reply to toolsift's own form is removed from `params`, so that the server never sees it.
    pub async fn obtain(
        &self,
        params: &mut Object,
        tracking: &mut Tracking<'_>,
    ) -> Result<Consent, CallError> {
        let mut can_ask = self.caller.check_supports(METHOD, &Object::new()).is_ok();
        let mut answer = None;
        if let Some(id) = answered_request(params).map(str::to_owned) {
            params.shift_remove("requestState");
            let responses = params.shift_remove("inputResponses").unwrap_or_default();
            let asked = from_store(self.request.find_unheld(id).await)?;
            // The approval request may have ended since the form was sent, for example under a new standing
            // approval. The user's refusal still counts then.
            let time_taken =
                asked.as_ref().map_or(Duration::MAX, |asked| toolsift_store::since(asked.card.asked_at));
            answer = self.read_reply(&responses[INPUT_NAME], time_taken);
            can_ask &= asked.is_none();
            if let Some((asked, answer)) = asked.zip(answer.clone()) {
                from_store(self.request.answer_unheld(asked, answer).await)?;
            }
        } else if continues(params)
            && from_store(self.request.take_continuation(params.get("requestState")).await)?
        {
            return Ok(Consent::Given("before its server's question"));
        }
        // Nothing has run yet, so a refusal in the host overrides an earlier approval from elsewhere.
        let earlier = from_store(self.request.earlier_answer().await)?;
        answer = answer.filter(|answer| matches!(answer, Decision::Decline(_))).or(earlier);

        // Only a call that may not wait returns the form as its result. A call that may wait asks through its
        // job instead, so that an approval from the page or a terminal can also start it.
        if answer.is_none() && can_ask && !self.may_wait() && self.caller.must_return_question() {
            let id = from_store(self.request.store_unheld().await)?;
            self.alert_unless_host_asks(&id);
            let state = format!("{STATE_PREFIX}{id}");
            let question = form::question(&self.request.prompt);
            return Ok(Consent::Ask(Payload::input_required(INPUT_NAME, METHOD, question, &state)));
        }
        if answer.is_none() && (can_ask || self.may_wait()) {
            answer = self.wait(from_store(tracking.lease(&self.tool).await)?).await?;
        }
        match answer {
            Some(Decision::Approve(extent)) => Ok(Consent::Given(extent.name())),
            Some(Decision::Decline(reason)) => {
                Err(CallError::Declined { name: self.tool.name.clone(), reason })
            }
            None => {
                let id = from_store(self.request.store_unheld().await)?;
                self.calls.approvals.alert_user(&id, Duration::ZERO);
                Err(CallError::NeedsApproval(self.tool.name.clone()))
            }
        }
    }

    /// Returns true if the call can wait for approval in a job, while its request is answered with a handle.
    fn may_wait(&self) -> bool {
        self.calls.approvals.call_wait().is_some() && self.caller.job.is_some()
    }

    /// Waits for the first decision from the host, the page or a terminal. Returns `None` if the host got no
    /// decision from its user and the call may not wait any longer.
    async fn wait(&self, lease: &RunLease) -> Result<Option<Decision>, CallError> {
        let name = || self.tool.name.clone();
        from_store(self.request.hold(lease).await)?;
        // A script shows one approval form at a time, because the decision may also cover the script's other
        // waiting calls.
        let mut _turn = None;
        let from_host = async {
            _turn = OptionFuture::from(self.script.as_ref().map(|script| script.asking.lock())).await;
            self.ask_host(lease).await
        };
        let timed_out = OptionFuture::from(self.may_wait().then(|| sleep(self.calls.approvals.timeout().0)));
        let script_ended = OptionFuture::from(self.script.as_ref().map(|script| script.ended.cancelled()));
        tokio::select! {
            biased;
            Some(()) = script_ended => return Err(CallError::Withdrawn(name())),
            error = self.until_changed() => return Err(error),
            _ = lease.wait_to_leave(RunState::Waiting) => {}
            asked = from_host => from_store(asked)?,
            Some(()) = timed_out => return Err(CallError::Unanswered(name())),
        }
        let run = from_store(lease.read().await)?;
        if run.as_ref().is_some_and(|run| run.state == RunState::Waiting) {
            return Ok(None);
        }
        from_store(self.request.take_answer(run).await)?.map(Some).ok_or_else(|| CallError::Withdrawn(name()))
    }

    /// Shows the approval form in the host, and stores the user's decision. If the host gives no decision and
    /// the call may wait, this future never completes.
    async fn ask_host(&self, lease: &RunLease) -> anyhow::Result<()> {
        if lease.read().await?.is_none_or(|run| run.state != RunState::Waiting) {
            return Ok(());
        }
        let id = self.request.card.id(&lease.run);
        self.alert_unless_host_asks(&id);
        let began = Instant::now();
        if let Ok(reply) = self.caller.ask(METHOD, form::question(&self.request.prompt)).await
            && let Some(answer) = self.read_reply(&reply.to_value(), began.elapsed())
        {
            return lease.advance(answer.event(Some(ApprovalChannel::Host))).await.map(drop);
        }
        if self.may_wait() {
            self.calls.approvals.alert_user(&id, Duration::ZERO);
            pending::<()>().await;
        }
        Ok(())
    }

    /// Parses the host's reply to the approval form. A real decision also proves that this host shows forms
    /// to its user.
    fn read_reply(&self, reply: &Value, time_taken: Duration) -> Option<Decision> {
        let answer = form::read(reply, time_taken, &self.request.card)?;
        self.caller.client.state.lock().shows_questions = true;
        Some(answer)
    }

    /// Schedules an alert for the approval request `id`, unless the host has already proved that it shows
    /// forms.
    fn alert_unless_host_asks(&self, id: &str) {
        if !self.caller.client.state.lock().shows_questions {
            let grace = self.calls.approvals.call_wait().map_or(HOST_GRACE, |wait| HOST_GRACE.min(wait / 2));
            self.calls.approvals.alert_user(id, grace);
        }
    }

    /// Fails unless the tool is still permitted and still has the definition that the user is asked to
    /// approve.
    pub fn check_unchanged(&self) -> Result<(), CallError> {
        let changed = || CallError::ChangedMeanwhile(self.tool.name.clone());
        // A local skill belongs to no configured server.
        if self.tool.server.entry.is_some() {
            self.calls.servers.upstream(&self.tool.server).ok_or_else(changed)?;
        }
        let view = self.calls.servers.view(self.caller);
        let current = &permit(&view, &self.tool, &self.tool.name, self.via)?.definition;
        let shown = &self.tool.definition;
        let is_same = Arc::ptr_eq(shown, current) || shown.reviewed_fields() == current.reviewed_fields();
        if is_same { Ok(()) } else { Err(changed()) }
    }

    /// Waits until [`Self::check_unchanged`] fails, and returns its error.
    async fn until_changed(&self) -> CallError {
        let mut changes = self.calls.servers.changes();
        loop {
            if let Err(error) = self.check_unchanged() {
                return error;
            }
            let _ = changes.recv().await;
        }
    }

    /// Extends this call's approval to the retry that answers the server's `input_required` result, so that
    /// the user is not asked twice.
    pub async fn extend_to(&self, input_required: &Payload) -> Result<(), CallError> {
        from_store(self.request.approve_continuation(input_required.get("requestState").as_ref()).await)
    }
}
