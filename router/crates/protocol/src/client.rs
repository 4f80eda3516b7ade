//! The client side of a request. A [`Client`] is a program connected to toolsift, and a [`Caller`] is that
//! client as seen by one of its requests.

mod job;
mod outbox;
mod own_tools;
mod roots;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

pub use job::{JobLink, JobQuestion};
pub use outbox::{Outbox, OutboxReceiver};
pub use own_tools::{OwnTools, PerOwnTools};
use parking_lot::Mutex;
use roots::KnownRoots;
pub use roots::{LIST_ROOTS, ROOTS_TIMEOUT, Roots};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use toolsift_hosts::{Host, ResultHandling};
use toolsift_util::{ByteBudget, limits};

use crate::wire::{self, Era, Frame, Object, Payload, Revision, RpcError};

/// A client's reply to a request that toolsift sent to the client.
pub type ClientReply = Result<Payload, RpcError>;

/// MCP's log levels, from least to most severe.
pub const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// A program connected to toolsift: one stdio connection, one HTTP session, or one HTTP request that has no
/// session.
pub struct Client {
    pub id: u64,
    pub kind: ClientKind,
    /// The name of the access token that the client presented.
    pub token: Option<String>,
    /// The config profile that the client asked for.
    pub profile: Option<String>,
    /// The tools that the client runs itself, if it is a sidecar request that lists any.
    pub own_tools: OnceLock<Arc<OwnTools>>,
    pub state: Mutex<ClientState>,
    /// Bounds the bytes that servers have sent during this client's calls, and that are not yet passed on
    /// to the client.
    pub backlog: ByteBudget,
    /// The channels that wait for the client's replies to toolsift's requests, by request id.
    questions: Mutex<HashMap<u64, oneshot::Sender<ClientReply>>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClientKind {
    /// The only client of its router: a host on stdio, a command, or a user of the library.
    Sole,
    /// An HTTP client with a session.
    Session,
    /// A single HTTP request that belongs to no session.
    Request,
}

/// What toolsift remembers about a client between the client's requests.
#[derive(Default)]
pub struct ClientState {
    /// The protocol revision agreed in the `initialize` handshake, if the client made a handshake.
    pub revision: Option<Revision>,
    pub capabilities: Arc<Value>,
    /// The name that the client gave in its `clientInfo`.
    pub host: Option<Arc<str>>,
    pub log_level: Option<String>,
    /// The queue for messages to the client that belong to none of the client's requests.
    pub outbox: Option<Outbox>,
    /// The server that the client last called. A request for a resource that no server lists is most likely
    /// meant for that server.
    pub last_server: Option<String>,
    /// The roots that the client last reported. They are requested only when a server needs them.
    pub roots: Option<KnownRoots>,
    /// True once the client has answered an approval request, which proves that the client shows such
    /// requests to its user.
    pub shows_questions: bool,
    /// For each server whose instructions a search has given the client: a hash of the whole instructions, and
    /// how many bytes of them the search gave.
    pub given_instructions: HashMap<String, (u64, usize)>,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Returns the id for a request to a client. The ids start at a random number, because a client outlives the
/// daemon that asked, and its late answer must not match a question of the next daemon.
fn next_question_id() -> u64 {
    // The start leaves room below 2^31, because some clients keep ids in 32 bits.
    static START: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()) % (1 << 30));
    *START + next_id()
}

