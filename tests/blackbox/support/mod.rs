//! A scratch world with upstreams in it, and clients to talk to the proxy.

mod client;
mod system;

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Once,
    time::{Duration, Instant},
};

pub use client::{Client, LEGACY, MODERN};
pub use serde_json::{Value, json};
pub use system::{is_alive, is_idle, signal};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TOOLSIFT: &str = env!("CARGO_BIN_EXE_toolsift");

pub fn upstream_program() -> PathBuf {
    let path = Path::new(TOOLSIFT)
        .with_file_name("examples")
        .join(format!("upstream{}", std::env::consts::EXE_SUFFIX));
    assert!(path.exists(), "build the test upstream first: cargo build --example upstream");
    // Under Wine, a path from the build has no drive yet.
    std::path::absolute(path).unwrap()
}

pub fn repository(path: &str) -> String {
    format!("{}/../{path}", std::path::absolute(env!("CARGO_MANIFEST_DIR")).unwrap().display())
}

pub fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

pub fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub fn read_only(tool: Value) -> Value {
    with(tool, json!({"annotations": {"readOnlyHint": true}}))
}

/// The spec of an upstream with one tool, `run`.
pub fn runner(extra: Value) -> Value {
    with(json!({"tools": [tool("run", "Runs a script")]}), extra)
}

pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// The texts of all of a result's blocks.
pub fn texts(result: &Value) -> String {
    result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect()
}

/// The id in a reply that leaves something to be read.
#[track_caller]
pub fn handle(result: &Value) -> String {
    let texts = texts(result);
    let (_, rest) = texts.split_once("{\"id\": \"").unwrap_or_else(|| panic!("no id in {result}"));
    rest.split('"').next().unwrap().to_owned()
}

/// The one key that a script's reply says to resume with.
#[track_caller]
pub fn resume_key(result: &Value) -> String {
    let texts = texts(result);
    let keys: Vec<_> = texts.split("\"idempotency_key\": \"").skip(1).collect();
    assert_eq!(keys.len(), 1, "{result}");
    keys[0].split('"').next().unwrap().to_owned()
}

/// The step that makes the upstream answer with `result`.
pub fn answering(result: Value) -> Value {
    json!({"raw": result.to_string()})
}

pub fn question() -> Value {
    json!({"method": "elicitation/create", "params": {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}})
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// What the upstream says that it saw.
#[track_caller]
pub fn report(result: &Value) -> Value {
    serde_json::from_str(text(result)).unwrap_or_else(|_| panic!("the upstream did not answer: {result}"))
}

/// The text of a result that must be an error.
#[track_caller]
pub fn refusal(result: &Value) -> &str {
    assert_eq!(result["isError"], true, "{result}");
    text(result)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    poll(what, Duration::from_millis(25), condition);
}

#[track_caller]
pub fn poll(what: &str, pause: Duration, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(pause);
    }
}

/// A process that is killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.stdout, self.stderr))
    }
}

pub struct World {
    folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
    /// Shell commands, such as `ulimit`, that toolsift runs under on Unix.
    pub limits: String,
}

