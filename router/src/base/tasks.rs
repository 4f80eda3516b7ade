//! Background work that ends with its owner.

use std::{sync::Arc, time::Duration};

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
                    chore(&owner);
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
