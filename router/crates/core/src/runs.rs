//! The leases that this process holds on runs. One background task renews all leases, and polls the store for
//! changes that other processes make to the runs.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once, OnceLock},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use toolsift_store::{POLL_INTERVAL, Run, RunEvent, RunState, Store, log_failure};
use toolsift_upstream::Delivery;

use crate::shared::Shared;

const RENEW_EVERY: Duration = Duration::from_secs(1);

/// The runs that this process holds.
pub struct Runs {
    /// The held runs, keyed by id and holder. A run is removed once its end is in the store.
    held: Mutex<BTreeMap<(String, String), Arc<HeldRun>>>,
    start_renewing: Once,
    wake: Notify,
    shared: Shared,
}

struct HeldRun {
    run: Arc<Run>,
    /// The run's state when the store was last polled.
    state: watch::Sender<RunState>,
    /// The transition that ends the run, once the run has ended in this process.
    end: OnceLock<RunEvent>,
}

/// The right to change a run's state. Dropping the lease ends the run as abandoned, unless it has already
/// ended.
pub struct RunLease {
    pub run: Arc<Run>,
    /// Tracks whether the run's call may have reached its server.
    pub delivery: Delivery,
    /// The state and result that the run ends with if it is abandoned before its call was sent.
    pub fallback: (RunState, String),
    held: Arc<HeldRun>,
    pub runs: Arc<Runs>,
}

impl Runs {
    pub fn new(shared: Shared) -> Arc<Self> {
        Arc::new(Self { held: Mutex::default(), start_renewing: Once::new(), wake: Notify::new(), shared })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.shared.store
    }

    /// Adds new runs to the store, and returns a lease on each.
    pub async fn start(self: &Arc<Self>, runs: Vec<Run>) -> Result<Vec<RunLease>> {
        let this = self.clone();
        let start = move |store: &Store| {
            store.add_runs(&runs)?;
            Ok(runs.into_iter().map(|run| this.hold(run)).collect())
        };
        self.shared.store.run(start).await
    }

    /// Returns a lease on a run that has just been stored. Call this in the same blocking task that stored
    /// the run: then the lease exists, and ends the run, even if the request is cancelled meanwhile.
    pub fn hold(self: &Arc<Self>, run: Run) -> RunLease {
        self.start_renewing.call_once(|| self.shared.tasks.spawn(self.clone().renew_leases()));
        let run = Arc::new(run);
        let state = watch::Sender::new(run.state);
        let held = Arc::new(HeldRun { run: run.clone(), state, end: OnceLock::new() });
        self.held.lock().insert((run.id.clone(), run.holder.clone()), held.clone());
        let state = if run.state == RunState::Running { RunState::Unknown } else { RunState::Cancelled };
        RunLease {
            run,
            delivery: Delivery::default(),
            fallback: (state, String::new()),
            held,
            runs: self.clone(),
        }
    }

    /// Returns the run of a job that this process holds, including an end that may not be in the store yet.
    pub fn local_job(&self, id: &str) -> Option<Run> {
        let held = self.held.lock().get(&(id.to_owned(), id.to_owned()))?.clone();
        let mut run = Run::clone(&held.run);
        if let Some(RunEvent::End(state, result)) = held.end.get() {
            run.state = *state;
            run.result.clone_from(result);
        }
        Some(run)
    }

    /// Makes the background task poll the held runs now instead of at its next interval.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    async fn renew_leases(self: Arc<Self>) {
        let mut renewed = Instant::now();
        loop {
            let _ = timeout(POLL_INTERVAL, self.wake.notified()).await;
            let held: Vec<_> = self.held.lock().values().cloned().collect();
            if held.is_empty() {
                continue;
            }
            let is_due = renewed.elapsed() > RENEW_EVERY;
            if is_due {
                renewed = Instant::now();
            }
            let poll = move |store: &Store| {
                let runs: Vec<_> = held.iter().map(|held| held.run.clone()).collect();
                store.renew_leases(if is_due { &runs } else { &[] })?;
                for (held, state) in held.iter().zip(store.states(&runs)?) {
                    held.state.send_replace(state);
                }
                Ok(())
            };
            log_failure("renew the leases", self.shared.store.run(poll).await);
            self.flush().await;
        }
    }

    /// Writes to the store the end of every held run that has ended in this process.
    pub async fn flush(self: &Arc<Self>) {
        let ended: Vec<_> =
            self.held.lock().values().filter(|held| held.end.get().is_some()).cloned().collect();
        self.store_ends(ended).await;
    }

    async fn store_ends(self: &Arc<Self>, ended: Vec<Arc<HeldRun>>) {
        if ended.is_empty() {
            return;
        }
        let this = self.clone();
        let write = move |store: &Store| {
            for (run, end) in ended.iter().filter_map(|held| Some((&held.run, held.end.get()?))) {
                // The approvals go first, so that a crash between the two writes leaves none behind.
                if run.kind == toolsift_store::RunKind::Script {
                    store.revoke_for_script(run)?;
                }
                store.advance(run, end)?;
                this.held.lock().remove(&(run.id.clone(), run.holder.clone()));
            }
            Ok(())
        };
        log_failure("store the end of a run", self.shared.store.run(write).await);
    }
}

impl RunLease {
    /// Applies a transition to the run. Returns false if a competing transition came first.
    pub async fn advance(&self, event: RunEvent) -> Result<bool> {
        let run = self.run.clone();
        self.runs.shared.store.run(move |store| store.advance(&run, &event)).await
    }

    /// Reads the run from the store. Returns `None` if another run has replaced it.
    pub async fn read(&self) -> Result<Option<Run>> {
        let id = self.run.id.clone();
        self.runs.shared.store.run(move |store| store.run_with_id(&id)).await
    }

    /// Waits until the run is no longer in `state`, and returns the run. The wait continues through an outage
    /// of the store.
    pub async fn wait_to_leave(&self, state: RunState) -> Option<Run> {
        self.held.state.send_replace(state);
        let mut seen = self.held.state.subscribe();
        loop {
            let _ = seen.wait_for(|seen| *seen != state).await;
            match self.read().await {
                Ok(run) if run.as_ref().is_none_or(|run| run.state != state && !run.is_lapsed) => return run,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Ends the run. If the store is down, the end is written when the store is back.
    pub async fn end(&self, state: RunState, result: String) {
        let _ = self.held.end.set(RunEvent::End(state, result));
        self.runs.store_ends(vec![self.held.clone()]).await;
    }

    /// Returns the state and result for a run that ends without a reply: unknown if its call may have been
    /// sent, and otherwise the fallback.
    pub fn abandoned(&self) -> (RunState, String) {
        if self.delivery.may_have_run() { (RunState::Unknown, String::new()) } else { self.fallback.clone() }
    }
}

impl Drop for RunLease {
    fn drop(&mut self) {
        let (state, result) = self.abandoned();
        if self.held.end.set(RunEvent::End(state, result)).is_ok() {
            self.runs.wake();
        }
    }
}
