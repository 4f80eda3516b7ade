//! The daemon: the stdio server on a local socket, for many windows and commands at once.
//!
//! Each window and each shell session has a router of its own, made with its own folder and variables, so it
//! behaves as it would alone. The routers share only what [`Commons`] holds. `toolsift_relay` is the other side,
//! and defines the messages.

mod client;
mod shell;
mod window;

use std::{
    fs::File,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use client::Peer;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use shell::ShellSessions;
use tokio::{
    task::spawn_blocking,
    time::{Instant, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use toolsift_config::{Config, Purpose};
use toolsift_core::router::{Commons, Router};
use toolsift_platform::local_socket::{Listener, Stream};
use toolsift_relay::{Address, ClientStatus, DaemonStatus, Hello, Origin, RETRY_PAUSE};
use toolsift_store::Store;
use toolsift_upstream::Sharing;
use toolsift_util::Tasks;
pub use window::serve_alone;

/// How long the daemon keeps running with no window and no shell session, in case a host is only restarting.
const LINGER: Duration = Duration::from_secs(10);
/// How long a new daemon waits for the previous daemon at its address to exit.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(6);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The size at which the daemon's log is emptied.
const MAX_LOG_BYTES: u64 = 4 << 20;

/// The work that the daemon does for crates which depend on this one.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Runs for as long as a window is open.
    pub beside_window: fn(Arc<Router>) -> BoxFuture<'static, ()>,
    /// Takes the line of a command's request, and returns the line of its reply.
    pub answer_command: fn(Arc<Router>, String) -> BoxFuture<'static, Vec<u8>>,
}

struct Daemon {
    hooks: Hooks,
    build: String,
    started: i64,
    /// The path of the config, as the first client gave it.
    config: std::sync::OnceLock<String>,
    /// The routers keep the commons alive, so that an idle daemon holds no model and no store.
    commons: Mutex<Weak<Commons>>,
    /// The router of each open window, with the process id of the window's relay.
    windows: Mutex<Vec<(Weak<Router>, Option<u32>)>>,
    sessions: ShellSessions,
    /// Tracks the connections of windows and commands. Its token stops the daemon.
    clients: Tasks,
}

/// Runs the daemon at `address` until it is idle or is told to stop.
pub async fn serve(address: Address, hooks: Hooks) -> Result<()> {
    // The lock is released only by the exit of the process, which is what `daemon stop` waits for.
    std::mem::forget(lock(&address).await?);
    let mut listener = Listener::bind(&address.socket()).context("cannot listen")?;
    let daemon = Arc::new(Daemon {
        hooks,
        build: toolsift_relay::build_id(),
        started: toolsift_store::now(),
        config: Default::default(),
        commons: Mutex::default(),
        windows: Mutex::default(),
        sessions: ShellSessions::default(),
        clients: Tasks::default(),
    });
    tracing::info!(pid = std::process::id(), "the daemon has started");
    toolsift_relay::announce_ready();
    spawn_blocking(Address::delete_old_files);

    let stop = &daemon.clients.stop;
    tokio::select! {
        () = daemon.accept_until_idle(&mut listener, &address) => {}
        () = stop.cancelled() => {}
        () = toolsift_platform::termination() => {}
    }
    drop(listener);
    tracing::info!("the daemon is stopping");
    let shut_down = async {
        daemon.clients.shut_down().await;
        join_all(daemon.sessions.take_all().iter().map(|router| router.shut_down())).await;
    };
    timeout(SHUTDOWN_TIMEOUT, shut_down).await.context("the servers did not stop in time")
}

async fn lock(address: &Address) -> Result<File> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        if let Some(lock) = address.try_lock_as_daemon()? {
            return Ok(lock);
        }
        ensure!(Instant::now() < deadline, "another daemon holds {}", address.path().display());
        sleep(RETRY_PAUSE).await;
    }
}

