//! What each request does.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_config::Mode;
use toolsift_core::{
    call::{Call, Via},
    catalog::Server,
    meta,
    servers::Need,
};
use toolsift_protocol::{
    client::{Answer, Caller},
    wire,
    wire::{APPS_EXTENSION, Era, Json, Object, Payload, Revision},
};

use super::{dialect, lists::List, session::Session};

const SEARCH_FIRST: &str = "This server stands in front of many others, whose tools are not listed one by one. \
     Use search_tools to find the tool for a task, then run it with call_tool or call_read_only_tool.";

impl Session {
    pub async fn answer(&self, caller: &Caller, method: &str, mut params: Object, arguments: Json) -> Answer {
        if let Some(list) = List::of(method) {
            if params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
                return Err(wire::invalid_params("unknown cursor: every list is one page"));
            }
            let result = self
                .list(list, &self.router.servers.settled(caller, Need::List(list.part())).await, caller)
                .await?;
            self.seen.lock().insert(list, list.fingerprint(&result));
            return Ok(result);
        }
        let field = |name| params.get(name).cloned().unwrap_or_default();
        match (method, caller.era()) {
            ("initialize", _) => Ok(self.greeting(
                caller,
                json!({"protocolVersion": caller.revision, "serverInfo": wire::identity()}),
            )),
            ("server/discover", _) => Ok(self.greeting(
                caller,
                json!({
                    "supportedVersions": Revision::KNOWN_VERSIONS,
                    "_meta": {wire::meta::SERVER_INFO: wire::identity()},
                }),
            )),
            ("tools/call", _) => {
                let Some(Value::String(name)) = params.shift_remove("name") else {
                    return Err(wire::invalid_params("tools/call needs a \"name\""));
                };
                self.call(caller, name, arguments, params).await
            }
            ("prompts/get", _) => self.router.features.get_prompt(caller, params).await,
            ("resources/read", _) => self.router.features.read_resource(caller, params).await,
            ("completion/complete", _) => self.router.features.complete_argument(caller, params).await,
            ("subscriptions/listen", Era::Modern) => {
                Err(wire::invalid_params("\"notifications\" must be an object"))
            }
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
                meta::task::answer(&self.router, caller, method, &params).await
            }
            _ => Err(wire::method_not_found(method)),
        }
    }

    async fn call(&self, caller: &Caller, name: String, arguments: Json, rest: Object) -> Answer {
        let mode = self.mode(&self.router.servers.view(caller));
        let call = Call { rest, ..Call::new(name, arguments, Via::List) };
        let (mut answer, found) = meta::dispatch(&self.router, caller, call, mode).await;
        if let (Ok(reply), Some(found), Mode::Search) = (&mut answer, &found, mode) {
            self.offer_apps(caller, found, reply).await;
        }
        if let Ok(reply) = &mut answer
            && caller.result_handling().is_some_and(|host| host.parses_text)
        {
            keep_text_from_being_parsed(reply);
        }
        let best = found.map(|found| found.unpinned(self.top_k()));
        // From 2026-07-28 on, a list may not change because of a request.
        if best.is_some()
            && mode == Mode::TopK
            && caller.era() == Era::Legacy
            && std::mem::replace(&mut *self.latest.lock(), best.clone()) != best
        {
            caller.notify(&List::Tools.notification(), Object::new()).await;
        }
        answer
    }

    /// The handshake never waits for servers, and an edit may add one, so it offers all that
    /// toolsift forwards and not only what today's servers have.
    fn greeting(&self, caller: &Caller, mut greeting: Value) -> Payload {
        greeting["capabilities"] = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
            "extensions": {APPS_EXTENSION: {}},
        });
        if caller.era() == Era::Modern {
            greeting["capabilities"]["extensions"][wire::tasks::EXTENSION] = json!({});
        } else if dialect::has_legacy_tasks(&caller.revision) {
            greeting["capabilities"]["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
        }
        let catalog = self.router.servers.catalog().view(&self.client);
        let listed_directly = |server: &&Arc<Server>| {
            self.mode(&catalog) == Mode::All || catalog.tools_of(server).any(|tool| tool.pinned)
        };
        let servers = catalog.servers.iter().filter(|server| !server.listing.instructions.is_empty());
        let theirs = servers.filter(listed_directly).map(|server| match catalog.servers.len() {
            1 => server.listing.instructions.clone(),
            _ => format!("Server {}:\n{}", server.name, server.listing.instructions),
        });
        let own = (self.mode(&catalog) != Mode::All).then(|| SEARCH_FIRST.to_owned());
        let parts: Vec<_> = own.into_iter().chain(theirs).collect();
        if !parts.is_empty() {
            greeting["instructions"] = parts.join("\n\n").into();
        }
        Payload::of(greeting)
    }
}

/// For a host that takes a result's text as its structured content, and then refuses a number or a
/// list. It leaves a result alone that has structured content, and shows its model only the blocks.
fn keep_text_from_being_parsed(reply: &mut Payload) {
    let is_other_json = |text: &str| Json::parse(text).is_ok_and(|json| !json.is_object());
    if reply.structured().is_none()
        && reply.blocks().first().and_then(|block| block["text"].as_str()).is_some_and(is_other_json)
    {
        reply.set("structuredContent", &Object::new());
    }
}
