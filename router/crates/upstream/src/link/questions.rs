//! Finding the client that a legacy server's request is meant for.
//!
//! Over stdio nothing says which call caused a request. But a call that waits for an answer cannot
//! end, so of the calls in flight when it came, the one left after the others end is the asker.

use std::{
    collections::HashSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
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
    client::{Answer, Client, LIST_ROOTS, Question},
    wire,
    wire::RpcError,
};
use toolsift_util::Room;

use super::roots::InstanceRoots;
use crate::{
    request::{Event, InFlight},
    tap::{ServerQuestion, Tap, latest_if_one_client},
};

/// How long a request waits for other clients' calls to end.
const TIMEOUT: Duration = Duration::from_secs(30);
/// About what the task that waits for an answer takes.
const TASK_BYTES: usize = 8 << 10;

pub struct Questions {
    /// The one client of this link, who takes requests that come outside any call.
    client: Weak<Client>,
    roots: Arc<InstanceRoots>,
    waiting: AtomicUsize,
    /// Tools whose questions could not be told apart. From then on, their calls run one at a time.
    askers: Mutex<HashSet<String>>,
    turn: Arc<tokio::sync::Mutex<()>>,
    unanswered: Room,
}

impl Questions {
    pub fn new(client: Weak<Client>, roots: Arc<InstanceRoots>) -> Self {
        Self {
            client,
            roots,
            waiting: 0.into(),
            askers: Mutex::default(),
            turn: Arc::default(),
            unanswered: Room::default(),
        }
    }

    pub async fn take_turn(&self, subject: &str) -> Option<OwnedMutexGuard<()>> {
        let asks = self.askers.lock().contains(subject);
        if asks { Some(self.turn.clone().lock_owned().await) } else { None }
    }

    async fn answer(&self, question: ServerQuestion, tap: &Tap) -> Answer {
        let ServerQuestion { method, params, candidates, is_certain } = question;
        let held = self.unanswered.try_hold(TASK_BYTES + wire::weight_of_fields(&params));
        let _held = held.ok_or_else(|| declined("too many requests are waiting for an answer"))?;
        if method == LIST_ROOTS && (candidates.is_empty() || self.roots.answers_in_calls()) {
            return self.roots.answer(params).await;
        }
        if candidates.is_empty() {
            let client = self.client.upgrade().ok_or_else(|| declined("no client is calling"))?;
            return client.caller().ask(&method, params).await;
        }
        let asker = tokio::time::timeout(TIMEOUT, self.find_asker(candidates)).await.ok().flatten();
        let asker = asker.filter(|asker| is_certain || tap.audience.lock().may_be_asked(asker.token()));
        let asker = asker.ok_or_else(|| {
            declined(
                "several clients are calling this server, and it is unclear whose call is asking; try again",
            )
        })?;
        let (reply, answer) = oneshot::channel();
        asker.emit(Event::Question(Question { method, params, reply }));
        answer.await.map_err(|_| declined("the call has ended"))?
    }

    async fn find_asker(&self, mut candidates: Vec<Arc<InFlight>>) -> Option<Arc<InFlight>> {
        let mut waiting = Waiting::start(&self.waiting);
        loop {
            if let Some(call) = latest_if_one_client(&candidates) {
                return Some(call);
            }
            if waiting.give_way(candidates.len()) {
                // Every call waits for an answer, so none would ever end. This question is declined.
                self.askers.lock().extend(candidates.iter().map(|call| call.request.subject().to_owned()));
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

/// Counts a question among those that wait, until it is dropped or gives way.
struct Waiting<'a>(Option<&'a AtomicUsize>);

impl<'a> Waiting<'a> {
    fn start(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(Some(count))
    }

    /// Leaves if so many are waiting. That is one step, so that two never both leave.
    fn give_way(&mut self, many: usize) -> bool {
        let leave = |count: usize| (count >= many).then(|| count - 1);
        self.0
            .take_if(|count| count.fetch_update(Ordering::SeqCst, Ordering::SeqCst, leave).is_ok())
            .is_some()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.map(|count| count.fetch_sub(1, Ordering::SeqCst));
    }
}

fn declined(reason: &'static str) -> RpcError {
    wire::internal_error(reason)
}

/// toolsift as rmcp's client.
#[derive(Clone)]
pub struct Handler {
    pub config: ClientConfig,
    pub tap: Arc<Tap>,
    pub questions: Arc<Questions>,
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
        let answer = answer.ok_or_else(|| declined("cancelled"))??.to_object();
        let answer = answer
            .map_err(|why| wire::internal_error(format!("the client's answer cannot be read: {why}")))?;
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
