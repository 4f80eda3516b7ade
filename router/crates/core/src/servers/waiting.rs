//! How long a request waits for servers to list what they offer.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use toolsift_config::Purpose;
use toolsift_protocol::client::{Caller, ClientKind};
use toolsift_upstream::{FIRST_START, Part, Upstream};

use super::Servers;
use crate::catalog::{Catalog, Server};

/// How long after start a search waits for a server that listed nothing in an earlier run.
const SECOND_START: Duration = Duration::from_secs(1);

/// How long a search that found nothing waits for stored lists to be checked.
const RECHECK: Duration = Duration::from_secs(5);

/// How long after start the stored lists are checked. The first requests have the processor until then,
/// and a host that only probes toolsift starts no server.
const RECHECK_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    List(Part),
    /// The tools and, since a search's reply tells of it, why a server has none.
    Search,
}

impl Servers {
    /// Starts listing the unknown servers, as `likely_caller` would see them. Returns when that first began.
    pub fn start_listing(&self, likely_caller: &Caller) -> Instant {
        let start = || {
            let caller = Caller { outbox: None, ..likely_caller.clone() };
            self.list_soon(self.upstreams(&self.catalog()), &caller);
            (caller, Instant::now())
        };
        self.first_caller.get_or_init(start).1
    }

    /// Lists the unknown `upstreams` now. A server may have changed since it was last listed, so `serve` checks the others soon.
    pub(super) fn list_soon(&self, upstreams: Vec<Arc<Upstream>>, caller: &Caller) {
        let is_serving = matches!(self.shared.purpose, Purpose::Serve(_));
        for upstream in &upstreams {
            if is_serving && caller.client.kind == ClientKind::Sole {
                upstream.distrust_listing_unless_for(caller);
            }
            upstream.list_in_background(caller.clone());
        }
        if is_serving {
            let caller = caller.clone();
            self.shared.tasks.spawn(async move {
                sleep(RECHECK_DELAY).await;
                upstreams.iter().for_each(|upstream| upstream.recheck(&caller));
            });
        }
    }

    /// The caller's view, once servers that are starting and announced changes have had their time.
    pub async fn settled(&self, caller: &Caller, need: Need) -> Arc<Catalog> {
        let (began, view) = (self.start_listing(caller), self.view(caller));
        let part = if let Need::List(part) = need { part } else { Part::Tools };
        let settle = async |server: &Arc<Server>| {
            let Some(upstream) = self.upstream(server) else { return };
            if need == Need::Search && !server.is_listed {
                let answered = upstream.wait_until(|status| status.fresh || status.failing.is_some());
                let _ = timeout_at(began + SECOND_START, answered).await;
            }
            let _ = timeout_at(began + FIRST_START, upstream.wait_until(|status| status.tried)).await;
            upstream.wait_for_announced(part).await;
        };
        let may_wait = |server: &&Arc<Server>| {
            !server.is_listed || self.upstream(server).is_some_and(|upstream| !upstream.is_settled(part))
        };
        join_all(view.servers.iter().filter(may_wait).map(settle).collect::<Vec<_>>()).await;
        self.view(caller)
    }

    /// Checks the stored lists now, for the first search that finds nothing that fits. True if the catalog has changed.
    pub async fn recheck(&self, caller: &Caller, view: &Catalog) -> bool {
        if self.shared.purpose == Purpose::Command || self.has_awaited_checks.swap(true, Ordering::Relaxed) {
            return false;
        }
        let check = async |upstream: Arc<Upstream>| {
            upstream.recheck(caller);
            upstream.wait_until(|status| !status.is_unchecked()).await;
        };
        let _ = timeout(RECHECK, join_all(self.upstreams(view).into_iter().map(check))).await;
        self.catalog().generation != view.generation
    }

    /// The caller's view, once every server has answered or failed. With `afresh`, stored lists won't do.
    pub async fn fully_listed(&self, caller: &Caller, afresh: bool) -> Arc<Catalog> {
        self.list_all(caller, afresh, false).await
    }

    /// The same afresh, with each server's whole `startTimeout`. A launcher's first download can take minutes.
    pub async fn patiently_listed(&self, caller: &Caller) -> Arc<Catalog> {
        self.list_all(caller, true, true).await
    }

    async fn list_all(&self, caller: &Caller, afresh: bool, is_patient: bool) -> Arc<Catalog> {
        let list = async |upstream: &Arc<Upstream>| {
            let status = upstream.status();
            if afresh || status.listing.is_none() {
                // A server that did not answer last time either is given less time.
                let factor = if status.tried && status.listing.is_none() { 2 } else { 5 };
                let time = if is_patient { Duration::MAX } else { factor * FIRST_START };
                let _ = timeout(time, upstream.relist(caller)).await;
                upstream.mark_tried().await;
                upstream.wait_for_announced(Part::Rest).await;
            }
        };
        join_all(self.upstreams(&self.view(caller)).iter().map(list)).await;
        self.view(caller)
    }
}
