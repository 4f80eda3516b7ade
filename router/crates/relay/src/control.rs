//! Asks running daemons for their state, and stops them. Nothing here starts a daemon.

use std::{path::Path, time::Duration};

use futures::future::join_all;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};
use toolsift_platform::local_socket;

use super::{Address, Connection, DaemonStatus, Hello, RETRY_PAUSE, to_line};

/// How long a daemon has to report its state.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a daemon has to stop its servers and exit, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);

/// One running daemon.
#[derive(Clone, Hash, Serialize)]
pub struct DaemonReport {
    pub pid: Option<u32>,
    pub log: String,
    /// False if the daemon holds its address but has not reported its state, which is then empty.
    pub answers: bool,
    #[serde(flatten)]
    pub status: DaemonStatus,
}

/// Returns the addresses of the running daemons of the config at `config`, or else of all configs.
fn running(config: Option<&Path>) -> Vec<Address> {
    Address::known(config).into_iter().filter(Address::is_held).collect()
}

/// Connects to the daemon at `address`, which may be about to listen or about to exit. Returns `None` once the
/// daemon has exited.
async fn connect(address: &Address) -> Option<Connection> {
    while address.is_held() {
        if let Ok(stream) = local_socket::connect(&address.socket()).await {
            return Some(Connection::new(stream));
        }
        sleep(RETRY_PAUSE).await;
    }
    None
}

/// Sends a greeting, and returns its answer. Returns `None` if the daemon refuses it or is lost.
async fn greet<T: DeserializeOwned>(connection: &mut Connection, hello: &Hello) -> Option<T> {
    let answer: Result<T, String> = connection.ask(hello).await.ok()?;
    answer.ok()
}

/// Reports on each running daemon of the config at `config`, or else of all configs.
pub async fn reports(config: Option<&Path>) -> Vec<DaemonReport> {
    let report = async |address: Address| {
        let mut pid = None;
        let ask = async {
            let mut connection = connect(&address).await?;
            pid = connection.lines.peer;
            greet::<DaemonStatus>(&mut connection, &Hello::Status).await
        };
        let status = timeout(STATUS_TIMEOUT, ask).await.ok().flatten();
        let log = address.log().display().to_string();
        let report = DaemonReport { pid, log, answers: status.is_some(), status: status.unwrap_or_default() };
        address.is_held().then_some(report)
    };
    join_all(running(config).into_iter().map(report)).await.into_iter().flatten().collect()
}

/// Stops each running daemon of the config at `config`, or else of all configs, and kills a daemon that does not
/// stop. Returns whether each daemon has exited.
pub async fn stop(config: Option<&Path>) -> Vec<bool> {
    join_all(running(config).iter().map(stop_one)).await
}

async fn stop_one(address: &Address) -> bool {
    let exit = async || {
        while address.is_held() {
            sleep(RETRY_PAUSE).await;
        }
    };
    let Ok(connection) = timeout(STOP_TIMEOUT, connect(address)).await else { return false };
    let Some(mut connection) = connection else { return true };
    let _ = connection.writer.write_all(&to_line(&Hello::Stop)).await;
    // The daemon answers nothing, and keeps the connection open until it exits.
    if timeout(STOP_TIMEOUT, connection.lines.next()).await.is_err() {
        connection.lines.kill_daemon();
    }
    // An open window may already have started the next daemon, which then holds the address.
    let _ = timeout(STATUS_TIMEOUT, exit()).await;
    timeout(STATUS_TIMEOUT, connection.lines.next()).await.is_ok()
}

/// Ends the shell session `name` in the daemons of the config at `config`. Returns true if there was one.
pub async fn end_session(config: &Path, name: &str) -> bool {
    let end = async |address: Address| {
        let mut connection = timeout(STATUS_TIMEOUT, connect(&address)).await.ok()??;
        greet(&mut connection, &Hello::EndSession(name.to_owned())).await
    };
    join_all(running(Some(config)).into_iter().map(end)).await.contains(&Some(true))
}