impl Daemon {
    async fn accept_until_idle(self: &Arc<Self>, listener: &mut Listener, address: &Address) {
        let mut upkeep = interval(UPKEEP_INTERVAL);
        let mut last_busy = Instant::now();
        while last_busy.elapsed() < LINGER && listener.is_reachable() {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok(stream) => drop(tokio::spawn(self.clone().greet(stream))),
                    Err(error) => {
                        tracing::warn!("a connection was refused: {error}");
                        sleep(RETRY_PAUSE).await;
                    }
                },
                _ = upkeep.tick() => {
                    for router in self.sessions.take_expired() {
                        self.clients.tracker.spawn(close(router));
                    }
                    empty_if_too_long(&address.log());
                }
            }
            if !self.clients.tracker.is_empty() || !self.sessions.is_empty() {
                last_busy = Instant::now();
            }
        }
    }

    /// Reads a new client's greeting, and serves the client. A question about the daemon's state does not keep
    /// the daemon running.
    async fn greet(self: Arc<Self>, stream: Stream) {
        let mut peer = Peer::new(stream);
        let _heartbeat = peer.start_heartbeat();
        let Some(hello) = peer.hello().await else { return };
        let _client =
            matches!(hello, Hello::Window(..) | Hello::Shell(..)).then(|| self.clients.tracker.token());
        match hello {
            Hello::Window(origin, options) => self.serve_window(peer, origin, options).await,
            Hello::Shell(origin, name) => {
                _ = self.stopping().run_until_cancelled(self.serve_shell(peer, origin, name)).await
            }
            Hello::Status => peer.answer(&self.status()).await,
            Hello::EndSession(name) => {
                let ended = self.sessions.take_named(&name);
                let has_ended_any = !ended.is_empty();
                self.clients.tracker.track_future(join_all(ended.into_iter().map(close))).await;
                peer.answer(&has_ended_any).await;
            }
            Hello::Stop => {
                self.stopping().cancel();
                std::future::pending().await
            }
        }
    }

    fn stopping(&self) -> &CancellationToken {
        &self.clients.stop
    }

    /// Reads the config as the client at `origin` sees it. Fails if this daemon must not serve that client.
    async fn read_config(&self, origin: &Origin) -> Result<Config> {
        ensure!(origin.build == self.build, "it is another build of toolsift");
        self.config.get_or_init(|| origin.config.to_string_lossy().into_owned());
        let origin = origin.clone();
        let config = spawn_blocking(move || origin.read_config()).await??;
        ensure!(config.settings.daemon, "the config has turned it off");
        Ok(config)
    }

    /// Creates a router for the client at `origin`.
    async fn new_router(
        self: &Arc<Self>,
        origin: &Origin,
        config: Config,
        purpose: Purpose,
    ) -> Result<Arc<Router>> {
        let given_store = origin.store.as_deref().map(str::parse).transpose();
        let given_store = given_store.map_err(|mistake| anyhow!("--store: {mistake}"))?;
        let (daemon, path) = (self.clone(), origin.config.clone());
        let create = move || {
            // The lock is held until the router exists, so that windows which start together share one index.
            let mut current = daemon.commons.lock();
            let commons = match current.upgrade() {
                Some(commons) => commons,
                None => Commons::new(
                    path.as_ref(),
                    Store::open(given_store.as_ref().or(config.settings.store.as_ref()))?,
                ),
            };
            *current = Arc::downgrade(&commons);
            Ok(Router::in_daemon(config, commons, purpose))
        };
        let router = spawn_blocking(create).await?;
        spawn_blocking(toolsift_platform::release_memory);
        router
    }

    fn status(&self) -> DaemonStatus {
        let windows = self.windows.lock().clone().into_iter();
        let windows =
            windows.filter_map(|(router, pid)| Some(ClientStatus { pid, ..describe(&*router.upgrade()?) }));
        DaemonStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            config: self.config.get().cloned().unwrap_or_default(),
            started: self.started,
            windows: windows.collect(),
            sessions: self.sessions.statuses(),
        }
    }
}

/// Stops the servers of a window or a shell session that has ended, and returns its memory to the system.
async fn close(router: Arc<Router>) {
    router.shut_down().await;
    spawn_blocking(move || {
        drop(router);
        toolsift_platform::release_memory();
    });
}

/// Returns the folder and the running servers of a window or a shell session.
fn describe(router: &Router) -> ClientStatus {
    let running = router.servers.running();
    let names = |sharing| {
        let upstreams = running.iter().filter(|upstream| upstream.sharing == sharing);
        upstreams.map(|upstream| upstream.name().to_owned()).collect()
    };
    let folder = router.servers.environment().working_folder.clone().unwrap_or_default();
    ClientStatus {
        folder: folder.display().to_string(),
        own: names(Sharing::Private),
        shared: names(Sharing::AmongWindows),
        ..ClientStatus::default()
    }
}

fn empty_if_too_long(log: &std::path::Path) {
    if log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        let _ = File::create(log);
    }
}
