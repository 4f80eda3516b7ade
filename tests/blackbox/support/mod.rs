//! What all black-box tests share. A [`World`] is a temporary folder with a config, a store and test
//! upstreams. A [`Client`] talks to the *proxy*, which is a running `toolsift serve`. A *spec* configures a
//! test upstream: see `tests/upstream/main.rs`.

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
pub use system::{is_alive, is_idle, signal, terminal};

/// The longest that a test waits for anything before it fails.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const TOOLSIFT: &str = env!("CARGO_BIN_EXE_toolsift");

/// Returns the path of the test upstream's executable.
pub fn upstream_program() -> PathBuf {
    let path = Path::new(TOOLSIFT)
        .with_file_name("examples")
        .join(format!("upstream{}", std::env::consts::EXE_SUFFIX));
    assert!(path.exists(), "build the test upstream first: cargo build --example upstream");
    // Under Wine, a path that was fixed at build time lacks a drive letter until it is made absolute.
    std::path::absolute(path).unwrap()
}

/// Returns the absolute form of `path`, which is relative to the repository's root.
pub fn repository(path: &str) -> String {
    format!("{}/../{path}", std::path::absolute(env!("CARGO_MANIFEST_DIR")).unwrap().display())
}

/// Returns the definition of a tool that accepts any arguments.
pub fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

/// Returns the object `base` with the keys of `extra` added or replaced.
pub fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub fn read_only(tool: Value) -> Value {
    with(tool, json!({"annotations": {"readOnlyHint": true}}))
}

/// Returns the spec of an upstream with one tool, `run`, and with the keys of `extra`.
pub fn runner(extra: Value) -> Value {
    with(json!({"tools": [tool("run", "Runs a script")]}), extra)
}

/// Returns the text of a result's first block.
pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// Returns the joined text of all of a result's blocks.
pub fn texts(result: &Value) -> String {
    result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect()
}

/// Returns the id that a result tells the model to pass to `read_result`.
#[track_caller]
pub fn result_id(result: &Value) -> String {
    let texts = texts(result);
    let (_, rest) = texts.split_once("{\"id\": \"").unwrap_or_else(|| panic!("no id in {result}"));
    rest.split('"').next().unwrap().to_owned()
}

/// Returns the idempotency key with which a script's reply says to resume. Asserts that there is exactly one
/// key.
#[track_caller]
pub fn resume_key(result: &Value) -> String {
    let texts = texts(result);
    let keys: Vec<_> = texts.split("\"idempotency_key\": \"").skip(1).collect();
    assert_eq!(keys.len(), 1, "{result}");
    keys[0].split('"').next().unwrap().to_owned()
}

/// Returns the step that makes the test upstream reply with exactly `result`.
pub fn reply_step(result: Value) -> Value {
    json!({"raw": result.to_string()})
}

/// Returns an elicitation request, for the test upstream's `ask` step.
pub fn question() -> Value {
    json!({"method": "elicitation/create", "params": {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}})
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Parses the test upstream's report of a call from `result`. Panics if the call did not reach the upstream.
#[track_caller]
pub fn report(result: &Value) -> Value {
    serde_json::from_str(text(result)).unwrap_or_else(|_| panic!("the upstream did not answer: {result}"))
}

/// Asserts that `result` is an error, and returns its text.
#[track_caller]
pub fn error_text(result: &Value) -> &str {
    assert_eq!(result["isError"], true, "{result}");
    text(result)
}

/// Asserts that `text` contains each of `parts`.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Waits until `condition` holds. On a timeout, panics with a message that includes `what`.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    poll(what, Duration::from_millis(25), condition);
}

/// Waits until `condition` holds, and sleeps for `pause` between checks.
#[track_caller]
pub fn poll(what: &str, pause: Duration, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < TIMEOUT, "it never happened that {what}");
        std::thread::sleep(pause);
    }
}

