//! Jobs: calls that may outlast their request. A client sees a job as a handle for `read_result`, or as an
//! MCP task.
//!
//! Every call starts as a job, which costs nothing until the job is *detached*. A detached job becomes a run
//! in the store, where any replica can read it, answer its questions or cancel it.

mod questions;
pub mod reply;

use std::{
    collections::HashMap,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::{BoxFuture, MaybeDone, OptionFuture, maybe_done};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{self, Instant, sleep},
};
use toolsift_protocol::{
    client::{Caller, ClientReply, JobLink, JobQuestion},
    wire::{self, Era, Frame},
};
use toolsift_store::{POLL_INTERVAL, Run, RunEvent, RunKind, RunState, Store, log_failure};
use toolsift_util::{ByteBudget, Reservation, Tasks, limits};
use tracing::Instrument;

use crate::{
    approvals::WHERE_TO_ANSWER,
    runs::{RunLease, Runs},
    shared::Shared,
};

const REPORT_EVERY: Duration = Duration::from_secs(2);

pub type JobFuture = BoxFuture<'static, ClientReply>;

/// How the request that started a job is to be answered.
pub enum JobReply {
    /// The work ended while the request waited.
    Now(ClientReply),
    /// The job is returned as an MCP task, because the client asked for one, or because the server made one
    /// and the client supports tasks.
    Task(Job),
    /// The job was detached because it is slow or has a question for the client.
    Later(Job),
}

/// A snapshot of a detached job.
pub struct Job {
    pub run: Run,
    /// The runs that the job holds: its call or script, and the steps and questions that have not ended.
    pub parts: Vec<Run>,
    /// The steps of the job's script. They are loaded only if the job was cancelled or its process died.
    pub steps: Vec<Run>,
}

impl Job {
    fn without_parts(run: Run) -> Self {
        Self { run, parts: Vec::new(), steps: Vec::new() }
    }

    /// Returns the job's open questions for its client.
    pub fn questions(&self) -> impl Iterator<Item = &Run> {
        self.parts.iter().filter(|part| part.kind == RunKind::Question && self.run.state == RunState::Running)
    }

    /// Returns true if the job may still be running. That includes a job whose lease has lapsed, because its
    /// machine may only be asleep.
    pub fn can_be_cancelled(&self) -> bool {
        self.run.state == RunState::Running || self.run.is_lapsed
    }

    /// Returns the job's call that waits for approval, if any.
    pub fn awaited(&self) -> Option<&Run> {
        self.parts.iter().find(|part| awaits_approval(part))
    }
}

fn awaits_approval(run: &Run) -> bool {
    run.is_call() && run.state == RunState::Waiting
}

/// Starts jobs, and reads, answers and cancels detached jobs.
#[derive(Clone)]
pub struct Jobs {
    runs: Arc<Runs>,
    tasks: Tasks,
    /// The memory budget for detached jobs, by the name of the access token.
    budgets: Arc<Mutex<HashMap<String, ByteBudget>>>,
    /// Signals that a job changed, so that waiters in this process need not wait for their next poll.
    changed: watch::Sender<()>,
}

/// A guard that releases the request's response stream when dropped, so that the stream can close however
/// [`Jobs::run`] ends.
struct StreamGuard(Arc<JobLink>);

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.0.detach();
    }
}

impl Jobs {
    pub fn new(runs: Arc<Runs>, shared: &Shared) -> Self {
        Self { runs, tasks: shared.tasks.child(), budgets: Arc::default(), changed: watch::Sender::default() }
    }

