//! An MCP server that does what it is told, however unwise. It shares no code with toolsift.
//!
//! Its one argument, `upstream.spec` by default, is a file that holds a [`Spec`]. A call's `do`
//! argument scripts the call.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod http;
mod script;
mod server;
mod tasks;

use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use server::Server;
use tokio::sync::mpsc;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    tools: Vec<Value>,
    prompts: Vec<Value>,
    resources: Vec<Value>,
    templates: Vec<Value>,
    instructions: Option<String>,
    /// "legacy" (the default), "modern" or "both".
    era: String,
    /// The legacy revision to answer with, whatever is asked.
    revision: Option<String>,
    /// What `server/discover` does to a legacy server: "ignore" or "exit". Otherwise it is refused.
    on_probe: String,
    /// Every message received is appended here.
    log: Option<PathBuf>,
    start_delay_ms: u64,
    /// Printed to stderr at the start, followed by the arguments and the environment; then it exits.
    die_saying: Option<String>,
    /// Prints junk around its frames.
    noisy: bool,
    page_size: Option<usize>,
    repeat_cursor: bool,
    /// "streamable", "json" or "sse". The port is printed on stdout.
    http: Option<String>,
    port: u16,
    /// The `Authorization` header that HTTP requests must have.
    authorization: Option<String>,
    /// Answers an unknown session with this status, and not with 404. With 200, the body is a JSON-RPC error.
    lost_session_status: Option<u16>,
    ignores_ping: bool,
    /// Asks for roots this many milliseconds after the handshake, and again at each change. Calls report them.
    asks_for_roots: Option<u64>,
    /// Listed only for a client that takes elicitation.
    asking_tools: Vec<Value>,
    /// Sets a cookie with the session, and knows the session only by both.
    sticky: bool,
    /// While this file exists, resources are not listed. Then one is named after the process.
    hold_resources: Option<PathBuf>,
}

/// What is sent for `text`. U+E000 to U+E0FF stand for single bytes, so a script can make any.
fn to_bytes(text: &str) -> Vec<u8> {
    let parts = text.split_inclusive(|c| ('\u{e000}'..='\u{e0ff}').contains(&c));
    let bytes = |part: &str| match part.char_indices().next_back() {
        Some((at, c @ '\u{e000}'..='\u{e0ff}')) => [&part.as_bytes()[..at], &[c as u8]].concat(),
        _ => part.into(),
    };
    if text.is_ascii() { text.into() } else { parts.flat_map(bytes).collect() }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // A test's cap on memory is meant for toolsift alone.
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
                stdout
                    .write_all(
                        b"hello\n{oops\n{\"level\":\"info\",\"id\":1,\"result\":{}}\n\xff\xfe\nloading... ",
                    )
                    .unwrap();
            }
            stdout.write_all(&to_bytes(&(line + "\n"))).unwrap();
        }
    });
    *server.general.lock().unwrap() = Some(out.clone());
    let mut input =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(rmcp::transport::stdio_pipes().0));
    while let Ok(Some(line)) = input.next_line().await {
        server.receive(serde_json::from_str(&line).unwrap(), out.clone());
    }
    std::process::exit(0);
}
