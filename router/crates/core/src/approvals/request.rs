//! One call's request for approval, from the side of the process that would run it.
//!
//! A call that can wait is *held*: its own run goes into the waiting state. Any other *leaves* a run that
//! nobody holds, and takes that run's answer when it is sent again.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use toolsift_protocol::{client::Caller, wire::Json};
use toolsift_store::{Event, Grant, Origin, Run, RunKind, State, Store};
use toolsift_util::{fingerprint, text};

use super::{
    Answer, Approvals, Card, Extent, Place, Waiting,
    carried::{ANY_FOLDER, carried_form},
    grant, preview,
};
use crate::{
    catalog::{Catalog, Tool},
    runs::Lease,
    script_run::ScriptRun,
};

#[derive(Clone)]
pub struct Request {
    approvals: Arc<Approvals>,
    pub card: Arc<Card>,
    /// As a person is shown them: exactly, but for the config's own secrets.
    pub arguments: Arc<String>,
    /// The run that the call leaves if it cannot wait.
    left: Arc<Run>,
    /// The approvals that would cover the call, had `install` carried them over from the host.
    carried: Arc<[Grant]>,
}

impl Approvals {
    /// Nothing is stored yet. `id` is that of the call's audit entry.
    pub fn request(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &Arc<Tool>,
        arguments: &Json,
        script: Option<&ScriptRun>,
        id: &str,
    ) -> Request {
        let view = self.servers.view(caller);
        let secrets = view.secrets();
        let origin =
            Origin { host: caller.host.as_deref().unwrap_or_default().to_owned(), ..self.origin.clone() };
        let own = grant_for(&view, caller, &origin, tool, None);
        let can_last = |tool: &Tool| tool.confirm && !tool.definition.needs_user;
        let mut script_tools = IndexMap::new();
        if let Some(script) = script.filter(|_| can_last(tool)) {
            let named = script
                .quoted_names()
                .filter_map(|name| view.matching(name).try_into().ok())
                .map(|[tool]: [_; 1]| tool);
            script_tools.extend(
                [tool].into_iter().chain(named).filter(|tool| can_last(tool)).map(|tool| (&tool.name, tool)),
            );
        }
        // Replicas serve one deployment from different paths, and a call may come again to any of them.
        let project = (!self.shared.store.is_for_replicas()).then_some([&origin.config, &origin.folder]);
        let masked = secrets.mask_exact_arguments(arguments);
        let shown = masked.as_ref().unwrap_or(arguments);
        let (preview, is_preview_whole) = preview::of(shown);
        let card = Card {
            fingerprint: fingerprint(json!([
                own.id,
                own.definition,
                project,
                tool.fingerprint_of(arguments)
            ])),
            label: text::one_line(&view.name_for_records(tool, &tool.label())),
            who: own.who.clone(),
            asked_at: toolsift_store::now(),
            origin: Some(origin.clone()),
            summary: secrets.mask_distinctive(&tool.summary(200)),
            preview,
            is_preview_whole,
            holds_secret: masked.is_some(),
            script_key: script.map(|script| script.key.clone()).unwrap_or_default(),
            code: script.map(|script| secrets.mask_distinctive(&script.shown())).unwrap_or_default(),
            for_tool: can_last(tool).then(|| own.clone()),
            script_grants: script_tools
                .into_values()
                .map(|tool| grant_for(&view, caller, &origin, tool, script))
                .collect(),
        };
        let left = Run {
            identity: own.identity.clone(),
            request: card.fingerprint.clone(),
            summary: own.name.clone(),
            details: json!(own).to_string(),
            life: self.life(),
            ..Run::new(RunKind::Call, format!("{id}{LEFT}"), caller.owner(), String::new())
        };
        let folders = [ANY_FOLDER, &origin.folder].into_iter().filter(|_| can_last(tool));
        Request {
            carried: folders.map(|folder| carried_form(&own, caller, tool, folder)).collect(),
            approvals: self.clone(),
            card: card.into(),
            arguments: text::printable_json(shown).into(),
            left: left.into(),
        }
    }
}