impl Client {
    pub fn new(kind: ClientKind, token: Option<String>, profile: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            id: next_id(),
            kind,
            token,
            profile,
            own_tools: OnceLock::new(),
            state: Mutex::default(),
            backlog: ByteBudget::default(),
            questions: Mutex::default(),
        })
    }

    /// Returns a key that is the same for all of this client's requests: the client's id, or the access
    /// token's name if there is no session. Returns `None` for an anonymous request with no session.
    pub fn identity(&self) -> Option<String> {
        match self.kind {
            ClientKind::Sole | ClientKind::Session => Some(format!("client {}", self.id)),
            ClientKind::Request => self.token.as_ref().map(|token| format!("token {token}")),
        }
    }

    /// Returns a `Caller` for work outside any request, with the settings from the client's handshake.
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

    /// Returns true if toolsift is waiting for the client's reply to a request.
    pub fn has_pending_question(&self) -> bool {
        !self.questions.lock().is_empty()
    }

    /// Delivers the client's reply to the [`Caller::ask`] call that is waiting for request `id`.
    pub fn deliver_reply(&self, id: &Value, answer: ClientReply) {
        if let Some(question) = id.as_u64().and_then(|id| self.questions.lock().remove(&id)) {
            let _ = question.send(answer);
        }
    }
}

/// A client as seen by one of its requests. A client on protocol 2026-07-28 has no handshake, and sends its
/// revision, capabilities and name with every request.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    pub revision: Revision,
    pub capabilities: Arc<Value>,
    /// The name that the client gave in its `clientInfo`. The name is unverified, so it never decides
    /// access.
    pub host: Option<Arc<str>>,
    /// The least severe level of a server's log messages to pass to the client. With `None`, no log
    /// messages are passed.
    pub log_level: Option<String>,
    pub progress_token: Option<Value>,
    /// The queue for messages to the client about this request. Inside a job this is `None`, and the job
    /// holds the queue until the request is answered.
    pub outbox: Option<Outbox>,
    /// True if a client on protocol 2025-11-25 sent the `task` parameter, to run its call as an MCP task.
    pub asks_for_task: bool,
    pub job: Option<Arc<JobLink>>,
}

impl Caller {
    pub fn era(&self) -> Era {
        Era::from_revision(&self.revision)
    }

    /// Returns true if the request belongs to a session, which a client starts with the `initialize` handshake.
    /// Protocol 2026-07-28 has no sessions, not even on stdio.
    pub fn has_session(&self) -> bool {
        self.era() == Era::Legacy
            && self.client.kind != ClientKind::Request
            && self.client.state.lock().revision.is_some()
    }

    /// Returns the owner of the data stored for this request: the access token's name, or an empty string.
    pub fn owner(&self) -> String {
        self.client.token.clone().unwrap_or_default()
    }

    /// Returns the caller's name for the audit log: the access token's name, "local" or "anonymous".
    pub fn name(&self) -> &str {
        let without_token = if self.client.kind == ClientKind::Sole { "local" } else { "anonymous" };
        self.client.token.as_deref().unwrap_or(without_token)
    }

    /// Sends a notification on the request's stream. Does nothing if the request has no open stream.
    pub async fn notify(&self, method: &str, params: Object) {
        if let Some(outbox) = self.request_outbox() {
            outbox.send(Frame::notification(method, params)).await;
        }
    }

    /// Returns true if the log message with these `params` is at or above the level that the caller asked
    /// for.
    pub fn wants_log(&self, params: &Object) -> bool {
        let severity = |level: Option<&str>| LOG_LEVELS.iter().position(|known| Some(*known) == level);
        self.log_level.is_some()
            && severity(params.get("level").and_then(Value::as_str)) >= severity(self.log_level.as_deref())
    }

    /// Returns an error unless the client declared the capability that a request for `method` needs.
    pub fn check_supports(&self, method: &str, params: &Object) -> Result<(), RpcError> {
        let declared = &self.capabilities[method.split('/').next().unwrap_or_default()];
        // A client that declares elicitation without naming a mode supports the form mode.
        let wants_url = params.get("mode").is_some_and(|mode| mode == "url");
        let has_form_mode = declared["form"].is_object() || declared["url"].is_null();
        let has_mode = if wants_url { declared["url"].is_object() } else { has_form_mode };
        if declared.is_object() && has_mode {
            return Ok(());
        }
        let message = format!("the client does not support {method}");
        Err(RpcError::new(wire::ErrorCode::METHOD_NOT_FOUND, message, None))
    }

