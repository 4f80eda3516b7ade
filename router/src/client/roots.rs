//! A client's roots: the folders that it lets servers work in.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Caller, Client};
use crate::wire::{self, Era, Object, Payload};

pub const LIST_ROOTS: &str = "roots/list";
/// How long a call waits for its client's roots. After that it goes on, as it would without toolsift.
pub const ROOTS_TIMEOUT: Duration = Duration::from_secs(10);
/// A client on protocol 2026-07-28 cannot announce a change, so it is asked again after this long.
const FRESH_FOR: Duration = Duration::from_secs(30);
const STATE_PREFIX: &str = "toolsift-roots-";
const INPUT: &str = "roots";
/// The params with which a request answers an earlier question.
const CONTINUATION: [&str; 2] = ["requestState", "inputResponses"];

/// The result of `roots/list`. It is null for a client that gives none.
pub type Roots = Arc<Value>;

pub struct KnownRoots {
    roots: Roots,
    since: Instant,
}

impl Client {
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
        let known = self.client.state.lock().roots.as_ref().map(|known| known.roots.clone());
        if known.is_some() || self.era() == Era::Modern { known } else { Some(self.ask_for_roots().await) }
    }

    /// For a client on protocol 2026-07-28 whose roots are unknown or old, the result that asks for them.
    /// The request's `params` may answer another question, so that answer travels in the state.
    pub async fn roots_question(&self, params: &Object) -> Option<Payload> {
        if self.client.state.lock().roots.as_ref().is_some_and(|known| known.since.elapsed() < FRESH_FOR) {
            return None;
        }
        if !self.return_question() {
            self.ask_for_roots().await;
            return None;
        }
        let earlier: Object = CONTINUATION
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), params.get(*key)?.clone())))
            .collect();
        let state = format!("{STATE_PREFIX}{}", json!(earlier));
        Some(Payload::input_required(INPUT, LIST_ROOTS, Object::new(), &state))
    }

    async fn ask_for_roots(&self) -> Roots {
        let answer = match tokio::time::timeout(ROOTS_TIMEOUT, self.ask(LIST_ROOTS, Object::new())).await {
            Ok(Ok(answer)) => answer.to_object().unwrap_or_default().into(),
            _ => Value::Null,
        };
        self.client.remember_roots(&answer)
    }
}
