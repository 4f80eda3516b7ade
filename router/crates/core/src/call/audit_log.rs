//! Writes the audit log. One background thread stores all queued entries in a single transaction.

use std::{
    sync::{Arc, mpsc},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use tokio::sync::oneshot;
use toolsift_store::{AuditEntry, Store};
use toolsift_util::{ByteBudget, Reservation};

/// How long the writer delays an audit entry that no call waits for, so that later entries can share its
/// transaction.
const BATCH_DELAY: Duration = Duration::from_millis(5);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The most bytes of audit entries that may queue up while the database is down. Further entries are dropped.
const BACKLOG_BYTES: usize = 64 << 20;
/// The approximate size of an audit entry without its arguments.
const ENTRY_BYTES: usize = 1 << 10;

pub struct AuditLog {
    writes: mpsc::Sender<QueuedWrite>,
    writer: Thread,
    backlog: ByteBudget,
    /// Each queued entry for a refused call holds a clone of this `Arc`, so its reference count shows whether
    /// any such entry is still unwritten.
    refusals: Arc<()>,
    store: Arc<Store>,
}

/// The outcome of writing a batch. The error is in an `Arc` because every call that waits for the batch
/// receives it.
type WriteResult = Result<(), Arc<anyhow::Error>>;

#[derive(Default)]
struct QueuedWrite {
    /// The audit entry, and whether its call failed. The flag is `None` unless the call ran and ended. A
    /// flush has no entry.
    entry: Option<(AuditEntry, Option<bool>)>,
    done: Option<oneshot::Sender<WriteResult>>,
    _reservation: Option<Reservation>,
    _refusal: Option<Arc<()>>,
}

impl AuditLog {
    pub fn start(store: Arc<Store>) -> Self {
        let (writes, queue) = mpsc::channel();
        let writer_store = store.clone();
        let writer = thread::spawn(move || {
            let mut batch = Vec::new();
            while gather(&queue, &mut batch) {
                write(&writer_store, &mut batch);
            }
        });
        let writer = writer.thread().clone();
        Self { writes, writer, backlog: ByteBudget::new(BACKLOG_BYTES), refusals: Arc::new(()), store }
    }

    /// Waits until `entry` is in the store. With `None`, waits until all queued entries are stored.
    pub async fn write_now(&self, entry: Option<AuditEntry>) -> WriteResult {
        // A write's entry may skip the queue only if no refusal is queued, or a crash could keep the write
        // and lose an earlier refusal. Queued reads are ignored, because waiting for them would slow most
        // writes.
        let may_skip_queue = Arc::strong_count(&self.refusals) == 1;
        if may_skip_queue && entry.as_ref().is_some_and(|entry| self.store.try_record(entry)) {
            return Ok(());
        }
        let (done, written) = oneshot::channel();
        let entry = entry.map(|entry| (entry, None));
        let _ = self.writes.send(QueuedWrite { entry, done: Some(done), ..QueuedWrite::default() });
        self.writer.unpark();
        written.await.unwrap_or_else(|_| Err(anyhow!("its writer has stopped").into()))
    }

    /// Queues an audit entry that is not in the store yet. `failed` is `Some` only for a call that ran and
    /// ended.
    pub fn add_soon(&self, entry: AuditEntry, failed: Option<bool>) {
        self.queue(entry, failed, failed.is_none().then(|| self.refusals.clone()));
    }

    /// Queues the final version of an audit entry that [`Self::write_now`] stored before its call was sent.
    pub fn complete_soon(&self, entry: AuditEntry, failed: Option<bool>) {
        self.queue(entry, failed, None);
    }

    fn queue(&self, entry: AuditEntry, failed: Option<bool>, _refusal: Option<Arc<()>>) {
        if let Some(reservation) = self.backlog.try_reserve(ENTRY_BYTES + entry.arguments.len()) {
            let entry = Some((entry, failed));
            let _ = self.writes.send(QueuedWrite {
                entry,
                done: None,
                _reservation: Some(reservation),
                _refusal,
            });
        }
    }
}

/// Moves queued entries into `batch` until the batch is due to be written. Returns false once the queue is
/// closed.
fn gather(queue: &mpsc::Receiver<QueuedWrite>, batch: &mut Vec<QueuedWrite>) -> bool {
    match queue.recv_timeout(if batch.is_empty() { Duration::MAX } else { RETRY_DELAY }) {
        Ok(first) => batch.push(first),
        Err(error) => return error == mpsc::RecvTimeoutError::Timeout,
    }
    let until = Instant::now() + BATCH_DELAY;
    batch.extend(queue.try_iter());
    // The thread parks instead of blocking on the queue, so that a call that queues an entry does not pay to
    // wake the thread.
    while batch.iter().all(|write| write.done.is_none())
        && let Some(remaining) = until.checked_duration_since(Instant::now())
    {
        thread::park_timeout(remaining);
        batch.extend(queue.try_iter());
    }
    true
}

/// Stores the entries of `batch` and notifies the calls that wait for them. After a failure, entries that no
/// call waits for stay in `batch` to be retried.
fn write(store: &Store, batch: &mut Vec<QueuedWrite>) {
    let entries = batch.iter().filter_map(|write| write.entry.as_ref());
    let outcome = store.record(entries.map(|(entry, _)| entry)).map_err(Arc::new);
    let answer = |write: &mut QueuedWrite| write.done.take().map(|done| done.send(outcome.clone())).is_some();
    // Waiting calls are released before usage counts are updated. A flush waits for the counts too, because
    // the process exits after it.
    batch.retain_mut(|write| write.entry.is_none() || !answer(write));
    if outcome.is_ok() {
        let ended = batch.iter().filter_map(|write| write.entry.as_ref());
        let ended = ended.filter_map(|(entry, failed)| Some((entry, (*failed)?)));
        toolsift_store::log_failure("count calls", store.count_calls(ended));
    }
    batch.retain_mut(|write| !answer(write) && outcome.is_err());
}
