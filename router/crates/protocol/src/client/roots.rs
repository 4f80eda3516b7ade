//! A client's roots: the folders that it lets servers work in.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use toolsift_util::limits;

use super::{Caller, Client};
use crate::{
    wire,
    wire::{Era, Object, Payload},
};

pub const LIST_ROOTS: &str = "roots/list";
/// How long a call waits for a legacy client's roots. After that it goes on, as it would without toolsift.
pub const ROOTS_TIMEOUT: Duration = Duration::from_secs(10);
/// A client on protocol 2026-07-28 cannot announce a change, so it is asked again after this long.
const FRESH_FOR: Duration = Duration::from_secs(30);
const STATE_PREFIX: &str = "toolsift-roots-";
const INPUT: &str = "roots";
/// The params with which a request answers an earlier question.
const CONTINUATION: [&str; 2] = ["requestState", "inputResponses"];

/// The result of `roots/list`. It is null for a client that gives none.
pub type Roots = Arc<Value>;

#[derive(Debug, thiserror::Error)]
#[error("it needs the client's roots, and the client did not give them")]
pub struct RootsUnknown;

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

    /// Takes the answer to [`Caller::roots_question`] out of `params`, and puts back what they held before it.
    pub fn take_roots(&self, params: &mut Object) {
        let state = params.get("requestState").and_then(Value::as_str);
        let Some(earlier) = state.and_then(|state| state.strip_prefix(STATE_PREFIX)) else { return };
        let earlier: Object = wire::tree(earlier).unwrap_or_default();
        self.remember_roots(&params.get("inputResponses").unwrap_or(&Value::Null)[INPUT]);
        params.retain(|key, _| !CONTINUATION.contains(&key.as_str()));
        params.extend(earlier.into_iter().filter(|(key, _)| CONTINUATION.contains(&key.as_str())));
    }
}

impl Caller {
    pub fn declares_roots(&self) -> bool {
        self.capabilities["roots"].is_object()
    }

    /// Its roots. None if they are unknown, and only [`Self::roots_question`] could get them.
    pub async fn roots(&self) -> Option<Roots> {
        match self.client.known_roots() {
            known if self.era() == Era::Modern => known.map(|known| known.roots),
            // A client that gave none may only have been slow, so it is asked again after a while.
            Some(known) if known.is_fresh() || !known.roots.is_null() => Some(known.roots),
            _ => {
                Some(self.client.remember_roots(&self.ask_for_roots(ROOTS_TIMEOUT).await.unwrap_or_default()))
            }
        }
    }

    /// For a client on protocol 2026-07-28 whose roots are unknown or old, the result that asks for them.
    /// The request's `params` may answer another question, so that answer travels in the state.
    pub async fn roots_question(&self, params: &Object) -> Result<Option<Payload>, RootsUnknown> {
        if self.client.known_roots().is_some_and(|known| known.is_fresh()) {
            return Ok(None);
        }
        if !self.return_question() {
            return self.ask_through_job().await.map(|()| None);
        }
        let earlier: Object = CONTINUATION
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), params.get(*key)?.clone())))
            .collect();
        let state = format!("{STATE_PREFIX}{}", json!(earlier));
        Ok(Some(Payload::input_required(INPUT, LIST_ROOTS, Object::new(), &state)))
    }

    /// A job's question reaches its client only while that waits for the job, which may be much later.
    /// So old roots serve if there are any, and otherwise the call waits.
    async fn ask_through_job(&self) -> Result<(), RootsUnknown> {
        let has_old_roots = self.client.known_roots().is_some();
        if has_old_roots && self.request_outbox().is_none() {
            return Ok(());
        }
        let timeout = if has_old_roots { ROOTS_TIMEOUT } else { limits::ANSWER_TIME };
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
