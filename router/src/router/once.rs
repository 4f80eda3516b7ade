//! Idempotency keys: a call runs at most once, across retries, processes and crashes.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{CallError, Router};
use crate::{
    base::limits,
    catalog::Tool,
    client::Caller,
    store::{Claim, Key, KeyState, NotSent, Store},
    wire::{Frame, Payload},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// An attempt that has been silent this long has died.
const PRESUMED_DEAD: Duration = Duration::from_secs(5);

pub enum Turn {
    First(Attempt),
    Repeat(Result<Payload, CallError>),
}

/// The right to run a keyed call. Dropped unfinished, it frees the key if the call had not left,
/// and otherwise marks its outcome unknown.
pub struct Attempt {
    router: Arc<Router>,
    key: Option<Key>,
    pub may_have_run: bool,
    /// It took over an attempt that the server had answered with a question.
    resumed: bool,
    _heartbeat: AbortOnDropHandle<()>,
}

impl Router {
    /// Waits while a duplicate is running.
    pub(super) async fn take_turn(
        self: &Arc<Self>,
        caller: &Caller,
        key: String,
        tool: &Tool,
        arguments: &Value,
        continues: bool,
    ) -> Result<Turn, CallError> {
        if key.len() > limits::KEY_BYTES || key.contains('\0') {
            return Err(CallError::Key(
                "The idempotency_key is past the limit of 256 bytes, or is not text.",
            ));
        }
        let (token, attempt) =
            (caller.client.token.clone().unwrap_or_default(), uuid::Uuid::new_v4().to_string());
        let key = Key { token, key, fingerprint: tool.fingerprint_of(arguments), attempt };
        let mut pause = Duration::from_millis(5);
        loop {
            let (store, asked) = (self.store.clone(), key.clone());
            let claim = tokio::task::spawn_blocking(move || store.claim_key(&asked, continues)).await;
            let claim = claim.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
                // The claim may have been made, and only its answer lost.
                if !error.is::<NotSent>() {
                    drop(Attempt::new(self.clone(), key.clone(), continues));
                }
                CallError::Store { needed_for: "idempotency key", reason: format!("{error:#}") }
            })?;
            match claim {
                Claim::Won => return Ok(Turn::First(Attempt::new(self.clone(), key, continues))),
                Claim::Done(frame) => {
                    let Ok(Frame::Response { outcome, .. }) = Frame::parse(&frame) else {
                        return Err(unknown());
                    };
                    return Ok(Turn::Repeat(
                        outcome.map_err(|error| CallError::Rpc { server: tool.server.name.clone(), error }),
                    ));
                }
                Claim::OtherCall => {
                    return Err(CallError::Key(
                        "This idempotency_key was used with another tool or other arguments. Nothing ran. Use a new key for a new call.",
                    ));
                }
                Claim::Running(silence) if silence < PRESUMED_DEAD => {}
                // Nobody could show life while the store was down.
                Claim::Running(_) if self.store.since_outage() < PRESUMED_DEAD => {}
                Claim::Running(_) | Claim::Suspended | Claim::Unknown => return Err(unknown()),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }
}

fn unknown() -> CallError {
    CallError::Key(
        "The outcome of the first call with this idempotency_key is unknown: it may have taken effect, so it was not run again. \
         Check whether it did before you retry with a new key.",
    )
}

impl Attempt {
    fn new(router: Arc<Router>, key: Key, resumed: bool) -> Self {
        let (store, beating) = (router.store.clone(), key.clone());
        let heartbeat = tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let key = beating.clone();
                crate::store::log_failure(
                    "renew a key",
                    store.run(move |store| store.update_key(&key, &KeyState::Running)).await,
                );
            }
        });
        Self {
            router,
            key: Some(key),
            may_have_run: false,
            resumed,
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        }
    }

    /// Stores the outcome, before the caller gets it.
    pub async fn finish(mut self, outcome: &Result<Payload, CallError>) {
        let (state, reply) = match outcome {
            _ if !self.may_have_run => return,
            Err(CallError::Unavailable { .. }) => return self.may_have_run = false,
            Ok(result) if result.needs_input() => ("suspended", Ok(Payload::default())),
            Ok(result) => ("done", Ok(result.clone())),
            Err(CallError::Rpc { error, .. }) => ("done", Err(error.clone())),
            Err(_) => return,
        };
        let Some(key) = self.key.take() else { return };
        let frame = crate::base::text::from_bytes(Frame::Response { id: 0.into(), outcome: reply }.to_line());
        let state = if state == "done" { KeyState::Done(frame) } else { KeyState::Suspended };
        settle(self.router.clone(), move |store| store.update_key(&key, &state)).await;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let (Some(key), Ok(runtime)) = (self.key.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        let (ran, resumed) = (self.may_have_run, self.resumed);
        let write = move |store: &Store| match (ran, resumed) {
            (true, _) => store.update_key(&key, &KeyState::Unknown),
            (false, true) => store.update_key(&key, &KeyState::Suspended),
            (false, false) => store.update_key(&key, &KeyState::NotRun),
        };
        self.router.tasks.spawn_on(settle(self.router.clone(), write), &runtime);
    }
}

/// Writes how an attempt ended: now, or else in the background once the store is back.
async fn settle(router: Arc<Router>, write: impl Fn(&Store) -> anyhow::Result<()> + Send + Sync + 'static) {
    let (write, store) = (Arc::new(write), router.store.clone());
    let attempt = move || {
        let (write, store) = (write.clone(), store.clone());
        async move { matches!(tokio::task::spawn_blocking(move || write(&store)).await, Ok(Ok(()))) }
    };
    if !attempt().await {
        tracing::warn!("a key's outcome is not stored yet");
        router.tasks.spawn(router.stop.clone().run_until_cancelled_owned(async move {
            while !attempt().await {
                tokio::time::sleep(HEARTBEAT / 2).await;
            }
        }));
    }
}
