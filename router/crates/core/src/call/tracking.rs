//! Tracks a call as a run in the store. A call gets a run only if it has an idempotency key, waits for
//! approval, or is a write that is slow or outlasts its request.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::sleep;
use toolsift_protocol::{
    client::Caller,
    wire::{Frame, Json, Object, Payload},
};
use toolsift_store::{Run, RunEvent, RunKind, RunState, Store};
use toolsift_upstream::Delivery;
use toolsift_util::{fingerprint, limits};

use super::{CallError, Calls, confirm};
use crate::{
    catalog::Tool,
    runs::{RunLease, Runs},
};

/// The stored outcome of the first call with an idempotency key, which a retry receives.
type FirstOutcome = Result<Payload, CallError>;

/// The run of one call, which is created when the call first needs it.
pub struct Tracking<'a> {
    calls: &'a Calls,
    caller: &'a Caller,
    id: String,
    lease: Option<Arc<RunLease>>,
}

/// Rejects an idempotency key that cannot be stored, and treats an empty key as no key.
pub fn check_key(key: Option<String>) -> Result<Option<String>, CallError> {
    match key {
        Some(key) if key.len() > limits::IDEMPOTENCY_KEY_BYTES || key.contains('\0') => {
            Err(CallError::BadKey)
        }
        key => Ok(key.filter(|key| !key.is_empty())),
    }
}

/// Hashes the `requestState` that a server returned when it asked for input. A suspended call resumes only
/// with the same state, because without that state the server would start the call again.
fn hash_state(request_state: Option<Value>) -> String {
    fingerprint(request_state.unwrap_or_default())
}

impl<'a> Tracking<'a> {
    /// Starts tracking the call whose audit entry has this `id`. `step` is the existing run of a script's
    /// write, which the script itself ends.
    pub fn new(calls: &'a Calls, caller: &'a Caller, id: &str, step: Option<Arc<RunLease>>) -> Self {
        Self { calls, caller, id: id.to_owned(), lease: step }
    }

    fn new_run(&self, tool: &Tool) -> Run {
        let holder = self.caller.job.as_ref().map_or(&self.id, |job| &job.id);
        Run {
            identity: tool.server_identity().to_owned(),
            summary: self.calls.servers.catalog().name_for_records(tool, &tool.name),
            ..Run::new(RunKind::Call, self.id.clone(), self.caller.owner(), holder.clone())
        }
    }

