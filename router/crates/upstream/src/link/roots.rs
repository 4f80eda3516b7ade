//! Answers a legacy server that asks for roots as it starts, and tracks whether the server has received them.
//!
//! Such a server works in its default folders until it gets the answer. Without toolsift, the answer comes
//! long before the first call. With toolsift, the first call starts the server, so that call must wait for
//! the answer.

use std::{sync::Weak, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use toolsift_protocol::{
    client::{Client, ClientReply, LIST_ROOTS, ROOTS_TIMEOUT, Roots},
    wire::{self, Object, Payload},
};

/// How long a server's `roots/list` waits for a caller to supply roots. The wait is limited because some
/// servers list no tools until they get an answer.
const CALLER_TIMEOUT: Duration = Duration::from_secs(3);

/// The roots that one instance of a server has been given, and the state of its `roots/list` requests.
pub struct InstanceRoots {
    /// The instance's only client, if that client can be asked at any time. Every `roots/list` is then
    /// forwarded to that client.
    direct: Option<Weak<Client>>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    given: GivenRoots,
    /// The number of `roots/list` requests that [`InstanceRoots::answer`] has received.
    questions: usize,
    unanswered: usize,
    /// The time of the last answer to `roots/list`, or `None` once the server has had time to apply that
    /// answer.
    unsettled_since: Option<Instant>,
}

/// Whether an instance has been given roots. A JSON null in `Set` means that the client has no roots to give.
#[derive(Clone, Default, PartialEq)]
pub enum GivenRoots {
    #[default]
    NotYet,
    /// The server asked for roots while no client was calling, and got an error.
    Missed,
    Set(Roots),
}

impl InstanceRoots {
    pub fn new(direct: Option<Weak<Client>>, roots: Option<&Roots>) -> Self {
        let given = roots.cloned().map_or(GivenRoots::NotYet, GivenRoots::Set);
        Self { direct, state: watch::Sender::new(State { given, ..State::default() }) }
    }

    /// Returns true if `roots/list` is forwarded straight to the instance's only client.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    pub fn questions(&self) -> usize {
        self.state.borrow().questions
    }

    /// Returns true if a caller with these `roots` may use the instance, because the instance has no
    /// different roots.
    pub fn suits(&self, roots: &Roots) -> bool {
        !matches!(&self.state.borrow().given, GivenRoots::Set(given) if given != roots)
    }

    /// Returns true if a `roots/list` during a call is also answered with the stored roots, and not by that
    /// call's client.
    pub fn answers_in_calls(&self) -> bool {
        let state = self.state.borrow();
        state.questions > 0 && matches!(&state.given, GivenRoots::Set(roots) if !roots.is_null())
    }

    /// Stores `roots` if the instance can still accept roots, and returns the roots that the instance now
    /// has.
    pub fn offer(&self, roots: &Roots) -> GivenRoots {
        self.state.send_if_modified(|state| {
            let is_open =
                state.given == GivenRoots::NotYet || (state.given == GivenRoots::Missed && roots.is_null());
            if is_open {
                state.given = GivenRoots::Set(roots.clone());
            }
            is_open
        });
        self.state.borrow().given.clone()
    }

    pub fn replace(&self, roots: &Roots) {
        self.state.send_modify(|state| state.given = GivenRoots::Set(roots.clone()));
    }

    /// Answers the server's `roots/list`.
    pub async fn answer(&self, params: Object) -> ClientReply {
        let _open = OpenQuestion::new(self);
        let no_roots = || wire::method_not_found(LIST_ROOTS);
        if let Some(client) = &self.direct {
            return client.upgrade().ok_or_else(no_roots)?.caller().ask(LIST_ROOTS, params).await;
        }
        self.wait_for(CALLER_TIMEOUT, |state| state.given != GivenRoots::NotYet).await;
        match &self.state.borrow().given {
            GivenRoots::Set(roots) if !roots.is_null() => Ok(Payload::from_value((**roots).clone())),
            _ => Err(no_roots()),
        }
    }

    /// Waits up to `time` for the server to have asked for roots more than `earlier_questions` times. Returns
    /// true if it has.
    pub async fn asks_within(&self, time: Duration, earlier_questions: usize) -> bool {
        self.wait_for(time, |state| state.questions > earlier_questions).await
    }

    /// Waits until every `roots/list` is answered. Returns the time of the last answer, unless the server has
    /// already had time to apply that answer.
    pub async fn answered(&self) -> Option<Instant> {
        if !self.wait_for(ROOTS_TIMEOUT, |state| state.unanswered == 0).await {
            // The count is reset so that later calls do not wait again for a client that does not answer.
            self.state.send_modify(|state| state.unanswered = 0);
        }
        self.state.borrow().unsettled_since
    }

    /// Records that the server has had time to apply the answer given at `since`, unless a newer answer has
    /// been given.
    pub fn mark_settled(&self, since: Instant) {
        self.state.send_modify(|state| _ = state.unsettled_since.take_if(|own| *own == since));
    }

    async fn wait_for(&self, time: Duration, condition: impl Fn(&State) -> bool) -> bool {
        if condition(&self.state.borrow()) {
            return true;
        }
        !time.is_zero() && timeout(time, self.state.subscribe().wait_for(condition)).await.is_ok()
    }
}

/// Counts a `roots/list` request as unanswered until the guard is dropped, on an answer or on the server's
/// cancellation.
struct OpenQuestion<'a>(&'a InstanceRoots);

impl<'a> OpenQuestion<'a> {
    fn new(roots: &'a InstanceRoots) -> Self {
        roots.state.send_modify(|state| {
            state.questions += 1;
            state.unanswered += 1;
        });
        Self(roots)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| {
            state.unanswered = state.unanswered.saturating_sub(1);
            state.unsettled_since = Some(Instant::now());
            if state.given == GivenRoots::NotYet {
                state.given = GivenRoots::Missed;
            }
        });
    }
}
