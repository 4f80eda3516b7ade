//! A client's connection to the daemon. Opening one starts the daemon if necessary, and reading from one
//! notices a daemon that has hung.

use std::{future::pending, io::ErrorKind, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use toolsift_config::Config;
use toolsift_platform::local_socket::{self, Reader, Stream, Writer};

use super::{Address, HEARTBEAT, Hello, address::daemon_variables, launch::launch, to_line};

/// How many heartbeats in a row the daemon may miss before it counts as hung. Some hosts give a server only ten
/// seconds to start, and a window may have to replace a hung daemon in that time.
const MAX_MISSED_HEARTBEATS: usize = 7;
/// How long a client tries to reach or start a daemon. An old daemon may first have to stop its servers.
const START_TIMEOUT: Duration = Duration::from_secs(6);
/// The pause before a socket or a lock that was not free is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(5);
/// How many daemons a client greets before it gives up. A daemon may end just as it is greeted.
const ATTEMPTS: usize = 3;

/// The reason that a connection gives no more lines.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Lost {
    #[error("the daemon has ended")]
    Closed,
    #[error("the daemon has stopped answering")]
    Hung,
}

pub struct Connection {
    pub(crate) lines: Lines,
    pub(crate) writer: Writer,
}

/// The lines that the daemon sends, without its heartbeats.
pub(crate) struct Lines {
    reader: BufReader<Reader>,
    /// The daemon's process id.
    pub peer: Option<u32>,
}

impl Lines {
    /// Returns the next line with its line feed. A line that the daemon did not finish is never returned.
    ///
    /// A daemon that has hung is killed, because it might wake up and run a call that has been reported as lost,
    /// and because it may hold the store's lock or a server that cannot run twice.
    pub async fn next(&mut self) -> Result<Vec<u8>, Lost> {
        let mut line = Vec::new();
        // Heartbeats are counted and not timed, because the time in which the machine slept must not count.
        let mut missed = 0;
        while missed < MAX_MISSED_HEARTBEATS {
            let length = line.len();
            match timeout(HEARTBEAT, self.reader.read_until(b'\n', &mut line)).await {
                Ok(_) if line == b"\n" => line.clear(),
                Ok(_) if line.ends_with(b"\n") => return Ok(line),
                Ok(_) => return Err(Lost::Closed),
                Err(_) if line.len() == length => {
                    missed += 1;
                    continue;
                }
                Err(_) => {}
            }
            missed = 0;
        }
        self.kill_daemon();
        Err(Lost::Hung)
    }

    pub fn kill_daemon(&self) {
        if let Some(peer) = self.peer {
            local_socket::kill(peer);
        }
    }
}

impl Connection {
    pub fn new(Stream { reader, writer, peer }: Stream) -> Self {
        Self { lines: Lines { reader: BufReader::with_capacity(64 << 10, reader), peer }, writer }
    }

    /// Greets the daemon at `address` with `hello`, and returns the connection and the daemon's answer. The daemon
    /// is started for `config` and `store` if it is not running.
    pub async fn open<T: DeserializeOwned>(
        address: &Address,
        config: &Config,
        store: Option<&str>,
        hello: &Hello,
    ) -> Result<(Self, Result<T, String>)> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let connecting = timeout(START_TIMEOUT, connect_or_start(address, config, store)).await;
            let stream = connecting.map_err(|_| anyhow!("it did not start in time"))??;
            let mut connection = Self::new(stream);
            match connection.ask(hello).await {
                Ok(answer) => return Ok((connection, answer)),
                Err(error) if error.is::<Lost>() && attempts.next().is_some() => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends `request`, and waits for the answer. The error is [`Lost`] if the connection has failed.
    pub async fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        // A failed or blocked write shows up as a lost connection, so only the read decides the outcome.
        let write = async {
            let _ = self.writer.write_all(&to_line(request)).await;
            pending().await
        };
        let line = tokio::select! {
            biased;
            line = write => line,
            line = self.lines.next() => line,
        };
        serde_json::from_slice(&line?).context("the daemon's answer cannot be read")
    }
}

/// Connects to the daemon. If there is none, one of the clients that are waiting starts it.
async fn connect_or_start(address: &Address, config: &Config, store: Option<&str>) -> Result<Stream> {
    let mut starter_lock = None;
    loop {
        match local_socket::connect(&address.socket()).await {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(RETRY_PAUSE).await,
            Err(error) => {
                let is_absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
                ensure!(is_absent, "its socket cannot be opened: {error}");
                // The connection is tried once more under the lock, because the previous holder may have started
                // the daemon.
                if starter_lock.is_some() {
                    let (address, variables) = (address.clone(), daemon_variables(config, store));
                    spawn_blocking(move || launch(&address, &variables)).await??;
                    continue;
                }
                starter_lock = address.try_lock_as_starter().context("its folder cannot be written")?;
                if starter_lock.is_none() {
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}
