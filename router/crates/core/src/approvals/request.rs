//! One call's approval request, as seen by the process that would run the call.
//!
//! A call that can wait for approval is *held*: its own run goes into the waiting state. A call that cannot
//! wait stores an *unheld* run and returns. When the client sends the call again, it uses the decision stored
//! in the unheld run.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use toolsift_protocol::{client::Caller, wire::Json};
use toolsift_secrets::Secrets;
use toolsift_store::{Grant, Origin, Run, RunEvent, RunKind, RunState, Store};
use toolsift_util::{fingerprint, text};

use super::{
    ApprovalCard, ApprovalChannel, ApprovalScope, Approvals, Decision, WaitingCall,
    carried::{ANY_FOLDER, carried_form},
    grant, preview,
};
use crate::{
    catalog::{Catalog, Tool},
    runs::RunLease,
    script_context::ScriptContext,
};

/// A call's request for approval.
pub struct ApprovalRequest {
    approvals: Arc<Approvals>,
    /// The approval card without its summary, preview and code, which only `prompt` has.
    pub card: ApprovalCard,
    /// The run that is stored if the call cannot wait for approval.
    unheld: Run,
    /// The approvals that would cover the call if `install` had carried them over from the host.
    carried: Vec<Grant>,
    /// What the user is shown. It is built on first use, so a call under a standing approval does not pay for
    /// formatting its arguments.
    pub prompt: LazyLock<Prompt, Box<dyn FnOnce() -> Prompt + Send>>,
}

/// Everything that the user is shown when asked to approve a call.
pub struct Prompt {
    pub card: ApprovalCard,
    /// The call's full arguments as JSON, with only the config's secrets masked.
    pub arguments: String,
}

impl Approvals {
    /// Prepares the approval request for the call whose audit entry has this `id`. Nothing is stored yet.
    pub(crate) fn request(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &Arc<Tool>,
        arguments: &Json,
        script: Option<Arc<ScriptContext>>,
        id: &str,
    ) -> Arc<ApprovalRequest> {
        let view = self.servers.view(caller);
        let host = caller.host.as_deref().unwrap_or_default().to_owned();
        let origin = Origin { host, ..self.origin.clone() };
        let own = grant_for(&view, caller, &origin, tool, None);
        // Replicas serve one deployment from different paths, and a retry may reach any of them, so their
        // fingerprints leave the paths out.
        let project = (!self.shared.store.is_for_replicas()).then_some([&origin.config, &origin.folder]);
        let terms = json!([own.id, own.definition, project, tool.fingerprint_of(arguments)]);
        let mut card = ApprovalCard {
            fingerprint: fingerprint(terms),
            label: text::one_line(&view.name_for_records(tool, &tool.label())),
            who: own.who.clone(),
            asked_at: toolsift_store::now(),
            origin: Some(origin.clone()),
            script_key: script.as_ref().map(|script| script.key.clone()).unwrap_or_default(),
            ..ApprovalCard::default()
        };
        let unheld = Run {
            identity: own.identity.clone(),
            request: card.fingerprint.clone(),
            summary: own.name.clone(),
            details: json!(own).to_string(),
            ttl_ms: self.timeout_millis(),
            ..Run::new(RunKind::Call, format!("{id}{UNHELD_SUFFIX}"), caller.owner(), String::new())
        };
        let mut carried = Vec::new();
        if allows_standing_approval(tool) {
            carried =
                [ANY_FOLDER, &origin.folder].map(|folder| carried_form(&own, caller, tool, folder)).into();
            card.for_tool = Some(own);
            if let Some(script) = &script {
                let for_script = |tool| grant_for(&view, caller, &origin, tool, Some(script));
                card.script_grants = script_tools(&view, tool, script).into_iter().map(for_script).collect();
            }
        }
        let prompt = LazyLock::<_, Box<dyn FnOnce() -> Prompt + Send>>::new({
            let card = card.clone();
            let tool = tool.clone();
            let arguments = arguments.clone();
            Box::new(move || Prompt::new(card, view.secrets(), &tool, &arguments, script.as_deref()))
        });
        Arc::new(ApprovalRequest { approvals: self.clone(), card, unheld, carried, prompt })
    }
}

