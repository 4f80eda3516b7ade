//! The time that a script sees.
//!
//! A script *reads* the clock when it uses `Date` or `Math.random` between two answers. A resumed script gets its earlier
//! readings again, in order, so its writes have the same arguments however its reads and timers have been edited.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Clock {
    readings: Vec<i64>,
    /// How many of the readings this attempt has used.
    #[serde(skip)]
    pub used: usize,
    /// What the current turn was offered, unless that was the last reading again.
    #[serde(skip)]
    offered: Option<i64>,
    /// This attempt has used `Math.random`.
    #[serde(skip)]
    pub has_drawn: bool,
}

impl Clock {
    /// The time for the script's next turn. The clock stands still after `limit` readings.
    pub fn offer(&mut self, limit: usize) -> i64 {
        let next = || self.readings.get(self.used).copied().unwrap_or_else(toolsift_store::now);
        self.offered = (self.used < limit).then(next);
        self.offered
            .or_else(|| self.readings[..self.used].last().copied())
            .unwrap_or_else(toolsift_store::now)
    }

    /// Notes that the script has read the time that it was offered.
    pub fn note_reading(&mut self) {
        if let Some(time) = self.offered.take() {
            if self.used == self.readings.len() {
                self.readings.push(time);
            }
            self.used += 1;
        }
    }

    /// Skips the readings that edited code has not made on its way to an earlier write.
    pub fn skip_to(&mut self, used: usize) {
        self.used = self.used.max(used).min(self.readings.len());
    }
}
