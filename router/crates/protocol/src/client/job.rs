//! The link between a call and the job that runs the call. A job lets a call continue after the request
//! that started the call has been answered.

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{ClientReply, Outbox, cannot_ask};
use crate::wire::Object;

/// A server's request for sampling, elicitation or roots, made during a call that runs as a job. The job
/// passes the request to the client that made the call.
pub struct JobQuestion {
    pub method: String,
    pub params: Object,
    pub reply: oneshot::Sender<ClientReply>,
}

/// The state that a running call shares with the job that runs the call.
pub struct JobLink {
    pub id: String,
    /// A one-time signal, triggered by cancelling the token, that the server has turned the call into an
    /// MCP task.
    pub became_task: CancellationToken,
    /// A one-time signal, triggered by cancelling the token, that the call has a question which can reach
    /// the client only through the store.
    pub has_asked: CancellationToken,
    state: Mutex<State>,
    questions: mpsc::UnboundedSender<JobQuestion>,
}

#[derive(Default)]
struct State {
    /// The outbox of the request that started the job, until that request has been answered.
    outbox: Option<Outbox>,
    /// How the call's questions reach the client, or `None` until that is decided.
    route: Option<QuestionRoute>,
    is_detached: bool,
}

/// How a job's question reaches a client on protocol 2026-07-28, to which toolsift cannot send requests.
#[derive(Clone, Copy, PartialEq)]
enum QuestionRoute {
    /// The question is returned as the call's result, which ends the job.
    Result,
    /// The question is saved in the store for the client to fetch, while the job waits for the answer.
    Store,
}

impl JobLink {
    /// Returns a link for a new job, and the receiver of the questions that the job's call asks.
    pub fn new(outbox: Option<Outbox>) -> (Self, mpsc::UnboundedReceiver<JobQuestion>) {
        let (questions, receiver) = mpsc::unbounded_channel();
        let link = Self {
            id: uuid::Uuid::new_v4().simple().to_string(),
            became_task: CancellationToken::new(),
            has_asked: CancellationToken::new(),
            state: Mutex::new(State { outbox, ..State::default() }),
            questions,
        };
        (link, receiver)
    }

    /// Sets how questions reach the client, unless that is already decided. Returns true if the route in
    /// force is `wanted`.
    fn choose_route(&self, wanted: QuestionRoute) -> bool {
        *self.state.lock().route.get_or_insert(wanted) == wanted
    }

    /// Routes the call's questions through the store, so that a question does not end the call. Returns
    /// false if a question is already being returned as the call's result.
    pub fn route_questions_through_store(&self) -> bool {
        self.choose_route(QuestionRoute::Store)
    }

    pub(super) fn route_question_as_result(&self) -> bool {
        self.choose_route(QuestionRoute::Result)
    }

    pub(super) fn outbox(&self) -> Option<Outbox> {
        self.state.lock().outbox.clone()
    }

    /// Detaches the job from its request, so that the request's stream can close. The call's later progress
    /// and log messages are dropped.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.outbox = None;
        state.is_detached = true;
    }

    pub fn is_detached(&self) -> bool {
        self.state.lock().is_detached
    }

    pub(super) async fn ask(&self, method: &str, params: Object) -> ClientReply {
        let (reply, answer) = oneshot::channel();
        let _ = self.questions.send(JobQuestion { method: method.to_owned(), params, reply });
        self.has_asked.cancel();
        answer.await.map_err(|_| cannot_ask())?
    }
}
