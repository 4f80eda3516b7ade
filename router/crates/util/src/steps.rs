//! A budget of work, for walking a structure that someone else chose.

/// A step is roughly a look at one JSON value, or at 64 bytes of text.
#[derive(Clone, Copy)]
pub struct Steps(usize);

impl Default for Steps {
    fn default() -> Self {
        Self(super::limits::SCHEMA_STEPS)
    }
}

impl Steps {
    /// False once the budget is used up, and from then on.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.0 = self.0.saturating_sub(steps);
        self.0 > 0
    }

    pub fn spend_on(&mut self, bytes: usize) -> bool {
        self.spend(1 + bytes / 64)
    }
}
