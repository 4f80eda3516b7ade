//! Calls that may outlast their request. Handles, and tasks toward clients, are both views of these.
//!
//! A call is a job from the start, but costs nothing until it is *detached*: then it gets a row in
//! the store, where any replica can read, answer or cancel it.

mod questions;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::{BoxFuture, MaybeDone, OptionFuture, maybe_done};
use parking_lot::Mutex;
use questions::Questions;
pub use questions::input_requests;
use serde_json::Value;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    base::{Held, Room, Tasks, limits},
    client::{Answer, Caller, JobLink},
    shared::Shared,
    store::{self, Job, JobState, POLL, Store, log_failure},
    wire::{self, Frame},
};

/// A job also learns at each heartbeat whether it has been cancelled.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub type Work = BoxFuture<'static, Answer>;

pub enum Reply {
    Now(Answer),
    Later(Job),
}

type Unsaved = HashMap<(String, String), Arc<JobState>>;

#[derive(Clone)]
pub struct Jobs {
    store: Arc<Store>,
    tasks: Tasks,
    rooms: Arc<Mutex<HashMap<String, Room>>>,
    /// The jobs that have ended here and whose end the store has not taken yet, by token and id.
    unsaved: Arc<Mutex<Unsaved>>,
    /// Spares this process's own waiters the wait for their next poll.
    changed: watch::Sender<()>,
}

/// However `run` ends, the request's stream can close.
struct Attached(Arc<JobLink>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.leave_request();
    }
}

impl Jobs {
    pub fn new(shared: &Shared) -> Self {
        let (rooms, changed) = Default::default();
        Self {
            store: shared.store.clone(),
            tasks: shared.tasks.child(),
            rooms,
            unsaved: Arc::default(),
            changed,
        }
    }

    /// Runs `work`, which holds about `bytes`. It is detached after `patience`, when the client wants a
    /// task, or when it has a question that cannot be its result. Until then, dropping this cancels it.
    pub async fn run(
        &self,
        caller: &Caller,
        patience: Option<Duration>,
        bytes: usize,
        work: impl FnOnce(Caller) -> Work,
    ) -> Reply {
        let (link, asked) = JobLink::new(caller.outbox.clone());
        let (attached, mut questions) = (Attached(link.into()), Questions::new(asked));
        let (link, token) = (&attached.0, caller.owner());
        let mut work = maybe_done(work(Caller { outbox: None, job: Some(link.clone()), ..caller.clone() }));
        if !caller.asks_for_task {
            tokio::select! {
                biased;
                () = &mut work => return Reply::Now(output(work).await),
                () = link.became_task.cancelled(), if caller.takes_tasks() => {}
                () = questions.receive() => {}
                Some(()) = OptionFuture::from(patience.map(sleep)) => {}
            }
        }
        let mut stored = std::pin::pin!(self.admit(&link.id, &token, bytes));
        let stored = tokio::select! {
            stored = &mut stored => stored,
            () = &mut work, if !caller.asks_for_task => stored.await,
        };
        match stored {
            Ok((job, held)) if link.keep_questions() => {
                let keeper = self.clone().keep(link.id.clone(), token.clone(), work, questions, held);
                self.tasks.tracker.spawn(keeper);
                Reply::Later(job)
            }
            Err(error) if caller.asks_for_task => Reply::Now(Err(wire::internal_error(format!(
                "Nothing ran: the task cannot be made ({error:#})"
            )))),
            // With no handle to give, the request waits as it would without one.
            _ => {
                drop(questions);
                Reply::Now(output(work).await)
            }
        }
    }

    async fn admit(&self, id: &str, token: &str, bytes: usize) -> Result<(Job, Held)> {
        let room = self
            .rooms
            .lock()
            .entry(token.to_owned())
            .or_insert_with(|| Room::of(limits::IN_FLIGHT_BYTES))
            .clone();
        let held = room.try_hold(bytes.max(limits::IN_FLIGHT_BYTES / limits::JOBS_PER_TOKEN));
        let held = held
            .ok_or_else(|| anyhow::anyhow!("past the limit of {} running at once", limits::JOBS_PER_TOKEN))?;
        let (id, token) = (id.to_owned(), token.to_owned());
        Ok((self.store.run(move |store| store.start_job(&id, &token)).await?, held))
    }

