//! Keeps a server's listing up to date: decides when to fetch it, and publishes each new version.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use toolsift_protocol::{client::Caller, tool::Listing};

use super::{FIRST_START_TIMEOUT, ListingPart, Purpose, Unavailable, Upstream, UpstreamStatus};

/// How long a request waits for a list to be fetched after the server has announced a change to it.
const RELIST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request waits for a server's first list of skills, which may need a second start of the server.
const FIRST_SKILLS_TIMEOUT: Duration = Duration::from_secs(20);
/// The delays between attempts to list a server that has no listing yet: 2 s, doubling up to 10 minutes.
const LISTING_BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_max_delay(Duration::from_secs(600))
    .without_max_times();
/// The most servers whose stored listings are rechecked at once. Each start of a launcher such as `npx`
/// occupies a core for a second or more.
const MAX_RECHECKS: usize = 4;
static RECHECKS: Semaphore = Semaphore::const_new(MAX_RECHECKS);

impl Upstream {
    /// Returns true if the server has had its chance to answer, and no fetch of `part` is pending.
    pub fn is_settled(&self, part: ListingPart) -> bool {
        let status = self.status.borrow();
        status.tried && status.refreshing[part as usize] == 0
    }

    /// Waits briefly for `part` to be fetched again, if the server has announced that it changed.
    pub async fn wait_for_announced(&self, part: ListingPart) {
        let fetched = self.wait_until(|status| status.refreshing[part as usize] == 0);
        let lacks_skills =
            |listing: &Listing| listing.skills_extension().is_some() && listing.skills.is_empty();
        let awaits_first_skills = part == ListingPart::PromptsAndResources
            && self.status.borrow().listing.as_deref().is_some_and(lacks_skills);
        let _ =
            timeout(if awaits_first_skills { FIRST_SKILLS_TIMEOUT } else { RELIST_TIMEOUT }, fetched).await;
    }

    /// Lists the server in the background if its listing is missing or outdated. A missing listing is retried
    /// until it is fetched.
    pub fn list_in_background(self: &Arc<Self>, likely_caller: Caller) {
        let status = self.status();
        if status.listing.is_some() && !status.is_outdated {
            return;
        }
        let upstream = self.clone();
        self.tasks.spawn(async move {
            let retry = async {
                for pause in LISTING_BACK_OFF.build() {
                    if upstream.relist(&likely_caller).await.is_ok() || status.listing.is_some() {
                        break;
                    }
                    sleep(pause).await;
                }
            };
            let give_up_waiting = async {
                sleep(FIRST_START_TIMEOUT).await;
                upstream.mark_tried().await;
            };
            tokio::join!(retry, give_up_waiting);
        });
    }

    /// Marks a stored listing as outdated if it was made for a client with more capabilities than `caller`.
    /// Lists then wait for the server.
    pub fn invalidate_listing_unless_for(&self, caller: &Caller) {
        self.status.send_if_modified(|status| {
            let is_wrong = !status.fresh
                && status.listing.as_ref().is_some_and(|listing| !listing.is_valid_for(&caller.capabilities));
            if is_wrong {
                status.tried = false;
                status.is_outdated = true;
            }
            is_wrong
        });
    }

    /// Lists the server in the background, once per process, if only a stored listing is known.
    pub fn recheck(self: &Arc<Self>, caller: &Caller) {
        let begin = |status: &mut UpstreamStatus| {
            status.is_unchecked() && !std::mem::replace(&mut status.rechecked, true)
        };
        if self.status.send_if_modified(begin) {
            let upstream = self.clone();
            let caller = Caller { outbox: None, ..caller.clone() };
            self.tasks.spawn(async move {
                let permit = RECHECKS.acquire().await;
                // The timeout makes a server that hangs release its permit.
                let _ = timeout(FIRST_START_TIMEOUT, upstream.relist(&caller)).await;
                drop(permit);
                release_memory_after_last_recheck().await;
            });
        }
    }

    /// Starts the server to fetch its listing, unless this process has already fetched the listing.
    pub async fn relist(self: &Arc<Self>, caller: &Caller) -> Result<(), Unavailable> {
        if !self.status.borrow().fresh {
            self.lease(caller, Purpose::Listing).await?;
        }
        Ok(())
    }

    /// Replaces one `part` of the server's listing with that part of `listing`, and waits until the observer
    /// has handled it.
    pub(super) async fn publish(self: &Arc<Self>, listing: Listing, part: ListingPart) {
        let upstream = self.clone();
        let work = move || {
            if upstream.replace_listing(|current| part.merge(listing, current)) {
                upstream.report(|observer| observer.listing_changed(&upstream));
            } else {
                upstream.report(|observer| observer.listing_confirmed(&upstream));
            }
        };
        let _ = spawn_blocking(work).await;
    }

    /// Applies `change` to the server's listing. Returns true if the result differs from the previous
    /// listing.
    fn replace_listing(&self, change: impl FnOnce(Listing) -> Listing) -> bool {
        self.status.send_if_modified(|status| {
            let listing = change(status.listing.as_deref().cloned().unwrap_or_default());
            let changed = status.listing.as_deref() != Some(&listing);
            if changed {
                listing.faults.values().for_each(|fault| tracing::warn!(server = self.name(), "{fault}"));
                status.listing = Some(Arc::new(listing));
            }
            changed
        })
    }

    /// Adopts a listing that another replica fetched, and returns true if the listing changed. If an instance
    /// is serving calls in this process, that instance is listed again instead, because calls go there.
    pub fn adopt_listing(&self, listing: Listing) -> bool {
        !self.list_again() && self.replace_listing(|_| listing)
    }

    /// Has each instance that is serving calls fetch the listing again. Returns false if there is no such instance.
    pub fn list_again(&self) -> bool {
        let mut in_use = self.pool.lock().instances.clone();
        in_use.retain(|instance| instance.activity.lock().is_serving());
        in_use.iter().for_each(|instance| instance.list_again(self));
        !in_use.is_empty()
    }
}

/// Returns freed memory to the operating system if no recheck is running. A recheck fetches a whole listing,
/// and discards the listing if it is unchanged.
async fn release_memory_after_last_recheck() {
    if RECHECKS.available_permits() == MAX_RECHECKS {
        // The pause gives the last instance time to stop.
        sleep(Duration::from_millis(500)).await;
        let _ = spawn_blocking(toolsift_platform::release_memory).await;
    }
}
