//! What a call knows of the job that it runs in, which may outlast the request that started it.

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Answer, Outbox};
use crate::{wire, wire::Object};

/// A request for sampling, elicitation or roots.
pub struct Question {
    pub method: String,
    pub params: Object,
    pub reply: oneshot::Sender<Answer>,
}

pub struct JobLink {
    pub id: String,
    /// Cancelled once a server has made a task of the call.
    pub became_task: CancellationToken,
    /// Cancelled once the call has a question that only the store can pass on.
    pub has_asked: CancellationToken,
    state: Mutex<State>,
    questions: mpsc::UnboundedSender<Question>,
}

struct State {
    /// The request's, until that has been answered.
    outbox: Option<Outbox>,
    questions: Questions,
    is_detached: bool,
}

/// How a question reaches a 2026-07-28 client.
#[derive(PartialEq)]
enum Questions {
    Undecided,
    /// As the call's result, which ends the job.
    Returned,
    /// Through the store, while the job waits.
    Kept,
}

impl JobLink {
    pub fn new(outbox: Option<Outbox>) -> (Self, mpsc::UnboundedReceiver<Question>) {
        let (questions, asked) = mpsc::unbounded_channel();
        let state = Mutex::new(State { outbox, questions: Questions::Undecided, is_detached: false });
        let id = uuid::Uuid::new_v4().simple().to_string();
        (
            Self {
                id,
                became_task: CancellationToken::new(),
                has_asked: CancellationToken::new(),
                state,
                questions,
            },
            asked,
        )
    }

    fn decide(&self, wanted: Questions) -> bool {
        let mut state = self.state.lock();
        if state.questions != Questions::Undecided {
            return state.questions == wanted;
        }
        state.questions = wanted;
        true
    }

    /// From now on, a question does not end the call. False if one is ending it already.
    pub fn keep_questions(&self) -> bool {
        self.decide(Questions::Kept)
    }

    pub(super) fn return_question(&self) -> bool {
        self.decide(Questions::Returned)
    }

    pub(super) fn outbox(&self) -> Option<Outbox> {
        self.state.lock().outbox.clone()
    }

    /// Lets the request's stream close. Progress and logs have nowhere to go after this.
    pub fn leave_request(&self) {
        let mut state = self.state.lock();
        state.outbox = None;
        state.is_detached = true;
    }

    pub fn is_detached(&self) -> bool {
        self.state.lock().is_detached
    }

    pub(super) async fn ask(&self, method: &str, params: Object) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _ = self.questions.send(Question { method: method.to_owned(), params, reply });
        self.has_asked.cancel();
        answer.await.map_err(|_| wire::internal_error("the client cannot be asked now"))?
    }
}
