//! Background work that ends with its owner.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Tasks {
    /// What is spawned here directly runs to its end, and shutting down waits for it.
    pub tracker: TaskTracker,
    pub stop: CancellationToken,
}

impl Tasks {
    /// Tasks that stop with these, and can also be stopped alone.
    pub fn child(&self) -> Self {
        Self { tracker: TaskTracker::new(), stop: self.stop.child_token() }
    }

    /// Runs `work` until it ends or these tasks are stopped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Runs `chore` off the async threads after each `period`, for as long as `owner` lives.
    pub fn every<T: Send + Sync + 'static>(
        &self,
        period: Duration,
        owner: &Arc<T>,
        mut chore: impl FnMut(&Arc<T>) + Send + 'static,
    ) {
        let owner = Arc::downgrade(owner);
        self.spawn(async move {
            tokio::time::sleep(period).await;
            while let Some(owner) = owner.upgrade() {
                let run = move || {
                    // The panic's own message has gone to stderr.
                    if catch_unwind(AssertUnwindSafe(|| chore(&owner))).is_err() {
                        tracing::error!("a periodic task panicked; it will run again");
                    }
                    chore
                };
                let Ok(same) = tokio::task::spawn_blocking(run).await else { return };
                chore = same;
                tokio::time::sleep(period).await;
            }
        });
    }

    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_periodic_task_runs_again_after_a_panic() {
        let (tasks, owner) = (Tasks::default(), Arc::new(()));
        let (sender, mut runs) = tokio::sync::mpsc::unbounded_channel();
        tasks.every(Duration::from_millis(1), &owner, move |_| {
            sender.send(()).unwrap();
            panic!("on purpose");
        });
        assert_eq!([runs.recv().await, runs.recv().await], [Some(()); 2]);
    }
}