/// Returns the standing approval that would cover `caller`'s calls of `tool`: all such calls, or only those
/// that `script` makes.
pub(super) fn grant_for(
    view: &Catalog,
    caller: &Caller,
    origin: &Origin,
    tool: &Tool,
    script: Option<&ScriptRun>,
) -> Grant {
    let script_identity = script.map(|script| &script.identity);
    let job = caller.job.as_ref().filter(|_| script.is_some());
    Grant {
        id: fingerprint(json!([
            caller.client.token,
            caller.name(),
            tool.server_identity(),
            tool.id(),
            script_identity
        ])),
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
pub(super) const LEFT: &str = "-left";

impl Request {
    async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.approvals.shared.store.run(move |store| work(store, &this)).await
    }

    fn ask(&self) -> Event {
        Event::Ask { card: json!(*self.card).to_string(), arguments: self.arguments.to_string() }
    }

    /// Uses up an answer to an equal call that was left, or else finds a standing approval.
    pub async fn earlier_answer(&self) -> Result<Option<Answer>> {
        self.in_store(|store, this| {
            let mut left = store.left_calls(&this.card.fingerprint)?;
            left.sort_by_key(|run| run.state != State::Declined);
            for run in left {
                if let Some((answer, _)) = answer_in(&run)
                    && store.advance(&run, &Event::Withdraw)?
                {
                    return Ok(Some(answer));
                }
            }
            this.standing_answer(store)
        })
        .await
    }

    fn standing_answer(&self, store: &Store) -> Result<Option<Answer>> {
        for wanted in self.card.covering_grants().chain(&*self.carried) {
            if let Some(grant) = store.standing(wanted)? {
                return Ok(Some(Answer::Yes(Extent::of(&grant))));
            }
        }
        Ok(None)
    }

    /// Puts the call's own run into the waiting state.
    pub async fn hold(&self, lease: &Lease) -> Result<()> {
        let run = lease.run.clone();
        self.in_store(move |store, this| {
            store.advance(&run, &this.ask())?;
            // A standing approval that was given a moment ago did not find this call waiting.
            if let Some(answer) = this.standing_answer(store)? {
                store.advance(&run, &answer.event(None))?;
            }
            Ok(())
        })
        .await
    }

    /// Acts on the answer in a held call's `run`. None if the call has been withdrawn.
    pub async fn take_answer(&self, run: Option<Run>) -> Result<Option<Answer>> {
        let Some(((answer, place), run)) = run.as_ref().and_then(answer_in).zip(run) else { return Ok(None) };
        let Answer::Yes(extent) = answer else { return Ok(Some(answer)) };
        self.in_store(move |store, this| {
            if !store.advance(&run, &Event::Proceed)? {
                return Ok(None);
            }
            if let Some(place) = place.filter(|_| extent != Extent::Once) {
                grant(store, &extent.grants(&this.card), extent, place)?;
                this.approvals.runs.wake();
            }
            Ok(Some(answer))
        })
        .await
    }

    /// Leaves the request for a person to answer, or renews an equal one. Gives its id.
    pub async fn leave(&self) -> Result<String> {
        self.in_store(|store, this| {
            let equal =
                store.left_calls(&this.card.fingerprint)?.into_iter().find(|run| run.state == State::Waiting);
            let run = Run { id: equal.as_ref().unwrap_or(&this.left).id.clone(), ..Run::clone(&this.left) };
            if equal.is_none() {
                store.add_runs(std::slice::from_ref(&run))?;
            }
            store.advance(&run, &this.ask()).map(|_| this.card.id(&run))
        })
        .await
    }

    /// The request that [`Self::leave`] gave this `id` for, if it was for this call and its answer has not
    /// been used.
    pub async fn left_with_id(&self, id: String) -> Result<Option<Waiting>> {
        self.in_store(move |store, this| {
            let left = store.left_calls(&this.card.fingerprint)?;
            Ok(left.into_iter().find(|run| this.card.id(run) == id).map(Waiting::of))
        })
        .await
    }

    /// Gives a request that was left the host's answer.
    pub async fn answer_left(&self, asked: Waiting, answer: Answer) -> Result<()> {
        self.in_store(move |_, this| this.approvals.answer(&asked, &answer, Place::Host).map(drop)).await
    }

    fn continuation(&self, request_state: Option<&Value>) -> String {
        fingerprint(json!([self.card.fingerprint, request_state]))
    }

    /// Leaves an approval for the retry of this call that brings its server's `request_state`.
    pub async fn leave_continuation(&self, request_state: Option<&Value>) -> Result<()> {
        let run = Run {
            request: self.continuation(request_state),
            state: State::Approved,
            ..Run::clone(&self.left)
        };
        self.in_store(|store, _| store.add_runs(&[run])).await
    }

    /// Uses up such an approval.
    pub async fn take_continuation(&self, request_state: Option<&Value>) -> Result<bool> {
        let request = self.continuation(request_state);
        self.in_store(move |store, _| {
            store.left_calls(&request)?.pop().map_or(Ok(false), |run| store.advance(&run, &Event::Withdraw))
        })
        .await
    }
}

/// Returns the user's decision that is stored in `run`, with the channel that was passed to
/// [`Answer::event`].
fn answer_in(run: &Run) -> Option<(Answer, Option<Place>)> {
    match run.state {
        State::Approved => {
            serde_json::from_str(&run.result).ok().map(|(extent, place)| (Answer::Yes(extent), place))
        }
        State::Declined => Some((Answer::No(run.result.clone()), None)),
        _ => None,
    }
}