impl World {
    /// A world without a model, where words alone rank.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let env = vec![
            ("HF_HUB_CACHE", folder.path().join("no-models").display().to_string()),
            ("HF_ASSETS_CACHE", folder.path().join("assets").display().to_string()),
            ("HF_HUB_OFFLINE", "1".into()),
            // No test reaches the Secret Service of whoever runs it.
            ("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", folder.path().join("no-bus").display())),
        ];
        Self { folder, env, limits: String::new() }
    }

    /// A world in which toolsift, on Linux, aborts if it takes more than 200 MiB, its threads' stacks included.
    pub fn capped() -> Self {
        let limits = if cfg!(target_os = "linux") { "ulimit -S -d 204800;" } else { "" };
        let mut world = Self { limits: limits.into(), ..Self::new() };
        world.env.push(("TOKIO_WORKER_THREADS", "2".into()));
        world
    }

    /// A world with the English model, which is downloaded if need be.
    pub fn with_model() -> Self {
        static FETCH: Once = Once::new();
        let world = || Self { env: Vec::new(), ..Self::new() };
        FETCH.call_once(|| {
            let found = world().run(&[
                "search",
                "--json",
                "--catalog",
                &repository("examples/catalog.json"),
                "hello",
            ]);
            assert!(found.json()["degraded"].is_null(), "the model is missing: {}", found.stderr);
        });
        world()
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (path, draft) = (self.path(name), self.path("draft"));
        std::fs::write(&draft, content).unwrap();
        // Windows may refuse while a proxy reads the file.
        eventually("the file is replaced", || std::fs::rename(&draft, &path).is_ok());
        path
    }

    /// The config entry of an upstream that logs under `name`.
    pub fn upstream(&self, name: &str, spec: Value) -> Value {
        let spec = with(json!({"log": self.path(&format!("{name}.log"))}), spec);
        json!({"command": upstream_program(), "args": [self.write(&format!("{name}.spec"), spec.to_string())]})
    }

    /// Starts an upstream whose spec has `http`, and gives its URL.
    pub fn remote(&self, name: &str, spec: Value) -> (Process, String) {
        let spec = self.upstream(name, spec)["args"][0].clone();
        let mut child = Command::new(upstream_program())
            .arg(spec.as_str().unwrap())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (Process(child), format!("http://127.0.0.1:{port}/mcp"))
    }

    pub fn configure(&self, servers: Value, settings: Value) {
        self.write(
            "toolsift.json",
            serde_json::to_string_pretty(&json!({"mcpServers": servers, "toolsift": settings})).unwrap(),
        );
    }

    /// One upstream, `a`.
    pub fn one(self, spec: Value, settings: Value) -> Self {
        self.configure(json!({"a": self.upstream("a", spec)}), settings);
        self
    }

    /// The messages with this method that reached an upstream. "started" marks each process.
    pub fn received(&self, name: &str, method: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.path(&format!("{name}.log"))).unwrap_or_default();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["method"] == method)
            .collect()
    }

    pub fn store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("toolsift.db")).unwrap()
    }

    /// Whether `text` is anywhere in the store's files, deleted or not.
    pub fn store_holds(&self, text: &str) -> bool {
        let files =
            ["toolsift.db", "toolsift.db-wal"].map(|name| std::fs::read(self.path(name)).unwrap_or_default());
        files.iter().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }

    pub fn rows(&self, table: &str) -> i64 {
        self.store().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    #[track_caller]
    pub fn await_waiting(&self, count: i64) {
        eventually("so many calls wait", || {
            self.rows("runs WHERE state = 'waiting' AND kind = 'call'") == count
        });
    }

    /// Stops a process, at a moment when it does not hold the store's write lock.
    pub fn freeze(&self, pid: u32) {
        let store = self.store();
        store.execute_batch("BEGIN IMMEDIATE").unwrap();
        signal(pid, "-STOP");
    }

    pub fn running(&self, name: &str) -> usize {
        self.received(name, "started").iter().filter(|start| is_alive(&start["pid"])).count()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let is_limited = cfg!(unix) && !self.limits.is_empty();
        // This shows what a test finds in another build, such as a release.
        let program = std::env::var("TOOLSIFT_UNDER_TEST").unwrap_or(TOOLSIFT.into());
        let mut command = Command::new(if is_limited { "sh" } else { &program });
        if is_limited {
            command.args(["-ec", &format!("{} exec \"$@\"", self.limits), "sh", &program]);
        }
        command
            .args(args)
            .current_dir(self.folder.path())
            .env("TOOLSIFT_HOME", self.folder.path())
            .env_remove("ORT_DYLIB_PATH")
            // No test opens a browser on the desktop of whoever runs it.
            .env_remove("DISPLAY")
            .env_remove("WAYLAND_DISPLAY")
            .env("CI", "1")
            .envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// The name of the best tool for `query`, with the model's help.
    #[track_caller]
    pub fn first(&self, query: &str) -> Value {
        let found = self.run(&["search", "--json", query]).json();
        assert!(found["degraded"].is_null(), "{found}");
        found["tools"][0]["name"].clone()
    }

    /// The proxy on stdio, with a client that has not said anything yet.
    pub fn start(&self, args: &[&str], revision: &'static str) -> Client {
        let mut command = self.command(&[&["serve"], args].concat());
        let log = std::fs::OpenOptions::new().create(true).append(true).open(self.path("stderr")).unwrap();
        Client::over_stdio(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap(),
            revision,
        )
    }

    pub fn serve(&self) -> Client {
        self.start(&[], LEGACY).greet(json!({}))
    }

    /// The proxy on HTTP, and the URL of its `/mcp`.
    pub fn serve_http(&self, args: &[&str]) -> (Process, String) {
        self.serve_http_in("", args)
    }

    /// The same, started in one of the world's folders.
    pub fn serve_http_in(&self, folder: &str, args: &[&str]) -> (Process, String) {
        let path = self.path(&format!("stderr-{}", fastrand::u64(..)));
        let mut command = self.command(&[&["serve", "--http", "127.0.0.1:0"], args].concat());
        command.current_dir(self.path(folder));
        let process = Process(command.stderr(std::fs::File::create(&path).unwrap()).spawn().unwrap());
        let url = || {
            let log = std::fs::read_to_string(&path).unwrap();
            Some(format!("{}/mcp", log.split_once("listening on ")?.1.split_once("/mcp")?.0))
        };
        eventually("the proxy listens", || url().is_some());
        (process, url().unwrap())
    }

    /// All that proxies have logged.
    pub fn stderr(&self) -> String {
        let files = std::fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap());
        let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("stderr"));
        logs.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect()
    }
}