    /// Runs a detached job to its end, and stores that.
    async fn keep(
        self,
        id: String,
        token: String,
        work: MaybeDone<Work>,
        mut questions: Questions,
        _held: Held,
    ) {
        let attend = async {
            // A store that is down does not stop the call.
            while self.update(&id, &token, JobState::Running(Vec::new()).into()).await.unwrap_or(true) {
                if questions.exchange(&self.store, &id).await {
                    self.changed.send_replace(());
                }
                let pause = if questions.is_empty() { HEARTBEAT } else { POLL };
                tokio::select! {
                    () = questions.receive() => {}
                    () = sleep(pause) => {}
                }
            }
        };
        let state = Arc::new(tokio::select! {
            biased;
            answer = output(work) => JobState::Done(Frame::store(answer)),
            () = self.tasks.stop.cancelled() => JobState::Lost,
            () = attend => return,
        });
        while self.update(&id, &token, state.clone()).await.is_err() && !self.tasks.stop.is_cancelled() {
            self.unsaved.lock().insert((token.clone(), id.clone()), state.clone());
            self.changed.send_replace(());
            sleep(HEARTBEAT).await;
        }
        self.unsaved.lock().remove(&(token, id));
        self.changed.send_replace(());
    }

    async fn update(&self, id: &str, token: &str, state: Arc<JobState>) -> Result<bool> {
        let (id, token) = (id.to_owned(), token.to_owned());
        self.store.run(move |store| store.update_job(&id, &token, &state)).await
    }

    /// None unless it is the caller's.
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Option<Job>> {
        let (id, token) = (id.replace('\0', ""), caller.owner());
        let unsaved = self.unsaved.lock().get(&(token.clone(), id.clone())).cloned();
        let Some(state) = unsaved else { return self.store.run(move |store| store.job(&id, &token)).await };
        let now = store::now();
        Ok(Some(Job {
            id,
            state: Arc::unwrap_or_clone(state),
            created_at: now,
            updated_at: now,
            awaits_approval: false,
        }))
    }

    /// The job once it has ended or has a question for `caller`, or else after `patience`.
    pub async fn wait(&self, caller: &Caller, id: &str, patience: Option<Duration>) -> Result<Option<Job>> {
        let (mut changes, deadline) =
            (self.changed.subscribe(), patience.map(|patience| Instant::now() + patience));
        loop {
            let job = self.get(caller, id).await?;
            let left = deadline.map_or(POLL, |deadline| deadline.saturating_duration_since(Instant::now()));
            match &job {
                Some(Job { state: JobState::Running(questions), .. })
                    if !left.is_zero() && (questions.is_empty() || !questions::can_be_put_to(caller)) => {}
                _ => return Ok(job),
            }
            let _ = timeout(left.min(POLL), changes.changed()).await;
        }
    }

    /// The job as it then is. Its process stops it at its next heartbeat.
    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<Option<Job>> {
        self.update(&id.replace('\0', ""), &caller.owner(), JobState::Cancelled.into()).await?;
        self.changed.send_replace(());
        self.get(caller, id).await
    }

    /// Cancels the job if the sender is dropped unused.
    pub fn cancel_unless(&self, caller: &Caller, id: &str) -> oneshot::Sender<()> {
        let (jobs, caller, id, (sender, sent)) =
            (self.clone(), Caller { outbox: None, ..caller.clone() }, id.to_owned(), oneshot::channel());
        self.tasks.spawn(async move {
            if sent.await.is_err() {
                log_failure("cancel a call", jobs.cancel(&caller, &id).await.map(drop));
            }
        });
        sender
    }

    /// Takes the `inputResponses` that answer the job's open questions. Gives the job as it was.
    pub async fn answer(&self, caller: &Caller, id: &str, responses: &Value) -> Result<Option<Job>> {
        let job = self.get(caller, id).await?;
        let Some(Job { id, state: JobState::Running(open), .. }) = &job else { return Ok(job) };
        let answer = |(key, _): &(String, _)| Some((responses.get(key)?.to_string(), key.clone()));
        let (id, answers): (_, Vec<_>) = (id.clone(), open.iter().filter_map(answer).collect());
        self.store
            .run(move |store| answers.iter().try_for_each(|(answer, key)| store.answer_job(&id, key, answer)))
            .await?;
        Ok(job)
    }

    /// Resolves when none is running here.
    pub async fn drain(&self) {
        self.tasks.tracker.close();
        self.tasks.tracker.wait().await;
    }

    /// Stops those that run here, and marks them as lost.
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