    /// Claims the idempotency `key` and returns `None`. If an earlier call has the key, waits for that call
    /// to end and returns its outcome.
    pub async fn claim(
        &mut self,
        key: String,
        tool: &Tool,
        arguments: &Json,
        params: &Object,
    ) -> Result<Option<FirstOutcome>, CallError> {
        let wanted = Run { key: Some(key), request: tool.fingerprint_of(arguments), ..self.new_run(tool) };
        let state_hash = confirm::continues(params).then(|| hash_state(params.get("requestState").cloned()));
        let mut pause = Duration::from_millis(5);
        loop {
            let runs = self.calls.runs.clone();
            let run = wanted.clone();
            let state_hash = state_hash.clone();
            let claim = move |store: &Store| try_claim(store, &runs, run, state_hash);
            match self.calls.shared.store.run(claim).await.map_err(CallError::store("idempotency key"))? {
                (Some(lease), _) => {
                    self.lease = Some(lease.into());
                    return Ok(None);
                }
                (_, Some(first)) if first.identity != wanted.identity => {
                    return Err(CallError::KeyOfOtherServer);
                }
                (_, Some(first)) if first.request != wanted.request => return Err(CallError::KeyReused),
                (_, Some(first)) if !first.state.is_live() => return replay(&first, tool).map(Some),
                _ => sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Returns this process's lease on the call's row in the store's table `runs`, and inserts the row if
    /// there is none.
    pub async fn lease(&mut self, tool: &Tool) -> anyhow::Result<&RunLease> {
        let lease = match self.lease.take() {
            Some(lease) => lease,
            None => self.calls.runs.start(vec![self.new_run(tool)]).await?.remove(0).into(),
        };
        Ok(self.lease.insert(lease))
    }

    /// Marks the call's run as running just before the call is sent, and fails if the call has been
    /// cancelled. The returned `Delivery` tracks whether the call reaches its server.
    pub async fn before_forwarding(&mut self, tool: &Tool) -> Result<Delivery, CallError> {
        let can_be_cancelled_elsewhere = self.caller.job.as_ref().is_some_and(|job| job.is_detached());
        if self.lease.is_none() && (tool.is_read_only() || !can_be_cancelled_elsewhere) {
            return Ok(Delivery::default());
        }
        let lease = self.lease(tool).await.map_err(CallError::store("record"))?;
        let may_send = lease.advance(RunEvent::Forward).await.map_err(CallError::store("record"))?;
        if may_send { Ok(lease.delivery.clone()) } else { Err(CallError::Withdrawn(tool.name.clone())) }
    }

    /// Awaits a forwarded call. A write that has no run gets one if it takes longer than
    /// `limits::UNTRACKED_WRITE_TIME`.
    pub async fn while_running<T>(&mut self, tool: &Tool, call: impl Future<Output = T>) -> T {
        let track = async {
            if self.lease.is_none() && !tool.is_read_only() {
                sleep(limits::UNTRACKED_WRITE_TIME).await;
                let run = Run { state: RunState::Running, ..self.new_run(tool) };
                self.lease = self.calls.runs.start(vec![run]).await.unwrap_or_default().pop().map(Arc::new);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = call => outcome,
            never = track => never,
        }
    }

    /// Stores how the call ended, before the caller is told. The result itself is stored only if the call has
    /// an idempotency key. The run of a script's write is left for the script to end.
    pub async fn finish(self, outcome: Result<&Payload, &CallError>) {
        let Some(lease) = self.lease.filter(|lease| lease.run.parent.is_empty()) else { return };
        let frame = |answer: Result<&Payload, &_>| match lease.run.key {
            Some(_) => Frame::outcome_to_stored(answer.cloned().map_err(Clone::clone)),
            None => String::new(),
        };
        let (state, result) = match outcome {
            Ok(result) if !lease.delivery.may_have_run() && result.needs_input() => lease.abandoned(),
            Ok(result) if result.needs_input() => {
                (RunState::Suspended, hash_state(result.get("requestState")))
            }
            Ok(result) => (RunState::Done, frame(Ok(result))),
            Err(CallError::Rpc { error, .. }) => (RunState::Failed, frame(Err(error))),
            Err(_) => lease.abandoned(),
        };
        lease.end(state, result).await;
    }
}

/// Tries once to claim the idempotency key of `run`. Returns the lease if the claim succeeded, and the
/// earlier run with that key, if any.
fn try_claim(
    store: &Store,
    runs: &Arc<Runs>,
    run: Run,
    state_hash: Option<String>,
) -> anyhow::Result<(Option<RunLease>, Option<Run>)> {
    let Some(first) = store.run_with_key(&run)? else {
        return Ok((store.claim(&run, None)?.then(|| runs.hold(run)), None));
    };
    let is_same_call = first.identity == run.identity && first.request == run.request;
    let resumes =
        is_same_call && first.state == RunState::Suspended && state_hash.as_ref() == Some(&first.result);
    let run = Run { state: RunState::Running, ..run };
    if !resumes || !store.claim(&run, Some(&first))? {
        return Ok((None, Some(first)));
    }
    let mut lease = runs.hold(run);
    lease.fallback = (RunState::Suspended, first.result.clone());
    Ok((Some(lease), Some(first)))
}

/// Returns the stored outcome of the `first` call with an idempotency key, with a result marked as reused.
fn replay(first: &Run, tool: &Tool) -> Result<FirstOutcome, CallError> {
    Ok(match Frame::outcome_from_stored(&first.result).ok_or(CallError::KeyOutcomeUnknown)? {
        Ok(mut result) => {
            result.set_meta("toolsift/reused", &true);
            Ok(result)
        }
        Err(error) => Err(CallError::Rpc { server: tool.server.name.clone(), error }),
    })
}
