//! The one answer to "may this request have run?". Whatever sends a request again, frees its key,
//! or says that nothing ran, asks here.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use super::{Failure, transport::NeverArrived};

/// Counts the copies of one request that may have reached its server. Clones share the count.
#[derive(Clone, Default)]
pub struct Delivery(Arc<AtomicUsize>);

impl Delivery {
    pub fn may_have_run(&self) -> bool {
        self.0.load(SeqCst) > 0
    }

    /// The failure of a request that got no answer, for this reason.
    pub(super) fn failure(&self, reason: String) -> Failure {
        if self.may_have_run() { Failure::Lost(reason) } else { Failure::NotSent(reason) }
    }

    /// Call it before the first byte of a copy is written.
    pub(super) fn count_copy(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// Takes back one [`Self::count_copy`], which only a transport can justify.
    pub(super) fn discount_copy(&self, _: NeverArrived) {
        self.0.fetch_sub(1, SeqCst);
    }
}
