//! Starts listing the servers' tools, and decides how long a request waits for those listings.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use toolsift_protocol::client::Caller;
use toolsift_upstream::{FIRST_START_TIMEOUT, ListingPart, Upstream, UpstreamStatus};

use super::Servers;
use crate::catalog::{Catalog, Server};

/// How long after startup a search waits for a server that failed to list its tools in an earlier process.
const RETRY_WAIT: Duration = Duration::from_secs(1);

/// How long a search with no good match waits for the stored listings to be checked against the servers.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// How long after startup the stored listings are checked against the servers. The delay leaves the CPU to
/// the first requests, and means that a host which only probes toolsift starts no server.
const RECHECK_DELAY: Duration = Duration::from_secs(2);

/// What a request needs from the servers, which decides how long the request waits for them.
#[derive(Clone, Copy, PartialEq)]
pub enum ListingNeed {
    /// The request needs this part of each server's listing.
    List(ListingPart),
    /// The request is a search. A search needs the tools, and also each server's failure, which the reply
    /// reports.
    Search,
}

impl Servers {
    /// Starts listing the servers in the background, with the capabilities of `likely_caller`. Only the first
    /// call has an effect, and every call returns the time of the first call.
    pub fn start_listing(&self, likely_caller: &Caller) -> Instant {
        let start = || {
            let caller = Caller { outbox: None, ..likely_caller.clone() };
            self.list_soon(self.upstreams(&self.catalog()), &caller);
            (caller, Instant::now())
        };
        self.first_caller.get_or_init(start).1
    }

    /// Starts listing each of `upstreams` whose listing is unknown or old. A stored listing may be out of
    /// date, so `serve` also checks the other upstreams after a delay.
    pub(super) fn list_soon(&self, upstreams: Vec<Arc<Upstream>>, caller: &Caller) {
        let is_serving = self.shared.is_serving();
        for upstream in &upstreams {
            if is_serving && upstream.is_only_for(&caller.client) {
                upstream.invalidate_listing_unless_for(caller);
            }
            upstream.list_in_background(caller.clone());
        }
        if is_serving {
            let caller = caller.clone();
            self.shared.tasks.spawn(async move {
                sleep(RECHECK_DELAY).await;
                for upstream in &upstreams {
                    upstream.recheck(&caller);
                }
            });
        }
    }

    /// Returns the caller's view of the catalog, after a limited wait for servers that are starting or have
    /// announced a changed list.
    pub async fn settled(&self, caller: &Caller, need: ListingNeed) -> Arc<Catalog> {
        let began = self.start_listing(caller);
        let view = self.view(caller);
        let part = if let ListingNeed::List(part) = need { part } else { ListingPart::Tools };
        let settle = async |server: &Arc<Server>| {
            let Some(upstream) = self.upstream(server) else { return };
            if need == ListingNeed::Search && !server.is_listed {
                let answered = upstream.wait_until(|status| status.fresh || status.failing.is_some());
                let _ = timeout_at(began + RETRY_WAIT, answered).await;
            }
            let _ = timeout_at(began + FIRST_START_TIMEOUT, upstream.wait_until(|status| status.tried)).await;
            upstream.wait_for_announced(part).await;
        };
        let may_wait = |server: &&Arc<Server>| {
            !server.is_listed || self.upstream(server).is_some_and(|upstream| !upstream.is_settled(part))
        };
        join_all(view.servers.iter().filter(may_wait).map(settle).collect::<Vec<_>>()).await;
        self.view(caller)
    }

    /// Checks the stored listings against the servers now, and returns true if the catalog has changed. A
    /// search with no good match calls this function, and only the first call in a process waits.
    pub async fn recheck(&self, caller: &Caller, view: &Catalog) -> bool {
        if self.shared.purpose.is_for_commands() || self.has_awaited_checks.swap(true, Ordering::Relaxed) {
            return false;
        }
        let check = async |upstream: Arc<Upstream>| {
            upstream.recheck(caller);
            upstream.wait_until(|status| !status.is_unchecked()).await;
        };
        let _ = timeout(RECHECK_TIMEOUT, join_all(self.upstreams(view).into_iter().map(check))).await;
        self.catalog().generation != view.generation
    }

    /// Returns the caller's view once every server has listed its tools, failed or timed out. A server with a
    /// stored listing is not asked.
    pub async fn fully_listed(&self, caller: &Caller) -> Arc<Catalog> {
        self.list_all(caller, |status| status.listing.is_none().then(|| listing_timeout(&status))).await
    }

    /// Like [`Self::fully_listed`], but asks every server, even a server with a stored listing.
    pub async fn freshly_listed(&self, caller: &Caller) -> Arc<Catalog> {
        self.list_all(caller, |status| Some(listing_timeout(&status))).await
    }

    /// Asks every server for its tools and returns the caller's view. Each server gets its whole
    /// `startTimeout`, because a launcher such as `npx` can download for minutes on first use.
    pub async fn listed_without_timeout(&self, caller: &Caller) -> Arc<Catalog> {
        self.list_all(caller, |_| Some(Duration::MAX)).await
    }

    /// Asks the caller's servers for their tools. `limit` returns how long to wait for a server, or None
    /// to skip the server.
    async fn list_all(
        &self,
        caller: &Caller,
        limit: impl Fn(UpstreamStatus) -> Option<Duration>,
    ) -> Arc<Catalog> {
        let list = async |upstream: &Arc<Upstream>| {
            let Some(time_limit) = limit(upstream.status()) else { return };
            let _ = timeout(time_limit, upstream.relist(caller)).await;
            upstream.mark_tried().await;
            upstream.wait_for_announced(ListingPart::PromptsAndResources).await;
        };
        join_all(self.upstreams(&self.view(caller)).iter().map(list)).await;
        self.view(caller)
    }
}

/// Returns how long a command waits for a server's listing. A server that failed to answer last time gets less.
fn listing_timeout(status: &UpstreamStatus) -> Duration {
    if status.listing.is_none() && status.tried { 2 * FIRST_START_TIMEOUT } else { 5 * FIRST_START_TIMEOUT }
}