impl Prompt {
    /// Completes `card` with the parts that only the user needs.
    fn new(
        mut card: ApprovalCard,
        secrets: &Secrets,
        tool: &Tool,
        given: &Json,
        script: Option<&ScriptContext>,
    ) -> Self {
        let masked = secrets.mask_exact_arguments(given);
        let shown = masked.as_ref().unwrap_or(given);
        card.summary = secrets.mask_distinctive(&tool.summary(200));
        (card.preview, card.is_preview_whole) = preview::build(shown);
        card.holds_secret = masked.is_some();
        card.code = script.map(|script| secrets.mask_distinctive(&script.shown())).unwrap_or_default();
        Self { card, arguments: text::printable_json(shown) }
    }
}

/// A standing approval is bound to a tool's definition. A skill gets none, because its files can change while its
/// definition stays the same.
fn allows_standing_approval(tool: &Tool) -> bool {
    tool.confirm && !tool.definition.needs_user && tool.skill.is_none()
}

/// Returns the tools that an approval "for this script" covers: the `called` tool, then the other tools that
/// the code names and that need approval.
fn script_tools<'a>(view: &'a Catalog, called: &'a Tool, script: &ScriptContext) -> Vec<&'a Tool> {
    let mut tools = IndexMap::from([(&called.name, called)]);
    for name in script.quoted_names() {
        if let [tool] = view.matching(name)[..]
            && allows_standing_approval(tool)
        {
            tools.insert(&tool.name, tool);
        }
    }
    tools.into_values().collect()
}

/// Returns the standing approval that would cover `caller`'s calls of `tool`: all such calls, or only those
/// that `script` makes.
pub(super) fn grant_for(
    view: &Catalog,
    caller: &Caller,
    origin: &Origin,
    tool: &Tool,
    script: Option<&ScriptContext>,
) -> Grant {
    let script_identity = script.map(|script| &script.identity);
    let job = caller.job.as_ref().filter(|_| script.is_some());
    let terms =
        json!([caller.client.token, caller.name(), tool.server_identity(), tool.id(), script_identity]);
    Grant {
        id: fingerprint(terms),
        who: caller.name().to_owned(),
        name: view.name_for_records(tool, &tool.name),
        server: tool.server.name.clone(),
        tool: view.name_for_records(tool, &tool.definition.name),
        identity: tool.server_identity().to_owned(),
        origin: Some(origin.clone()),
        definition: tool.definition.hash(),
        script: script_identity.cloned().unwrap_or_default(),
        script_key: script.map(|script| script.key.clone()).unwrap_or_default(),
        job: job.map(|job| job.id.clone()).unwrap_or_default(),
        ..Grant::default()
    }
}

/// The suffix of an unheld run's id. The suffix is needed because the call may also have a run of its own
/// under the plain id.
pub(super) const UNHELD_SUFFIX: &str = "-left";

