//! Resolves the name in a call to a tool in the caller's view of the catalog.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use toolsift_protocol::client::Caller;
use toolsift_upstream::ListingPart;

use super::{CallError, Via};
use crate::{
    catalog::{Server, Tool, may_come_from},
    servers::{ListingNeed, Servers},
};

/// Returns the tool that `name` refers to. If the lookup fails and a config reload replaced a server
/// meanwhile, the lookup is repeated.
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
        if let Some(tool) = found.as_ref().ok().filter(|tool| tool.is_own()) {
            return Err(CallError::OwnTool(tool.name.clone()));
        }
        if found.is_ok() || !before.servers.iter().any(is_replaced) {
            return found;
        }
    }
}

/// Looks `name` up, first waiting only for the servers whose prefix fits the name. Waits for the other
/// servers only if none of the first has the tool.
async fn look_up(servers: &Servers, caller: &Caller, name: &str, via: Via) -> Result<Arc<Tool>, CallError> {
    let exact = || {
        let view = servers.view(caller);
        if via == Via::List {
            view.get(name).cloned()
        } else {
            view.visible(name).cloned().or_else(|| view.readable(name))
        }
    };
    list_earlier_servers(servers, caller, name).await;
    if let Some(tool) = exact() {
        return Ok(tool);
    }
    let view = servers.view(caller);
    // An MCP App calls a tool without its server's prefix, so the name is only known to be unique once every
    // server has listed its tools.
    if via == Via::List
        && view.has_every_listing()
        && let Some(tool) = view.called_by_app(name)
    {
        return Ok(tool.clone());
    }

    // The tool may be newer than its server's cached tool list, so the likely servers are asked for a fresh
    // list.
    let relist = async |server: &Arc<Server>| {
        // A server without a prefix could own any name, so an unknown name is no reason to start such a
        // server.
        let upstream =
            servers.upstream(server).filter(|upstream| !server.prefix().is_empty() || upstream.is_running());
        let Some(upstream) = upstream else { return Ok(()) };
        upstream.relist(caller).await.map_err(|reason| CallError::from_failure(server, reason))?;
        upstream.wait_for_announced(ListingPart::Tools).await;
        Ok(())
    };
    let may_own = |server: &&Arc<Server>| may_come_from(name, server.prefix()) && !view.withholds(name);
    let mut listings: FuturesUnordered<_> = view.servers.iter().filter(may_own).map(relist).collect();
    let mut failure = None;
    while let Some(listed) = listings.next().await {
        if let Some(tool) = exact() {
            return Ok(tool);
        }
        failure = failure.or(listed.err());
    }
    failure.map_or(Ok(()), Err)?;

    // An inexact name may refer to a tool of any server, so wait for all servers, or until the exact name
    // appears.
    let mut changes = servers.changes();
    let appears = async { while exact().is_none() && changes.recv().await.is_ok() {} };
    let may_be_readable = name.contains(':') || may_come_from(name, toolsift_config::LOCAL_SKILLS);
    let part = if may_be_readable { ListingPart::PromptsAndResources } else { ListingPart::Tools };
    tokio::select! {
        _ = servers.settled(caller, ListingNeed::List(part)) => {}
        () = appears => {}
    }
    let view = servers.view(caller);
    let matches = if via == Via::List {
        Vec::from_iter(view.called_by_app(name))
    } else {
        view.matching_tools_or_skills(name)
    };
    match (exact(), matches.as_slice()) {
        (Some(tool), _) => Ok(tool),
        (None, [tool]) => Ok((*tool).clone()),
        (None, matches) => Err(CallError::unresolved(&view, name, matches)),
    }
}

/// Fetches the tool lists of never-started servers that could take `name` from a later server. Among servers
/// that share a prefix, a name belongs to the first one in the config that has such a tool.
async fn list_earlier_servers(servers: &Servers, caller: &Caller, name: &str) {
    let view = servers.view(caller);
    if view.has_every_listing() {
        return;
    }
    let owners: Vec<_> = view.servers.iter().filter(|server| may_come_from(name, server.prefix())).collect();
    let holder = view.get(name).map(|tool| &tool.server.name);
    for (index, server) in owners.iter().enumerate().take_while(|(_, server)| Some(&server.name) != holder) {
        let shares_prefix = owners[index + 1..].iter().any(|later| later.prefix() == server.prefix());
        let Some(upstream) = servers.upstream(server) else { continue };
        if shares_prefix && !upstream.status().tried {
            let _ = upstream.relist(caller).await;
        }
    }
}
