//! A request whose call is held until it is answered.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    Answer, Approvals, Request,
    request::{Found, look},
};
use crate::store::{ApprovalState, POLL, Store, log_failure};

/// So many calls poll at full pace. More share it.
const EAGER_WAITERS: u32 = 16;
/// The request lasts for so many polls unless it is renewed, so that it goes soon after its process does.
const LIFE_IN_POLLS: u32 = 24;

/// Terminals and the page show the request for as long as this lives.
pub struct Held<'a> {
    request: &'a Request<'a>,
    renewed: Instant,
}

impl<'a> Held<'a> {
    pub async fn new(request: &'a Request<'a>) -> Result<Self> {
        request.approvals.waiters.fetch_add(1, Ordering::Relaxed);
        let held = Self { request, renewed: Instant::now() };
        held.show().await.map(|()| held)
    }

    /// The time between polls.
    pub fn pause(&self) -> Duration {
        POLL * self.request.approvals.waiters.load(Ordering::Relaxed).div_ceil(EAGER_WAITERS)
    }

    fn life(&self) -> Duration {
        self.pause() * LIFE_IN_POLLS
    }

    async fn show(&self) -> Result<()> {
        let (arguments, life) = (self.request.arguments.clone(), self.life().as_millis() as i64);
        self.request
            .in_store(move |store, approval| {
                store.put_approval(approval, &arguments, &ApprovalState::Waiting, life)
            })
            .await
    }

    /// The answer, if a person has given one in any process. An outage of the store is no answer.
    pub async fn poll(&mut self) -> Option<Answer> {
        match self.request.in_store(look).await.ok()? {
            Found::Answered(answer) => return Some(answer),
            // An equal call has had the answer, or has taken the request with it.
            Found::Nothing => log_failure("ask for an approval", self.show().await),
            Found::Waiting if self.renewed.elapsed() > self.life() / 3 => {
                let life = self.life().as_millis() as i64;
                let renewed =
                    self.request.in_store(move |store, approval| store.renew_approval(approval, life));
                log_failure("renew a request", renewed.await);
                self.renewed = Instant::now();
            }
            Found::Waiting => {}
        }
        None
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let (Approvals { waiters, shared, .. }, approval) =
            (self.request.approvals, self.request.approval.clone());
        waiters.fetch_sub(1, Ordering::Relaxed);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let store = shared.store.clone();
            let withdraw = move |store: &Store| store.withdraw_approval(&approval);
            shared.tasks.tracker.spawn_on(async move { store.run(withdraw).await }, &runtime);
        }
    }
}
