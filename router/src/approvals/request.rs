//! One call's request for approval, from the side of the process that would run it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use serde_json::json;

use super::{Answer, Approvals, Extent, Place, Unseen, grant};
use crate::{
    base::{fingerprint, text},
    catalog::Tool,
    client::{Caller, ScriptRun},
    store::{self, Approval, ApprovalState, Details, Grant, POLL, Store, log_failure},
    wire::Json,
};

/// So many calls poll at full pace. More share it.
const EAGER_WAITERS: u32 = 16;

pub struct Request<'a> {
    approvals: &'a Approvals,
    pub approval: Arc<Approval>,
    /// As a person is shown them: exactly, but for the config's own secrets.
    pub arguments: Arc<String>,
}

impl Approvals {
    /// Nothing is stored yet.
    pub fn request(
        &self,
        caller: &Caller,
        tool: &Tool,
        arguments: &Json,
        script: Option<&ScriptRun>,
    ) -> Request<'_> {
        // Unlike a key, a yes to one call holds only for the server's entry exactly as it is now.
        let entry = tool.server.entry.as_ref().map(|entry| entry.key());
        let catalog = self.servers.catalog();
        let lasting = |script| possible_grant(caller, tool, script).filter(|_| !tool.definition.needs_user);
        let approval = Approval {
            fingerprint: fingerprint(json!([
                caller.client.token,
                tool.fingerprint_of(entry.as_deref(), arguments)
            ])),
            who: caller.owner(),
            name: tool.name.clone(),
            job: caller.job.as_ref().map(|job| job.id.clone()).unwrap_or_default(),
            details: Details {
                asked_at: store::now(),
                summary: catalog.secrets().mask_certain(tool.summary(200)),
                for_tool: lasting(None),
                for_script: script.and_then(|script| lasting(Some(script))),
            },
        };
        let arguments = catalog.secrets().mask_certain(text::printable_json(arguments));
        Request { approvals: self, approval: approval.into(), arguments: arguments.into() }
    }
}

fn possible_grant(caller: &Caller, tool: &Tool, script: Option<&ScriptRun>) -> Option<Grant> {
    let (entry, id) = (tool.server.entry.as_ref()?, tool.id());
    // With the code, or a model could send any script under the key of one that was approved.
    let code = script.map(|script| [&script.id, &script.code]);
    Some(Grant {
        id: fingerprint(json!([caller.client.token, caller.name(), entry.identity, id, code])),
        who: caller.name().to_owned(),
        name: tool.name.clone(),
        identity: entry.identity.clone(),
        definition: tool.definition.hash(&entry.secrets),
        script: script.map(|script| script.id.clone()).unwrap_or_default(),
        script_key: script.map(|script| script.key.clone()).unwrap_or_default(),
        server: id.server,
        tool: id.tool,
        ..Grant::default()
    })
}

/// What the store says of a request.
enum Found {
    Answered(Answer),
    Waiting,
    Nothing,
}

/// Uses up an answer to this one call, or else finds a standing approval.
fn look(store: &Store, approval: &Approval) -> Result<Found> {
    let states = store.approval_states(&approval.fingerprint)?;
    for state in states.iter().filter(|state| **state != ApprovalState::Waiting) {
        if store.take_approval(&approval.fingerprint, state)? {
            return Ok(Found::Answered(match state {
                ApprovalState::Declined(reason) => Answer::No(reason.clone()),
                _ => Answer::Yes(Extent::Once),
            }));
        }
    }
    for wanted in approval.grants() {
        if let Some(grant) = store.standing(wanted)? {
            return Ok(Found::Answered(Answer::Yes(Extent::of(&grant))));
        }
    }
    Ok(if states.contains(&ApprovalState::Waiting) { Found::Waiting } else { Found::Nothing })
}

impl Request<'_> {
    async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, &Approval) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let approval = self.approval.clone();
        self.approvals.shared.store.run(move |store| work(store, &approval)).await
    }

    /// For a call that is not held, and so must come again.
    pub async fn put(&self, state: ApprovalState) -> Result<()> {
        let (arguments, life) = (self.arguments.clone(), self.approvals.life());
        self.in_store(move |store, approval| {
            let shown = if state == ApprovalState::Waiting { arguments.as_str() } else { "" };
            store.put_approval(&Approval { job: String::new(), ..approval.clone() }, shown, &state, life)
        })
        .await
    }

    /// Whether the call was in `state`. Of any number of takers, one gets true.
    pub async fn take(&self, state: ApprovalState) -> Result<bool> {
        self.in_store(move |store, approval| store.take_approval(&approval.fingerprint, &state)).await
    }

    /// The answer that was given before the call came, if there is one.
    pub async fn earlier_answer(&self) -> Result<Option<Answer>> {
        Ok(if let Found::Answered(answer) = self.in_store(look).await? { Some(answer) } else { None })
    }

    /// Takes the host's answer, in place of any that was given elsewhere meanwhile.
    pub async fn settle(&self, answer: Answer) -> Result<Answer> {
        self.in_store(|store, approval| {
            for state in store.approval_states(&approval.fingerprint)? {
                store.take_approval(&approval.fingerprint, &state)?;
            }
            if let Answer::Yes(extent) = answer {
                grant(store, approval, extent, Place::Host)?;
            }
            Ok(answer)
        })
        .await
    }

    /// Asks that the user be shown the request, unless it is answered within `grace`.
    pub fn draw_attention(&self, grace: Duration) {
        let _ = self.approvals.unseen.send(Unseen { id: self.approval.id(), grace });
    }

    /// Shows the request at terminals and on the page, for as long as the result lives.
    pub async fn hold(&self) -> Result<Held<'_>> {
        self.approvals.waiters.fetch_add(1, Ordering::Relaxed);
        let held = Held(self);
        held.show().await.map(|()| held)
    }
}

pub struct Held<'a>(&'a Request<'a>);

impl Held<'_> {
    async fn show(&self) -> Result<()> {
        let (arguments, life) = (self.0.arguments.clone(), self.0.approvals.life());
        let show = move |store: &Store, approval: &Approval| {
            store.put_approval(approval, &arguments, &ApprovalState::Waiting, life)
        };
        self.0.in_store(show).await
    }

    /// Resolves once a person has answered, in any process. It outlasts an outage of the store.
    pub async fn answer(&self) -> Answer {
        loop {
            let crowd = self.0.approvals.waiters.load(Ordering::Relaxed).div_ceil(EAGER_WAITERS);
            tokio::time::sleep(POLL * crowd).await;
            match self.0.in_store(look).await {
                Ok(Found::Answered(answer)) => return answer,
                // An equal call has had the answer, or has taken the request with it.
                Ok(Found::Nothing) => log_failure("ask for an approval", self.show().await),
                Ok(Found::Waiting) | Err(_) => {}
            }
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let (Approvals { waiters, shared, .. }, approval) = (self.0.approvals, self.0.approval.clone());
        waiters.fetch_sub(1, Ordering::Relaxed);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let store = shared.store.clone();
            let withdraw = move |store: &Store| store.withdraw_approval(&approval);
            shared.tasks.tracker.spawn_on(async move { store.run(withdraw).await }, &runtime);
        }
    }
}
