//! The stdio transport, which serves one client over stdin and stdout, or over a relay's connection.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::Mutex,
    time::timeout,
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use toolsift_core::router::Router;
use toolsift_protocol::{
    client::{Client, ClientKind, Outbox, OutboxReceiver},
    wire::{BadFrame, Frame, Line, LineReader},
};
use toolsift_util::{ByteBudget, limits};

use super::session::{Session, invalid_request, parse_batch};

/// How long requests in flight may run after stdin closes, so that a script that pipes in requests gets its
/// replies.
const DRAIN: Duration = Duration::from_secs(3);
/// How long to wait for the client's first request before listing the upstreams anyway. An upstream's tools
/// may depend on the client's capabilities, which the first request states.
const FIRST_REQUEST: Duration = Duration::from_millis(300);
/// How many lines are read before the reader yields to the tasks that answer requests.
const LINES_PER_YIELD: usize = 16;

/// Who writes the lines that the transport reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Host,
    /// A relay marks the end of its host's input with a blank line. If its connection ends without one, the relay
    /// has died, and nobody waits for replies.
    Relay,
}

/// How the client's input has ended.
#[derive(PartialEq)]
enum End {
    Closed,
    Crashed,
}

/// Returns this process's stdin and stdout, in the form with the lowest latency.
pub fn pipes() -> (impl AsyncRead + Unpin, impl AsyncWrite + Send + Unpin) {
    rmcp::transport::stdio_pipes()
}

/// Serves the client until stdin closes, stdout fails, or the process is asked to stop.
pub async fn serve(router: Arc<Router>, list_options: super::ListOptions) {
    let (input, output) = pipes();
    let lines = LineReader::new(input, limits::MESSAGE_BYTES);
    let stop = toolsift_platform::termination();
    serve_lines(router, list_options, Sender::Host, lines, Arc::new(output.into()), stop).await;
}

/// Serves the router's only client until its `lines` end, `output` fails, or `stop` resolves.
pub(crate) async fn serve_lines(
    router: Arc<Router>,
    list_options: super::ListOptions,
    sender: Sender,
    lines: LineReader<impl AsyncRead + Unpin>,
    output: Arc<Mutex<impl AsyncWrite + Send + Unpin + 'static>>,
    stop: impl Future<Output = ()>,
) {
    let (outbox, frames) = Outbox::new();
    let client = Client::new(ClientKind::Sole, None, list_options.profile.clone());
    client.state.lock().outbox = Some(outbox.clone());
    let tasks = TaskTracker::new();
    let closing = CancellationToken::new();
    let budget = ByteBudget::new(limits::IN_FLIGHT_BYTES);
    let session =
        Session::new(router.clone(), client.clone(), list_options, budget, tasks.clone(), closing.clone());
    let mut writer = AbortOnDropHandle::new(tokio::spawn(write(output, frames)));
    let _listing = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(FIRST_REQUEST).await;
        router.servers.start_listing(&client.caller());
    }));

    let serve = async {
        if read(lines, sender, &session, outbox).await == End::Closed {
            closing.cancel();
            tasks.close();
            let _ = timeout(DRAIN, tasks.wait()).await;
        }
    };
    tokio::select! {
        () = serve => {}
        () = stop => {}
        _ = &mut writer => return session.end(),
    }
    session.end();
    let _ = timeout(DRAIN / 3, writer).await;
}

async fn read(
    mut lines: LineReader<impl AsyncRead + Unpin>,
    sender: Sender,
    session: &Arc<Session>,
    outbox: Outbox,
) -> End {
    for count in 1usize.. {
        // Yielding lets requests be answered while more arrive.
        if count.is_multiple_of(LINES_PER_YIELD) {
            tokio::task::yield_now().await;
        }
        // Backpressure: no more requests are read while the client is not reading the replies.
        outbox.wait_for_space().await;
        let Some(line) = lines.next().await else { break };
        let refusal = match line {
            Line::Text(text) if text.is_empty() && sender == Sender::Relay => return End::Closed,
            Line::TooLong { id } => invalid_request(id, limits::message_too_large()),
            Line::Text(text) => match accept_line(&text, session, &outbox) {
                Ok(()) => continue,
                Err(bad) => bad.into_reply(),
            },
        };
        outbox.send(refusal).await;
    }
    if sender == Sender::Relay { End::Crashed } else { End::Closed }
}

/// Passes the frame or the batch on one line of input to the session. A blank line is ignored.
fn accept_line(line: &str, session: &Arc<Session>, outbox: &Outbox) -> Result<(), Box<BadFrame>> {
    // PowerShell puts a byte-order mark at the start of piped input.
    let text = line.trim_start_matches('\u{feff}').trim();
    if !text.is_empty() {
        match Frame::split_batch(text)? {
            Some(items) => session.accept_batch(parse_batch(&items), outbox),
            None => session.accept(Frame::parse(text)?, outbox),
        }
    }
    Ok(())
}

async fn write(
    output: Arc<Mutex<impl AsyncWrite + Unpin>>,
    mut frames: OutboxReceiver,
) -> std::io::Result<()> {
    while let Some(line) = frames.next().await.map(|frame| frame.to_line()) {
        let mut output = output.lock().await;
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}
