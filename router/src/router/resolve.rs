//! Working out what a call means: which tool, with which arguments.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{CallError, RELIST_TIMEOUT, Router, Via};
use crate::{
    catalog::{Tool, may_come_from},
    client::Caller,
    upstream::{Part, Upstream},
    wire::Object,
};

/// A check that takes longer than this is left to the server.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

impl Router {
    /// Where servers share a prefix, the first keeps a name, so it must be heard before the name is used.
    async fn settle_owner(&self, caller: &Caller, name: &str) {
        let catalog = self.view(caller);
        let owners: Vec<_> =
            catalog.servers.iter().filter(|server| may_come_from(name, server.prefix())).collect();
        let rivals = owners
            .iter()
            .enumerate()
            .take_while(|(_, server)| catalog.get(name).is_none_or(|tool| tool.server.name != server.name));
        let is_contested =
            |place: usize| owners[place + 1..].iter().any(|later| later.prefix() == owners[place].prefix());
        let unheard: Vec<_> = rivals
            .filter(|(place, _)| is_contested(*place))
            .filter_map(|(_, server)| server.upstream.clone())
            .collect();
        for upstream in unheard.iter().filter(|upstream| !upstream.status().tried) {
            let _ = upstream.relist(caller).await;
        }
    }

    /// Finds the tool, waiting only for the servers that the name can belong to.
    pub(super) async fn resolve(
        &self,
        caller: &Caller,
        name: &str,
        via: Via,
    ) -> Result<Arc<Tool>, CallError> {
        let exact = || {
            let catalog = self.view(caller);
            if via == Via::List { catalog.get(name) } else { catalog.visible(name) }.cloned()
        };
        self.settle_owner(caller, name).await;
        if let Some(tool) = exact() {
            return Ok(tool);
        }
        let catalog = self.view(caller);
        if let Some(tool) = catalog.called_by_app(name).filter(|_| via == Via::List) {
            return Ok(tool.clone());
        }
        let ask = async |upstream: &Arc<Upstream>| {
            upstream.relist(caller).await.map_err(|reason| CallError::Unavailable {
                server: upstream.name().to_owned(),
                reason: reason.0,
            })?;
            let _ = tokio::time::timeout(
                RELIST_TIMEOUT,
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
        let catalog = self.view(caller);
        match (exact(), if via == Via::List { Vec::new() } else { catalog.matching(name) }.as_slice()) {
            (Some(tool), _) => Ok(tool),
            (None, [tool]) => Ok((*tool).clone()),
            (None, matches) => Err(CallError::unresolved(&catalog, name, matches)),
        }
    }
}

/// The arguments as an object. Models send them as a string, or wrapped once too often.
pub fn read_arguments(tool: &Arc<Tool>, mut arguments: Value, via: Via) -> Result<Value, CallError> {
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

pub async fn checked(tool: &Arc<Tool>, arguments: Value) -> Result<Value, CallError> {
    if !tool.server.settings.validate {
        return Ok(arguments);
    }
    let outcome = if tool.definition.checker().may_be_slow {
        let (definition, copy) = (tool.definition.clone(), arguments.clone());
        let check = tokio::task::spawn_blocking(move || definition.checker().check(copy));
        tokio::time::timeout(CHECK_TIMEOUT, check).await.ok().and_then(Result::ok).unwrap_or(Ok(arguments))
    } else {
        tool.definition.checker().check(arguments)
    };
    outcome.map_err(|problems| CallError::Invalid { tool: tool.clone(), problems })
}
