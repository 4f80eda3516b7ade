//! A minimal MCP client for both protocols, on stdio or HTTP, that lets a test see every frame.

use std::{
    io::{BufRead, BufReader, Write},
    process::Child,
    sync::{Arc, OnceLock, mpsc},
};

use serde_json::{Value, json};

use super::{Process, TIMEOUT, http, text, with};

/// The last protocol revision that starts with an `initialize` handshake.
pub const LEGACY: &str = "2025-11-25";
/// The protocol revision in which each request carries the client's version and capabilities.
pub const MODERN: &str = "2026-07-28";

pub struct Client {
    /// The toolsift process, if this client is on stdio. Dropping the client kills the process.
    pub process: Option<Process>,
    /// The result of `initialize` or `server/discover`.
    pub handshake_result: Value,
    /// The frames that have arrived, but that the test has not waited for yet.
    pub backlog: Vec<Value>,
    /// The raw text of the most recently read frame.
    pub last_line: String,
    pub session: Arc<OnceLock<String>>,
    pub token: Option<String>,
    url: String,
    revision: &'static str,
    capabilities: Value,
    inbox: (mpsc::Sender<String>, mpsc::Receiver<String>),
    next_id: u64,
}

/// Sends each JSON frame of `stream` to `inbox`. The stream holds JSON lines or server-sent events.
fn read_frames(stream: impl std::io::Read, inbox: &mpsc::Sender<String>) {
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        if !line.is_empty() && !line.starts_with([':', 'e']) {
            let _ = inbox.send(line.trim_start_matches("data: ").to_owned());
        }
    }
}

impl Client {
    pub fn over_http(url: &str, revision: &'static str) -> Self {
        Self {
            process: None,
            handshake_result: Value::Null,
            backlog: Vec::new(),
            last_line: String::new(),
            session: Arc::default(),
            token: None,
            url: url.to_owned(),
            revision,
            capabilities: json!({}),
            inbox: mpsc::channel(),
            next_id: 0,
        }
    }

    pub fn over_stdio(mut child: Child, revision: &'static str) -> Self {
        let client = Self::over_http("", revision);
        let stdout = child.stdout.take().unwrap();
        let inbox = client.inbox.0.clone();
        std::thread::spawn(move || read_frames(stdout, &inbox));
        Self { process: Some(Process(child)), ..client }
    }

    pub fn with_token(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    /// Does the handshake, and declares `capabilities`.
    pub fn handshake(self, capabilities: Value) -> Self {
        self.handshake_as("test", capabilities)
    }

    /// Does the handshake with `name` as the client's name. Only a legacy client sends its name.
    pub fn handshake_as(mut self, name: &str, capabilities: Value) -> Self {
        self.capabilities = capabilities.clone();
        if self.revision == MODERN {
            self.handshake_result = self.result("server/discover", json!({}));
            return self;
        }
        let params = json!({"protocolVersion": self.revision, "capabilities": capabilities, "clientInfo": {"name": name, "version": "1"}});
        self.handshake_result = self.result("initialize", params);
        self.notify("notifications/initialized", json!({}));
        if self.process.is_none() {
            let stream = self.with_headers(http().get(&self.url)).send().unwrap();
            let inbox = self.inbox.0.clone();
            std::thread::spawn(move || read_frames(stream, &inbox));
        }
        self
    }

    fn with_headers(&self, request: reqwest::blocking::RequestBuilder) -> reqwest::blocking::RequestBuilder {
        let mut request = request
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.revision);
        if let Some(id) = self.session.get() {
            request = request.header("mcp-session-id", id);
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        request
    }

    /// Sends one raw frame, which need not be valid JSON.
    pub fn write(&mut self, line: &str) {
        if let Some(Process(child)) = &mut self.process {
            return child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        let mut request = self
            .with_headers(http().post(&self.url))
            .header("content-type", "application/json")
            .body(line.to_owned());
        let frame: Value = serde_json::from_str(line).unwrap_or_default();
        for (header, value) in [
            ("mcp-method", &frame["method"]),
            ("mcp-name", &frame["params"]["name"]),
            ("mcp-name", &frame["params"]["uri"]),
            ("mcp-name", &frame["params"]["taskId"]),
        ] {
            if let Some(value) = value.as_str() {
                request = request.header(header, value);
            }
        }
        let session = self.session.clone();
        let inbox = self.inbox.0.clone();
        std::thread::spawn(move || {
            let Ok(response) = request.send() else { return };
            if let Some(id) = response.headers().get("mcp-session-id") {
                let _ = session.set(id.to_str().unwrap().into());
            }
            read_frames(response, &inbox);
        });
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request without waiting for the reply, and returns the request's id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.next_id += 1;
        self.write(
            &json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}).to_string(),
        );
        self.next_id
    }

