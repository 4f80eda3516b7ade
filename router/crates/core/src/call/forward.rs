//! Sends requests to upstream servers: tool calls, and the requests that toolsift only passes through.

use toolsift_protocol::{
    client::Caller,
    wire::{Json, Object, Payload, headers, headers::Mirrored},
};
use toolsift_upstream::{Delivery, Lease, Parked, Request};

use super::{CallError, readable};
use crate::{
    catalog::{Kind, Server, Tool},
    servers::Servers,
};

/// Returns a connection to `server`, and starts the server if it is not running.
pub async fn connect(servers: &Servers, caller: &Caller, server: &Server) -> Result<Lease, CallError> {
    servers.connect(caller, server).await.map_err(|reason| CallError::from_failure(server, reason))
}

/// Returns a result that asks the client for its roots, if the server needs them before it takes the request.
pub async fn roots_question(
    servers: &Servers,
    caller: &Caller,
    server: &Server,
    params: &Object,
) -> Result<Option<Payload>, CallError> {
    servers
        .roots_question(caller, server, params)
        .await
        .map_err(|reason| CallError::from_failure(server, reason))
}

pub fn request(tool: &Tool, arguments: Json, mut params: Object, delivery: Delivery) -> Request {
    if tool.kind != Kind::Tool {
        return Request { delivery, ..readable::request(tool, &arguments, params) };
    }
    let texts = Mirrored::texts(&tool.definition.checker().mirrored, &arguments).into_iter();
    let headers = texts.filter_map(|(name, text)| Some((name.clone(), headers::encode(&text?)?))).collect();
    params.insert("name".into(), tool.definition.name.as_str().into());
    let needs_task = tool.definition.needs_task;
    Request {
        arguments: Some(arguments),
        headers,
        delivery,
        needs_task,
        ..Request::new("tools/call", params)
    }
}

/// Sends a call's request, and returns the reply as a tool result, even if the request read a resource or a
/// prompt.
pub async fn send(
    lease: Lease,
    caller: &Caller,
    tool: &Tool,
    request: Request,
    parked: &Parked,
) -> Result<Payload, CallError> {
    caller.client.state.lock().last_server = Some(tool.server.name.clone());
    let outcome = lease.relay(caller, request, tool.timeout(), parked).await;
    let result = outcome.map_err(|failure| CallError::from_failure(&tool.server, failure))?;
    Ok(if tool.kind == Kind::Tool || result.needs_input() {
        result
    } else {
        readable::as_tool_result(&result)
    })
}
