//! One call's request for approval, from the side of the process that would run it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;

use super::{Answer, Approvals, Extent, Place, Unseen, grant};
use crate::{
    base::{fingerprint, text},
    catalog::Tool,
    client::{Caller, ScriptRun},
    store::{self, Approval, ApprovalState, Details, Grant, Origin, Store},
    wire::Json,
};

pub struct Request<'a> {
    pub(super) approvals: &'a Approvals,
    pub approval: Arc<Approval>,
    /// As a person is shown them: exactly, but for the config's own secrets.
    pub arguments: Arc<String>,
}

impl Approvals {
    /// Nothing is stored yet. `call` is the id of its audit entry.
    pub fn request(
        &self,
        caller: &Caller,
        tool: &Tool,
        arguments: &Json,
        script: Option<&ScriptRun>,
        call: &str,
    ) -> Request<'_> {
        let catalog = self.servers.catalog();
        let secrets = catalog.secrets();
        let origin =
            Origin { host: caller.host.as_deref().unwrap_or_default().to_owned(), ..self.origin.clone() };
        // Replicas serve one deployment from different paths, and a call may come again to any of them.
        let project = (!self.shared.store.is_for_replicas()).then_some([&origin.config, &origin.folder]);
        let name = catalog.name_for_records(tool, &tool.name);
        let lasting = |script| {
            let grant = Grant {
                name: name.clone(),
                tool: catalog.name_for_records(tool, &tool.definition.name),
                origin: Some(origin.clone()),
                ..possible_grant(caller, tool, script)
            };
            (!tool.definition.needs_user).then_some(grant)
        };
        let masked = secrets.mask_exact_arguments(arguments);
        let details = Details {
            asked_at: store::now(),
            origin: Some(origin.clone()),
            identity: tool.server_identity().to_owned(),
            real_name: tool.real_name(),
            call: call.to_owned(),
            code: script.map(|script| secrets.mask_distinctive(&script.shown)).unwrap_or_default(),
            summary: secrets.mask_distinctive(&tool.summary(200)),
            holds_secret: masked.is_some(),
            for_tool: lasting(None),
            for_script: script.and_then(|script| lasting(Some(script))),
        };
        let call = tool.fingerprint_of(arguments);
        let approval = Approval {
            fingerprint: fingerprint(json!([caller.client.token, project, tool.server_identity(), call])),
            who: caller.owner(),
            name,
            job: caller.job.as_ref().map(|job| job.id.clone()).unwrap_or_default(),
            details,
        };
        let shown = text::printable_json(masked.as_ref().unwrap_or(arguments));
        Request { approvals: self, approval: approval.into(), arguments: shown.into() }
    }
}

fn possible_grant(caller: &Caller, tool: &Tool, script: Option<&ScriptRun>) -> Grant {
    // With the code, or a model could send any script under the key of one that was approved.
    let code = script.map(|script| [&script.id, &script.code]);
    Grant {
        id: fingerprint(json!([caller.client.token, caller.name(), tool.server_identity(), tool.id(), code])),
        who: caller.name().to_owned(),
        server: tool.server.name.clone(),
        identity: tool.server_identity().to_owned(),
        definition: tool.definition.hash(),
        script: script.map(|script| script.id.clone()).unwrap_or_default(),
        script_key: script.map(|script| script.key.clone()).unwrap_or_default(),
        ..Grant::default()
    }
}

/// What the store says of a request.
pub(super) enum Found {
    Answered(Answer),
    Waiting,
    Nothing,
}

/// Uses up an answer to this one call, or else finds a standing approval.
pub(super) fn look(store: &Store, approval: &Approval) -> Result<Found> {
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
    pub(super) async fn in_store<T: Send + 'static>(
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

    /// The answer that has been given, if there is one.
    pub async fn answer(&self) -> Result<Option<Answer>> {
        Ok(if let Found::Answered(answer) = self.in_store(look).await? { Some(answer) } else { None })
    }

    /// The same for a call that has just come, and so knows its tool as it is now.
    pub async fn earlier_answer(&self) -> Result<Option<Answer>> {
        self.in_store(|store, approval| {
            approval.grants().try_for_each(|wanted| store.revoke_unless_for(wanted))
        })
        .await?;
        self.answer().await
    }

    /// Takes the host's answer. A no that was given elsewhere meanwhile stands.
    pub async fn settle(&self, mut answer: Answer) -> Result<Answer> {
        self.in_store(|store, approval| {
            // First, so that no other answer can come after the others are read.
            store.take_approval(&approval.fingerprint, &ApprovalState::Waiting)?;
            for state in store.approval_states(&approval.fingerprint)? {
                store.take_approval(&approval.fingerprint, &state)?;
                if let ApprovalState::Declined(reason) = state {
                    answer = Answer::No(reason);
                }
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
}
