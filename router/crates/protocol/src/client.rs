//! Who is calling: a connected [`Client`], and one of its requests, a [`Caller`].

mod job;
mod outbox;
mod roots;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

pub use job::{JobLink, Question};
pub use outbox::{Frames, Outbox};
use parking_lot::Mutex;
use roots::KnownRoots;
pub use roots::{LIST_ROOTS, ROOTS_TIMEOUT, Roots};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use toolsift_hosts::{Host, ResultHandling};
use toolsift_util::{Room, limits};

use crate::{
    wire,
    wire::{Era, Frame, Object, Payload, Revision, RpcError},
};

pub type Answer = Result<Payload, RpcError>;

pub const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// A stdio connection, an HTTP session, or a single request where there are no sessions.
pub struct Client {
    pub id: u64,
    pub kind: ClientKind,
    /// The name of the bearer token that it presented.
    pub token: Option<String>,
    /// The profile that it asked for.
    pub profile: Option<String>,
    pub state: Mutex<ClientState>,
    /// What servers have said during its calls, and it has yet to be sent.
    pub backlog: Room,
    questions: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClientKind {
    /// The only client of this process.
    Sole,
    Session,
    Request,
}

#[derive(Default)]
pub struct ClientState {
    /// What a legacy client agreed in its handshake.
    pub revision: Option<Revision>,
    pub capabilities: Arc<Value>,
    pub host: Option<Arc<str>>,
    pub log_level: Option<String>,
    /// Where messages go that belong to no request.
    pub outbox: Option<Outbox>,
    /// The server most likely to know a resource that no list names.
    pub last_server: Option<String>,
    /// What it last gave as its roots, if a server has needed them.
    pub roots: Option<KnownRoots>,
    /// It has answered a request for approval, so it does show them to its user.
    pub shows_questions: bool,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Client {
    pub fn new(kind: ClientKind, token: Option<String>, profile: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            id: next_id(),
            kind,
            token,
            profile,
            state: Mutex::default(),
            backlog: Room::default(),
            questions: Mutex::default(),
        })
    }

    /// What ties this client's requests together, if anything does.
    pub fn identity(&self) -> Option<String> {
        match self.kind {
            ClientKind::Sole | ClientKind::Session => Some(format!("client {}", self.id)),
            ClientKind::Request => self.token.as_ref().map(|token| format!("token {token}")),
        }
    }

    /// The client as it stands after its handshake, outside any request.
    pub fn caller(self: &Arc<Self>) -> Caller {
        let state = self.state.lock();
        Caller {
            client: self.clone(),
            revision: state.revision.clone().unwrap_or(Revision::LATEST_WITH_INITIALIZE),
            capabilities: state.capabilities.clone(),
            host: state.host.clone(),
            log_level: Some(state.log_level.clone().unwrap_or_else(|| LOG_LEVELS[0].into())),
            progress_token: None,
            outbox: state.outbox.clone(),
            asks_for_task: false,
            job: None,
        }
    }

    pub fn is_asked(&self) -> bool {
        !self.questions.lock().is_empty()
    }

    /// Takes the client's reply to [`Caller::ask`].
    pub fn answered(&self, id: &Value, answer: Answer) {
        if let Some(question) = id.as_u64().and_then(|id| self.questions.lock().remove(&id)) {
            let _ = question.send(answer);
        }
    }
}

/// One request's view of its client. A 2026-07-28 client states all this anew each time.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    pub revision: Revision,
    pub capabilities: Arc<Value>,
    /// What the client calls itself. It is only ever shown.
    pub host: Option<Arc<str>>,
    /// The least severe level to pass on; none passes nothing.
    pub log_level: Option<String>,
    pub progress_token: Option<Value>,
    /// None in a job, which holds it for as long as the request lasts.
    pub outbox: Option<Outbox>,
    /// A 2025-11-25 client sent `task` with its call.
    pub asks_for_task: bool,
    pub job: Option<Arc<JobLink>>,
}

impl Caller {
    pub fn era(&self) -> Era {
        Era::of(&self.revision)
    }

    /// Whom what is stored for this request belongs to.
    pub fn owner(&self) -> String {
        self.client.token.clone().unwrap_or_default()
    }

    /// What the audit log calls it.
    pub fn name(&self) -> &str {
        let without_token = if self.client.kind == ClientKind::Sole { "local" } else { "anonymous" };
        self.client.token.as_deref().unwrap_or(without_token)
    }

    pub async fn notify(&self, method: &str, params: Object) {
        if let Some(outbox) = self.request_outbox() {
            outbox.send(Frame::notification(method, params)).await;
        }
    }

