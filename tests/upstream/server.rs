//! The protocol, in either era.

use std::{
    collections::HashMap,
    io::Write,
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
};

use crate::Spec;

pub type Out = mpsc::UnboundedSender<String>;
pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

#[derive(Default)]
pub struct Server {
    pub spec: Spec,
    pub tools: Mutex<Vec<Value>>,
    pub general: Mutex<Option<Out>>,
    /// The event streams of HTTP+SSE, by session.
    pub streams: Mutex<HashMap<String, Out>>,
    pub questions: Mutex<HashMap<Value, oneshot::Sender<Value>>>,
    pub memory: Mutex<Value>,
    pub roots: Mutex<Value>,
    pub tasks: crate::tasks::Tasks,
    /// What the next call logs and prints for an earlier one.
    pub late_words: Mutex<Option<Value>>,
    pub sessions_lost: AtomicU64,
    /// Until this file exists, messages are logged and none is answered.
    silent_until: Mutex<Option<PathBuf>>,
    pub capabilities: Mutex<Value>,
    /// Like the Python SDK's, a stdio connection keeps the era that it opened with.
    opened_modern: Mutex<bool>,
    subscribed: Mutex<Vec<Value>>,
    listeners: Mutex<Vec<(Value, Value, Out)>>,
    running: Mutex<HashMap<Value, AbortHandle>>,
}

pub fn error(code: i32, message: &str) -> Value {
    json!({"code": code, "message": message})
}

