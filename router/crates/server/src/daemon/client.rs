//! The daemon's end of one connection.

use std::sync::Arc;

use serde::Serialize;
use tokio::{
    io::AsyncWriteExt,
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use toolsift_platform::local_socket::{Reader, Stream, Writer};
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_relay::{HEARTBEAT, Hello, to_line};
use toolsift_util::limits;

pub struct Peer {
    pub lines: LineReader<Reader>,
    /// The lock keeps a heartbeat from landing inside a line.
    pub writer: Arc<Mutex<Writer>>,
    pub pid: Option<u32>,
}

impl Peer {
    pub fn new(Stream { reader, writer, peer }: Stream) -> Self {
        Self {
            lines: LineReader::new(reader, limits::MESSAGE_BYTES),
            writer: Arc::new(writer.into()),
            pid: peer,
        }
    }

    /// Starts sending heartbeats, until the returned handle is dropped.
    pub fn start_heartbeat(&self) -> AbortOnDropHandle<()> {
        let writer = self.writer.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(HEARTBEAT).await;
                let _ = writer.lock().await.write_all(b"\n").await;
            }
        }))
    }

    /// Waits for the client's greeting. Returns `None` if the client sends none that this build can read.
    pub async fn hello(&mut self) -> Option<Hello> {
        let Line::Text(line) = timeout(limits::FIRST_REQUEST_TIMEOUT, self.lines.next()).await.ok()?? else {
            return None;
        };
        serde_json::from_str(&line).ok()
    }

    /// Refuses the client's greeting or request.
    pub async fn refuse(&self, reason: impl std::fmt::Display) {
        self.write(&to_line(&Err::<(), _>(format!("{reason:#}")))).await;
    }

    /// Accepts the client's greeting.
    pub async fn answer(&self, answer: &impl Serialize) {
        self.write(&to_line(&Ok::<_, ()>(answer))).await;
    }

    /// Writes a line. A failure is ignored, because the next read shows that the client has left.
    pub async fn write(&self, line: &[u8]) {
        let _ = self.writer.lock().await.write_all(line).await;
    }
}
