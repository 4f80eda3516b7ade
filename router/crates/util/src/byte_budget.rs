//! Bounds the memory of a queue by counting the bytes of the items in the queue.

use std::sync::Arc;

use tokio::sync::watch;

use super::limits;

/// Counts the bytes that wait in a queue. A producer checks that the budget is not full before it adds an
/// item, so the queue holds at most its capacity plus one item.
#[derive(Clone)]
// RENAME: ByteBudget
pub struct Room {
    used: Arc<watch::Sender<usize>>,
    capacity: usize,
}

/// The bytes that one queued item takes from a byte budget. Dropping the reservation returns the bytes.
// RENAME: Reservation
pub struct Held {
    budget: Room,
    bytes: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self::of(limits::QUEUE_BYTES)
    }
}

impl Room {
    // RENAME: new
    pub fn of(capacity: usize) -> Self {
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
    // RENAME: reserve
    pub fn hold(&self, bytes: usize) -> Held {
        // Reserving bytes never frees space, so the closure returns false and wakes no waiting task.
        self.used.send_if_modified(|used| {
            *used += bytes;
            false
        });
        Held { budget: self.clone(), bytes }
    }

    /// Reserves `bytes`, or returns `None` if the budget is full.
    // RENAME: try_reserve
    pub fn try_hold(&self, bytes: usize) -> Option<Held> {
        (!self.is_full()).then(|| self.hold(bytes))
    }
}

impl Held {
    /// Enlarges the reservation to at least `bytes`. Returns false if the reservation must grow and the budget
    /// is full.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes {
            let Some(mut extra) = self.budget.try_hold(bytes - self.bytes) else { return false };
            self.bytes += std::mem::take(&mut extra.bytes);
        }
        true
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Tasks wait only on a full budget, so a release wakes them only if the budget was full.
        let Room { used, capacity } = &self.budget;
        used.send_if_modified(|used| std::mem::replace(used, *used - self.bytes) >= *capacity);
    }
}
