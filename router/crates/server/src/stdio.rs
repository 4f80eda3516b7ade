//! The stdio transport, which serves one client over stdin and stdout.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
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

/// Serves the client until stdin closes, stdout fails, or the process is asked to stop.
pub async fn serve(router: Arc<Router>, list_options: super::ListOptions) {
    let (input, output) = rmcp::transport::stdio_pipes();
    let (outbox, frames) = Outbox::new();
    let client = Client::new(ClientKind::Sole, None, list_options.profile.clone());
    client.state.lock().outbox = Some(outbox.clone());
    let tasks = TaskTracker::new();
    let closing = CancellationToken::new();
    let budget = ByteBudget::new(limits::IN_FLIGHT_BYTES);
    let session =
        Session::new(router.clone(), client.clone(), list_options, budget, tasks.clone(), closing.clone());
    let mut writer = tokio::spawn(write(output, frames));
    tokio::spawn(async move {
        tokio::time::sleep(FIRST_REQUEST).await;
        router.servers.start_listing(&client.caller());
    });

    let serve = async {
        read(input, &session, outbox).await;
        closing.cancel();
        tasks.close();
        let _ = timeout(DRAIN, tasks.wait()).await;
    };
    tokio::select! {
        () = serve => {}
        () = toolsift_platform::termination() => {}
        _ = &mut writer => return session.end(),
    }
    session.end();
    let _ = timeout(DRAIN / 3, writer).await;
}

async fn read(input: impl AsyncRead + Unpin, session: &Arc<Session>, outbox: Outbox) {
    let mut lines = LineReader::new(input, limits::MESSAGE_BYTES);
    for count in 1usize.. {
        // Yielding lets requests be answered while more arrive.
        if count.is_multiple_of(LINES_PER_YIELD) {
            tokio::task::yield_now().await;
        }
        // Backpressure: no more requests are read while the client is not reading the replies.
        outbox.wait_for_space().await;
        let Some(line) = lines.next().await else { return };
        let refusal = match line {
            Line::TooLong { id } => invalid_request(id, limits::message_too_large()),
            Line::Text(text) => match accept_line(&text, session, &outbox) {
                Ok(()) => continue,
                Err(bad) => bad.into_reply(),
            },
        };
        outbox.send(refusal).await;
    }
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

async fn write(mut output: impl AsyncWrite + Unpin, mut frames: OutboxReceiver) -> std::io::Result<()> {
    while let Some(line) = frames.next().await.map(|frame| frame.to_line()) {
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}
