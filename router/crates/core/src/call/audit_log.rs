//! Writes the audit log. One background thread stores all queued entries in a single transaction.

use std::{
    sync::{Arc, mpsc},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use tokio::sync::oneshot;
use toolsift_store::{AuditEntry, Store};
use toolsift_util::{Held, Room};

/// How long an entry that nobody waits for is held back, to share a transaction with later ones.
const GATHER: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(500);
/// What may wait for a database that is down. Past this, the newest entries are dropped.
const BACKLOG_BYTES: usize = 64 << 20;
/// About what an entry takes beside its arguments.
const ENTRY_BYTES: usize = 1 << 10;

pub struct AuditLog {
    writes: mpsc::Sender<Write>,
    writer: Thread,
    backlog: Room,
    /// Each queued entry for a refused call holds a clone of this `Arc`, so its reference count shows whether
    /// any such entry is still unwritten.
    refusals: Arc<()>,
    store: Arc<Store>,
}

/// The outcome of writing a batch. The error is in an `Arc` because every call that waits for the batch
/// receives it.
type WriteResult = Result<(), Arc<anyhow::Error>>;

struct Write {
    /// The audit entry, and whether its call failed. The flag is `None` unless the call ran and ended. A
    /// flush has no entry.
    entry: Option<(AuditEntry, Option<bool>)>,
    done: Option<oneshot::Sender<WriteResult>>,
    _held: Option<Held>,
    _refusal: Option<Arc<()>>,
}

impl AuditLog {
    pub fn start(store: Arc<Store>) -> Self {
        let (writes, queue) = mpsc::channel();
        let own = store.clone();
        let writer = thread::spawn(move || {
            let mut batch = Vec::new();
            while gather(&queue, &mut batch) {
                write(&own, &mut batch);
            }
        });
        Self {
            writes,
            writer: writer.thread().clone(),
            backlog: Room::of(BACKLOG_BYTES),
            refusals: Arc::new(()),
            store,
        }
    }

    /// Waits until `entry` is in the store. With `None`, waits until all queued entries are stored.
    pub async fn write_now(&self, entry: Option<AuditEntry>) -> WriteResult {
        // A crash must not keep a write and lose the refusal before it. Waiting for reads too would slow most
        // writes.
        let is_next = Arc::strong_count(&self.refusals) == 1;
        if is_next && entry.as_ref().is_some_and(|entry| self.store.record_at_once(entry)) {
            return Ok(());
        }
        let (done, written) = oneshot::channel();
        let _ = self.writes.send(Write {
            entry: entry.map(|entry| (entry, None)),
            done: Some(done),
            _held: None,
            _refusal: None,
        });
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
        if let Some(held) = self.backlog.try_hold(ENTRY_BYTES + entry.arguments.len()) {
            let _ = self.writes.send(Write {
                entry: Some((entry, failed)),
                done: None,
                _held: Some(held),
                _refusal,
            });
        }
    }
}

/// Moves queued entries into `batch` until the batch is due to be written. Returns false once the queue is
/// closed.
fn gather(queue: &mpsc::Receiver<Write>, batch: &mut Vec<Write>) -> bool {
    match queue.recv_timeout(if batch.is_empty() { Duration::MAX } else { RETRY }) {
        Ok(first) => batch.push(first),
        Err(error) => return error == mpsc::RecvTimeoutError::Timeout,
    }
    let until = Instant::now() + GATHER;
    batch.extend(queue.try_iter());
    // The thread parks instead of blocking on the queue, so that a call that queues an entry does not pay to
    // wake the thread.
    while batch.iter().all(|write| write.done.is_none())
        && let Some(left) = until.checked_duration_since(Instant::now())
    {
        thread::park_timeout(left);
        batch.extend(queue.try_iter());
    }
    true
}

/// Stores the entries of `batch` and notifies the calls that wait for them. After a failure, entries that no
/// call waits for stay in `batch` to be retried.
fn write(store: &Store, batch: &mut Vec<Write>) {
    let entries = batch.iter().filter_map(|write| write.entry.as_ref());
    let outcome = store.record(entries.map(|(entry, _)| entry)).map_err(Arc::new);
    let answer = |write: &mut Write| write.done.take().map(|done| done.send(outcome.clone())).is_some();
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