    /// Waits for the first frame that satisfies `wanted`, and returns it. Other frames stay in `backlog`.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(position) = self.backlog.iter().position(&wanted) {
                return self.backlog.remove(position);
            }
            self.last_line = self
                .inbox
                .1
                .recv_timeout(TIMEOUT)
                .unwrap_or_else(|_| panic!("no such frame came; others: {:?}", self.backlog));
            // A Rust string cannot hold a lone surrogate, so the parsed frame drops it. `last_line` keeps it.
            self.backlog.push(serde_json::from_str(&self.last_line.replace("\\ud83d\"", "\"")).unwrap());
        }
    }

    /// Waits for the response to the request `id`.
    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Value {
        self.wait_for(|frame| frame["id"] == id && frame["method"].is_null())
    }

    /// Waits for a notification or request from toolsift with this method.
    #[track_caller]
    pub fn wait_for_method(&mut self, method: &str) -> Value {
        self.wait_for(|frame| frame["method"] == method)
    }

    /// Sends a request, and returns the whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply(id)
    }

    /// Sends a request, and returns its result. Panics on a JSON-RPC error.
    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params);
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].clone()
    }

    /// Calls a meta-tool or a listed tool directly by its name.
    #[track_caller]
    pub fn tool(&mut self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": name, "arguments": arguments}))
    }

    /// Calls an upstream's tool through the `call_tool` meta-tool.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.tool("call_tool", json!({"name": name, "arguments": arguments}))
    }

    /// Returns the `tools/call` params that make the test upstream's tool `a__run` perform `steps`.
    pub fn perform_params(steps: Value) -> Value {
        json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"do": steps}}})
    }

    /// Makes `a__run` perform `steps`, and returns the result. `tests/upstream/steps.rs` defines the steps.
    #[track_caller]
    pub fn perform(&mut self, steps: Value) -> Value {
        self.result("tools/call", Self::perform_params(steps))
    }

    /// Makes a call during which the client is asked one question, and replies with `answer`. Returns the
    /// question and the call's result.
    pub fn call_and_answer(&mut self, params: Value, answer: Value) -> (Value, Value) {
        if self.revision == MODERN {
            let first = self.result("tools/call", params.clone());
            let (key, question) = first["inputRequests"]
                .as_object()
                .and_then(|asked| asked.iter().next())
                .unwrap_or_else(|| panic!("{first}"));
            let retry =
                with(params, json!({"inputResponses": {key: answer}, "requestState": first["requestState"]}));
            return (question.clone(), self.result("tools/call", retry));
        }
        let id = self.send("tools/call", params);
        let question = self.wait_for(|frame| frame["method"].is_string() && !frame["id"].is_null());
        self.write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string());
        (question, self.reply(id)["result"].clone())
    }

    /// Polls the job `id` until the job ends or asks a question, and returns the last result of
    /// `read_result`.
    #[track_caller]
    pub fn wait_for_job(&mut self, id: &str) -> Value {
        let mut result = Value::Null;
        super::eventually("the call ends", || {
            result = self.tool("read_result", json!({"id": id}));
            !result.to_string().contains("The call has not failed")
        });
        result
    }

    /// Returns the text of the reply of `search_tools`.
    #[track_caller]
    pub fn search(&mut self, query: &str) -> String {
        let result = self.tool("search_tools", json!({"query": query}));
        assert!(result["isError"].is_null(), "{result}");
        text(&result).to_owned()
    }

    /// Searches, and returns the names of the tools in the reply, best first.
    #[track_caller]
    pub fn found_tools(&mut self, query: &str) -> Vec<String> {
        let name = |line: &str| line.trim_start_matches("- ").split([' ', '(']).next().unwrap().to_owned();
        self.search(query)
            .lines()
            .filter(|line| line.contains(" [call_") && !line.starts_with(' '))
            .map(name)
            .collect()
    }

    /// Returns the names of the tools in `tools/list`.
    #[track_caller]
    pub fn listed_tools(&mut self) -> Vec<String> {
        self.result("tools/list", json!({}))["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Closes toolsift's stdin, and asserts that toolsift then exits successfully.
    pub fn close(mut self) {
        let Process(child) = self.process.as_mut().unwrap();
        child.stdin = None;
        assert!(child.wait().unwrap().success());
    }
}
