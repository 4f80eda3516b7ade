//! The clock that a script sees.
//!
//! A script takes a *reading* of the clock when it uses `Date` or `Math.random` in a turn. A resumed script
//! gets its earlier readings again, in order, so its writes have the same arguments even if its reads and
//! timers were edited.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Clock {
    /// The times that the script has read in all attempts, in milliseconds since the Unix epoch.
    readings: Vec<i64>,
    /// How many of the clock's readings this attempt has used.
    #[serde(skip)]
    pub used: usize,
    /// The time offered to the current turn, or `None` if the clock stands still and the turn got the last
    /// reading again.
    #[serde(skip)]
    offered: Option<i64>,
    /// True if this attempt has used `Math.random`.
    #[serde(skip)]
    pub has_drawn: bool,
}

impl Clock {
    /// Returns the time for the script's next turn. The clock stands still once `limit` readings have been
    /// used.
    pub fn offer(&mut self, limit: usize) -> i64 {
        let next = || self.readings.get(self.used).copied().unwrap_or_else(toolsift_store::now);
        self.offered = (self.used < limit).then(next);
        let time = self.offered.or_else(|| self.readings[..self.used].last().copied());
        time.unwrap_or_else(toolsift_store::now)
    }

    /// Records that the script read the time that its turn was offered.
    pub fn note_reading(&mut self) {
        if let Some(time) = self.offered.take() {
            if self.used == self.readings.len() {
                self.readings.push(time);
            }
            self.used += 1;
        }
    }

    /// Advances the clock to `used` readings, in case edited code reached an earlier write with fewer
    /// readings than before.
    pub fn skip_to(&mut self, used: usize) {
        self.used = self.used.max(used).min(self.readings.len());
    }
}