/// A child process that is killed when this value is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The exit code and output of a command that has finished.
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to its end.
    pub fn capture(command: &mut Command) -> Self {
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

/// A temporary folder that serves as toolsift's home and working folder for one test.
pub struct World {
    folder: tempfile::TempDir,
    /// The environment variables that every toolsift process of this world gets.
    pub env: Vec<(&'static str, String)>,
    /// Shell commands, such as `ulimit`, that run just before toolsift starts. Ignored on Windows.
    pub limits: String,
}

impl World {
    /// Returns a world without an embedding model, so that searches rank by words alone.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let env = vec![
            ("HF_HUB_CACHE", folder.path().join("no-models").display().to_string()),
            ("HF_ASSETS_CACHE", folder.path().join("assets").display().to_string()),
            ("HF_HUB_OFFLINE", "1".into()),
            // The D-Bus address leads nowhere, so that no test touches the developer's own keychain.
            ("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", folder.path().join("no-bus").display())),
        ];
        Self { folder, env, limits: String::new() }
    }

    /// Returns a world in which toolsift aborts if it uses more than 200 MiB, thread stacks included. The cap
    /// applies only on Linux.
    pub fn with_memory_cap() -> Self {
        let limits = if cfg!(target_os = "linux") { "ulimit -S -d 204800;" } else { "" };
        let mut world = Self::new();
        world.limits = limits.into();
        world.env.push(("TOKIO_WORKER_THREADS", "2".into()));
        world
    }

    /// Returns a world with the default embedding model, which is downloaded if it is not cached.
    pub fn with_model() -> Self {
        static FETCH: Once = Once::new();
        let world = || Self { folder: tempfile::tempdir().unwrap(), env: Vec::new(), limits: String::new() };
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

    /// Replaces the file `name` atomically, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        let draft = self.path("draft");
        std::fs::write(&draft, content).unwrap();
        // On Windows the rename can fail while a proxy has the file open, so it is retried.
        eventually("the file is replaced", || std::fs::rename(&draft, &path).is_ok());
        path
    }

    /// Writes the spec of a test upstream that logs to `{name}.log`, and returns a config entry that starts
    /// it.
    pub fn upstream(&self, name: &str, spec: Value) -> Value {
        let spec = with(json!({"log": self.path(&format!("{name}.log"))}), spec);
        json!({"command": upstream_program(), "args": [self.write(&format!("{name}.spec"), spec.to_string())]})
    }

    /// Starts a test upstream whose spec sets `http`, and returns its process and URL.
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

    /// Writes the config file, with `servers` as its `mcpServers` and `settings` as its `toolsift` object.
    /// `TOOLSIFT_TEST_DAEMON=1` turns the daemon on in every such config, to try all features under the daemon.
    pub fn configure(&self, servers: Value, mut settings: Value) {
        if std::env::var_os("TOOLSIFT_TEST_DAEMON").is_some() && settings["daemon"].is_null() {
            settings["daemon"] = true.into();
        }
        self.write(
            "toolsift.json",
            serde_json::to_string_pretty(&json!({"mcpServers": servers, "toolsift": settings})).unwrap(),
        );
    }

    /// Writes a config with `settings` and a single test upstream, named `a`.
    pub fn with_upstream(self, spec: Value, settings: Value) -> Self {
        self.configure(json!({"a": self.upstream("a", spec)}), settings);
        self
    }

    /// Returns the messages with this method that reached the upstream `name`. The upstream also logs the
    /// method "started" each time it starts.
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

    /// Returns true if `text` is anywhere in the store's files, even in deleted rows.
    pub fn store_holds(&self, text: &str) -> bool {
        let files =
            ["toolsift.db", "toolsift.db-wal"].map(|name| std::fs::read(self.path(name)).unwrap_or_default());
        files.iter().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }

    /// Counts the rows of a table in the store. `table` may end with a `WHERE` clause.
    pub fn count_rows(&self, table: &str) -> i64 {
        self.store().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    /// Waits until exactly `count` calls are waiting for approval.
    #[track_caller]
    pub fn wait_for_approval_requests(&self, count: i64) {
        eventually("the expected number of calls wait for approval", || {
            self.count_rows("runs WHERE state = 'waiting' AND kind = 'call'") == count
        });
    }

    /// Suspends a process with SIGSTOP. Takes the store's write lock first, so that the process is not
    /// suspended while it holds that lock.
    pub fn freeze(&self, pid: u32) {
        let store = self.store();
        store.execute_batch("BEGIN IMMEDIATE").unwrap();
        signal(pid, "-STOP");
    }

    /// Counts the live processes of the upstream `name`.
    pub fn count_running(&self, name: &str) -> usize {
        self.received(name, "started").iter().filter(|start| is_alive(&start["pid"])).count()
    }

    /// Returns a command that runs toolsift with `args` in this world.
    pub fn command(&self, args: &[&str]) -> Command {
        let is_limited = cfg!(unix) && !self.limits.is_empty();
        // `TOOLSIFT_UNDER_TEST` runs the tests against another binary, such as a release.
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
            // No test exports traces to a collector of the person who runs the tests.
            .env_remove("OTEL_EXPORTER_OTLP_ENDPOINT")
            .env_remove("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .env_remove("OTEL_TRACES_EXPORTER")
            // Without a display and with `CI` set, toolsift never opens a browser on the developer's desktop.
            .env_remove("DISPLAY")
            .env_remove("WAYLAND_DISPLAY")
            .env("CI", "1")
            .envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::capture(&mut self.command(args))
    }

    /// Returns the name of the top search result for `query`. Asserts that the embedding model was used.
    #[track_caller]
    pub fn top_tool(&self, query: &str) -> Value {
        let found = self.run(&["search", "--json", query]).json();
        assert!(found["degraded"].is_null(), "{found}");
        found["tools"][0]["name"].clone()
    }

    /// Starts the proxy on stdio, and returns a client that has not done the handshake yet.
    pub fn start(&self, args: &[&str], revision: &'static str) -> Client {
        self.start_command(self.command(&[&["serve"], args].concat()), revision)
    }

    /// Like [`Self::start`], but runs `command`.
    pub fn start_command(&self, mut command: Command, revision: &'static str) -> Client {
        let log = std::fs::OpenOptions::new().create(true).append(true).open(self.path("stderr")).unwrap();
        Client::over_stdio(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap(),
            revision,
        )
    }

    /// Starts the proxy on stdio, and returns a legacy client that has done the handshake.
    pub fn serve(&self) -> Client {
        self.start(&[], LEGACY).handshake(json!({}))
    }

    /// Starts the proxy on HTTP, and returns its process and the URL of its `/mcp` route.
    pub fn serve_http(&self, args: &[&str]) -> (Process, String) {
        self.serve_http_in("", args)
    }

    /// Starts the proxy on HTTP with `folder` as its working folder, and returns its process and `/mcp` URL.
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

    /// Returns the report of each daemon that is running in this world.
    pub fn daemons(&self) -> Vec<Value> {
        self.run(&["daemon", "status", "--all", "--json"]).json()["daemons"].as_array().unwrap().clone()
    }

    /// Returns everything that this world's proxies have written to stderr.
    pub fn stderr(&self) -> String {
        let files = std::fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap());
        let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("stderr"));
        logs.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect()
    }

    /// Runs `toolsift approve` in a terminal, types `keys`, and returns the output.
    pub fn approve(&self, keys: &str) -> String {
        self.at_terminal(&["approve"], keys)
    }

    /// Runs toolsift in a terminal, types `keys` and then Enter for any further prompts, and returns the
    /// output.
    pub fn at_terminal(&self, args: &[&str], keys: &str) -> String {
        let (_keyboard, terminal) = system::terminal(&format!("{keys}{}", "\n".repeat(50)));
        let output = CommandOutput::capture(self.command(args).stdin(terminal));
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout
    }

    /// Returns the records that `toolsift audit` prints with the flags in `filters`.
    pub fn audit(&self, filters: &[&str]) -> Vec<Value> {
        self.run(&[&["audit", "--json"], filters].concat())
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// Stops the world's daemons, which a shell session would keep running for half an hour.
impl Drop for World {
    fn drop(&mut self) {
        if self.folder.path().join("daemon").is_dir() {
            let _ = self.command(&["daemon", "stop", "--all"]).output();
        }
    }
}

/// Returns an HTTP client that uses no proxy, has no timeout and opens a new connection for each request.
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

/// Serves `routes` on loopback until the returned runtime is dropped. Also returns the server's origin.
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

/// Returns the body of a GET of `route`, on the proxy whose `/mcp` URL is `mcp_url`.
pub fn get(mcp_url: &str, route: &str) -> String {
    http().get(mcp_url.replace("/mcp", route)).timeout(TIMEOUT).send().unwrap().text().unwrap()
}

/// Returns the `initialize` request of a legacy client.
pub fn initialize() -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY, "capabilities": {}}})
}

/// Returns settings with two access tokens: `anns` for the user `ann`, and `bobs` for `bob`.
pub fn two_tokens() -> Value {
    json!({"http": {"tokens": {"ann": {"token": "anns"}, "bob": {"token": "bobs"}}}})
}

/// Posts to a sidecar route of the proxy whose `/mcp` URL is `mcp_url`, and returns the status and the body.
pub fn post(mcp_url: &str, route: &str, token: Option<&str>, body: &Value) -> (u16, Value) {
    let mut request = http().post(mcp_url.replace("/mcp", route));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let response = request.json(body).send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}
