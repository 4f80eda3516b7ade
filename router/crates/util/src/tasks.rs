//! Runs background tasks that can be stopped together.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A group of background tasks that share one stop signal.
#[derive(Clone, Default)]
pub struct Tasks {
    /// Tracks the group's tasks. A task spawned directly on this tracker is not cancelled by `stop`, and
    /// shutting down waits for that task to finish.
    pub tracker: TaskTracker,
    pub stop: CancellationToken,
}

impl Tasks {
    /// Returns a new group of tasks that stops when this group stops, and that can also be stopped alone.
    pub fn child(&self) -> Self {
        Self { tracker: TaskTracker::new(), stop: self.stop.child_token() }
    }

    /// Runs `work` in the background until it ends or the group is stopped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Runs `action` on a blocking thread after each `period`, until `owner` is dropped or the group is
    /// stopped.
    pub fn every<T: Send + Sync + 'static>(
        &self,
        period: Duration,
        owner: &Arc<T>,
        mut action: impl FnMut(&Arc<T>) + Send + 'static,
    ) {
        let owner = Arc::downgrade(owner);
        self.spawn(async move {
            tokio::time::sleep(period).await;
            while let Some(owner) = owner.upgrade() {
                let run = move || {
                    // The log line omits the panic's message, which the panic hook has already written to
                    // stderr.
                    if catch_unwind(AssertUnwindSafe(|| action(&owner))).is_err() {
                        tracing::error!("a periodic task panicked; it will run again");
                    }
                    action
                };
                let Ok(returned) = tokio::task::spawn_blocking(run).await else { return };
                action = returned;
                tokio::time::sleep(period).await;
            }
        });
    }

    /// Stops the group, and waits until all of its tasks have ended.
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
        let owner = Arc::new(());
        let (sender, mut runs) = tokio::sync::mpsc::unbounded_channel();
        Tasks::default().every(Duration::from_millis(1), &owner, move |_| {
            sender.send(()).unwrap();
            panic!("on purpose");
        });
        assert_eq!([runs.recv().await, runs.recv().await], [Some(()); 2]);
    }
}
