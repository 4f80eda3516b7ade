//! Bounds the work of walking an untrusted structure, such as a server's JSON Schema.

/// The number of steps of work that a walk has left. A step is roughly a look at one JSON value, or at 64
/// bytes of text.
#[derive(Clone, Copy)]
pub struct StepBudget(usize);

impl Default for StepBudget {
    fn default() -> Self {
        Self(super::limits::SCHEMA_STEPS)
    }
}

impl StepBudget {
    /// Takes `steps` from the budget. Returns false if the budget is used up, as every later call then
    /// does.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.0 = self.0.saturating_sub(steps);
        self.0 > 0
    }

    /// Takes the cost of reading `bytes` of text from the budget. Returns false if the budget is used up.
    pub fn spend_bytes(&mut self, bytes: usize) -> bool {
        self.spend(1 + bytes / 64)
    }
}