    /// Runs `work` as a job that holds about `bytes` of memory. The job is detached after `timeout`, when the
    /// client wants a task, or when the job has a question that cannot be returned as its result. Until then,
    /// dropping the returned future cancels the work.
    pub async fn run(
        &self,
        caller: &Caller,
        timeout: Option<Duration>,
        bytes: usize,
        work: impl FnOnce(Caller) -> JobFuture,
    ) -> JobReply {
        let (link, asked) = JobLink::new(caller.outbox.clone());
        let guard = StreamGuard(link.into());
        let link = &guard.0;
        let mut work = maybe_done(work(Caller { outbox: None, job: Some(link.clone()), ..caller.clone() }));
        if !caller.asks_for_task {
            tokio::select! {
                biased;
                () = &mut work => return JobReply::Now(output(work).await),
                () = link.became_task.cancelled(), if caller.supports_tasks() => {}
                () = link.has_asked.cancelled() => {}
                Some(()) = OptionFuture::from(timeout.map(sleep)) => {}
                () = self.report_waiting(caller, &link.id) => {}
            }
        }
        let mut admitted = std::pin::pin!(self.admit(&link.id, caller.owner(), bytes));
        let admitted = tokio::select! {
            admitted = &mut admitted => admitted,
            () = &mut work, if !caller.asks_for_task => admitted.await,
        };
        match admitted {
            Ok((lease, reservation)) if link.route_questions_through_store() => {
                let run = Run { updated_at: lease.run.created_at, ..Run::clone(&lease.run) };
                let job = Job::without_parts(run);
                link.detach();
                // The job has a span of its own, so that the request's span ends with the request's reply.
                let span = tracing::info_span!("job");
                self.tasks.spawn(self.clone().run_detached(lease, work, asked, reservation).instrument(span));
                let is_task =
                    caller.asks_for_task || (caller.supports_tasks() && link.became_task.is_cancelled());
                if is_task { JobReply::Task(job) } else { JobReply::Later(job) }
            }
            Err(error) if caller.asks_for_task => {
                let message = format!("Nothing ran: the task cannot be made ({error:#})");
                JobReply::Now(Err(wire::internal_error(message)))
            }
            // A job that cannot be detached has no handle, so the request waits until the work ends.
            _ => {
                drop(asked);
                JobReply::Now(output(work).await)
            }
        }
    }

    /// Reserves memory for a job in its owner's budget, and records the job in the store as a running
    /// [`Run`].
    async fn admit(&self, id: &str, owner: String, bytes: usize) -> Result<(RunLease, Reservation)> {
        let new_budget = || ByteBudget::new(limits::IN_FLIGHT_BYTES);
        let budget = self.budgets.lock().entry(owner.clone()).or_insert_with(new_budget).clone();
        let reservation = budget
            .try_reserve(bytes.max(limits::IN_FLIGHT_BYTES / limits::JOBS_PER_TOKEN))
            .with_context(|| format!("past the limit of {} running at once", limits::JOBS_PER_TOKEN))?;
        let run = Run { state: RunState::Running, ..Run::new(RunKind::Job, id.into(), owner, id.into()) };
        Ok((self.runs.start(vec![run]).await?.remove(0), reservation))
    }

    /// Runs a detached job until it ends or is cancelled.
    async fn run_detached(
        self,
        lease: RunLease,
        work: MaybeDone<JobFuture>,
        asked: mpsc::UnboundedReceiver<JobQuestion>,
        _reservation: Reservation,
    ) {
        let answer = tokio::select! {
            biased;
            answer = output(work) => answer,
            _ = lease.wait_to_leave(RunState::Running) => return,
            () = self.relay(&lease.run, asked) => return,
        };
        lease.end(RunState::Done, Frame::outcome_to_stored(answer)).await;
        self.changed.send_replace(());
    }

    /// Sends the client progress notifications while a call of the job `id` waits for approval. This future
    /// never completes.
    async fn report_waiting(&self, caller: &Caller, id: &str) {
        // MCP requires progress to increase. The values are tiny, so that they stay below what the server
        // reports once the call runs.
        static REPORTS: AtomicU32 = AtomicU32::new(1);
        let Some(token) = &caller.progress_token else { return pending().await };
        sleep(POLL_INTERVAL).await;
        loop {
            let owner = caller.owner();
            let id = id.to_owned();
            let parts = self.runs.store().run(move |store| store.runs_of_job(&owner, &id)).await;
            if let Some(call) = parts.unwrap_or_default().into_iter().find(awaits_approval) {
                let message = format!("{} waits for your approval. Answer {WHERE_TO_ANSWER}.", call.summary);
                let progress = f64::from(REPORTS.fetch_add(1, Ordering::Relaxed)) * 1e-9;
                let params = json!({"progressToken": token, "progress": progress, "message": message});
                caller.notify("notifications/progress", wire::object(params)).await;
            }
            sleep(REPORT_EVERY).await;
        }
    }

