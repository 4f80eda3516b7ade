//! Serving one client over stdin and stdout.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolsift_core::router::Router;
use toolsift_protocol::{
    client::{Client, ClientKind, Frames, Outbox},
    wire::{Frame, Line, LineReader, RpcError},
};
use toolsift_util::{Room, limits};

use super::session::{Session, parse_batch};

/// After end of input, requests in flight get this long, so that a piped script gets its replies.
const DRAIN: Duration = Duration::from_secs(3);
/// Servers are indexed as the client would see them, so its first request is worth a short wait.
const FIRST_REQUEST: Duration = Duration::from_millis(300);
const LINES_PER_TURN: usize = 16;

pub async fn serve(router: Arc<Router>, list_options: super::ListOptions) {
    let (input, output) = rmcp::transport::stdio_pipes();
    let (outbox, frames) = Outbox::new();
    let client = Client::new(ClientKind::Sole, None, list_options.profile.clone());
    client.state.lock().outbox = Some(outbox.clone());
    let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
    let room = Room::of(limits::IN_FLIGHT_BYTES);
    let session =
        Session::new(router.clone(), client.clone(), list_options, room, tasks.clone(), closing.clone());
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
        // Lets requests be answered as they come. If their replies are not read, no more are taken.
        if count.is_multiple_of(LINES_PER_TURN) {
            tokio::task::yield_now().await;
        }
        outbox.wait_for_room().await;
        let Some(line) = lines.next().await else { return };
        let refusal = match line {
            Line::TooLong { id } => Frame::Response {
                id,
                outcome: Err(RpcError::invalid_request(limits::message_too_large(), None)),
            },
            Line::Text(text) => {
                // PowerShell starts what it pipes with a byte-order mark.
                let text = text.trim_start_matches('\u{feff}').trim();
                let outcome = match Frame::split_batch(text) {
                    _ if text.is_empty() => Ok(()),
                    Err(bad) => Err(bad),
                    Ok(Some(items)) => {
                        session.accept_batch(parse_batch(&items), &outbox);
                        Ok(())
                    }
                    Ok(None) => Frame::parse(text).map(|frame| session.accept(frame, &outbox)),
                };
                let Err(bad) = outcome else { continue };
                bad.into_reply()
            }
        };
        outbox.send(refusal).await;
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut frames: Frames) -> std::io::Result<()> {
    while let Some(line) = frames.next().await.map(|frame| frame.to_line()) {
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}
