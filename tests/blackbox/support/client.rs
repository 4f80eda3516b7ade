//! A bare MCP client of either era, on stdio or HTTP, that shows every frame.

use std::{
    io::{BufRead, BufReader, Write},
    process::Child,
    sync::{Arc, OnceLock, mpsc},
};

use serde_json::{Value, json};

use super::{PATIENCE, Process, http, text, with};

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";

pub struct Client {
    pub process: Option<Process>,
    pub greeting: Value,
    /// Frames that have come and have not been asked for.
    pub backlog: Vec<Value>,
    /// The text of the frame that came last.
    pub last_line: String,
    pub session: Arc<OnceLock<String>>,
    pub token: Option<String>,
    url: String,
    revision: &'static str,
    capabilities: Value,
    inbox: (mpsc::Sender<String>, mpsc::Receiver<String>),
    next_id: u64,
}

fn pump(stream: impl std::io::Read, inbox: &mpsc::Sender<String>) {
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
            greeting: Value::Null,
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
        let (stdout, inbox) = (child.stdout.take().unwrap(), client.inbox.0.clone());
        std::thread::spawn(move || pump(stdout, &inbox));
        Self { process: Some(Process(child)), ..client }
    }

    pub fn bearing(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    pub fn greet(self, capabilities: Value) -> Self {
        self.greet_as("test", capabilities)
    }

    /// `name` is what a client on an earlier protocol calls itself.
    pub fn greet_as(mut self, name: &str, capabilities: Value) -> Self {
        self.capabilities = capabilities.clone();
        if self.revision == MODERN {
            self.greeting = self.result("server/discover", json!({}));
            return self;
        }
        let params = json!({"protocolVersion": self.revision, "capabilities": capabilities, "clientInfo": {"name": name, "version": "1"}});
        self.greeting = self.result("initialize", params);
        self.notify("notifications/initialized", json!({}));
        if self.process.is_none() {
            let (stream, inbox) =
                (self.with_headers(http().get(&self.url)).send().unwrap(), self.inbox.0.clone());
            std::thread::spawn(move || pump(stream, &inbox));
        }
        self
    }

    fn with_headers(&self, request: reqwest::blocking::RequestBuilder) -> reqwest::blocking::RequestBuilder {
        let request = request
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.revision);
        let request =
            self.session.get().iter().fold(request, |request, id| request.header("mcp-session-id", *id));
        self.token.iter().fold(request, |request, token| request.bearer_auth(token))
    }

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
            request = value.as_str().iter().fold(request, |request, value| request.header(header, *value));
        }
        let (session, inbox) = (self.session.clone(), self.inbox.0.clone());
        std::thread::spawn(move || {
            let Ok(response) = request.send() else { return };
            response
                .headers()
                .get("mcp-session-id")
                .iter()
                .for_each(|id| drop(session.set(id.to_str().unwrap().into())));
            pump(response, &inbox);
        });
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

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

    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(position) = self.backlog.iter().position(&wanted) {
                return self.backlog.remove(position);
            }
            self.last_line = self
                .inbox
                .1
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("no such frame came; others: {:?}", self.backlog));
            // A frame that Rust's strings cannot hold is still there in `last_line`.
            self.backlog.push(serde_json::from_str(&self.last_line.replace("\\ud83d\"", "\"")).unwrap());
        }
    }

    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Value {
        self.wait_for(|frame| frame["id"] == id && frame["method"].is_null())
    }

    #[track_caller]
    pub fn heard(&mut self, method: &str) -> Value {
        self.wait_for(|frame| frame["method"] == method)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply(id)
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params);
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].clone()
    }

    #[track_caller]
    pub fn tool(&mut self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": name, "arguments": arguments}))
    }

    /// Calls through `call_tool`.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.tool("call_tool", json!({"name": name, "arguments": arguments}))
    }

    /// The params that make `a__run` do `script`.
    pub fn script(script: Value) -> Value {
        json!({"name": "call_tool", "arguments": {"name": "a__run", "arguments": {"do": script}}})
    }

    #[track_caller]
    pub fn perform(&mut self, script: Value) -> Value {
        self.result("tools/call", Self::script(script))
    }

    /// Makes a call whose server asks one question, and gives the question and the call's result.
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

    /// Reads a job until it has ended, or asks something.
    #[track_caller]
    pub fn outcome(&mut self, id: &str) -> Value {
        let mut result = Value::Null;
        super::eventually("the call ends", || {
            result = self.tool("read_result", json!({"id": id}));
            !result.to_string().contains("The call has not failed")
        });
        result
    }

    #[track_caller]
    pub fn search(&mut self, query: &str) -> String {
        let result = self.tool("search_tools", json!({"query": query}));
        assert!(result["isError"].is_null(), "{result}");
        text(&result).to_owned()
    }

    /// The tools that a search reply names, in order.
    #[track_caller]
    pub fn found(&mut self, query: &str) -> Vec<String> {
        let name = |line: &str| line.trim_start_matches("- ").split([' ', '(']).next().unwrap().to_owned();
        self.search(query)
            .lines()
            .filter(|line| line.contains(" [call_") && !line.starts_with(' '))
            .map(name)
            .collect()
    }

    #[track_caller]
    pub fn listed(&mut self) -> Vec<String> {
        self.result("tools/list", json!({}))["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Closes stdin, and waits for the proxy to exit.
    pub fn close(mut self) {
        let Process(child) = self.process.as_mut().unwrap();
        child.stdin = None;
        assert!(child.wait().unwrap().success());
    }
}
