//! Answers MCP requests on both the legacy and the modern protocol, whatever the transport.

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

/// The queue of JSON frames on their way to a client.
pub type Outbox = mpsc::UnboundedSender<String>;
pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// The protocol that a request uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

#[derive(Default)]
pub struct Server {
    pub spec: Spec,
    pub tools: Mutex<Vec<Value>>,
    /// Where notifications go that belong to no request.
    pub notification_stream: Mutex<Option<Outbox>>,
    /// The open event streams of the HTTP+SSE transport, by session id.
    pub streams: Mutex<HashMap<String, Outbox>>,
    /// The server's own requests that await the client's response, by request id.
    pub questions: Mutex<HashMap<Value, oneshot::Sender<Value>>>,
    /// The value that the last `remember` step stored, which later reports include.
    pub memory: Mutex<Value>,
    pub roots: Mutex<Value>,
    pub tasks: crate::tasks::Tasks,
    /// The text of the last call's `say_late` step. The next call logs this text and prints it to stderr.
    pub delayed_log: Mutex<Option<Value>>,
    /// The number of `lose_session` steps so far. The number is part of the session id.
    pub sessions_lost: AtomicU64,
    /// The file that a `silent_until` step named. Until the file exists, requests are logged but not
    /// answered.
    silent_until: Mutex<Option<PathBuf>>,
    pub capabilities: Mutex<Value>,
    /// True once `server/discover` has been answered on stdio. The server then refuses `initialize`, as the
    /// Python SDK does.
    opened_modern: Mutex<bool>,
    subscribed: Mutex<Vec<Value>>,
    /// The request id, filter and outbox of each open `subscriptions/listen` request.
    listeners: Mutex<Vec<(Value, Value, Outbox)>>,
    /// The tasks that are answering requests, by `[session, request id]`.
    running: Mutex<HashMap<Value, AbortHandle>>,
}

pub fn error(code: i32, message: &str) -> Value {
    json!({"code": code, "message": message})
}