    /// Whether the params of a log message are severe enough for this caller.
    pub fn wants_log(&self, params: &Object) -> bool {
        let severity = |level: Option<&str>| LOG_LEVELS.iter().position(|known| Some(*known) == level);
        self.log_level.is_some()
            && severity(params.get("level").and_then(Value::as_str)) >= severity(self.log_level.as_deref())
    }

    /// An error unless the client declared that it takes this request.
    pub fn accepts(&self, method: &str, params: &Object) -> Result<(), RpcError> {
        let declared = &self.capabilities[method.split('/').next().unwrap_or_default()];
        // A client that names no mode of elicitation takes forms.
        let has_mode = match params.get("mode").is_some_and(|mode| mode == "url") {
            true => declared["url"].is_object(),
            false => declared["form"].is_object() || declared["url"].is_null(),
        };
        if declared.is_object() && has_mode {
            return Ok(());
        }
        let message = format!("the client does not support {method}");
        Err(RpcError::new(wire::ErrorCode::METHOD_NOT_FOUND, message, None))
    }

    /// What its host does to a result, if that is known.
    pub fn result_handling(&self) -> Option<ResultHandling> {
        Some(Host::with_client_name(self.host.as_deref()?)?.results)
    }

    /// Whether it declares MCP Apps, and so keeps tools that are only for Apps from its model.
    pub fn shows_apps(&self) -> bool {
        self.capabilities["extensions"][wire::APPS_EXTENSION].is_object()
    }

    /// Whether it takes the extension's tasks. A legacy client asks for a task with each call.
    pub fn takes_tasks(&self) -> bool {
        self.era() == Era::Modern && wire::tasks::is_among(&self.capabilities)
    }

    /// Whether it can be sent a request that belongs to none of its own.
    pub fn can_always_be_asked(&self) -> bool {
        self.era() == Era::Legacy
            && self.client.state.lock().outbox.as_ref().is_some_and(|outbox| !outbox.is_closed())
    }

    /// True if a question must be the request's result, which must then end at once. Otherwise, [`Self::ask`].
    pub fn return_question(&self) -> bool {
        self.era() == Era::Modern && self.job.as_ref().is_none_or(|job| job.return_question())
    }

    /// Puts a request to the client and waits for its answer. Dropping this withdraws it.
    pub async fn ask(&self, method: &str, params: Object) -> Answer {
        self.accepts(method, &params)?;
        let ask = async {
            match self.job.as_ref().filter(|_| self.era() == Era::Modern) {
                Some(job) => job.ask(method, params).await,
                None => self.send_request(method, params).await,
            }
        };
        let answer = tokio::time::timeout(limits::ANSWER_TIME, ask).await;
        answer.map_err(|_| wire::internal_error("the client did not answer in time"))?
    }

    async fn send_request(&self, method: &str, mut params: Object) -> Answer {
        let unreachable = || wire::internal_error("the client cannot be asked now");
        let general = || self.job.as_ref().and_then(|_| self.client.state.lock().outbox.clone());
        let outbox = self.request_outbox().or_else(general).filter(|_| self.era() == Era::Legacy);
        // The server's task is not the client's.
        wire::take_meta(&mut params, wire::tasks::RELATED);
        if let Some(job) = self.job.as_ref().filter(|_| self.asks_for_task) {
            wire::set_meta(&mut params, wire::tasks::RELATED, json!({"taskId": job.id}));
        }
        let question =
            PendingQuestion { client: &self.client, outbox: outbox.ok_or_else(unreachable)?, id: next_id() };
        let (reply, answer) = oneshot::channel();
        self.client.questions.lock().insert(question.id, reply);
        let request =
            Frame::Request { id: question.id.into(), method: method.to_owned(), params, arguments: None };
        question.outbox.send(request).await.then_some(()).ok_or_else(unreachable)?;
        answer.await.map_err(|_| unreachable())?
    }

    fn request_outbox(&self) -> Option<Outbox> {
        self.outbox.clone().or_else(|| self.job.as_ref()?.outbox())
    }
}

struct PendingQuestion<'a> {
    client: &'a Client,
    outbox: Outbox,
    id: u64,
}

impl Drop for PendingQuestion<'_> {
    fn drop(&mut self) {
        if self.client.questions.lock().remove(&self.id).is_some() {
            let params = wire::object(json!({"requestId": self.id}));
            self.outbox.offer(Frame::notification("notifications/cancelled", params));
        }
    }
}
