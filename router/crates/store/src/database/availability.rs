//! Tracks whether the database is up, and logs the start and the end of each outage.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// An error which guarantees that the statement had no effect, because the database did not accept the statement.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotSent(pub String);

#[derive(Default)]
pub struct Availability(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    NeverDown,
    Down(String),
    UpSince(Instant),
}

impl Availability {
    /// Returns an error with the reason for the outage if the database is down.
    pub fn check(&self) -> Result<(), NotSent> {
        if let State::Down(reason) = &*self.0.lock() { Err(NotSent(reason.clone())) } else { Ok(()) }
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.0.lock(), State::Down(_))
    }

    /// Returns the time since the last outage ended: zero during an outage, and `Duration::MAX` if there has been
    /// no outage.
    pub fn since_outage(&self) -> Duration {
        match *self.0.lock() {
            State::NeverDown => Duration::MAX,
            State::Down(_) => Duration::ZERO,
            State::UpSince(time) => time.elapsed(),
        }
    }

    /// Records and logs the start of an outage. Returns false, and does nothing, if the database is already down.
    pub fn mark_down(&self, reason: String) -> bool {
        let mut state = self.0.lock();
        let was_up = !matches!(*state, State::Down(_));
        if was_up {
            tracing::warn!(reason, "the store is down; only searches and read-only calls go on");
            *state = State::Down(reason);
        }
        was_up
    }

    pub fn mark_up(&self) {
        *self.0.lock() = State::UpSince(Instant::now());
        tracing::warn!("the store is back");
    }
}
