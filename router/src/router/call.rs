//! The one call path: resolve, apply policy, validate, forward, record.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{RELIST_PATIENCE, Router};
use crate::{
    catalog::{Catalog, Tool, may_come_from},
    client::Caller,
    upstream::{Failure, Part, Request, Upstream},
    wire::{Object, Payload, RpcError, headers},
};

/// A check that takes longer than this is left to the server.
const CHECK_PATIENCE: Duration = Duration::from_secs(1);

pub struct Call {
    pub name: String,
    /// Null if left out.
    pub arguments: Value,
    /// The request's other params, `_meta` among them, to pass on.
    pub rest: Object,
    pub via: Via,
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

pub enum CallError {
    Unknown {
        name: String,
        nearest: Vec<String>,
    },
    Ambiguous {
        name: String,
        candidates: Vec<String>,
    },
    NotReadOnly(Arc<Tool>),
    Invalid {
        tool: Arc<Tool>,
        problems: Vec<String>,
    },
    /// The call did not reach the server.
    Unavailable {
        server: String,
        reason: String,
    },
    /// The call may have run.
    Lost {
        server: String,
        reason: String,
    },
    Rpc {
        server: String,
        error: RpcError,
    },
}

impl CallError {
    /// The error for a name with no reading, or with several.
    pub fn unresolved(catalog: &Catalog, name: &str, readings: &[&Arc<Tool>]) -> Self {
        let name = name.to_owned();
        match readings {
            [] => Self::Unknown {
                nearest: catalog.nearest_names(&name).into_iter().map(str::to_owned).collect(),
                name,
            },
            several => Self::Ambiguous {
                name,
                candidates: several.iter().take(20).map(|tool| tool.name.clone()).collect(),
            },
        }
    }

    pub fn from_failure(server: &str, failure: Failure) -> Self {
        let server = server.to_owned();
        match failure {
            Failure::Rpc(error) => Self::Rpc { server, error },
            Failure::NotSent(reason) => Self::Unavailable { server, reason },
            Failure::Lost(reason) => Self::Lost { server, reason },
        }
    }
}

impl Router {
    pub async fn call(self: &Arc<Self>, caller: &Caller, call: Call) -> Result<Payload, CallError> {
        let Call { name, arguments, rest: mut params, via } = call;
        let known = self.resolve(caller, &name, via).await?;
        let server = known.server.name.clone();
        let unavailable = |reason| CallError::Unavailable { server: server.clone(), reason };
        let upstream = known
            .server
            .upstream
            .as_ref()
            .ok_or_else(|| unavailable("it comes from a saved catalog, so nothing runs".into()))?;
        let lease = upstream.connect(caller).await.map_err(unavailable)?;
        // Starting the server may have replaced its stored catalog, and only its own word counts.
        let catalog = self.catalog();
        let tool = catalog
            .get(&known.name)
            .filter(|tool| tool.server.name == server)
            .ok_or_else(|| CallError::unresolved(&catalog, &name, &[]))?;

        if via == Via::ReadOnlyName && !tool.is_read_only() {
            return Err(CallError::NotReadOnly(tool.clone()));
        }
        let arguments = checked(tool, read_arguments(tool, arguments, via)?).await?;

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
            .map_err(|failure| CallError::from_failure(&server, failure))?;

        if !result.is_error() && !result.needs_input() {
            self.learn_from(caller, tool);
        }
        Ok(result)
    }

