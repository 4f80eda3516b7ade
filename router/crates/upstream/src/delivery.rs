//! Tracks whether a request may have reached its server. All code that resends a request, frees its
//! idempotency key, or reports that nothing ran must ask [`Delivery`] first.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use super::{RequestError, transport::NeverArrived};

/// Counts the copies of one request that may have reached its server. Clones share the count.
#[derive(Clone, Default)]
pub struct Delivery(Arc<AtomicUsize>);

impl Delivery {
    /// Returns false only if it is certain that no copy of the request reached the server.
    pub fn may_have_run(&self) -> bool {
        self.0.load(SeqCst) > 0
    }

    /// Builds the error for a request that got no reply: `Lost` if the request may have run, and otherwise
    /// `NotSent`.
    pub(super) fn failure(&self, reason: String) -> RequestError {
        if self.may_have_run() { RequestError::Lost(reason) } else { RequestError::NotSent(reason) }
    }

    /// Counts one more copy of the request. This must be called before the first byte of the copy is written.
    pub(super) fn count_copy(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// Undoes one [`Self::count_copy`], given a transport's proof that the copy never arrived.
    pub(super) fn discount_copy(&self, _: NeverArrived) {
        self.0.fetch_sub(1, SeqCst);
    }
}
