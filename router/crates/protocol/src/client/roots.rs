//! Asks a client for its roots, and caches them. Roots are the folders in which the client lets servers
//! work.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use toolsift_util::limits;

use super::{Caller, Client};
use crate::wire::{self, Era, Object, Payload};

pub const LIST_ROOTS: &str = "roots/list";
/// How long a call waits for a client to report its roots. The call then continues without new roots, as it
/// would if the client were connected to the server directly.
pub const ROOTS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client's cached roots count as current. A client on protocol 2026-07-28 cannot announce that
/// its roots changed, so it is asked again after this time.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// Marks a `requestState` as toolsift's own question about roots, as opposed to a server's question.
const STATE_PREFIX: &str = "toolsift-roots-";
/// The key of toolsift's question about roots in `inputRequests`, and of the answer in `inputResponses`.
const INPUT_KEY: &str = "roots";
/// The params in which a repeated request carries the answer to an `input_required` result.
const CONTINUATION: [&str; 2] = ["requestState", "inputResponses"];

/// A client's result for `roots/list`, or JSON null if the client reported no roots.
pub type Roots = Arc<Value>;

#[derive(Debug, thiserror::Error)]
#[error("it needs the client's roots, and the client did not give them")]
pub struct RootsUnknown;

/// A client's cached roots, with the time at which the client reported them.
#[derive(Clone)]
pub struct KnownRoots {
    roots: Roots,
    since: Instant,
}

impl KnownRoots {
    fn is_fresh(&self) -> bool {
        self.since.elapsed() < FRESH_FOR
    }
}

impl Client {
    fn known_roots(&self) -> Option<KnownRoots> {
        self.state.lock().roots.clone()
    }

    fn remember_roots(&self, answer: &Value) -> Roots {
        let roots = Arc::new(if answer["roots"].is_array() { answer.clone() } else { Value::Null });
        self.state.lock().roots = Some(KnownRoots { roots: roots.clone(), since: Instant::now() });
        roots
    }

    /// Caches the roots if a request's `params` answer [`Caller::roots_question`], and removes that answer
    /// from `params`. Any answer to an earlier question, which the roots question displaced, is put back.
    pub fn take_roots(&self, params: &mut Object) {
        let state = params.get("requestState").and_then(Value::as_str);
        let Some(earlier) = state.and_then(|state| state.strip_prefix(STATE_PREFIX)) else { return };
        let earlier: Object = wire::parse_json(earlier).unwrap_or_default();
        self.remember_roots(&params.get("inputResponses").unwrap_or(&Value::Null)[INPUT_KEY]);
        params.retain(|key, _| !CONTINUATION.contains(&key.as_str()));
        params.extend(earlier.into_iter().filter(|(key, _)| CONTINUATION.contains(&key.as_str())));
    }
}

impl Caller {
    pub fn declares_roots(&self) -> bool {
        self.capabilities["roots"].is_object()
    }

    /// Returns the client's roots, asking the client if the protocol allows that. Returns `None` for a
    /// client on protocol 2026-07-28 whose roots are unknown: use [`Self::roots_question`] to get them.
    pub async fn roots(&self) -> Option<Roots> {
        match self.client.known_roots() {
            known if self.era() == Era::Modern => known.map(|known| known.roots),
            // A client that reported no roots may only have been slow, so an empty answer is cached only
            // briefly.
            Some(known) if known.is_fresh() || !known.roots.is_null() => Some(known.roots),
            _ => {
                let answer = self.ask_for_roots(ROOTS_TIMEOUT).await;
                Some(self.client.remember_roots(&answer.unwrap_or_default()))
            }
        }
    }

    /// Returns an `input_required` result that asks a client on protocol 2026-07-28 for its roots, or
    /// `None` if the call can continue. The request's `params` may already answer another question, so that
    /// answer is saved in the result's `requestState`.
    pub async fn roots_question(&self, params: &Object) -> Result<Option<Payload>, RootsUnknown> {
        if self.client.known_roots().is_some_and(|known| known.is_fresh()) {
            return Ok(None);
        }
        if !self.must_return_question() {
            return self.ask_through_job().await.map(|()| None);
        }
        let answers = CONTINUATION.into_iter().filter_map(|key| Some((key, params.get(key)?.clone())));
        let state = format!("{STATE_PREFIX}{}", answers.collect::<Value>());
        Ok(Some(Payload::input_required(INPUT_KEY, LIST_ROOTS, Object::new(), &state)))
    }

    /// Asks for the client's roots from inside a job. The client sees a job's question only when it waits
    /// for the job, which may be much later. So stale roots are used if there are any, and otherwise the
    /// call waits.
    async fn ask_through_job(&self) -> Result<(), RootsUnknown> {
        let has_old_roots = self.client.known_roots().is_some();
        if has_old_roots && self.request_outbox().is_none() {
            return Ok(());
        }
        let timeout = if has_old_roots { ROOTS_TIMEOUT } else { limits::ANSWER_TIMEOUT };
        match self.ask_for_roots(timeout).await {
            Some(answer) => _ = self.client.remember_roots(&answer),
            None if has_old_roots => {}
            None => return Err(RootsUnknown),
        }
        Ok(())
    }

    async fn ask_for_roots(&self, timeout: Duration) -> Option<Value> {
        let answer = tokio::time::timeout(timeout, self.ask(LIST_ROOTS, Object::new())).await.ok()?.ok()?;
        Some(answer.to_object().unwrap_or_default().into())
    }
}