pub fn notify(out: &Outbox, method: &str, params: Value) {
    let _ = out.send(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
}

impl Server {
    pub fn new(spec: Spec) -> Arc<Self> {
        Arc::new(Self { tools: Mutex::new(spec.tools.clone()), spec, ..Self::default() })
    }

    /// Appends `message` to the log file, with this process's id.
    pub fn record(&self, message: &Value) {
        if let Some(path) = &self.spec.log {
            let mut entry = message.clone();
            entry["pid"] = std::process::id().into();
            let mut log = std::fs::OpenOptions::new().create(true).append(true).open(path).unwrap();
            log.write_all(format!("{entry}\n").as_bytes()).unwrap();
        }
    }

    /// Logs and handles one incoming message. Each request is answered by a task of its own.
    pub fn receive(self: &Arc<Self>, message: Value, out: Outbox) {
        self.record(&message);
        if let Some(path) = message["params"]["arguments"]["do"]["silent_until"].as_str() {
            *self.silent_until.lock().unwrap() = Some(path.into());
        }
        let id = message["id"].clone();
        let session = message["session"].clone();
        match message["method"].as_str() {
            None => drop(self.questions.lock().unwrap().remove(&id).map(|question| question.send(message))),
            Some("notifications/cancelled") if self.spec.ignores_cancellation => {}
            Some("notifications/cancelled") => self.abort(&json!([session, message["params"]["requestId"]])),
            Some("notifications/initialized" | "notifications/roots/list_changed") => {
                tokio::spawn(self.clone().follow_roots(out));
            }
            Some("ping") if self.spec.ignores_ping => {}
            Some(_) if id.is_null() => {}
            Some(_) => {
                let server = self.clone();
                let key = json!([session, id]);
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

    /// Stops answering the request whose key in `running` is `key`.
    fn abort(&self, key: &Value) {
        if let Some(task) = self.running.lock().unwrap().remove(key) {
            task.abort();
        }
    }

    /// Requests the client's roots. Like the reference filesystem server, this server keeps serving calls
    /// meanwhile, and takes a moment to apply the answer.
    async fn follow_roots(self: Arc<Self>, out: Outbox) {
        let Some(delay) = self.spec.asks_for_roots else { return };
        if self.capabilities.lock().unwrap()["roots"].is_null() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(delay)).await;
        let answer = self.ask(&json!({"method": "roots/list", "params": {}}), &out).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        *self.roots.lock().unwrap() = answer["result"]["roots"].clone();
    }

    /// Sends a notification to the clients that subscribed to it, on either protocol.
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
            && let Some(out) = &*self.notification_stream.lock().unwrap()
        {
            notify(out, method, params.clone());
        }
    }

    /// Ends every `subscriptions/listen` request without a response, as a gateway may.
    pub fn drop_listeners(&self) {
        for (id, ..) in self.listeners.lock().unwrap().drain(..) {
            self.abort(&json!([null, id]));
        }
    }

    /// Returns the JSON text of a request's result, or a JSON-RPC error object.
    async fn answer(&self, message: &Value, out: &Outbox) -> Result<String, Value> {
        let method = message["method"].as_str().unwrap();
        let params = &message["params"];
        let spec = &self.spec;
        while self.silent_until.lock().unwrap().as_ref().is_some_and(|path| !path.exists()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let era = if params["_meta"][REVISION].is_string() { Era::Modern } else { Era::Legacy };
        let mut capabilities = json!({
            "tools": {"listChanged": true}, "prompts": {}, "resources": {"subscribe": true}, "completions": {}, "logging": {},
        });
        if !spec.skills.is_empty() {
            capabilities["extensions"] = json!({"io.modelcontextprotocol/skills": {}});
        }
        let info = spec.info.clone().unwrap_or_else(|| json!({"name": "mcp-server", "version": "1"}));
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
            "tools/list" => self.tools_page(params),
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
            "skills/list" if era == Era::Modern => json!({"skills": spec.skills}),
            "skills/get" => match spec.skills.iter().find(|skill| skill["uri"] == params["uri"]) {
                Some(skill) => json!({"skill": skill}),
                None => return Err(error(-32602, "Unknown skill")),
            },
            "resources/read" if spec.files[params["uri"].as_str().unwrap()].is_string() => {
                json!({"contents": [{"uri": params["uri"], "text": spec.files[params["uri"].as_str().unwrap()]}]})
            }
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": spec.instructions}]}),
            "completion/complete" => json!({"completion": {"values": [params["ref"].to_string()]}}),
            "resources/subscribe" | "resources/unsubscribe" => {
                let mut subscribed = self.subscribed.lock().unwrap();
                subscribed.retain(|uri| *uri != params["uri"]);
                if method == "resources/subscribe" {
                    subscribed.push(params["uri"].clone());
                }
                json!({})
            }
            "subscriptions/listen" => {
                let id = &message["id"];
                let filter = &params["notifications"];
                self.listeners.lock().unwrap().push((id.clone(), filter.clone(), out.clone()));
                notify(
                    out,
                    "notifications/subscriptions/acknowledged",
                    json!({"notifications": filter, "_meta": {SUBSCRIPTION: id}}),
                );
                std::future::pending().await
            }
            "ping" | "logging/setLevel" => json!({}),
            "tools/call" if params["arguments"]["do"]["task"] == true => self.create_task(params, era)?,
            _ if method.starts_with("tasks/") => self.answer_task_request(method, params, out).await?,
            "tools/call" => match params["arguments"]["do"]["raw"].as_str() {
                Some(raw) => return Ok(raw.to_owned()),
                None => self.perform(params, era, out).await?,
            },
            _ => return Err(error(-32601, "Method not found")),
        };
        if era == Era::Modern && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": info});
        }
        Ok(result.to_string())
    }

    fn tools_page(&self, params: &Value) -> Value {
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
