//! Idempotency keys: a call runs at most once, across retries, processes and crashes.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{CallError, confirm};
use crate::{
    base::{fingerprint, limits},
    catalog::Tool,
    client::Caller,
    shared::Shared,
    store::{Claim, Key, KeyState, NotSent, log_failure},
    upstream::Delivery,
    wire::{Frame, Json, Object, Payload},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// An attempt that has been silent this long has died.
const PRESUMED_DEAD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Keys {
    pub shared: Shared,
}

pub enum Turn {
    /// The call is to run. Without a key, there is no attempt to keep track of.
    First(Option<Attempt>),
    Repeat(Result<Payload, CallError>),
}

/// The right to run a keyed call.
pub struct Attempt {
    keys: Keys,
    key: Key,
    /// The mark of the attempt that it took over, which the server had answered with a question.
    resumed: Option<String>,
    /// Tells what to store if it is dropped without an outcome. None once that is being stored.
    delivery: Option<Delivery>,
    _heartbeat: AbortOnDropHandle<()>,
}

/// Without the state that it gave, a server would start the call afresh.
fn mark_of(request_state: Option<Value>) -> String {
    fingerprint(request_state.unwrap_or_default())
}

impl Keys {
    /// Waits while a duplicate is running. `params` may bring input that the server asked for.
    pub async fn claim(
        &self,
        caller: &Caller,
        key: Option<String>,
        tool: &Tool,
        arguments: &Json,
        params: &Object,
        delivery: &Delivery,
    ) -> Result<Turn, CallError> {
        let Some(key) = key.filter(|key| !key.is_empty()) else { return Ok(Turn::First(None)) };
        if key.len() > limits::KEY_BYTES || key.contains('\0') {
            return Err(CallError::BadKey);
        }
        let (token, attempt) = (caller.owner(), uuid::Uuid::new_v4().to_string());
        let identity = tool.server_identity().to_owned();
        let key = Key { token, key, identity, fingerprint: tool.fingerprint_of(arguments), attempt };
        let continues = confirm::continues(params).then(|| mark_of(params.get("requestState").cloned()));
        let mut pause = Duration::from_millis(5);
        loop {
            let (keys, key, delivery, continues) =
                (self.clone(), key.clone(), delivery.clone(), continues.clone());
            // The attempt is made on the store's thread. If this request has been cancelled by
            // then, it is dropped there, which frees the key.
            let claim = self.shared.store.run(move |store| {
                let claim = store.claim_key(&key, continues.as_deref());
                // After an error, the claim may have been made and only its answer lost.
                let may_hold = claim
                    .as_ref()
                    .map_or_else(|error| !error.is::<NotSent>(), |claim| matches!(claim, Claim::Won));
                let attempt = may_hold.then(|| keys.attempt(key, continues, delivery));
                Ok((claim?, attempt))
            });
            let (claim, attempt) = claim.await.map_err(CallError::store("idempotency key"))?;
            match claim {
                Claim::Won => return Ok(Turn::First(attempt)),
                Claim::Done(frame) => {
                    let Some(outcome) = Frame::restore(&frame) else { break };
                    let server = tool.server.name.clone();
                    return Ok(Turn::Repeat(outcome.map_err(|error| CallError::Rpc { server, error })));
                }
                Claim::OtherServer => return Err(CallError::KeyOfOtherServer),
                Claim::OtherCall => return Err(CallError::KeyReused),
                // No heartbeat could be written while the store was down.
                Claim::Running(silence) if silence.min(self.shared.store.since_outage()) < PRESUMED_DEAD => {}
                Claim::Running(_) | Claim::Suspended | Claim::Unknown => break,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        Err(CallError::KeyOutcomeUnknown)
    }

    fn attempt(&self, key: Key, resumed: Option<String>, delivery: Delivery) -> Attempt {
        let (keys, beating) = (self.clone(), key.clone());
        let _heartbeat = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                log_failure("renew a key", keys.write(beating.clone(), KeyState::Running.into()).await);
            }
        }));
        Attempt { keys: self.clone(), key, resumed, delivery: Some(delivery), _heartbeat }
    }

    async fn write(&self, key: Key, state: Arc<KeyState>) -> anyhow::Result<()> {
        self.shared.store.run(move |store| store.update_key(&key, &state)).await
    }

    /// Writes how an attempt ended: now, or else in the background once the store is back.
    async fn end(self, key: Key, state: Arc<KeyState>) {
        if self.write(key.clone(), state.clone()).await.is_err() {
            tracing::warn!("a key's outcome is not stored yet");
            self.shared.tasks.clone().spawn(async move {
                while self.write(key.clone(), state.clone()).await.is_err() {
                    tokio::time::sleep(HEARTBEAT / 2).await;
                }
            });
        }
    }
}

impl Attempt {
    /// Stores the outcome, before the caller gets it.
    pub async fn finish(mut self, outcome: &Result<Payload, CallError>) {
        let done = |outcome| KeyState::Done(Frame::store(outcome));
        let state = match outcome {
            Ok(result) if result.needs_input() => KeyState::Suspended(mark_of(result.get("requestState"))),
            Ok(result) => done(Ok(result.clone())),
            Err(CallError::Rpc { error, .. }) => done(Err(error.clone())),
            Err(_) => return,
        };
        self.delivery = None;
        self.keys.clone().end(self.key.clone(), state.into()).await;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let (Some(delivery), Ok(runtime)) = (self.delivery.take(), tokio::runtime::Handle::try_current()) {
            let state = match self.resumed.take() {
                _ if delivery.may_have_run() => KeyState::Unknown,
                Some(mark) => KeyState::Suspended(mark),
                None => KeyState::NotRun,
            };
            self.keys
                .shared
                .tasks
                .tracker
                .spawn_on(self.keys.clone().end(self.key.clone(), state.into()), &runtime);
        }
    }
}
