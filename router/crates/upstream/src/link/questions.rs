//! Routes a legacy server's question to the client whose call caused it.
//!
//! Over stdio, a question does not name its call. But a call cannot end while it waits for an answer. So
//! among the calls that were in flight when the question came, the call that remains after the others end is
//! the one that asked.

use std::{
    collections::HashSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    RoleClient, Service,
    model::{ClientConfig, ClientResult, CustomResult, ServerNotification, ServerRequest},
    service::{NotificationContext, RequestContext},
};
use tokio::sync::{OwnedMutexGuard, oneshot};
use toolsift_protocol::{
    client::{Client, ClientReply, JobQuestion, LIST_ROOTS},
    wire::{self, RpcError, internal_error},
};
use toolsift_util::ByteBudget;

use super::roots::InstanceRoots;
use crate::{
    request::{InFlight, RequestEvent},
    tap::{ServerQuestion, Tap, latest_if_one_client},
};

/// How long a question waits for other clients' calls to end, before it is declined as ambiguous.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The approximate memory, in bytes, of the async task that waits for one answer.
const TASK_BYTES: usize = 8 << 10;

/// Finds the client that must answer each question of one link's server.
pub struct QuestionRouter {
    /// The link's only client, if it has one. That client answers the questions that come outside any call.
    client: Weak<Client>,
    roots: Arc<InstanceRoots>,
    /// The number of questions that are waiting to learn which call asked them.
    waiting: AtomicUsize,
    /// The tools whose questions once could not be matched to their calls. Calls to these tools now run one
    /// at a time.
    serialized_tools: Mutex<HashSet<String>>,
    /// The lock that makes calls to `serialized_tools` run one at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Limits the memory of all unanswered questions.
    unanswered: ByteBudget,
}

impl QuestionRouter {
    pub fn new(client: Weak<Client>, roots: Arc<InstanceRoots>) -> Self {
        Self {
            client,
            roots,
            waiting: 0.into(),
            serialized_tools: Mutex::default(),
            turn: Arc::default(),
            unanswered: ByteBudget::default(),
        }
    }

    /// Waits for the lock that a call to the tool `subject` must hold, if calls to that tool run one at a
    /// time.
    pub async fn take_turn(&self, subject: &str) -> Option<OwnedMutexGuard<()>> {
        let is_serialized = self.serialized_tools.lock().contains(subject);
        if is_serialized { Some(self.turn.clone().lock_owned().await) } else { None }
    }

    /// Obtains the answer to `question` from the right client. Declines the question if that client cannot be
    /// identified.
    async fn answer(&self, question: ServerQuestion, tap: &Tap) -> ClientReply {
        const AMBIGUOUS: &str =
            "several clients are calling this server, and it is unclear whose call is asking; try again";
        let ServerQuestion { method, params, candidates, is_certain } = question;
        let held = self.unanswered.try_reserve(TASK_BYTES + wire::object_memory_size(&params));
        let _held = held.ok_or_else(|| internal_error("too many requests are waiting for an answer"))?;
        if method == LIST_ROOTS && (candidates.is_empty() || self.roots.answers_in_calls()) {
            return self.roots.answer(params).await;
        }
        if candidates.is_empty() {
            let client = self.client.upgrade().ok_or_else(|| internal_error("no client is calling"))?;
            return client.caller().ask(&method, params).await;
        }
        let asker = tokio::time::timeout(TIMEOUT, self.find_asker(candidates)).await.ok().flatten();
        let asker =
            asker.filter(|asker| is_certain || tap.audience.lock().may_be_asked(&asker.request.party));
        let asker = asker.ok_or_else(|| internal_error(AMBIGUOUS))?;
        let (reply, answer) = oneshot::channel();
        asker.emit(RequestEvent::Question(JobQuestion { method, params, reply }));
        answer.await.map_err(|_| internal_error("the call has ended"))?
    }

    /// Waits until the `candidates` still in flight all belong to one client, and returns the latest of those
    /// calls. Returns `None` if the calls are deadlocked, or if an abandoned call may have asked.
    async fn find_asker(&self, mut candidates: Vec<Arc<InFlight>>) -> Option<Arc<InFlight>> {
        let mut waiting = WaitingQuestion::start(&self.waiting);
        loop {
            if let Some(call) = latest_if_one_client(&candidates) {
                return Some(call);
            }
            if waiting.leave_if_at_least(candidates.len()) {
                // Every call is waiting for an answer, so no call would ever end. Declining this question
                // breaks the deadlock.
                let tools = candidates.iter().map(|call| call.request.subject().to_owned());
                self.serialized_tools.lock().extend(tools);
                return None;
            }
            futures::future::select_all(candidates.iter().map(|call| Box::pin(call.ended.cancelled()))).await;
            if candidates.iter().any(|call| call.was_abandoned()) {
                return None;
            }
            candidates.retain(|call| !call.ended.is_cancelled());
        }
    }
}

/// Counts one question as waiting, until the guard is dropped or the question leaves to break a deadlock.
struct WaitingQuestion<'a>(Option<&'a AtomicUsize>);

impl<'a> WaitingQuestion<'a> {
    fn start(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(Some(count))
    }

    /// Stops counting this question if at least `threshold` questions are waiting, and returns true if so.
    /// The test and the decrement are one atomic step, so that two questions never both leave.
    fn leave_if_at_least(&mut self, threshold: usize) -> bool {
        let leave = |count: usize| (count >= threshold).then(|| count - 1);
        self.0.take_if(|count| count.fetch_update(SeqCst, SeqCst, leave).is_ok()).is_some()
    }
}

impl Drop for WaitingQuestion<'_> {
    fn drop(&mut self) {
        if let Some(count) = self.0 {
            count.fetch_sub(1, SeqCst);
        }
    }
}

/// The client service that toolsift gives to rmcp. It answers pings, and passes other requests to the
/// [`QuestionRouter`].
#[derive(Clone)]
pub struct Handler {
    pub config: ClientConfig,
    pub tap: Arc<Tap>,
    pub questions: Arc<QuestionRouter>,
}

impl Service<RoleClient> for Handler {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, RpcError> {
        let ServerRequest::CustomRequest(request) = request else { return Ok(ClientResult::empty(())) };
        let question = request.params.and_then(|params| self.tap.claim_question(params["ticket"].as_u64()?));
        let question = question.ok_or_else(|| {
            wire::invalid_params("the request is not valid JSON-RPC, or is past a limit of size or nesting")
        })?;
        let answer = context.ct.run_until_cancelled(self.questions.answer(question, &self.tap)).await;
        let answer = answer.ok_or_else(|| internal_error("cancelled"))??.to_object();
        let answer =
            answer.map_err(|why| internal_error(format!("the client's answer cannot be read: {why}")))?;
        Ok(ClientResult::CustomResult(CustomResult(answer.into())))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), RpcError> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        self.config.clone()
    }
}
