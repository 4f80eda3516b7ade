//! The relay: passes lines between one host and the daemon, and carries on when the daemon is lost.

use std::{
    cell::{Cell, RefCell},
    future::pending,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use toolsift_platform::local_socket::{Stream, Writer};
use toolsift_protocol::wire::{Frame, Line, LineReader, RpcError};
use toolsift_util::limits;

use super::{Connection, Lost, connection::Lines, ledger::Ledger};

/// A window that loses this many daemons within [`LOSS_PERIOD`], each during one of its requests, goes on alone,
/// because something that it sends may be the cause.
const MAX_LOSSES: usize = 3;
const LOSS_PERIOD: Duration = Duration::from_secs(60);

/// Relays between a host and the daemon until the host's `input` ends or its `output` fails.
///
/// `connect` opens a connection to the daemon. If that fails, `go_alone` is called once, and returns a connection
/// to a server in this process.
pub async fn relay(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    connect: impl AsyncFn() -> Result<Connection>,
    go_alone: impl FnOnce() -> Result<Stream>,
) -> Result<()> {
    let mut relay = Relay {
        host: HostInput { lines: LineReader::new(input, limits::MESSAGE_BYTES), held_back: None },
        output: output.into(),
        ledger: RefCell::default(),
        has_input_ended: false.into(),
    };
    let mut losses = Vec::<Instant>::new();
    let reason = loop {
        losses.retain(|time| time.elapsed() < LOSS_PERIOD);
        if losses.len() >= MAX_LOSSES {
            break anyhow!("it keeps ending");
        }
        let connection = match connect().await {
            Ok(connection) => connection,
            Err(error) => break error,
        };
        let Some(lost) = relay.run(connection).await else { return Ok(()) };
        tracing::warn!("{lost}");
        if relay.ledger.get_mut().has_request_in_flight() {
            losses.push(Instant::now());
        }
        if relay.report_loss().await.is_none() {
            return Ok(());
        }
        // Waiting for the host's next message keeps a daemon that the user has stopped from starting again at once.
        if !relay.ledger.get_mut().awaits_reply() && !relay.host.wait().await {
            return Ok(());
        }
    };
    tracing::warn!("going on without the daemon: {reason:#}");
    match relay.run(Connection::new(go_alone()?)).await {
        None => Ok(()),
        Some(_) => Err(anyhow!("the server in this process has failed")),
    }
}

struct Relay<R, W> {
    host: HostInput<R>,
    output: tokio::sync::Mutex<W>,
    ledger: RefCell<Ledger>,
    has_input_ended: Cell<bool>,
}

struct HostInput<R> {
    lines: LineReader<R>,
    /// A line that arrived while there was no daemon.
    held_back: Option<Line>,
}

impl<R: AsyncRead + Unpin> HostInput<R> {
    /// Waits until the host has sent a line. Returns false if the input has ended instead.
    async fn wait(&mut self) -> bool {
        self.held_back = self.next().await;
        self.held_back.is_some()
    }

    async fn next(&mut self) -> Option<Line> {
        match self.held_back.take() {
            Some(line) => Some(line),
            None => self.lines.next().await,
        }
    }
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Relay<R, W> {
    /// Relays over one connection. Returns `None` if the host has left, and otherwise why the connection ended.
    async fn run(&mut self, Connection { mut lines, mut writer }: Connection) -> Option<Lost> {
        let Self { host, output, ledger, has_input_ended } = self;
        let output = HostOutput(output);
        // Only the reading side ends the exchange, so that no line to the host is cut short.
        let send = async {
            let _ = send_to_daemon(host, &mut writer, ledger, &output, has_input_ended).await;
            pending().await
        };
        let lost = tokio::select! {
            biased;
            lost = receive_from_daemon(&mut lines, ledger, &output) => lost?,
            lost = send => lost,
        };
        if !has_input_ended.get() {
            return Some(lost);
        }
        self.report_loss().await;
        None
    }

    /// Fails the requests that the lost connection will never answer. Returns `None` if the host no longer reads.
    async fn report_loss(&mut self) -> Option<()> {
        let failures = self.ledger.get_mut().lose_daemon();
        HostOutput(&self.output).send(&failures).await
    }
}

struct HostOutput<'a, W>(&'a tokio::sync::Mutex<W>);

impl<W: AsyncWrite + Unpin> HostOutput<'_, W> {
    /// Writes whole lines to the host. Returns `None` if the host no longer reads.
    async fn write(&self, lines: &[u8]) -> Option<()> {
        let mut output = self.0.lock().await;
        output.write_all(lines).await.and(output.flush().await).ok()
    }

    async fn send(&self, frames: &[Frame]) -> Option<()> {
        self.write(&frames.iter().flat_map(Frame::to_line).collect::<Vec<_>>()).await
    }
}

/// Sends the ledger's requests and then the host's lines to the daemon, until the input or the connection ends.
async fn send_to_daemon(
    host: &mut HostInput<impl AsyncRead + Unpin>,
    daemon: &mut Writer,
    ledger: &RefCell<Ledger>,
    output: &HostOutput<'_, impl AsyncWrite + Unpin>,
    has_input_ended: &Cell<bool>,
) -> std::io::Result<()> {
    let resumption = ledger.borrow_mut().resume();
    daemon.write_all(&resumption).await?;
    while let Some(line) = host.next().await {
        match line {
            Line::TooLong { id } => {
                let refusal = RpcError::invalid_request(limits::message_too_large(), None);
                output.send(&[Frame::Response { id, outcome: Err(refusal) }]).await;
            }
            Line::Text(text) if text.is_empty() => {}
            Line::Text(mut text) => {
                // PowerShell puts a byte-order mark at the start of piped input.
                ledger.borrow_mut().note_from_host(text.trim_start_matches('\u{feff}'));
                text.push('\n');
                daemon.write_all(text.as_bytes()).await?;
            }
        }
    }
    has_input_ended.set(true);
    daemon.write_all(b"\n").await
}

/// Passes the daemon's lines to the host. Returns why the connection ended, or `None` if the host no longer reads.
async fn receive_from_daemon(
    daemon: &mut Lines,
    ledger: &RefCell<Ledger>,
    output: &HostOutput<'_, impl AsyncWrite + Unpin>,
) -> Option<Lost> {
    loop {
        let line = match daemon.next().await {
            Ok(line) => line,
            Err(lost) => return Some(lost),
        };
        let replacement = ledger.borrow_mut().note_from_daemon(str::from_utf8(&line).unwrap_or_default());
        match replacement {
            None => output.write(&line).await?,
            Some(frames) => output.send(&frames).await?,
        }
    }
}
