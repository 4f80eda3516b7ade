//! Dispatches each MCP request by its method, and answers the handshake.

use serde_json::{Value, json};
use toolsift_config::Mode;
use toolsift_core::{
    call::{Call, Via},
    dispatch,
    servers::ListingNeed,
};
use toolsift_protocol::{
    client::{Caller, ClientReply},
    wire,
    wire::{APPS_EXTENSION, Era, Json, Object, Payload, Revision},
};

use super::{dialect, lists::ListKind, session::Session};

const SEARCH_FIRST: &str = "This server stands in front of many others, whose tools are not listed one by one. \
     Use search_tools to find the tool for a task, then run it with call_tool or call_read_only_tool.";

impl Session {
    /// Answers one request. The `arguments` of a `tools/call` come apart from `params`, as unparsed JSON.
    pub async fn answer(
        &self,
        caller: &Caller,
        id: &Value,
        method: &str,
        mut params: Object,
        arguments: Json,
    ) -> ClientReply {
        if let Some(list) = ListKind::from_method(method) {
            if params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
                return Err(wire::invalid_params("unknown cursor: every list is one page"));
            }
            let catalog = self.router.servers.settled(caller, ListingNeed::List(list.part())).await;
            let result = self.list(list, &catalog, caller).await?;
            self.seen.lock().insert(list, list.fingerprint(&result));
            return Ok(result);
        }
        let field = |name| params.get(name).cloned().unwrap_or_default();
        match (method, caller.era()) {
            ("initialize", _) => {
                let fields = json!({"protocolVersion": caller.revision, "serverInfo": wire::identity()});
                Ok(self.handshake(caller, fields))
            }
            ("server/discover", _) => {
                let meta = json!({wire::meta::SERVER_INFO: wire::identity()});
                let fields = json!({"supportedVersions": Revision::KNOWN_VERSIONS, "_meta": meta});
                Ok(self.handshake(caller, fields))
            }
            ("tools/call", _) => {
                let Some(Value::String(name)) = params.shift_remove("name") else {
                    return Err(wire::invalid_params("tools/call needs a \"name\""));
                };
                self.call(caller, name, arguments, params).await
            }
            ("prompts/get", _) => self.router.passthrough.get_prompt(caller, params).await,
            ("resources/read", _) => self.router.passthrough.read_resource(caller, params).await,
            ("skills/list", _) => self.router.passthrough.list_skills(caller, &params).await,
            ("skills/get", _) => self.router.passthrough.get_skill(caller, params).await,
            ("resources/directory/read", _) => self.router.passthrough.read_directory(caller, params).await,
            ("completion/complete", _) => self.router.passthrough.complete_argument(caller, params).await,
            ("subscriptions/listen", Era::Modern) => self.listen(caller, id, &field("notifications")).await,
            ("ping", Era::Legacy) => Ok(Payload::default()),
            ("logging/setLevel", Era::Legacy) => {
                self.client.state.lock().log_level = Some(dialect::read_log_level(&field("level"))?);
                Ok(Payload::default())
            }
            ("resources/subscribe", Era::Legacy) => self.subscribe(caller, field("uri")).await,
            ("resources/unsubscribe", Era::Legacy) => {
                self.subscriptions.lock().remove(&field("uri"));
                Ok(Payload::default())
            }
            _ if method.starts_with("tasks/") => {
                dispatch::task::answer(&self.router, caller, method, &params).await
            }
            _ => Err(wire::method_not_found(method)),
        }
    }

    /// Answers `tools/call`. A call that was a search may also change the client's tool list.
    async fn call(&self, caller: &Caller, name: String, arguments: Json, rest: Object) -> ClientReply {
        let mode = self.mode(&self.router.servers.view(caller));
        let call = Call { rest, ..Call::new(name, arguments, Via::List) };
        let (mut answer, found) = dispatch::dispatch(&self.router, caller, call, mode).await;
        if let Ok(reply) = &mut answer {
            if let (Some(found), Mode::Search) = (&found, mode) {
                self.offer_apps(caller, found, reply).await;
            }
            if caller.result_handling().is_some_and(|host| host.parses_text) {
                keep_text_from_being_parsed(reply);
            }
        }
        // From protocol 2026-07-28 on, a request may not change the tool list.
        if let (Some(found), Mode::TopK, Era::Legacy) = (found, mode, caller.era()) {
            let best = found.unpinned(self.top_k());
            let previous = self.latest_hits.lock().replace(best.clone());
            if previous != Some(best) {
                caller.notify(&ListKind::Tools.notification(), Object::new()).await;
            }
        }
        answer
    }

    /// Adds the capabilities and the instructions to the result of `initialize` or `server/discover`.
    ///
    /// The result offers every capability that toolsift can forward, because the handshake never waits for
    /// upstreams, and an edit of the config may add an upstream later.
    fn handshake(&self, caller: &Caller, mut result: Value) -> Payload {
        result["capabilities"] = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
            "extensions": {APPS_EXTENSION: {}},
        });
        if caller.era() == Era::Modern {
            result["capabilities"]["extensions"][wire::tasks::EXTENSION] = json!({});
            result["capabilities"]["extensions"][wire::SKILLS_EXTENSION] = json!({"directoryRead": true});
        } else if dialect::has_legacy_tasks(&caller.revision) {
            result["capabilities"]["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
        }
        let catalog = self.router.servers.catalog().view(&self.client);
        let lists_all = self.mode(&catalog) == Mode::All;
        let mut parts = if lists_all { Vec::new() } else { vec![SEARCH_FIRST.to_owned()] };
        // An upstream's instructions are passed on only if some of its tools are in the client's list.
        for server in &catalog.servers {
            let instructions = &server.listing.instructions;
            if !instructions.is_empty() && (lists_all || catalog.tools_of(server).any(|tool| tool.pinned)) {
                parts.push(match catalog.servers.len() {
                    1 => instructions.clone(),
                    _ => format!("Server {}:\n{instructions}", server.name),
                });
            }
        }
        if !parts.is_empty() {
            result["instructions"] = parts.join("\n\n").into();
        }
        Payload::from_value(result)
    }
}

/// Adds an empty `structuredContent` to a result whose text is JSON but not an object.
///
/// Some hosts parse a result's text as its structured content, and then reject a number or an array. Such a
/// host skips that parsing if the result has structured content, and shows its model only the content blocks.
fn keep_text_from_being_parsed(reply: &mut Payload) {
    let is_other_json = |text: &str| Json::parse(text).is_ok_and(|json| !json.is_object());
    if reply.structured().is_none()
        && reply.blocks().first().and_then(|block| block["text"].as_str()).is_some_and(is_other_json)
    {
        reply.set("structuredContent", &Object::new());
    }
}
