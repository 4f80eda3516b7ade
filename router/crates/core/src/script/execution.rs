//! Runs one attempt at a script: performs the steps that the script asks for, and returns their results one
//! at a time.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::json;
use toolsift_protocol::wire::Json;
use toolsift_secrets::has_seal;
use toolsift_store::{Run, RunState};
use toolsift_util::{fingerprint, limits};

use super::{
    Ended, Script, Stop,
    details::Step,
    journal::ScriptJournal,
    process::Process,
    protocol::{End, Settled, Start, StepKind, StepOutcome, StepRequest},
};
use crate::{
    call::{self, Call, Via},
    catalog::Tool,
    runs::RunLease,
    script_context::ScriptContext,
};

/// Performs a script's steps, with the permissions of the script's caller.
pub trait ScriptBackend: Sync {
    /// Returns the tool that a call with this possibly inexact `name` would go to, or `None` if the script's
    /// caller has no such tool.
    fn resolve(&self, name: &str) -> impl Future<Output = Option<Arc<Tool>>> + Send;
    /// Calls a tool, and returns the outcome and the state that the step's run ends in.
    fn call(&self, call: Call) -> impl Future<Output = (StepOutcome, RunState)> + Send;
    /// Reads the long or slow result with this `id`.
    fn result(&self, id: String) -> impl Future<Output = StepOutcome> + Send;
}

/// A finished step: the script's id for the step, the step itself, and its outcome.
type FinishedStep = (u64, Step, StepOutcome);

pub struct Execution<'a, H> {
    backend: &'a H,
    journal: ScriptJournal,
    script: Arc<ScriptContext>,
    output_bytes: usize,
    /// The requested steps whose results an earlier attempt stored, with the script's id for each.
    replayed: Vec<(u64, Step)>,
    /// The requested steps that have not started yet.
    queue: VecDeque<(StepRequest, Step)>,
    writes: FuturesUnordered<BoxFuture<'a, FinishedStep>>,
    reads: FuturesUnordered<BoxFuture<'a, FinishedStep>>,
    timers: FuturesUnordered<BoxFuture<'a, FinishedStep>>,
    reused: Vec<Run>,
    last: Option<Json>,
    /// The total size of the arguments and results of the script's steps so far.
    bytes: usize,
}

impl<'a, H: ScriptBackend> Execution<'a, H> {
    pub fn new(backend: &'a H, journal: ScriptJournal, Script { code, output_bytes, .. }: &Script) -> Self {
        let run = &journal.lease.run;
        let key = run.key.clone().unwrap_or_default();
        let script =
            ScriptContext { key, identity: run.identity.clone(), code: code.clone(), ..Default::default() };
        Self {
            backend,
            journal,
            script: script.into(),
            output_bytes: *output_bytes,
            replayed: Vec::new(),
            queue: VecDeque::new(),
            writes: FuturesUnordered::new(),
            reads: FuturesUnordered::new(),
            timers: FuturesUnordered::new(),
            reused: Vec::new(),
            last: None,
            bytes: 0,
        }
    }

    /// Runs the script to its end. However it ends, writes that were already sent are awaited, so that their
    /// outcome is known.
    pub async fn finish(mut self) -> Ended {
        let ((end, timers), stop) = match self.exchange_turns().await {
            Ok(end) => (end, None),
            Err(error) => ((End::failed(format!("{error:#}")), 0), error.downcast().ok()),
        };
        self.reads.clear();
        self.script.ended.cancel();
        while let Some((_, step, _)) = self.writes.next().await {
            self.journal.note_end(&step);
        }
        let progress = self.journal.close(&end).await;
        Ended { end, stop, reused: self.reused, last: self.last, timers, progress }
    }

    /// Exchanges turns with the script's process. Returns how the script ended, and how many of its timers
    /// had not fired.
    async fn exchange_turns(&mut self) -> Result<(End, usize)> {
        let mut process = Process::spawn().await?;
        let seed = self.journal.details.seed;
        let began = self.journal.lease.run.created_at;
        let start = Start { code: self.script.code.clone(), seed, began, now: self.journal.time() };
        let mut turn = process.turn(&start).await?;
        let deadline = tokio::time::Instant::now() + limits::CALL_DURATION;
        let mut steps = 0;
        loop {
            if let Some(end) = turn.end {
                let is_too_long = matches!(&end, End::Returned(Some(text)) if text.len() > self.output_bytes);
                let mebibytes = self.output_bytes >> 20;
                ensure!(!is_too_long, "what it returned is past the limit of {mebibytes} MiB; return less");
                return Ok((end, turn.timers));
            }
            if turn.has_read_clock {
                self.journal.details.clock.note_reading();
            }
            self.journal.details.clock.has_drawn = turn.has_drawn;
            steps += turn.asks.len();
            ensure!(steps <= limits::SCRIPT_CALLS, "it is past the limit of {} calls", limits::SCRIPT_CALLS);
            for ask in turn.asks {
                self.accept(ask).await?;
            }
            let Ok(answered) = tokio::time::timeout_at(deadline, self.next()).await else {
                bail!("it is past the limit of {}", humantime::format_duration(limits::CALL_DURATION));
            };
            let (id, outcome) = answered?;
            if let StepOutcome::Value(value) = &outcome {
                self.count(value.text().len())?;
                // A seal is the placeholder for a secret in stored text. The script might send the seal to a
                // tool as if it were the secret.
                ensure!(
                    !has_seal(value.text()),
                    "a stored result held a secret that the config no longer has, so it is not whole. Fetch it afresh"
                );
            }
            turn = process.turn(&Settled { id, now: self.journal.time(), outcome: &outcome }).await?;
            if let StepOutcome::Value(value) = outcome {
                self.last = Some(value).filter(|value| !value.is_null()).or(self.last.take());
            }
        }
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let mebibytes = limits::SCRIPT_TRAFFIC >> 20;
        if self.bytes > limits::SCRIPT_TRAFFIC {
            bail!("its calls' arguments and results are past the limit of {mebibytes} MiB");
        }
        Ok(())
    }

