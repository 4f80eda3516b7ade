//! Finding the tool that a name means.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use toolsift_protocol::client::Caller;
use toolsift_upstream::Part;

use super::{CallError, Via};
use crate::{
    catalog::{Server, Tool, may_come_from},
    servers::{Need, Servers},
};

/// The tool that `name` means. If a server's entry is edited meanwhile, its successor is asked too.
pub async fn resolve(
    servers: &Servers,
    caller: &Caller,
    name: &str,
    via: Via,
) -> Result<Arc<Tool>, CallError> {
    let is_replaced = |server: &Arc<Server>| server.entry.is_some() && servers.upstream(server).is_none();
    loop {
        let before = servers.catalog();
        let found = look_up(servers, caller, name, via).await;
        if found.is_ok() || !before.servers.iter().any(is_replaced) {
            return found;
        }
    }
}

/// Waits for the servers that the name can belong to, and for the others only if none of those has it.
async fn look_up(servers: &Servers, caller: &Caller, name: &str, via: Via) -> Result<Arc<Tool>, CallError> {
    let exact = || {
        let view = servers.view(caller);
        if via == Via::List {
            view.get(name).cloned()
        } else {
            view.visible(name).cloned().or_else(|| view.readable(name))
        }
    };
    list_earlier_rivals(servers, caller, name).await;
    if let Some(tool) = exact() {
        return Ok(tool);
    }
    let view = servers.view(caller);
    // An App's name for a tool is ambiguous while a server that may share it has yet to list its tools.
    if via == Via::List
        && view.has_every_listing()
        && let Some(tool) = view.called_by_app(name)
    {
        return Ok(tool.clone());
    }

    // The tool may be newer than its server's stored listing.
    let relist = async |server: &Arc<Server>| {
        // A server without a prefix could own any name, so it is not started for one that it lacked.
        let upstream =
            servers.upstream(server).filter(|upstream| !server.prefix().is_empty() || upstream.is_running());
        let Some(upstream) = upstream else { return Ok(()) };
        upstream.relist(caller).await.map_err(|reason| CallError::from_failure(server, reason))?;
        upstream.wait_for_announced(Part::Tools).await;
        Ok(())
    };
    let may_own = |server: &&Arc<Server>| may_come_from(name, server.prefix()) && !view.withholds(name);
    let mut answers: FuturesUnordered<_> = view.servers.iter().filter(may_own).map(relist).collect();
    let mut failure = None;
    while let Some(answer) = answers.next().await {
        if let Some(tool) = exact() {
            return Ok(tool);
        }
        failure = failure.or(answer.err());
    }
    failure.map_or(Ok(()), Err)?;

    // A loosely written name may mean a tool of any server.
    let mut changes = servers.changes();
    let appears = async { while exact().is_none() && changes.recv().await.is_ok() {} };
    tokio::select! {
        _ = servers.settled(caller, Need::List(if name.contains(':') { Part::Rest } else { Part::Tools })) => {}
        () = appears => {}
    }
    let view = servers.view(caller);
    let matches =
        if via == Via::List { Vec::from_iter(view.called_by_app(name)) } else { view.matching(name) };
    match (exact(), matches.as_slice()) {
        (Some(tool), _) => Ok(tool),
        (None, [tool]) => Ok((*tool).clone()),
        (None, matches) => Err(CallError::unresolved(&view, name, matches)),
    }
}

/// Where servers share a prefix, a name goes to the first that has it. So one that has never been
/// started must list its tools before a later server's tool is called by that name.
async fn list_earlier_rivals(servers: &Servers, caller: &Caller, name: &str) {
    let view = servers.view(caller);
    if view.has_every_listing() {
        return;
    }
    let owners: Vec<_> = view.servers.iter().filter(|server| may_come_from(name, server.prefix())).collect();
    let holder = view.get(name).map(|tool| &tool.server.name);
    for (place, server) in owners.iter().enumerate().take_while(|(_, server)| Some(&server.name) != holder) {
        let shares_prefix = owners[place + 1..].iter().any(|later| later.prefix() == server.prefix());
        if let Some(upstream) =
            servers.upstream(server).filter(|upstream| shares_prefix && !upstream.status().tried)
        {
            let _ = upstream.relist(caller).await;
        }
    }
}
