//! One run of a script: taking what it asks for, and answering one step at a time.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::json;

use super::{
    journal::{Journal, Stopped},
    process::Process,
    protocol::{Ask, End, Kind, Outcome, Settled, Start},
};
use crate::{
    base::{fingerprint, limits, text},
    call::OTHER_SERVER,
    catalog::Tool,
    client::ScriptRun,
    secrets::has_seal,
    store::{Step, WriteState},
    wire::Json,
};

/// Does what a script asks for, under its caller's rules.
pub trait Host: Sync {
    fn resolve(&self, name: &str) -> impl Future<Output = Option<Arc<Tool>>> + Send;
    /// Only a call with a `key` may change things.
    fn call(
        &self,
        script: Arc<ScriptRun>,
        name: String,
        arguments: Json,
        key: Option<String>,
    ) -> impl Future<Output = (Outcome, WriteState)> + Send;
    fn result(&self, id: String) -> impl Future<Output = Outcome> + Send;
}

struct Pending {
    ask: Ask,
    step: Step,
}

/// The id that the script knows a step by, the step, and what it gave.
type Answered = (u64, Step, Outcome);

pub struct Run<'a, H> {
    host: &'a H,
    journal: &'a mut Journal,
    script: Arc<ScriptRun>,
    /// Those that an earlier run has had answered.
    known: Vec<Pending>,
    queue: VecDeque<Pending>,
    writes: FuturesUnordered<BoxFuture<'a, Answered>>,
    reads: FuturesUnordered<BoxFuture<'a, Answered>>,
    timers: FuturesUnordered<BoxFuture<'a, Answered>>,
    stopped: Option<Stopped>,
    /// How many answers came from an earlier run.
    pub reused: usize,
    /// The last value that a call gave.
    pub last: Option<Json>,
    steps: usize,
    bytes: usize,
}

impl<'a, H: Host> Run<'a, H> {
    pub fn new(host: &'a H, journal: &'a mut Journal, code: &str, stopped: Option<Stopped>) -> Self {
        let (known, queue, writes, reads, timers) = Default::default();
        let (key, id) = (journal.script.key.clone(), journal.script.id.clone());
        Self {
            host,
            script: ScriptRun::new(key, id, code).into(),
            journal,
            known,
            queue,
            writes,
            reads,
            timers,
            stopped,
            reused: 0,
            last: None,
            steps: 0,
            bytes: 0,
        }
    }

    /// However the script ends, the writes that have left are waited for, so that their outcome is known.
    pub async fn finish(&mut self, code: String, most_bytes: usize) -> End {
        let end =
            self.converse(code, most_bytes).await.unwrap_or_else(|error| End::failed(format!("{error:#}")));
        self.reads.clear();
        self.script.ended.cancel();
        while let Some((_, step, _)) = self.writes.next().await {
            // The script never had this answer. Its key keeps it.
            self.journal.note(Step { outcome: String::new(), ..step });
        }
        end
    }

    async fn converse(&mut self, code: String, most_bytes: usize) -> Result<End> {
        let mut process = Process::spawn().await?;
        let seed = u32::from_str_radix(&self.journal.script.id[..8], 16)?;
        let mut turn = process.turn(&Start { code, seed, now: self.journal.clock }).await?;
        let deadline = tokio::time::Instant::now() + limits::CALL_DURATION;
        loop {
            if let Some(end) = turn.end {
                let is_too_long = matches!(&end, End::Returned(Some(text)) if text.len() > most_bytes);
                ensure!(
                    !is_too_long,
                    "what it returned is past the limit of {} MiB; return less",
                    most_bytes >> 20
                );
                return Ok(end);
            }
            self.steps += turn.asks.len();
            ensure!(
                self.steps <= limits::SCRIPT_CALLS,
                "it is past the limit of {} calls",
                limits::SCRIPT_CALLS
            );
            for ask in turn.asks {
                self.accept(ask).await?;
            }
            let Ok(answered) = tokio::time::timeout_at(deadline, self.next()).await else {
                bail!("it is past the limit of {}", humantime::format_duration(limits::CALL_DURATION));
            };
            let (id, outcome) = answered?;
            if let Outcome::Value(value) = &outcome {
                self.count(value.text().len())?;
                // The script might write the seal somewhere in place of the secret.
                ensure!(
                    !has_seal(value.text()),
                    "a stored result held a secret that the config no longer has, so it is not whole. Fetch it afresh"
                );
            }
            turn = process.turn(&Settled { id, now: self.journal.clock, outcome: &outcome }).await?;
            if let Outcome::Value(value) = outcome {
                self.last = Some(value).filter(|value| !value.is_null()).or(self.last.take());
            }
        }
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        let limit = limits::SCRIPT_TRAFFIC;
        ensure!(
            self.bytes <= limit,
            "its calls' arguments and results are past the limit of {} MiB",
            limit >> 20
        );
        Ok(())
    }