    /// Looks a requested step up in the journal, and schedules it to be run or replayed.
    async fn accept(&mut self, mut ask: StepRequest) -> Result<()> {
        self.count(ask.name.len() + ask.arguments.text().len())?;
        let tool = if ask.kind == StepKind::Call { self.backend.resolve(&ask.name).await } else { None };
        let step = match &tool {
            Some(tool) => {
                ask.name.clone_from(&tool.name);
                let forwarded = call::as_forwarded(tool, &ask.arguments);
                let arguments = forwarded.as_ref().unwrap_or(&ask.arguments);
                self.journal.next_step(tool.fingerprint_of(arguments), Some((tool, arguments)))
            }
            None => self.journal.next_step(fingerprint(json!([ask.kind, ask.name])), None),
        };
        match step.run.state {
            RunState::Pending if ask.kind == StepKind::Timer => {
                self.timers.push(self.perform(ask, step, None))
            }
            RunState::Pending => self.queue.push_back((ask, step)),
            RunState::Done | RunState::Failed => self.replayed.push((ask.id, step)),
            _ => bail!(Stop::UnknownOutcome(step.run.summary)),
        }
        Ok(())
    }

    /// Returns the next result for the script. Results from earlier attempts come first and in their original
    /// order, because later calls may depend on that order.
    async fn next(&mut self) -> Result<(u64, StepOutcome)> {
        let first = (0..self.replayed.len())
            .min_by_key(|&index| self.replayed[index].1.details.position.unwrap_or(usize::MAX));
        let (id, step, outcome) = match first.map(|index| self.replayed.remove(index)) {
            Some((id, mut step)) => {
                let outcome = serde_json::from_str(&std::mem::take(&mut step.run.result))?;
                self.reused.push(step.run.clone());
                (id, step, outcome)
            }
            None => {
                self.start_queued().await?;
                tokio::select! {
                    Some(answered) = self.writes.next() => answered,
                    Some(answered) = self.reads.next() => answered,
                    Some(answered) = self.timers.next() => answered,
                    else => bail!("it waits for nothing"),
                }
            }
        };
        // An unknown outcome stops the script. If the script could catch the error, its retry could make the
        // write twice.
        if step.run.state == RunState::Unknown {
            self.journal.note_end(&step);
            let StepOutcome::Error(cause) = outcome else { bail!(Stop::UnknownOutcome(step.run.summary)) };
            return Err(anyhow::anyhow!(cause).context(Stop::UnknownOutcome(step.run.summary)));
        }
        self.journal.note_delivery(step);
        Ok((id, outcome))
    }

    async fn start_queued(&mut self) -> Result<()> {
        let free = limits::SCRIPT_CALLS_AT_ONCE.saturating_sub(self.writes.len() + self.reads.len());
        let (writes, reads): (Vec<_>, Vec<_>) =
            self.queue.drain(..free.min(self.queue.len())).partition(|(_, step)| step.run.is_call());
        if !writes.is_empty() {
            let leases =
                self.journal.begin_writes(&writes.iter().map(|(_, step)| step).collect::<Vec<_>>()).await?;
            for ((ask, step), lease) in writes.into_iter().zip(leases) {
                self.writes.push(self.perform(ask, step, Some(lease.into())));
            }
        }
        for (ask, step) in reads {
            self.reads.push(self.perform(ask, step, None));
        }
        Ok(())
    }

    /// Returns the future that performs a step. A call without a `lease` may only use a read-only tool.
    fn perform(
        &self,
        ask: StepRequest,
        mut step: Step,
        lease: Option<Arc<RunLease>>,
    ) -> BoxFuture<'a, FinishedStep> {
        let backend = self.backend;
        let script = self.script.clone();
        let perform = async move {
            let (outcome, state) = match ask.kind {
                StepKind::Call => {
                    let via = if lease.is_some() { Via::Name } else { Via::ReadOnlyName };
                    let call = Call::new(ask.name, ask.arguments, via);
                    backend.call(Call { script: Some(script), step: lease.clone(), ..call }).await
                }
                StepKind::Result => (backend.result(ask.name).await, RunState::Done),
                StepKind::Timer => {
                    tokio::time::sleep(Duration::from_millis(ask.name.parse().unwrap_or(u64::MAX))).await;
                    (StepOutcome::Value(Json::default()), RunState::Done)
                }
            };
            let result = serde_json::to_string(&outcome).unwrap_or_default();
            if let Some(lease) = lease {
                step.run.state = state;
                lease.end(state, result).await;
            } else {
                step.run.state = RunState::Done;
                step.run.result = result;
            }
            (ask.id, step, outcome)
        };
        perform.boxed()
    }
}
