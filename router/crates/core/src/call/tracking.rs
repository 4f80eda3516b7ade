//! A call's run. A call gets one only if it has a key, waits for approval, or is a write that is slow or outlasts its request.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::sleep;
use toolsift_protocol::{
    client::Caller,
    wire::{Frame, Json, Object, Payload},
};
use toolsift_store::{Event, Run, RunKind, State, Store};
use toolsift_upstream::Delivery;
use toolsift_util::{fingerprint, limits};

use super::{CallError, Calls, confirm};
use crate::{catalog::Tool, runs::Lease};

/// The answer that the first call with a key got.
type Repeat = Result<Payload, CallError>;

pub struct Tracking<'a> {
    calls: &'a Calls,
    caller: &'a Caller,
    id: String,
    lease: Option<Arc<Lease>>,
}

/// Refuses a key that cannot be stored. A blank key is no key.
pub fn check_key(key: Option<String>) -> Result<Option<String>, CallError> {
    match key {
        Some(key) if key.len() > limits::KEY_BYTES || key.contains('\0') => Err(CallError::BadKey),
        key => Ok(key.filter(|key| !key.is_empty())),
    }
}

/// A suspended call goes on only with the state that its server gave. Without that, the server would start afresh.
fn mark_of(request_state: Option<Value>) -> String {
    fingerprint(request_state.unwrap_or_default())
}

impl<'a> Tracking<'a> {
    /// `id` is that of the call's audit entry. A script brings the run of its `step`, and ends that itself.
    pub fn new(calls: &'a Calls, caller: &'a Caller, id: &str, step: Option<Arc<Lease>>) -> Self {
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

    /// Claims `key`, or else gives the result of the call that has it, once that has ended.
    pub async fn claim(
        &mut self,
        key: String,
        tool: &Tool,
        arguments: &Json,
        params: &Object,
    ) -> Result<Option<Repeat>, CallError> {
        let wanted = Run { key: Some(key), request: tool.fingerprint_of(arguments), ..self.new_run(tool) };
        let mark = confirm::continues(params).then(|| mark_of(params.get("requestState").cloned()));
        let mut pause = Duration::from_millis(5);
        loop {
            let (runs, run, mark) = (self.calls.runs.clone(), wanted.clone(), mark.clone());
            let claim = move |store: &Store| {
                let earlier = store.run_with_key(&run)?;
                let lease = match &earlier {
                    None => store.claim(&run, None)?.then(|| runs.hold(run)),
                    Some(first)
                        if first.state == State::Suspended
                            && mark.as_ref() == Some(&first.result)
                            && is_same_call(first, &run) =>
                    {
                        let run = Run { state: State::Running, ..run };
                        store.claim(&run, Some(first))?.then(|| {
                            let mut lease = runs.hold(run);
                            lease.fallback = (State::Suspended, first.result.clone());
                            lease
                        })
                    }
                    Some(_) => None,
                };
                Ok((lease, earlier))
            };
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

    /// The call's lease. Its run is started now if it has none.
    pub async fn lease(&mut self, tool: &Tool) -> anyhow::Result<&Lease> {
        let lease = match self.lease.take() {
            Some(lease) => lease,
            None => self.calls.runs.start(vec![self.new_run(tool)]).await?.remove(0).into(),
        };
        Ok(self.lease.insert(lease))
    }

    /// Makes the transition that lets the call leave, unless the call has been cancelled.
    pub async fn before_forwarding(&mut self, tool: &Tool) -> Result<Delivery, CallError> {
        let can_be_cancelled_elsewhere = self.caller.job.as_ref().is_some_and(|job| job.is_detached());
        if self.lease.is_none() && (tool.is_read_only() || !can_be_cancelled_elsewhere) {
            return Ok(Delivery::default());
        }
        let lease = self.lease(tool).await.map_err(CallError::store("record"))?;
        match lease.advance(Event::Forward).await.map_err(CallError::store("record"))? {
            true => Ok(lease.delivery.clone()),
            false => Err(CallError::Withdrawn(tool.name.clone())),
        }
    }

    /// Awaits a call that has left, and gives it a run if it is a slow write.
    pub async fn while_running<T>(&mut self, tool: &Tool, call: impl Future<Output = T>) -> T {
        let track = async {
            if self.lease.is_none() && !tool.is_read_only() {
                sleep(limits::UNTRACKED_WRITE).await;
                let run = Run { state: State::Running, ..self.new_run(tool) };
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

    /// Stores how the call ended, before its caller hears of that. Only a key needs the result itself.
    pub async fn finish(self, outcome: Result<&Payload, &CallError>) {
        let Some(lease) = self.lease.filter(|lease| lease.run.parent.is_empty()) else { return };
        let frame = |answer: Result<&Payload, &_>| match lease.run.key {
            Some(_) => Frame::store(answer.cloned().map_err(Clone::clone)),
            None => String::new(),
        };
        let (state, result) = match outcome {
            Ok(result) if !lease.delivery.may_have_run() && result.needs_input() => lease.abandoned(),
            Ok(result) if result.needs_input() => (State::Suspended, mark_of(result.get("requestState"))),
            Ok(result) => (State::Done, frame(Ok(result))),
            Err(CallError::Rpc { error, .. }) => (State::Failed, frame(Err(error))),
            Err(_) => lease.abandoned(),
        };
        lease.end(state, result).await;
    }
}

fn is_same_call(one: &Run, other: &Run) -> bool {
    one.identity == other.identity && one.request == other.request
}

fn replay(first: &Run, tool: &Tool) -> Result<Repeat, CallError> {
    Ok(match Frame::restore(&first.result).ok_or(CallError::KeyOutcomeUnknown)? {
        Ok(mut result) => {
            result.set_meta("toolsift/reused", &true);
            Ok(result)
        }
        Err(error) => Err(CallError::Rpc { server: tool.server.name.clone(), error }),
    })
}