    async fn accept(&mut self, mut ask: Ask) -> Result<()> {
        self.count(ask.name.len() + ask.arguments.text().len())?;
        let tool = if ask.kind == Kind::Call { self.host.resolve(&ask.name).await } else { None };
        let what = match &tool {
            Some(tool) => tool.fingerprint_of(&ask.arguments),
            None => fingerprint(json!([ask.kind, ask.name])),
        };
        ask.name = tool.as_ref().map_or(ask.name, |tool| tool.name.clone());
        if let Some(Stopped { key, .. }) = self.stopped.as_ref().filter(|stopped| stopped.has_written(&what))
        {
            bail!(
                "a script that has just stopped made the same call of {}. To go on from there, send this code with \
                 \"idempotency_key\": {}. To make the call again, use a new key.",
                ask.name,
                text::printable_json(key)
            );
        }
        let (id, earlier) = self.journal.identify(what);
        let identity = tool.as_ref().map_or("", |tool| tool.server_identity()).to_owned();
        ensure!(
            tool.is_none() || !self.journal.was_taken_elsewhere(&id, &identity),
            "an earlier run of it called {} {OTHER_SERVER}. That call is neither repeated nor reused. \
             Check what it did. With a new idempotency_key the script runs afresh, and makes every write again.",
            ask.name
        );
        let write = tool.filter(|tool| !tool.is_read_only());
        let write = write.map(|tool| {
            (format!("{} {}", tool.name, self.journal.summarize(&ask.arguments)), WriteState::Unknown)
        });
        let step = Step { id, identity, position: 0, at: self.journal.clock, outcome: String::new(), write };
        match earlier {
            Some(earlier) => self.known.push(Pending { ask, step: Step { write: step.write, ..earlier } }),
            None if ask.kind == Kind::Timer => self.timers.push(self.perform(Pending { ask, step })),
            None => self.queue.push_back(Pending { ask, step }),
        }
        Ok(())
    }

    /// The next answer. Those of earlier runs come first, in their order, since later calls
    /// may depend on it. The calls that are tried again follow them.
    async fn next(&mut self) -> Result<(u64, Outcome)> {
        let first = (0..self.known.len()).min_by_key(|&place| {
            (self.known[place].step.outcome.is_empty(), self.known[place].step.position)
        });
        let (id, mut step, outcome) = match first.map(|place| self.known.swap_remove(place)) {
            Some(Pending { ask, step }) if !step.outcome.is_empty() => {
                (self.journal.clock, self.reused) = (step.at, self.reused + 1);
                return Ok((ask.id, serde_json::from_str(&step.outcome)?));
            }
            Some(again) => self.try_again(again).await?,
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
        self.journal.place(&mut step);
        self.journal.note(step);
        Ok((id, outcome))
    }

    async fn try_again(&mut self, pending: Pending) -> Result<Answered> {
        if pending.step.write.is_some() {
            self.journal.before_writes(vec![pending.step.clone()]).await?;
        }
        Ok(self.perform(pending).await)
    }

    async fn start_queued(&mut self) -> Result<()> {
        let free = limits::SCRIPT_CALLS_AT_ONCE.saturating_sub(self.writes.len() + self.reads.len());
        let starting: Vec<_> = self.queue.drain(..free.min(self.queue.len())).collect();
        let writes: Vec<_> = starting
            .iter()
            .map(|pending| &pending.step)
            .filter(|step| step.write.is_some())
            .cloned()
            .collect();
        if !writes.is_empty() {
            self.journal.before_writes(writes).await?;
        }
        for pending in starting {
            let calls = if pending.step.write.is_some() { &self.writes } else { &self.reads };
            calls.push(self.perform(pending));
        }
        Ok(())
    }

    fn perform(&self, Pending { ask, mut step }: Pending) -> BoxFuture<'a, Answered> {
        let (host, script) = (self.host, self.script.clone());
        let perform = async move {
            let (outcome, state) = match ask.kind {
                Kind::Call => {
                    host.call(script, ask.name, ask.arguments, step.write.as_ref().map(|_| step.id.clone()))
                        .await
                }
                Kind::Result => (host.result(ask.name).await, WriteState::Completed),
                Kind::Timer => {
                    tokio::time::sleep(std::time::Duration::from_millis(
                        ask.name.parse().unwrap_or(u64::MAX),
                    ))
                    .await;
                    (Outcome::Value(Json::default()), WriteState::Completed)
                }
            };
            step.write.iter_mut().for_each(|(_, own)| *own = state);
            step.outcome = serde_json::to_string(&outcome).unwrap_or_default();
            (ask.id, step, outcome)
        };
        perform.boxed()
    }
}
