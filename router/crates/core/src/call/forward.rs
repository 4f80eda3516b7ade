//! Sends requests to upstream servers: tool calls, and the requests that toolsift only passes through.

use std::sync::Arc;

use toolsift_protocol::{
    client::Caller,
    wire::{Json, Object, Payload, headers, headers::MirroredParameter},
};
use toolsift_upstream::{Delivery, InstanceLease, ParkedCalls, UpstreamRequest};

use super::{CallError, readable, skill};
use crate::{
    catalog::{Server, Skill, Tool, ToolKind},
    servers::Servers,
};

type Result<T> = std::result::Result<T, CallError>;

/// Connects to upstream servers, and relays requests to them.
pub struct Forwarder {
    servers: Arc<Servers>,
    parked: ParkedCalls,
}

impl Forwarder {
    pub fn new(servers: Arc<Servers>) -> Self {
        Self { servers, parked: ParkedCalls::default() }
    }

    /// Returns a result that asks the client for its roots, if the server needs them before it takes the
    /// request.
    pub async fn ask_roots(
        &self,
        caller: &Caller,
        server: &Server,
        params: &Object,
    ) -> Result<Option<Payload>> {
        let question = self.servers.roots_question(caller, server, params).await;
        question.map_err(|reason| CallError::from_failure(server, reason))
    }

    /// Returns a connection to `server`, and starts the server if it is not running.
    pub async fn connect(&self, caller: &Caller, server: &Server) -> Result<InstanceLease> {
        self.servers.connect(caller, server).await.map_err(|reason| CallError::from_failure(server, reason))
    }

    /// Returns a connection to the server of `tool`, or None for a local skill, which has no server.
    pub async fn connect_for(&self, caller: &Caller, tool: &Tool) -> Result<Option<InstanceLease>> {
        match tool.skill.as_deref() {
            Some(Skill::Local(_)) => Ok(None),
            _ => self.connect(caller, &tool.server).await.map(Some),
        }
    }

    /// Sends a call's request, and returns the reply as a tool result, even if the request read a resource, a
    /// prompt or a skill.
    pub async fn send(
        &self,
        lease: Option<InstanceLease>,
        caller: &Caller,
        tool: &Tool,
        mut request: UpstreamRequest,
    ) -> Result<Payload> {
        let relay = async |request| {
            let lease = match lease {
                Some(lease) => lease,
                None => self.connect(caller, &tool.server).await?,
            };
            caller.client.state.lock().last_server = Some(tool.server.name.clone());
            let outcome = lease.relay(caller, request, tool.timeout(), &self.parked).await;
            outcome.map_err(|failure| CallError::from_failure(&tool.server, failure))
        };
        let Some(origin) = tool.skill.as_deref() else {
            let result = relay(request).await?;
            let is_tool_result = tool.kind == ToolKind::Tool || result.needs_input();
            return Ok(if is_tool_result { result } else { readable::as_tool_result(&result) });
        };
        let reading = skill::Reading::new(tool, request.arguments.take());
        match origin {
            Skill::Local(local) => Ok(reading.local(caller, local).await),
            Skill::Served { skill, .. } => {
                let uri = match reading.uri_in(skill) {
                    Ok(uri) => uri,
                    Err(refusal) => return Ok(refusal),
                };
                if let Some(cause) = self.servers.view(caller).why_unreadable(&tool.server, skill, &uri) {
                    return Ok(reading.refusal(cause));
                }
                request.params.insert("uri".into(), uri.as_str().into());
                let result = relay(request).await?;
                if result.needs_input() {
                    return Ok(result);
                }
                // A mismatch most often means that the listing is out of date.
                let checked = reading.served(skill, &uri, &result);
                if checked.is_error() {
                    self.servers.list_skills_again(&tool.server).await;
                }
                Ok(checked)
            }
        }
    }

    /// Sends a request that needs none of a tool call's checks, such as `prompts/get`, and returns the
    /// server's result.
    pub async fn pass_through(
        &self,
        caller: &Caller,
        server: &Server,
        request: UpstreamRequest,
    ) -> Result<Payload> {
        // The protocol does not allow a completion request to ask the client for input.
        if request.method != "completion/complete"
            && let Some(question) = self.ask_roots(caller, server, &request.params).await?
        {
            return Ok(question);
        }
        let lease = self.connect(caller, server).await?;
        let outcome = lease.relay(caller, request, server.settings.timeout, &self.parked).await;
        outcome.map_err(|failure| CallError::from_failure(server, failure))
    }
}

/// Builds the upstream request for a call of `tool`, which may also be a resource or a prompt.
pub fn request(tool: &Tool, arguments: Json, mut params: Object, delivery: Delivery) -> UpstreamRequest {
    if tool.kind == ToolKind::Skill {
        return UpstreamRequest {
            arguments: Some(arguments),
            delivery,
            ..UpstreamRequest::new("resources/read", params)
        };
    }
    if tool.kind != ToolKind::Tool {
        return UpstreamRequest { delivery, ..readable::request(tool, &arguments, params) };
    }
    let texts = MirroredParameter::header_values(&tool.definition.checker().mirrored, &arguments).into_iter();
    let headers = texts.filter_map(|(name, text)| Some((name.clone(), headers::encode(&text?)?))).collect();
    params.insert("name".into(), tool.definition.name.as_str().into());
    let needs_task = tool.definition.needs_task;
    let request = UpstreamRequest::new("tools/call", params);
    UpstreamRequest { arguments: Some(arguments), headers, delivery, needs_task, ..request }
}
