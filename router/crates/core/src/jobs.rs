//! Jobs: calls that may outlast their request. A client sees a job as a handle for `read_result`, or as an
//! MCP task.
//!
//! Every call starts as a job, which costs nothing until the job is *detached*. A detached job becomes a run
//! in the store, where any replica can read it, answer its questions or cancel it.

mod questions;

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
    time::{Instant, sleep, timeout},
};
use toolsift_protocol::{
    client::{Answer, Caller, JobLink, Question},
    wire,
    wire::{Era, Frame},
};
use toolsift_store::{Event, POLL, Run, RunKind, State, Store, log_failure};
use toolsift_util::{Held, Room, Tasks, limits};

use crate::{
    approvals::WHERE_TO_ANSWER,
    runs::{Lease, Runs},
    shared::Shared,
};

const REPORT_EVERY: Duration = Duration::from_secs(2);

pub type Work = BoxFuture<'static, Answer>;

pub enum Reply {
    Now(Answer),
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
    pub fn questions(&self) -> impl Iterator<Item = &Run> {
        self.parts.iter().filter(|part| part.kind == RunKind::Question && self.run.state == State::Running)
    }

    /// Returns true if the job may still be running. That includes a job whose lease has lapsed, because its
    /// machine may only be asleep.
    pub fn can_be_cancelled(&self) -> bool {
        self.run.state == State::Running || self.run.is_lapsed
    }

    /// Returns the job's call that waits for approval, if any.
    pub fn awaited(&self) -> Option<&Run> {
        self.parts.iter().find(|part| awaits_approval(part))
    }
}

fn awaits_approval(run: &Run) -> bool {
    run.is_call() && run.state == State::Waiting
}

/// Starts jobs, and reads, answers and cancels detached jobs.
#[derive(Clone)]
pub struct Jobs {
    runs: Arc<Runs>,
    tasks: Tasks,
    /// The memory budget for detached jobs, by the name of the access token.
    rooms: Arc<Mutex<HashMap<String, Room>>>,
    /// Signals that a job changed, so that waiters in this process need not wait for their next poll.
    changed: watch::Sender<()>,
}

/// A guard that releases the request's response stream when dropped, so that the stream can close however
/// [`Jobs::run`] ends.
struct Attached(Arc<JobLink>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.leave_request();
    }
}

impl Jobs {
    pub fn new(runs: Arc<Runs>, shared: &Shared) -> Self {
        let (rooms, changed) = Default::default();
        Self { runs, tasks: shared.tasks.child(), rooms, changed }
    }

    /// Runs `work` as a job that holds about `bytes` of memory. The job is detached after `timeout`, when the
    /// client wants a task, or when the job has a question that cannot be returned as its result. Until then,
    /// dropping the returned future cancels the work.
    pub async fn run(
        &self,
        caller: &Caller,
        patience: Option<Duration>,
        bytes: usize,
        work: impl FnOnce(Caller) -> Work,
    ) -> Reply {
        let (link, asked) = JobLink::new(caller.outbox.clone());
        let attached = Attached(link.into());
        let link = &attached.0;
        let mut work = maybe_done(work(Caller { outbox: None, job: Some(link.clone()), ..caller.clone() }));
        if !caller.asks_for_task {
            tokio::select! {
                biased;
                () = &mut work => return Reply::Now(output(work).await),
                () = link.became_task.cancelled(), if caller.takes_tasks() => {}
                () = link.has_asked.cancelled() => {}
                Some(()) = OptionFuture::from(patience.map(sleep)) => {}
                () = self.report_waiting(caller, &link.id) => {}
            }
        }
        let mut admitted = std::pin::pin!(self.admit(&link.id, caller.owner(), bytes));
        let admitted = tokio::select! {
            admitted = &mut admitted => admitted,
            () = &mut work, if !caller.asks_for_task => admitted.await,
        };
        match admitted {
            Ok((lease, held)) if link.keep_questions() => {
                let run = Run { updated_at: lease.run.created_at, ..Run::clone(&lease.run) };
                let job = Job { run, parts: Vec::new(), steps: Vec::new() };
                link.leave_request();
                self.tasks.spawn(self.clone().keep(lease, work, asked, held));
                let is_task =
                    caller.asks_for_task || (caller.takes_tasks() && link.became_task.is_cancelled());
                if is_task { Reply::Task(job) } else { Reply::Later(job) }
            }
            Err(error) if caller.asks_for_task => Reply::Now(Err(wire::internal_error(format!(
                "Nothing ran: the task cannot be made ({error:#})"
            )))),
            // A job that cannot be detached has no handle, so the request waits until the work ends.
            _ => {
                drop(asked);
                Reply::Now(output(work).await)
            }
        }
    }

    async fn admit(&self, id: &str, owner: String, bytes: usize) -> Result<(Lease, Held)> {
        let room = self
            .rooms
            .lock()
            .entry(owner.clone())
            .or_insert_with(|| Room::of(limits::IN_FLIGHT_BYTES))
            .clone();
        let held = room.try_hold(bytes.max(limits::IN_FLIGHT_BYTES / limits::JOBS_PER_TOKEN));
        let held =
            held.with_context(|| format!("past the limit of {} running at once", limits::JOBS_PER_TOKEN))?;
        let run =
            Run { state: State::Running, ..Run::new(RunKind::Job, id.to_owned(), owner, id.to_owned()) };
        Ok((self.runs.start(vec![run]).await?.remove(0), held))
    }

