//! Bounds the memory of a queue by counting the bytes of the items in the queue.

use std::sync::Arc;

use tokio::sync::watch;

use super::limits;

/// Counts the bytes that wait in a queue. A producer checks that the budget is not full before it adds an
/// item, so the queue holds at most its capacity plus one item.
#[derive(Clone)]
pub struct ByteBudget {
    used: Arc<watch::Sender<usize>>,
    capacity: usize,
}

/// The bytes that one queued item takes from a byte budget. Dropping the reservation returns the bytes.
pub struct Reservation {
    budget: ByteBudget,
    bytes: usize,
}

impl Default for ByteBudget {
    fn default() -> Self {
        Self::new(limits::QUEUE_BYTES)
    }
}

impl ByteBudget {
    pub fn new(capacity: usize) -> Self {
        Self { used: Arc::default(), capacity }
    }

    pub fn is_full(&self) -> bool {
        *self.used.borrow() >= self.capacity
    }

    /// Waits until the byte budget is no longer full.
    pub async fn wait(&self) {
        if self.is_full() {
            let _ = self.used.subscribe().wait_for(|used| *used < self.capacity).await;
        }
    }

    /// Reserves `bytes`, even if the budget is already full.
    pub fn reserve(&self, bytes: usize) -> Reservation {
        // Reserving bytes never frees space, so the closure returns false and wakes no waiting task.
        self.used.send_if_modified(|used| {
            *used += bytes;
            false
        });
        Reservation { budget: self.clone(), bytes }
    }

    /// Reserves `bytes`, or returns `None` if the budget is full.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        (!self.is_full()).then(|| self.reserve(bytes))
    }
}

impl Reservation {
    /// Enlarges the reservation to at least `bytes`. Returns false if the reservation must grow and the budget
    /// is full.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes {
            let Some(mut extra) = self.budget.try_reserve(bytes - self.bytes) else { return false };
            self.bytes += std::mem::take(&mut extra.bytes);
        }
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // Tasks wait only on a full budget, so a release wakes them only if the budget was full.
        let ByteBudget { used, capacity } = &self.budget;
        used.send_if_modified(|used| std::mem::replace(used, *used - self.bytes) >= *capacity);
    }
}