    /// Finds the tool, waiting only for the servers that the name can belong to.
    async fn resolve(&self, caller: &Caller, name: &str, via: Via) -> Result<Arc<Tool>, CallError> {
        let exact = || {
            let catalog = self.catalog.load();
            if via == Via::List { catalog.get(name) } else { catalog.visible(name) }.cloned()
        };
        if let Some(tool) = exact() {
            return Ok(tool);
        }
        let catalog = self.catalog();
        if let Some(tool) = catalog.called_by_app(name).filter(|_| via == Via::List) {
            return Ok(tool.clone());
        }
        let ask = async |upstream: &Arc<Upstream>| {
            upstream
                .relist(caller)
                .await
                .map_err(|reason| CallError::Unavailable { server: upstream.name().to_owned(), reason })?;
            let _ = tokio::time::timeout(
                RELIST_PATIENCE,
                upstream.wait_until(|status| !status.is_refreshing(Part::Tools)),
            )
            .await;
            Ok(())
        };
        // A server without a prefix could own any name, so it is not started for one that it lacked.
        let owners = catalog
            .servers
            .iter()
            .filter(|server| may_come_from(name, server.prefix()) && !catalog.withholds(name));
        let owners = owners.filter_map(|server| {
            server.upstream.as_ref().filter(|upstream| !server.prefix().is_empty() || upstream.is_running())
        });
        let mut answers: FuturesUnordered<_> = owners.map(ask).collect();
        let mut failure = None;
        while let Some(answer) = answers.next().await {
            if let Some(tool) = exact() {
                return Ok(tool);
            }
            failure = failure.or(answer.err());
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        let mut changes = self.changes();
        let appears = async { while exact().is_none() && changes.recv().await.is_ok() {} };
        tokio::select! {
            _ = self.settled(caller, Part::Tools) => {}
            () = appears => {}
        }
        let catalog = self.catalog();
        match (exact(), if via == Via::List { Vec::new() } else { catalog.readings(name) }.as_slice()) {
            (Some(tool), _) => Ok(tool),
            (None, [tool]) => Ok((*tool).clone()),
            (None, readings) => Err(CallError::unresolved(&catalog, name, readings)),
        }
    }
}

/// The arguments as an object. Models send them as a string, or wrapped once too often.
fn read_arguments(tool: &Arc<Tool>, mut arguments: Value, via: Via) -> Result<Value, CallError> {
    let invalid = |problem| Err(CallError::Invalid { tool: tool.clone(), problems: vec![problem] });
    let is_wrapper = |fields: &Object| {
        let names_this_tool = |name: &Value| {
            name.as_str().is_some_and(|name| name == tool.name || name == tool.definition.name)
        };
        via != Via::List
            && fields.get("arguments").is_some_and(|inner| inner.is_object() || inner.is_string())
            && fields
                .iter()
                .all(|(key, value)| key == "arguments" || (key == "name" && names_this_tool(value)))
            && !tool.definition.checker().has_property("arguments")
    };
    loop {
        arguments = match arguments {
            Value::Null => return Ok(Object::new().into()),
            Value::Object(mut fields) if is_wrapper(&fields) => {
                fields.shift_remove("arguments").unwrap_or_default()
            }
            Value::Object(_) => return Ok(arguments),
            Value::String(text) if text.trim().is_empty() => Value::Null,
            Value::String(text) => match serde_json::from_str(&text) {
                Ok(parsed) => parsed,
                Err(error) => {
                    return invalid(format!(
                        "arguments must be a JSON object, and this string is not valid JSON ({error})"
                    ));
                }
            },
            _ => return invalid("arguments must be a JSON object of parameter names and values".into()),
        }
    }
}

async fn checked(tool: &Arc<Tool>, arguments: Value) -> Result<Value, CallError> {
    if !tool.server.settings.validate {
        return Ok(arguments);
    }
    let outcome = if tool.definition.checker().may_be_slow {
        let (definition, copy) = (tool.definition.clone(), arguments.clone());
        let check = tokio::task::spawn_blocking(move || definition.checker().check(copy));
        tokio::time::timeout(CHECK_PATIENCE, check).await.ok().and_then(Result::ok).unwrap_or(Ok(arguments))
    } else {
        tool.definition.checker().check(arguments)
    };
    outcome.map_err(|problems| CallError::Invalid { tool: tool.clone(), problems })
}
