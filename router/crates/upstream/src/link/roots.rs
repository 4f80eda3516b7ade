//! Answering a legacy server that asks for roots as it starts, and knowing when it has them.
//!
//! Such a server works in its default folders until the answer comes. Without toolsift that is long
//! before the first call. Here the first call starts the server, so it must wait.

use std::{sync::Weak, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use toolsift_protocol::{
    client::{Answer, Client, LIST_ROOTS, ROOTS_TIMEOUT, Roots},
    wire,
    wire::{Object, Payload},
};

/// How long a server's question waits for a caller. Some servers list no tools until it is answered.
const HOLD: Duration = Duration::from_secs(3);

/// The roots of one instance of a server.
pub struct InstanceRoots {
    /// Set if the instance has a single client that can be asked at any time. Its questions all go there.
    direct: Option<Weak<Client>>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    given: Given,
    /// How often the server has asked outside a call, or been answered from `given`.
    questions: usize,
    unanswered: usize,
    /// When it was last answered, unless it has had its time since.
    unsettled_since: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Given {
    #[default]
    NotYet,
    /// The server asked when nobody was calling, and was refused.
    Missed,
    These(Roots),
}

impl InstanceRoots {
    pub fn new(direct: Option<Weak<Client>>, roots: Option<&Roots>) -> Self {
        let given = roots.cloned().map_or(Given::NotYet, Given::These);
        Self { direct, state: watch::Sender::new(State { given, ..State::default() }) }
    }

    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    pub fn questions(&self) -> usize {
        self.state.borrow().questions
    }

    /// Whether a caller with these `roots` may use the instance.
    pub fn suits(&self, roots: &Roots) -> bool {
        !matches!(&self.state.borrow().given, Given::These(given) if given != roots)
    }

    /// Whether a question that comes during a call is answered here too, and not by that call's client.
    pub fn answers_in_calls(&self) -> bool {
        let state = self.state.borrow();
        state.questions > 0 && matches!(&state.given, Given::These(roots) if !roots.is_null())
    }

    /// Gives the instance these `roots` unless it is too late for that, and returns what it has.
    pub fn offer(&self, roots: &Roots) -> Given {
        self.state.send_if_modified(|state| {
            let is_open = state.given == Given::NotYet || (state.given == Given::Missed && roots.is_null());
            if is_open {
                state.given = Given::These(roots.clone());
            }
            is_open
        });
        self.state.borrow().given.clone()
    }

    pub fn replace(&self, roots: &Roots) {
        self.state.send_modify(|state| state.given = Given::These(roots.clone()));
    }

    /// Answers the server's `roots/list`.
    pub async fn answer(&self, params: Object) -> Answer {
        let _open = OpenQuestion::new(self);
        let no_roots = || wire::method_not_found(LIST_ROOTS);
        if let Some(client) = &self.direct {
            return client.upgrade().ok_or_else(no_roots)?.caller().ask(LIST_ROOTS, params).await;
        }
        self.wait_for(HOLD, |state| state.given != Given::NotYet).await;
        match &self.state.borrow().given {
            Given::These(roots) if !roots.is_null() => Ok(Payload::of((**roots).clone())),
            _ => Err(no_roots()),
        }
    }

    /// Whether the server has asked more than so many times, or does within `time`.
    pub async fn asks_within(&self, time: Duration, earlier_questions: usize) -> bool {
        self.wait_for(time, |state| state.questions > earlier_questions).await
    }

    /// Waits until every question is answered. Returns when that was, if the server has yet to be given its time.
    pub async fn answered(&self) -> Option<Instant> {
        if !self.wait_for(ROOTS_TIMEOUT, |state| state.unanswered == 0).await {
            // Later calls do not wait for a client that does not answer.
            self.state.send_modify(|state| state.unanswered = 0);
        }
        self.state.borrow().unsettled_since
    }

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

/// Counts a question as unanswered until it is answered, or the server withdraws it.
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
            if state.given == Given::NotYet {
                state.given = Given::Missed;
            }
        });
    }
}
