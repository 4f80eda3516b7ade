//! The one call path: resolve, apply policy, validate, forward, record.

use std::sync::Arc;

use serde_json::Value;

use super::{
    CallError, Router,
    confirm::{self, Confirmation, Consent},
    journal::Record,
    once::{Attempt, Turn},
    resolve::{checked, read_arguments},
};
use crate::{
    catalog::Tool,
    client::Caller,
    store::Store,
    upstream::Request,
    wire::{Object, Payload, headers},
};

pub struct Call {
    pub name: String,
    /// Null if left out.
    pub arguments: Value,
    /// The request's other params, `_meta` among them, to pass on.
    pub rest: Object,
    pub via: Via,
    pub key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Via {
    /// A host calls a tool from its list, by its exact name.
    List,
    /// A model or a person gives a name, which may be loosely written.
    Name,
    /// The same, through the call tool that may only read.
    ReadOnlyName,
}

impl Call {
    pub fn new(name: String, arguments: Value, via: Via) -> Self {
        Self { name, arguments, rest: Object::new(), via, key: None }
    }
}

impl Router {
    pub async fn call(self: &Arc<Self>, caller: &Caller, call: Call) -> Result<Payload, CallError> {
        let (mut record, via) = (Record::begin(self, caller, &call), call.via);
        let (tool, outcome) = match self.resolve(caller, &call.name, via).await {
            Ok(tool) => {
                record.set_tool(&tool.name, tool.id());
                let outcome = self.call_once(caller, &tool, call, &mut record).await;
                (Some(tool), outcome)
            }
            Err(error) => (None, Err(error)),
        };
        if let Err(CallError::Unknown { withheld: Some((_, tool)), .. }) = &outcome {
            record.set_tool(&tool.name, tool.id());
        }
        record.finish(&outcome);
        let has_output_schema =
            via == Via::List && tool.is_some_and(|tool| tool.definition.has_output_schema);
        Ok(self.within_limit(caller, outcome?, has_output_schema).await)
    }

    /// A repeat is answered before anything is started or anyone is asked.
    async fn call_once(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &Arc<Tool>,
        mut call: Call,
        record: &mut Record<'_>,
    ) -> Result<Payload, CallError> {
        call.arguments = read_arguments(tool, call.arguments, call.via)?;
        let Some(key) = call.key.take().filter(|key| !key.is_empty()) else {
            return self.forward_call(caller, tool, call, record, None).await;
        };
        match self.take_turn(caller, key, tool, &call.arguments, continues(&call.rest)).await? {
            Turn::Repeat(outcome) => {
                record.replayed();
                outcome
            }
            Turn::First(mut attempt) => {
                let outcome = self.forward_call(caller, tool, call, record, Some(&mut attempt)).await;
                attempt.finish(&outcome).await;
                outcome
            }
        }
    }

    async fn forward_call(
        self: &Arc<Self>,
        caller: &Caller,
        known: &Tool,
        call: Call,
        record: &mut Record<'_>,
        attempt: Option<&mut Attempt>,
    ) -> Result<Payload, CallError> {
        let (Call { name, arguments, rest: mut params, via, .. }, server) = (call, &known.server.name);
        let unavailable = |reason| CallError::Unavailable { server: server.clone(), reason };
        let upstream = known
            .server
            .upstream
            .as_ref()
            .ok_or_else(|| unavailable("it comes from a saved catalog, so nothing runs".into()))?;
        let lease = upstream.connect(caller).await.map_err(|reason| unavailable(reason.0))?;
        // Starting the server may have replaced its stored catalog, and only its own word counts.
        let catalog = self.view(caller);
        let tool = catalog.get(&known.name).filter(|tool| tool.id() == known.id());
        let tool = tool.ok_or_else(|| CallError::unresolved(&catalog, &name, &[]))?;

        if via == Via::ReadOnlyName && !tool.is_read_only() {
            return Err(CallError::NotReadOnly(tool.clone()));
        }
        let arguments = checked(tool, arguments).await?;
        record.set_arguments(&arguments);
        let confirmation = tool.confirm.then(|| Confirmation::new(self, caller, tool, &arguments));
        if let Some(confirmation) = &confirmation {
            if let Consent::Ask(question) = confirmation.obtain(caller, &mut params).await? {
                return Ok(question);
            }
            // The rules may have changed while the user was deciding.
            let catalog = self.view(caller);
            if catalog.get(&tool.name).is_none_or(|now| now.id() != tool.id()) {
                return Err(CallError::unresolved(&catalog, &name, &[]));
            }
        }
        record.before_forwarding(tool).await?;
        attempt.into_iter().for_each(|attempt| attempt.may_have_run = true);

        let mirrored = tool.definition.checker().mirrored.iter();
        let headers = mirrored
            .filter_map(|param| Some((param.header.clone(), headers::encode(&param.text(&arguments)?)?)))
            .collect();
        params.insert("name".into(), tool.definition.name.as_str().into());
        params.insert("arguments".into(), arguments);
        caller.client.state.lock().last_server = Some(server.clone());
        let request = Request { headers, ..Request::new("tools/call", params) };
        let result = lease
            .relay(caller, request, tool.timeout(), &self.parked)
            .await
            .map_err(|failure| CallError::from_failure(server, failure))?;

        match confirmation {
            Some(confirmation) if result.needs_input() => confirmation.extend_to(&result).await?,
            _ if result.needs_input() || result.is_error() => {}
            _ => self.learn_from(caller, tool),
        }
        Ok(result)
    }

    /// Does store work that a call cannot go on without, off the async threads.
    pub(super) async fn need_store<T: Send + 'static>(
        &self,
        needed_for: &'static str,
        work: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, CallError> {
        let store = self.store.clone();
        let outcome =
            tokio::task::spawn_blocking(move || work(&store)).await.unwrap_or_else(|error| Err(error.into()));
        outcome.map_err(|error| CallError::Store { needed_for, reason: format!("{error:#}") })
    }
}

/// Whether a request brings the input that a server asked for.
pub(super) fn continues(params: &Object) -> bool {
    (params.contains_key("requestState") || params.contains_key("inputResponses"))
        && !confirm::is_own_state(params)
}
