//! What waits for a person: calls that need a yes, and tools that have changed.

mod answer;
mod card;
mod carried;
mod changes;
mod difference;
mod preview;
mod request;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

pub use answer::{Answer, Extent, Place};
use anyhow::Result;
pub use card::{Card, Waiting};
pub use carried::revoke_carried_over;
pub use changes::ChangedTool;
pub use difference::Marked;
use parking_lot::Mutex;
pub use request::Request;
use tokio::sync::broadcast;
use toolsift_config::Span;
use toolsift_store::{AuditEntry, Event, Grant, Origin, Run, RunKind, State, Store};
use toolsift_util::text;

use crate::{runs::Runs, servers::Servers, shared::Shared};

/// A call's process has this long to act on a yes. If it does not, it has died.
const PICKUP_TIME: Duration = Duration::from_secs(3);

/// It completes "answer …".
pub const WHERE_TO_ANSWER: &str = "on toolsift's page (`toolsift ui` opens it, if it is not open), or with `toolsift approve` in a terminal";

/// Said with arguments that hold one of the config's secrets.
pub const HOLDS_SECRET: &str =
    "Careful: *** stands for a secret of toolsift's config, which this call would send.";

pub struct Approvals {
    servers: Arc<Servers>,
    /// Where this process's calls come from, but for their host.
    origin: Origin,
    runs: Arc<Runs>,
    unseen: broadcast::Sender<Unseen>,
    changes: Mutex<changes::KnownChanges>,
    shared: Shared,
}

/// A request that the user may not know of.
#[derive(Clone)]
pub struct Unseen {
    pub id: String,
    /// The host has this long to get an answer first.
    pub grace: Duration,
}

/// What came of an answer.
#[derive(PartialEq)]
pub enum Effect {
    /// The request had ended, so this answer ran nothing.
    TooLate,
    Declined,
    Runs,
    /// The call runs when it is sent again.
    Stored,
}

impl Approvals {
    pub fn new(servers: Arc<Servers>, runs: Arc<Runs>, shared: Shared) -> Self {
        let origin = Origin {
            config: servers.config_path().as_deref().map(real_path).unwrap_or_default(),
            folder: real_path(".".as_ref()),
            host: String::new(),
        };
        Self { servers, origin, runs, changes: Mutex::default(), unseen: broadcast::Sender::new(16), shared }
    }

    /// How long a request waits for its answer, and an answer for its call.
    pub fn timeout(&self) -> Span {
        self.servers.catalog().settings.approval_timeout
    }

    fn life(&self) -> i64 {
        self.timeout().0.as_millis() as i64
    }

    /// Set if a call may wait for its answer, since its request will get a handle after so long.
    pub fn call_wait(&self) -> Option<Duration> {
        self.servers.catalog().settings.call_wait_for(self.shared.purpose)
    }

    pub fn unseen(&self) -> broadcast::Receiver<Unseen> {
        self.unseen.subscribe()
    }

    /// Asks that the user be shown the request `id`, unless it is answered within `grace`.
    pub fn draw_attention(&self, id: &str, grace: Duration) {
        let _ = self.unseen.send(Unseen { id: id.to_owned(), grace });
    }

    /// Oldest first. Blocks.
    pub fn waiting(&self) -> Result<Vec<Waiting>> {
        let catalog = self.servers.catalog();
        // A call that is held withdraws itself when a rule comes to forbid its tool.
        let is_forbidden =
            |call: &Waiting| !call.run.is_held() && self.is_own(call) && catalog.withholds(&call.run.summary);
        let calls = self.shared.store.runs_in(RunKind::Call, State::Waiting)?.into_iter().map(Waiting::of);
        Ok(calls.filter(|call| !is_forbidden(call)).collect())
    }

    /// Whether a waiting call was made under this process's config. For a replica, it is enough that the server is the same.
    pub fn is_own(&self, call: &Waiting) -> bool {
        call.card.origin.as_ref().is_none_or(|origin| origin.config == self.origin.config)
            || (self.shared.store.is_for_replicas()
                && self.servers.catalog().has_identity(&call.run.identity))
    }

    /// A call's exact arguments. None unless it still waits. Blocks.
    pub fn arguments(&self, call: &Waiting) -> Result<Option<String>> {
        self.shared.store.waiting_arguments(&call.run.id)
    }

    /// Takes a person's answer to a waiting call, and sees what comes of it. Blocks.
    pub fn answer(&self, Waiting { run, card }: &Waiting, answer: &Answer, place: Place) -> Result<Effect> {
        let store = &self.shared.store;
        let run = &Run { life: if run.is_held() { run.life } else { self.life() }, ..run.clone() };
        // The holder makes a standing approval, so that an answer to a call that has died grants nothing.
        if !store.advance(run, &answer.event(run.is_held().then_some(place)))? {
            return Ok(Effect::TooLate);
        }
        self.runs.wake();
        match answer {
            Answer::No(reason) => {
                let note = store.secrets().mask_record(&AuditEntry::declined(reason));
                store
                    .annotate(run.id.trim_end_matches(request::LEFT), &text::excerpt(&note, 300))
                    .map(|()| Effect::Declined)
            }
            Answer::Yes(_) if run.is_held() => await_pickup(store, run),
            Answer::Yes(extent) => {
                if *extent != Extent::Once {
                    // A script that has stopped for this answer is covered in whichever job runs it next.
                    let grants =
                        extent.grants(card).into_iter().map(|grant| Grant { job: String::new(), ..grant });
                    grant(store, &grants.collect::<Vec<_>>(), *extent, place)?;
                    store.advance(run, &Event::Withdraw)?;
                }
                Ok(Effect::Stored)
            }
        }
    }

    /// The standing approvals, oldest first. Blocks.
    pub fn standing(&self) -> Result<Vec<Grant>> {
        self.shared.store.grants()
    }

    /// False if it had ended already. Blocks.
    pub fn revoke(&self, grant: &Grant, place: Place) -> Result<bool> {
        self.shared.store.revoke(grant, &place.taken_back())
    }
}

/// A path as an [`Origin`] holds it.
pub fn real_path(path: &Path) -> String {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned()).display().to_string()
}

/// Waits until the holder of an approved call has sent it, or has failed to.
fn await_pickup(store: &Store, run: &Run) -> Result<Effect> {
    let began = Instant::now();
    loop {
        let is_late = began.elapsed() > PICKUP_TIME;
        match store.run_with_id(&run.id)?.map_or(State::Cancelled, |run| run.state) {
            State::Cancelled => return Ok(Effect::TooLate),
            State::Approved if is_late => drop(store.advance(run, &Event::Withdraw)?),
            State::Approved | State::Pending if !is_late => std::thread::sleep(Duration::from_millis(10)),
            // One that is still pending waits for its server to start.
            _ => return Ok(Effect::Runs),
        }
    }
}

/// Makes standing approvals, and answers the waiting calls that they cover.
fn grant(store: &Store, grants: &[Grant], extent: Extent, place: Place) -> Result<()> {
    for grant in grants {
        store.grant(grant, &format!("approved {}, {place}", extent.name()))?;
    }
    let is_granted = |wanted: &Grant| grants.iter().any(|grant| grant.covers(wanted));
    for Waiting { run, card } in store.runs_in(RunKind::Call, State::Waiting)?.into_iter().map(Waiting::of) {
        if card.covering_grants().any(is_granted) {
            let event = if run.is_held() { Answer::Yes(extent).event(None) } else { Event::Withdraw };
            store.advance(&run, &event)?;
        }
    }
    Ok(())
}