pub fn http() -> reqwest::blocking::Client {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    static CLIENT: std::sync::OnceLock<reqwest::blocking::Client> = std::sync::OnceLock::new();
    CLIENT
        .get_or_init(|| {
            reqwest::blocking::Client::builder()
                .no_proxy()
                .timeout(None)
                .pool_max_idle_per_host(0)
                .build()
                .unwrap()
        })
        .clone()
}

/// Serves `routes` on loopback until the runtime is dropped, and gives their origin.
pub fn mock(routes: axum::Router) -> (tokio::runtime::Runtime, String) {
    mock_at("127.0.0.1", routes)
}

pub fn mock_at(host: &str, routes: axum::Router) -> (tokio::runtime::Runtime, String) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind((host, 0))).unwrap();
    let origin = format!("http://{host}:{}", listener.local_addr().unwrap().port());
    runtime.spawn(axum::serve(listener, routes).into_future());
    (runtime, origin)
}

pub fn get(mcp_url: &str, route: &str) -> String {
    http().get(mcp_url.replace("/mcp", route)).timeout(PATIENCE).send().unwrap().text().unwrap()
}

pub fn initialize() -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY, "capabilities": {}}})
}

/// Settings with the tokens `anns` and `bobs`.
pub fn two_tokens() -> Value {
    json!({"http": {"tokens": {"ann": {"token": "anns"}, "bob": {"token": "bobs"}}}})
}

/// Posts to a sidecar route beside `mcp_url`, and gives the status and the body.
pub fn post(mcp_url: &str, route: &str, token: Option<&str>, body: &Value) -> (u16, Value) {
    let request = token
        .iter()
        .fold(http().post(mcp_url.replace("/mcp", route)), |request, token| request.bearer_auth(token));
    let response = request.json(body).send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

impl World {
    /// Runs `toolsift approve` at a terminal, typing `keys`, and gives what it showed.
    pub fn approve(&self, keys: &str) -> String {
        self.at_terminal(&["approve"], keys)
    }

    pub fn at_terminal(&self, args: &[&str], keys: &str) -> String {
        let (_keyboard, terminal) = system::terminal(&format!("{keys}{}", "\n".repeat(50)));
        let output = Output::of(self.command(args).stdin(terminal));
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout
    }

    pub fn audit(&self, filters: &[&str]) -> Vec<Value> {
        self.run(&[&["audit", "--json"], filters].concat())
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