    /// Returns how the caller's host truncates or parses tool results, if toolsift recognizes the host.
    pub fn result_handling(&self) -> Option<ResultHandling> {
        Some(Host::from_client_name(self.host.as_deref()?)?.results)
    }

    /// Returns true if the client declares the MCP Apps extension. Such a client hides app-only tools from
    /// its model.
    pub fn shows_apps(&self) -> bool {
        self.capabilities["extensions"][wire::APPS_EXTENSION].is_object()
    }

    /// Returns true if the client declares MCP's tasks extension. Clients before protocol 2026-07-28 have
    /// no such extension, and ask for a task in each call instead.
    pub fn supports_tasks(&self) -> bool {
        self.era() == Era::Modern && wire::tasks::is_declared(&self.capabilities)
    }

    /// Returns true if toolsift can send the client a request at any time, outside the client's own
    /// requests.
    pub fn can_always_be_asked(&self) -> bool {
        self.era() == Era::Legacy
            && self.client.state.lock().outbox.as_ref().is_some_and(|outbox| !outbox.is_closed())
    }

    /// Decides how a question reaches the client. If this returns true, the current request must end at
    /// once with the question as its `input_required` result. If it returns false, use [`Self::ask`].
    pub fn must_return_question(&self) -> bool {
        self.era() == Era::Modern && self.job.as_ref().is_none_or(|job| job.route_question_as_result())
    }

    /// Sends a request to the client and waits for the reply. Dropping the future cancels the request.
    pub async fn ask(&self, method: &str, params: Object) -> ClientReply {
        self.check_supports(method, &params)?;
        let ask = async {
            match self.job.as_ref().filter(|_| self.era() == Era::Modern) {
                Some(job) => job.ask(method, params).await,
                None => self.send_request(method, params).await,
            }
        };
        let answer = tokio::time::timeout(limits::ANSWER_TIMEOUT, ask).await;
        answer.map_err(|_| wire::internal_error("the client did not answer in time"))?
    }

    async fn send_request(&self, method: &str, mut params: Object) -> ClientReply {
        let general_outbox = || self.job.as_ref().and_then(|_| self.client.state.lock().outbox.clone());
        let outbox = self.request_outbox().or_else(general_outbox).filter(|_| self.era() == Era::Legacy);
        let outbox = outbox.ok_or_else(cannot_ask)?;
        // The client does not know the server's task id, so that id is removed. A client that asked for a
        // task knows the task by the job's id.
        wire::take_meta(&mut params, wire::tasks::RELATED);
        if let Some(job) = self.job.as_ref().filter(|_| self.asks_for_task) {
            wire::set_meta(&mut params, wire::tasks::RELATED, json!({"taskId": job.id}));
        }
        let question = PendingQuestion { client: &self.client, outbox, id: next_question_id() };
        let (reply, answer) = oneshot::channel();
        self.client.questions.lock().insert(question.id, reply);
        let request =
            Frame::Request { id: question.id.into(), method: method.to_owned(), params, arguments: None };
        question.outbox.send(request).await.then_some(()).ok_or_else(cannot_ask)?;
        answer.await.map_err(|_| cannot_ask())?
    }

    fn request_outbox(&self) -> Option<Outbox> {
        self.outbox.clone().or_else(|| self.job.as_ref()?.outbox())
    }
}

fn cannot_ask() -> RpcError {
    wire::internal_error("the client cannot be asked now")
}

/// A request that awaits the client's reply. If it is dropped before the reply arrives, the client is sent
/// a cancellation.
struct PendingQuestion<'a> {
    client: &'a Client,
    outbox: Outbox,
    id: u64,
}

impl Drop for PendingQuestion<'_> {
    fn drop(&mut self) {
        if self.client.questions.lock().remove(&self.id).is_some() {
            let params = wire::object(json!({"requestId": self.id}));
            self.outbox.send_or_drop(Frame::notification("notifications/cancelled", params));
        }
    }
}