    /// Runs a detached job until it ends or is cancelled.
    async fn keep(
        self,
        lease: Lease,
        work: MaybeDone<Work>,
        asked: mpsc::UnboundedReceiver<Question>,
        _held: Held,
    ) {
        let answer = tokio::select! {
            biased;
            answer = output(work) => answer,
            _ = lease.leaves(State::Running) => return,
            () = self.relay(&lease.run, asked) => return,
        };
        lease.end(State::Done, Frame::store(answer)).await;
        self.changed.send_replace(());
    }

    /// Sends the client progress notifications while a call of the job `id` waits for approval. This future
    /// never completes.
    async fn report_waiting(&self, caller: &Caller, id: &str) {
        // MCP requires progress to increase. The values are tiny, so that they stay below what the server
        // reports once the call runs.
        static REPORTS: AtomicU32 = AtomicU32::new(1);
        let Some(token) = &caller.progress_token else { return pending().await };
        sleep(POLL).await;
        loop {
            let (owner, id) = (caller.owner(), id.to_owned());
            let parts =
                self.runs.store().run(move |store| store.runs_of_job(&owner, &id)).await.unwrap_or_default();
            if let Some(call) = parts.into_iter().find(awaits_approval) {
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
        let (owner, id) = (caller.owner(), id.replace('\0', ""));
        let local = self.runs.local_job(&id).filter(|run| run.owner == owner);
        let is_alive = local.is_some();
        let read = move |store: &Store| {
            let mut parts = store.runs_of_job(&owner, &id)?;
            let Some(position) = parts.iter().position(|run| run.kind == RunKind::Job) else {
                return Ok(None);
            };
            let mut job = Job { run: parts.remove(position), parts, steps: Vec::new() };
            // After the machine has slept, the lease of a job that still runs here looks lapsed until it is
            // renewed.
            if job.run.is_lapsed && is_alive {
                job.run.state = State::Running;
            }
            if matches!(job.run.state, State::Cancelled | State::Unknown) {
                store.withdraw(&mut job.parts)?;
                if let Some(script) = job.parts.iter().find(|part| part.kind == RunKind::Script) {
                    job.steps = store.steps(&script.id)?;
                }
            }
            Ok(Some(job))
        };
        match (self.runs.store().run(read).await, local.filter(|run| run.state == State::Done)) {
            (Ok(Some(job)), _) if job.run.state != State::Running => Ok(Some(job)),
            (_, Some(run)) => Ok(Some(Job { run, parts: Vec::new(), steps: Vec::new() })),
            (stored, None) => stored,
        }
    }

    /// Waits until the job has ended, has a question for `caller`, or `timeout` has passed, and returns the
    /// job.
    pub async fn wait(&self, caller: &Caller, id: &str, patience: Option<Duration>) -> Result<Option<Job>> {
        let mut changes = self.changed.subscribe();
        let deadline = patience.map(|patience| Instant::now() + patience);
        // A script that waits for another job cannot answer that job's questions.
        let can_answer = caller.era() == Era::Modern && caller.job.is_none();
        let mut report = std::pin::pin!(self.report_waiting(caller, id));
        loop {
            let Some(job) = self.get(caller, id).await? else { return Ok(None) };
            let left = deadline.map_or(POLL, |deadline| deadline.saturating_duration_since(Instant::now()));
            if job.run.state != State::Running
                || left.is_zero()
                || (can_answer && job.questions().next().is_some())
            {
                return Ok(Some(job));
            }
            tokio::select! {
                _ = timeout(left.min(POLL), changes.changed()) => {}
                () = &mut report => {}
            }
        }
    }

    /// Cancels the job and returns its new state. None of the job's calls is sent afterwards.
    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<Option<Job>> {
        let Some(job) = self.get(caller, id).await? else { return Ok(None) };
        if job.can_be_cancelled() {
            self.advance(vec![(job.run, Event::End(State::Cancelled, String::new()))]).await?;
        }
        self.get(caller, id).await
    }

    /// Cancels the job if the sender is dropped unused.
    pub fn cancel_unless(&self, caller: &Caller, id: &str) -> oneshot::Sender<()> {
        let (jobs, caller, id) = (self.clone(), Caller { outbox: None, ..caller.clone() }, id.to_owned());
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
            Some((question.clone(), Event::End(State::Done, responses.get(&question.id)?.to_string())))
        };
        self.advance(job.questions().filter_map(answer).collect()).await?;
        Ok(Some(job))
    }

    async fn advance(&self, events: Vec<(Run, Event)>) -> Result<()> {
        self.runs
            .store()
            .run(move |store| events.iter().try_for_each(|(run, event)| store.advance(run, event).map(drop)))
            .await?;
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

async fn output(work: MaybeDone<Work>) -> Answer {
    match work {
        MaybeDone::Future(work) => work.await,
        MaybeDone::Done(answer) => answer,
        MaybeDone::Gone => Err(wire::internal_error("the call's answer is gone")),
    }
}
