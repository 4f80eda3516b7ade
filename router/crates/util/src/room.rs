//! Bounding a queue by the bytes in it.

use std::sync::Arc;

use tokio::sync::watch;

use super::limits;

/// Counts the bytes that wait in a queue. Whoever fills it asks first, so it holds at most its size
/// and one item more.
#[derive(Clone)]
pub struct Room {
    used: Arc<watch::Sender<usize>>,
    size: usize,
}

/// Travels with an item, and frees its bytes when dropped.
pub struct Held(Room, usize);

impl Default for Room {
    fn default() -> Self {
        Self::of(limits::QUEUE_BYTES)
    }
}

impl Room {
    pub fn of(size: usize) -> Self {
        Self { used: Arc::default(), size }
    }

    pub fn is_full(&self) -> bool {
        *self.used.borrow() >= self.size
    }

    pub async fn wait(&self) {
        if self.is_full() {
            let _ = self.used.subscribe().wait_for(|used| *used < self.size).await;
        }
    }

    pub fn hold(&self, bytes: usize) -> Held {
        self.used.send_if_modified(|used| {
            *used += bytes;
            false
        });
        Held(self.clone(), bytes)
    }

    pub fn try_hold(&self, bytes: usize) -> Option<Held> {
        (!self.is_full()).then(|| self.hold(bytes))
    }
}

impl Held {
    /// Makes it at least this many bytes. False if that needs more, and the room is full.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let Self(room, held) = self;
        if bytes > *held {
            let Some(mut more) = room.try_hold(bytes - *held) else { return false };
            *held += std::mem::take(&mut more.1);
        }
        true
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Self(room, bytes) = self;
        room.used.send_if_modified(|used| std::mem::replace(used, *used - *bytes) >= room.size);
    }
}
