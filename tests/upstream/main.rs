//! An MCP server for tests, which misbehaves on request. The server shares no code with toolsift.
//!
//! The only command-line argument is the path of a JSON file that holds a [`Spec`], by default
//! `upstream.spec`. The `do` argument of a tool call lists *steps*, such as sleeping or crashing, which
//! `steps.rs` performs.
//!
//! *Modern* means protocol 2026-07-28, and *legacy* means any earlier revision. Start reading at
//! `Server::answer`.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod http;
mod server;
mod steps;
mod tasks;

use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use server::Server;
use tokio::sync::mpsc;

/// What the server offers, and how it misbehaves.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    tools: Vec<Value>,
    prompts: Vec<Value>,
    resources: Vec<Value>,
    templates: Vec<Value>,
    /// The entries of `skills/list`. If there are any, the server declares the Skills extension.
    skills: Vec<Value>,
    /// The text of each resource that has one of its own, by URI.
    files: Value,
    instructions: Option<String>,
    /// The server's `serverInfo`. The default has a name that tells search nothing.
    info: Option<Value>,
    /// The protocols that the server supports: "legacy" (the default), "modern" or "both".
    era: String,
    /// The revision that the server answers `initialize` with, whichever revision the client asks for.
    revision: Option<String>,
    /// How a legacy server reacts to `server/discover`: "ignore" or "exit". By default it replies with an
    /// error.
    on_probe: String,
    /// The file to which the server appends every message that it receives.
    log: Option<PathBuf>,
    start_delay_ms: u64,
    /// If set, the server prints its extra arguments, its `MY_*` variables and this text to stderr, and exits
    /// at once.
    die_saying: Option<String>,
    /// If true, the server prints junk to stdout before each frame.
    noisy: bool,
    /// The number of tools on each page of `tools/list`.
    page_size: Option<usize>,
    /// If true, every page of `tools/list` has the same `nextCursor`, so the list never ends.
    repeat_cursor: bool,
    /// The HTTP transport to serve: "streamable", "json" or "sse". By default the server uses stdio.
    http: Option<String>,
    port: u16,
    /// The `Authorization` header that HTTP requests must have.
    authorization: Option<String>,
    /// The HTTP status for an unknown session, by default 404. With 200, the body is a JSON-RPC error.
    lost_session_status: Option<u16>,
    ignores_ping: bool,
    /// If true, a call goes on after the client has cancelled it.
    ignores_cancellation: bool,
    /// If set, the server requests roots this many milliseconds after the handshake and after each change of
    /// roots. Each call's report then includes the roots.
    asks_for_roots: Option<u64>,
    /// Extra tools that the server lists only to a client that supports elicitation.
    asking_tools: Vec<Value>,
    /// If true, the server sets a cookie and rejects a session without it, as a load balancer with sticky
    /// sessions does.
    sticky: bool,
    /// If set, `resources/list` blocks while this file exists, and then lists one resource with the process
    /// id in its URI.
    hold_resources: Option<PathBuf>,
}

/// Encodes `text` for sending. Each character from U+E000 to U+E0FF becomes the single byte 0x00 to 0xFF, so
/// that a test can make the server send invalid UTF-8.
fn to_bytes(text: &str) -> Vec<u8> {
    let parts = text.split_inclusive(|c| ('\u{e000}'..='\u{e0ff}').contains(&c));
    let bytes = |part: &str| match part.char_indices().next_back() {
        Some((index, c @ '\u{e000}'..='\u{e0ff}')) => [&part.as_bytes()[..index], &[c as u8]].concat(),
        _ => part.into(),
    };
    if text.is_ascii() { text.into() } else { parts.flat_map(bytes).collect() }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // This process inherits the memory cap that a test puts on toolsift, so it lifts the cap for itself.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Data).maximum;
        setrlimit(Resource::Data, Rlimit { current: maximum, maximum }).unwrap();
    }
    let path = std::env::args().nth(1).unwrap_or("upstream.spec".into());
    let spec: Spec = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    if let Some(words) = &spec.die_saying {
        let own = std::env::vars().filter(|(name, _)| name.starts_with("MY_"));
        eprintln!(
            "{:?}\n{:?}\n{words}",
            std::env::args().skip(2).collect::<Vec<_>>(),
            own.collect::<Vec<_>>()
        );
        std::process::exit(3);
    }
    let server = Server::new(spec);
    server.record(&serde_json::json!({"method": "started"}));
    std::thread::sleep(Duration::from_millis(server.spec.start_delay_ms));
    if server.spec.http.is_some() { http::serve(server).await } else { serve_stdio(server).await }
}

async fn serve_stdio(server: Arc<Server>) {
    let (out, mut lines) = mpsc::unbounded_channel::<String>();
    let noisy = server.spec.noisy;
    tokio::spawn(async move {
        while let Some(line) = lines.recv().await {
            let mut stdout = std::io::stdout().lock();
            if noisy {
                let junk =
                    b"hello\n{oops\n{\"level\":\"info\",\"id\":1,\"result\":{}}\n\xff\xfe\nloading... ";
                stdout.write_all(junk).unwrap();
            }
            stdout.write_all(&to_bytes(&(line + "\n"))).unwrap();
        }
    });
    *server.notification_stream.lock().unwrap() = Some(out.clone());
    let mut input =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(rmcp::transport::stdio_pipes().0));
    while let Ok(Some(line)) = input.next_line().await {
        server.receive(serde_json::from_str(&line).unwrap(), out.clone());
    }
    std::process::exit(0);
}
