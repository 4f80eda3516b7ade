//! Routes requests for prompts, resources, skills, subscriptions and completions to the server that owns the item.

mod skills;

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    wire::{self, ErrorCode, Object, Payload, RpcError},
};
use toolsift_upstream::{ListingPart, Subscription, UpstreamRequest};

use crate::{
    call::{CallError, Forwarder},
    catalog::{Catalog, Server},
    servers::{ListingNeed, Servers},
};

/// A server, and that server's own name or URI for the requested prompt or resource.
type Route = (Arc<Server>, String);

/// Answers the MCP methods that toolsift passes through to a server without a tool call's checks.
pub struct Passthrough {
    servers: Arc<Servers>,
    forwarder: Forwarder,
}

impl Passthrough {
    pub fn new(servers: Arc<Servers>) -> Self {
        Self { forwarder: Forwarder::new(servers.clone()), servers }
    }

    pub async fn get_prompt(&self, caller: &Caller, mut params: Object) -> ClientReply {
        let (server, name) = self.prompt_route(caller, params.get("name")).await?;
        params.insert("name".into(), name.into());
        self.forward(caller, &server, UpstreamRequest::new("prompts/get", params)).await
    }

    pub async fn read_resource(&self, caller: &Caller, params: Object) -> ClientReply {
        let mut outcome = Err(no_such_resource(params.get("uri")));
        for (server, uri) in self.resource_routes(caller, params.get("uri")).await? {
            let mut params = params.clone();
            let asked = params.insert("uri".into(), uri.as_str().into()).unwrap_or_default();
            outcome = self.forward(caller, &server, UpstreamRequest::new("resources/read", params)).await;
            if asked != uri
                && asked.as_str().is_some_and(|asked| {
                    asked.starts_with("ui://") || self.servers.view(caller).skill_route(asked).is_some()
                })
            {
                outcome = outcome.map(|page| with_uri(page, &uri, &asked));
            }
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub async fn subscribe(&self, caller: &Caller, uri: &Value) -> Result<Subscription, RpcError> {
        let mut outcome = Err(no_such_resource(Some(uri)));
        for (server, uri) in self.resource_routes(caller, Some(uri)).await? {
            let Some(upstream) = self.servers.upstream(&server) else { continue };
            let subscribed = upstream.subscribe(caller, &uri).await;
            outcome = subscribed.map_err(|failure| to_rpc(CallError::from_failure(&server, failure)));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub async fn complete_argument(&self, caller: &Caller, mut params: Object) -> ClientReply {
        let mut reference = params.get("ref").cloned().unwrap_or_default();
        let (field, (server, original)) = match reference["type"].as_str() {
            Some("ref/prompt") => ("name", self.prompt_route(caller, reference.get("name")).await?),
            Some("ref/resource") => {
                let route = self.resource_routes(caller, reference.get("uri")).await?.into_iter().next();
                ("uri", route.ok_or_else(|| no_such_resource(reference.get("uri")))?)
            }
            _ => return Err(wire::invalid_params("\"ref\" must be a ref/prompt or a ref/resource")),
        };
        reference[field] = original.into();
        params.insert("ref".into(), reference);
        match self.forward(caller, &server, UpstreamRequest::new("completion/complete", params)).await {
            // toolsift declares completion for all its servers, so a server without it yields an empty list,
            // not an error.
            Err(error) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                Ok(Payload::from_value(json!({"completion": {"values": []}})))
            }
            outcome => outcome,
        }
    }

    async fn forward(&self, caller: &Caller, server: &Server, request: UpstreamRequest) -> ClientReply {
        self.forwarder.pass_through(caller, server, request).await.map_err(to_rpc)
    }

    /// Applies `find` to the caller's catalog. If that finds nothing, waits for the servers' lists and tries
    /// again.
    async fn look_up<T>(&self, caller: &Caller, find: impl Fn(&Catalog) -> Option<T>) -> Option<T> {
        match find(&self.servers.view(caller)) {
            None => find(
                &*self.servers.settled(caller, ListingNeed::List(ListingPart::PromptsAndResources)).await,
            ),
            found => found,
        }
    }

    async fn prompt_route(&self, caller: &Caller, name: Option<&Value>) -> Result<Route, RpcError> {
        let name = name.and_then(Value::as_str).unwrap_or_default();
        let find = |catalog: &Catalog| {
            let prompt = catalog.offerings().prompts.iter().find(|prompt| prompt.exposed == name)?;
            Some((prompt.server.clone(), prompt.original.clone()))
        };
        let route = self.look_up(caller, find).await;
        route.ok_or_else(|| wire::invalid_params(format!("Unknown prompt: {name}")))
    }

    /// Returns the servers to try for a resource URI, likeliest first, leaving out those on which a rule
    /// hides the resource or withholds its skill.
    async fn resource_routes(&self, caller: &Caller, uri: Option<&Value>) -> Result<Vec<Route>, RpcError> {
        let uri =
            uri.and_then(Value::as_str).ok_or_else(|| wire::invalid_params("\"uri\" must be a string"))?;
        let mut routes = self.possible_routes(caller, uri).await;
        let catalog = self.servers.view(caller);
        routes.retain(|(server, own)| {
            !catalog.hides(&server.spellings_of("", uri, own)) && !catalog.withholds_skill_at(server, own)
        });
        Ok(routes)
    }

    async fn possible_routes(&self, caller: &Caller, uri: &str) -> Vec<Route> {
        let owners = |catalog: &Catalog| {
            if let Some(route) = catalog.skill_route(uri) {
                return Some(vec![(route.server.clone(), route.to_server(uri))]);
            }
            if let Some((server, own)) = catalog.app(uri) {
                return Some(vec![(server.clone(), own.to_owned())]);
            }
            let owners = catalog.offerings().owners(uri);
            let mut routes: Vec<Route> =
                owners.map(|(server, uri)| (server.clone(), uri.to_owned())).collect();
            routes.dedup_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
            Some(routes).filter(|routes| !routes.is_empty())
        };
        if let Some(routes) = self.look_up(caller, owners).await {
            return routes;
        }
        // Tool results and MCP Apps link to resources that no server lists. So every server with resources is
        // tried, starting with the one that the client called last.
        let catalog = self.servers.view(caller);
        let last = caller.client.state.lock().last_server.clone();
        let mut servers: Vec<_> =
            catalog.servers.iter().filter(|server| server.listing.has("resources")).collect();
        let is_running = |server| self.servers.upstream(server).is_some_and(|upstream| upstream.is_running());
        servers.sort_by_key(|server| (Some(&server.name) != last.as_ref(), !is_running(server)));
        servers.into_iter().map(|server| (server.clone(), uri.to_owned())).collect()
    }
}

/// Replaces the server's `own` URI in a resource's contents with the URI that the host `asked` for, because
/// the host finds an MCP App's page or a skill's file by that URI.
fn with_uri(mut result: Payload, own: &str, asked: &Value) -> Payload {
    if let Some(mut contents) = result.get::<Vec<Payload>>("contents") {
        for page in contents.iter_mut().filter(|item| item.get::<String>("uri").is_some_and(|uri| uri == own))
        {
            page.set("uri", asked);
        }
        result.set("contents", &contents);
    }
    result
}

fn to_rpc(error: CallError) -> RpcError {
    match error {
        CallError::Rpc { error, .. } => error,
        other => wire::internal_error(other.to_string()),
    }
}

fn no_such_resource(uri: Option<&Value>) -> RpcError {
    RpcError::resource_not_found("Resource not found", Some(json!({"uri": uri})))
}