impl ApprovalRequest {
    async fn in_store<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.approvals.shared.store.run(move |store| work(store, &this)).await
    }

    fn ask_event(&self) -> RunEvent {
        let Prompt { card, arguments } = &*self.prompt;
        RunEvent::Ask { card: json!(card).to_string(), arguments: arguments.clone() }
    }

    /// Consumes the user's decision on an equal unheld call, with refusals taking priority. If there is none,
    /// looks for a standing approval.
    pub async fn earlier_answer(self: &Arc<Self>) -> Result<Option<Decision>> {
        self.in_store(|store, this| {
            let mut unheld = store.unheld_calls(&this.card.fingerprint)?;
            unheld.sort_by_key(|run| run.state != RunState::Declined);
            for run in unheld {
                if let Some((answer, _)) = answer_in(&run)
                    && store.advance(&run, &RunEvent::Withdraw)?
                {
                    return Ok(Some(answer));
                }
            }
            this.standing_answer(store)
        })
        .await
    }

    fn standing_answer(&self, store: &Store) -> Result<Option<Decision>> {
        for wanted in self.card.covering_grants().chain(&self.carried) {
            if let Some(grant) = store.grant_covering(wanted)? {
                return Ok(Some(Decision::Approve(ApprovalScope::from_grant(&grant))));
            }
        }
        Ok(None)
    }

    /// Moves the call's own run into the waiting state, where the page and the terminal can see it.
    pub async fn hold(self: &Arc<Self>, lease: &RunLease) -> Result<()> {
        let run = lease.run.clone();
        self.in_store(move |store, this| {
            store.advance(&run, &this.ask_event())?;
            // A standing approval given just before this call began to wait would have missed it, so check
            // again.
            if let Some(answer) = this.standing_answer(store)? {
                store.advance(&run, &answer.event(None))?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the decision stored in a held call's `run`, and creates any standing approval that the user
    /// chose. Returns `None` if the call was withdrawn.
    pub async fn take_answer(self: &Arc<Self>, run: Option<Run>) -> Result<Option<Decision>> {
        let Some(run) = run else { return Ok(None) };
        let Some((answer, channel)) = answer_in(&run) else { return Ok(None) };
        let Decision::Approve(scope) = answer else { return Ok(Some(answer)) };
        self.in_store(move |store, this| {
            if !store.advance(&run, &RunEvent::Proceed)? {
                return Ok(None);
            }
            if let Some(channel) = channel.filter(|_| scope != ApprovalScope::Once) {
                grant(store, &scope.grants(&this.card), scope, channel)?;
                this.approvals.runs.wake();
            }
            Ok(Some(answer))
        })
        .await
    }

    /// Stores the request as an unheld run for the user to answer, or renews an equal one that still waits.
    /// Returns the approval request's id.
    pub async fn store_unheld(self: &Arc<Self>) -> Result<String> {
        self.in_store(|store, this| {
            let mut run = this.unheld.clone();
            let equal = store.unheld_calls(&this.card.fingerprint)?;
            match equal.into_iter().find(|run| run.state == RunState::Waiting) {
                Some(waiting) => run.id = waiting.id,
                None => store.add_runs(std::slice::from_ref(&run))?,
            }
            store.advance(&run, &this.ask_event()).map(|_| this.card.id(&run))
        })
        .await
    }

    /// Returns the unheld request with this `id`, if it was stored for an equal call and its decision has not
    /// been consumed.
    pub async fn find_unheld(self: &Arc<Self>, id: String) -> Result<Option<WaitingCall>> {
        self.in_store(move |store, this| {
            let equal = store.unheld_calls(&this.card.fingerprint)?;
            Ok(equal.into_iter().find(|run| this.card.id(run) == id).map(WaitingCall::from_run))
        })
        .await
    }

    /// Stores the decision that the user made in the host on an unheld request.
    pub async fn answer_unheld(self: &Arc<Self>, asked: WaitingCall, answer: Decision) -> Result<()> {
        self.in_store(move |_, this| this.approvals.answer(&asked, &answer, ApprovalChannel::Host).map(drop))
            .await
    }

    fn continuation(&self, request_state: Option<&Value>) -> String {
        fingerprint(json!([self.card.fingerprint, request_state]))
    }

    /// Stores a single-use approval for the retry of this call that carries the server's `request_state`.
    pub async fn approve_continuation(self: &Arc<Self>, request_state: Option<&Value>) -> Result<()> {
        let run = Run {
            request: self.continuation(request_state),
            state: RunState::Approved,
            ..self.unheld.clone()
        };
        self.in_store(|store, _| store.add_runs(&[run])).await
    }

    /// Consumes the approval that [`Self::approve_continuation`] stored for `request_state`. Returns false if
    /// there is none.
    pub async fn take_continuation(self: &Arc<Self>, request_state: Option<&Value>) -> Result<bool> {
        let request = self.continuation(request_state);
        self.in_store(move |store, _| {
            store
                .unheld_calls(&request)?
                .pop()
                .map_or(Ok(false), |run| store.advance(&run, &RunEvent::Withdraw))
        })
        .await
    }
}

/// Returns the user's decision that is stored in `run`, with the channel that was passed to
/// [`Decision::event`].
fn answer_in(run: &Run) -> Option<(Decision, Option<ApprovalChannel>)> {
    match run.state {
        RunState::Approved => {
            serde_json::from_str(&run.result).ok().map(|(scope, channel)| (Decision::Approve(scope), channel))
        }
        RunState::Declined => Some((Decision::Decline(run.result.clone()), None)),
        _ => None,
    }
}