pub fn notify(out: &Out, method: &str, params: Value) {
    let _ = out.send(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
}

impl Server {
    pub fn new(spec: Spec) -> Arc<Self> {
        Arc::new(Self { tools: Mutex::new(spec.tools.clone()), spec, ..Self::default() })
    }

    pub fn record(&self, message: &Value) {
        if let Some(path) = &self.spec.log {
            let mut entry = message.clone();
            entry["pid"] = std::process::id().into();
            let mut log = std::fs::OpenOptions::new().create(true).append(true).open(path).unwrap();
            log.write_all(format!("{entry}\n").as_bytes()).unwrap();
        }
    }

    pub fn receive(self: &Arc<Self>, message: Value, out: Out) {
        self.record(&message);
        if let Some(path) = message["params"]["arguments"]["do"]["silent_until"].as_str() {
            *self.silent_until.lock().unwrap() = Some(path.into());
        }
        let (id, session) = (message["id"].clone(), message["session"].clone());
        match message["method"].as_str() {
            None => drop(self.questions.lock().unwrap().remove(&id).map(|question| question.send(message))),
            Some("notifications/cancelled") => self
                .running
                .lock()
                .unwrap()
                .remove(&json!([session, message["params"]["requestId"]]))
                .iter()
                .for_each(AbortHandle::abort),
            Some("notifications/initialized" | "notifications/roots/list_changed") => {
                tokio::spawn(self.clone().follow_roots(out));
            }
            Some("ping") if self.spec.ignores_ping => {}
            Some(_) if id.is_null() => {}
            Some(_) => {
                let (server, key) = (self.clone(), json!([session, id]));
                let task = tokio::spawn(async move {
                    let outcome = server.answer(&message, &out).await;
                    server.running.lock().unwrap().remove(&json!([session, id]));
                    let _ = out.send(match outcome {
                        Ok(result) => format!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#),
                        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string(),
                    });
                });
                self.running.lock().unwrap().insert(key, task.abort_handle());
            }
        }
    }

    /// Like the filesystem server, it serves calls meanwhile, and takes a moment to apply the answer.
    async fn follow_roots(self: Arc<Self>, out: Out) {
        let Some(delay) = self.spec.asks_for_roots else { return };
        if self.capabilities.lock().unwrap()["roots"].is_null() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(delay)).await;
        let answer = self.ask(&json!({"method": "roots/list", "params": {}}), &out).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        *self.roots.lock().unwrap() = answer["result"]["roots"].clone();
    }

    /// Sends a notification to whoever asked for it, in either era.
    pub fn announce(&self, method: &str, params: Value) {
        let uri = &params["uri"];
        for (id, filter, out) in self.listeners.lock().unwrap().iter() {
            if uri.is_null() && filter["toolsListChanged"] == true
                || filter["resourceSubscriptions"].as_array().is_some_and(|uris| uris.contains(uri))
            {
                let mut params = params.clone();
                params["_meta"] = json!({SUBSCRIPTION: id});
                notify(out, method, params);
            }
        }
        if !*self.opened_modern.lock().unwrap()
            && (uri.is_null() || self.subscribed.lock().unwrap().contains(uri))
        {
            self.general.lock().unwrap().iter().for_each(|out| notify(out, method, params.clone()));
        }
    }

    /// Ends every `subscriptions/listen` request without a word, as a gateway does.
    pub fn drop_listeners(&self) {
        for (id, ..) in self.listeners.lock().unwrap().drain(..) {
            self.running.lock().unwrap().remove(&json!([null, id])).iter().for_each(AbortHandle::abort);
        }
    }

    async fn answer(&self, message: &Value, out: &Out) -> Result<String, Value> {
        let (method, params, spec) = (message["method"].as_str().unwrap(), &message["params"], &self.spec);
        while self.silent_until.lock().unwrap().as_ref().is_some_and(|path| !path.exists()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let modern = params["_meta"][REVISION].is_string();
        let capabilities = json!({
            "tools": {"listChanged": true}, "prompts": {}, "resources": {"subscribe": true}, "completions": {}, "logging": {},
        });
        let info = json!({"name": "upstream", "version": "1"});
        let mut result = match method {
            "server/discover" if spec.on_probe == "ignore" => std::future::pending().await,
            "server/discover" if spec.on_probe == "exit" => std::process::exit(1),
            "server/discover" if ["modern", "both"].contains(&spec.era.as_str()) => {
                *self.opened_modern.lock().unwrap() = spec.http.is_none();
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities, "instructions": spec.instructions})
            }
            "initialize" if spec.era == "modern" || *self.opened_modern.lock().unwrap() => {
                return Err(error(-32022, "Unsupported protocol version"));
            }
            "initialize" => {
                *self.capabilities.lock().unwrap() = params["capabilities"].clone();
                let revision = spec.revision.as_deref().or(params["protocolVersion"].as_str());
                json!({"protocolVersion": revision, "capabilities": capabilities, "serverInfo": info, "instructions": spec.instructions})
            }
            "tools/list" => self.page(params),
            "prompts/list" => json!({"prompts": spec.prompts}),
            "resources/list" if spec.hold_resources.is_some() => {
                while spec.hold_resources.as_ref().is_some_and(|path| path.exists()) {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                json!({"resources": [{"uri": format!("process://{}", std::process::id()), "name": "process"}]})
            }
            "resources/list" => json!({"resources": spec.resources}),
            "resources/templates/list" => json!({"resourceTemplates": spec.templates}),
            "prompts/get" => json!({"messages": [], "asked": params, "pid": std::process::id()}),
            "resources/read" if params["uri"].as_str().unwrap().contains("missing") => {
                return Err(error(-32002, "Resource not found"));
            }
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": spec.instructions}]}),
            "completion/complete" => json!({"completion": {"values": [params["ref"].to_string()]}}),
            "resources/subscribe" | "resources/unsubscribe" => {
                let mut subscribed = self.subscribed.lock().unwrap();
                subscribed.retain(|uri| *uri != params["uri"]);
                subscribed.extend((method == "resources/subscribe").then(|| params["uri"].clone()));
                json!({})
            }
            "subscriptions/listen" => {
                let (id, filter) = (&message["id"], &params["notifications"]);
                self.listeners.lock().unwrap().push((id.clone(), filter.clone(), out.clone()));
                notify(
                    out,
                    "notifications/subscriptions/acknowledged",
                    json!({"notifications": filter, "_meta": {SUBSCRIPTION: id}}),
                );
                std::future::pending().await
            }
            "ping" | "logging/setLevel" => json!({}),
            "tools/call" if params["arguments"]["do"]["task"] == true => self.create_task(params, modern)?,
            _ if method.starts_with("tasks/") => self.answer_on_task(method, params, out).await?,
            "tools/call" => match params["arguments"]["do"]["raw"].as_str() {
                Some(raw) => return Ok(raw.to_owned()),
                None => self.perform(params, modern, out).await?,
            },
            _ => return Err(error(-32601, "Method not found")),
        };
        if modern && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": info});
        }
        Ok(result.to_string())
    }

    fn page(&self, params: &Value) -> Value {
        let mut tools = self.tools.lock().unwrap().clone();
        if self.capabilities.lock().unwrap()["elicitation"].is_object() {
            tools.extend_from_slice(&self.spec.asking_tools);
        }
        let start = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let end = self.spec.page_size.map_or(tools.len(), |size| tools.len().min(start + size));
        let mut page = json!({"tools": tools[start..end]});
        if self.spec.repeat_cursor || end < tools.len() {
            page["nextCursor"] = if self.spec.repeat_cursor { 1 } else { end }.to_string().into();
        }
        page
    }
}