    /// Returns the job `id` if it belongs to the caller. If the job was cancelled or its process died, its
    /// unsent calls are withdrawn first.
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Option<Job>> {
        let owner = caller.owner();
        let id = id.replace('\0', "");
        let local = self.runs.local_job(&id).filter(|run| run.owner == owner);
        let is_alive = local.is_some();
        let read = move |store: &Store| {
            let mut parts = store.runs_of_job(&owner, &id)?;
            let Some(index) = parts.iter().position(|run| run.kind == RunKind::Job) else { return Ok(None) };
            let mut job = Job { run: parts.remove(index), parts, steps: Vec::new() };
            // After the machine has slept, the lease of a job that still runs here looks lapsed until it is
            // renewed.
            if job.run.is_lapsed && is_alive {
                job.run.state = RunState::Running;
            }
            if matches!(job.run.state, RunState::Cancelled | RunState::Unknown) {
                store.withdraw(&mut job.parts)?;
                if let Some(script) = job.parts.iter().find(|part| part.kind == RunKind::Script) {
                    job.steps = store.steps(&script.id)?;
                }
            }
            Ok(Some(job))
        };
        match (self.runs.store().run(read).await, local.filter(|run| run.state == RunState::Done)) {
            (Ok(Some(job)), _) if job.run.state != RunState::Running => Ok(Some(job)),
            (_, Some(run)) => Ok(Some(Job::without_parts(run))),
            (stored, None) => stored,
        }
    }

    /// Waits until the job has ended, has a question for `caller`, or `timeout` has passed, and returns the
    /// job.
    pub async fn wait(&self, caller: &Caller, id: &str, timeout: Option<Duration>) -> Result<Option<Job>> {
        let mut changes = self.changed.subscribe();
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        // A script that waits for another job cannot answer that job's questions.
        let can_answer = caller.era() == Era::Modern && caller.job.is_none();
        let mut report = std::pin::pin!(self.report_waiting(caller, id));
        loop {
            let Some(job) = self.get(caller, id).await? else { return Ok(None) };
            let remaining =
                deadline.map_or(POLL_INTERVAL, |deadline| deadline.saturating_duration_since(Instant::now()));
            let has_question = can_answer && job.questions().next().is_some();
            if job.run.state != RunState::Running || remaining.is_zero() || has_question {
                return Ok(Some(job));
            }
            tokio::select! {
                _ = time::timeout(remaining.min(POLL_INTERVAL), changes.changed()) => {}
                () = &mut report => {}
            }
        }
    }

    /// Cancels the job and returns its new state. None of the job's calls is sent afterwards.
    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<Option<Job>> {
        let Some(job) = self.get(caller, id).await? else { return Ok(None) };
        if job.can_be_cancelled() {
            self.advance(vec![(job.run, RunEvent::End(RunState::Cancelled, String::new()))]).await?;
        }
        self.get(caller, id).await
    }

    /// Returns a sender that cancels the job when it is dropped without having sent anything.
    pub fn cancel_on_drop(&self, caller: &Caller, id: &str) -> oneshot::Sender<()> {
        let jobs = self.clone();
        let caller = Caller { outbox: None, ..caller.clone() };
        let id = id.to_owned();
        let (sender, sent) = oneshot::channel();
        self.tasks.spawn(async move {
            if sent.await.is_err() {
                log_failure("cancel a call", jobs.cancel(&caller, &id).await.map(drop));
            }
        });
        sender
    }

    /// Stores a client's `inputResponses` as the answers to the job's open questions. Returns the job as it
    /// was before.
    pub async fn answer(&self, caller: &Caller, id: &str, responses: &Value) -> Result<Option<Job>> {
        let Some(job) = self.get(caller, id).await? else { return Ok(None) };
        let answer = |question: &Run| {
            Some((question.clone(), RunEvent::End(RunState::Done, responses.get(&question.id)?.to_string())))
        };
        self.advance(job.questions().filter_map(answer).collect()).await?;
        Ok(Some(job))
    }

    async fn advance(&self, events: Vec<(Run, RunEvent)>) -> Result<()> {
        let advance = move |store: &Store| {
            events.iter().try_for_each(|(run, event)| store.advance(run, event).map(drop))
        };
        self.runs.store().run(advance).await?;
        self.runs.wake();
        self.changed.send_replace(());
        Ok(())
    }

    /// Waits until no detached job is running in this process.
    pub async fn drain(&self) {
        self.tasks.tracker.close();
        self.tasks.tracker.wait().await;
    }

    /// Stops the detached jobs of this process, which leaves their outcome unknown.
    pub async fn shut_down(&self) {
        self.tasks.shut_down().await;
    }
}

async fn output(work: MaybeDone<JobFuture>) -> ClientReply {
    match work {
        MaybeDone::Future(work) => work.await,
        MaybeDone::Done(answer) => answer,
        MaybeDone::Gone => Err(wire::internal_error("the call's answer is gone")),
    }
}
