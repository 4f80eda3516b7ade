//! Shell sessions, which keep a router and its servers from one command to the next.

use std::{ffi::OsString, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, RwLock},
    task::spawn_blocking,
    time::Instant,
};
use toolsift_config::{Config, Purpose};
use toolsift_core::router::Router;
use toolsift_protocol::wire::Line;
use toolsift_relay::{ClientStatus, Origin};
use toolsift_util::{limits, text};

use super::{Daemon, Peer, describe};

/// How long a session that runs no server is kept, for the sake of its catalog and its index.
const IDLE_WITHOUT_SERVERS: Duration = Duration::from_secs(5 * 60);
/// The number of sessions above which those that run no server are not kept at all.
const CROWDED: usize = 16;
/// The most bytes of variables' names that a note shows.
const NAMES_BYTES: usize = 200;

/// The sessions, oldest first. One key has several sessions if its commands' inherited variables conflict, so
/// that each command runs with its own variables, and yet none ends another's servers.
#[derive(Default)]
pub struct ShellSessions(Mutex<Vec<Arc<ShellSession>>>);

#[derive(PartialEq)]
struct SessionKey {
    name: Option<String>,
    /// The working folder that an unnamed session belongs to.
    folder: Option<OsString>,
    profile: Option<String>,
}

/// One session. Only its commands and [`ShellSessions`] hold this value, so its reference count shows whether a
/// command is running.
struct ShellSession {
    key: SessionKey,
    /// The config as the session's first command read it. All of the session's servers run in that command's folder.
    first_config: Config,
    router: OnceCell<Arc<Router>>,
    /// Commands share this lock, and a change of the servers' entries takes it alone. So each command runs with its own
    /// variables, even beside a command that has other variables.
    turn: Arc<RwLock<()>>,
    last_used: Mutex<Instant>,
}

impl ShellSessions {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Returns the folder in which the session with this `key` began, if there is such a session.
    fn folder_of(&self, key: &SessionKey) -> Option<OsString> {
        let sessions = self.0.lock();
        let first = sessions.iter().find(|session| session.key == *key)?;
        first.first_config.environment.working_folder.clone().map(Into::into)
    }

    /// Returns the session for a command that has read `config`, and creates it if it is missing. If the command's
    /// variables keep it from an earlier session with the same `key`, also returns their names.
    fn get(&self, key: SessionKey, config: &Config) -> Result<(Arc<ShellSession>, Vec<String>)> {
        let mut sessions = self.0.lock();
        let mut conflicts = Vec::new();
        for session in sessions.iter().filter(|session| session.key == key) {
            match session.first_config.conflicting_variables(config) {
                none if none.is_empty() => return Ok((session.clone(), none)),
                names => conflicts = names,
            }
        }
        ensure!(
            sessions.len() < limits::SHELL_SESSIONS,
            "the daemon is at its limit of {} sessions; `toolsift daemon stop` ends them",
            limits::SHELL_SESSIONS
        );
        let session = Arc::new(ShellSession {
            key,
            first_config: config.clone(),
            router: OnceCell::new(),
            turn: Arc::default(),
            last_used: Instant::now().into(),
        });
        sessions.push(session.clone());
        Ok((session, conflicts))
    }

    /// Removes the sessions for which `has_ended` returns true, and returns their routers.
    fn take(&self, has_ended: impl Fn(&Arc<ShellSession>) -> bool) -> Vec<Arc<Router>> {
        let mut sessions = self.0.lock();
        let ended = sessions.extract_if(.., |session| has_ended(session));
        ended.filter_map(|session| session.router.get().cloned()).collect()
    }

    pub fn take_all(&self) -> Vec<Arc<Router>> {
        self.take(|_| true)
    }

    /// Removes the sessions that have this name, or that belong to the folder at this path.
    pub fn take_named(&self, name: &str) -> Vec<Arc<Router>> {
        // A session that is still creating its router stays, because nobody would stop that router.
        let is_named = |key: &SessionKey| {
            key.name.as_deref() == Some(name) || key.folder.as_deref() == Some(name.as_ref())
        };
        self.take(|session| is_named(&session.key) && session.router.initialized())
    }

    pub fn take_expired(&self) -> Vec<Arc<Router>> {
        let is_crowded = self.0.lock().len() > CROWDED;
        let idle_without_servers = if is_crowded { Duration::ZERO } else { IDLE_WITHOUT_SERVERS };
        self.take(|session| Arc::strong_count(session) == 1 && session.has_expired(idle_without_servers))
    }

    pub fn statuses(&self) -> Vec<ClientStatus> {
        let status = |session: &Arc<ShellSession>| {
            Some(ClientStatus { name: session.key.name.clone(), ..describe(session.router.get()?) })
        };
        self.0.lock().iter().filter_map(status).collect()
    }
}

impl ShellSession {
    fn has_expired(&self, idle_without_servers: Duration) -> bool {
        let Some(router) = self.router.get() else { return true };
        let idle = self.last_used.lock().elapsed();
        idle > limits::SHELL_SESSION_IDLE_TIMEOUT
            || (idle > idle_without_servers && router.servers.running().is_empty())
    }

    /// Runs `work` while the router has the command's `config`, and knows all that other processes have stored.
    async fn run<T>(
        &self,
        router: &Arc<Router>,
        config: &Arc<Config>,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let (updated, config) = (router.clone(), config.clone());
        let shared_turn = self.turn.clone().read_owned().await;
        let has_same_entries = router.servers.has_entries_of(&config);
        let update = move || {
            if !updated.servers.has_config(&config) {
                updated.servers.apply(Config::clone(&config));
            }
            updated.servers.allow_restarts();
            updated.searcher.index().allow_retry();
            updated.apply_updates();
        };
        // The lock moves to the blocking thread, which goes on even if the command is interrupted.
        let turn = if has_same_entries {
            spawn_blocking(move || {
                update();
                shared_turn
            })
        } else {
            drop(shared_turn);
            let sole_turn = self.turn.clone().write_owned().await;
            spawn_blocking(move || {
                update();
                sole_turn.downgrade()
            })
        };
        let turn = turn.await?;
        let outcome = work.await;
        // The next command may be one that reads the audit log.
        router.flush().await;
        drop(turn);
        Ok(outcome)
    }
}

/// A command's use of a session. Dropping it restarts the session's idle time, however the command ends.
struct Visit(Arc<ShellSession>);

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}

impl Daemon {
    /// Serves one command, which may make several requests. The greeting is answered with notes for the user.
    pub(super) async fn serve_shell(
        self: &Arc<Self>,
        mut peer: Peer,
        mut origin: Origin,
        name: Option<String>,
    ) {
        let mut notes = Vec::new();
        let opened = async {
            let folder = origin.folder.clone().filter(|_| name.is_none());
            let key = SessionKey { name, folder, profile: origin.profile.clone() };
            if let Some(folder) =
                self.sessions.folder_of(&key).filter(|folder| origin.folder.as_ref() != Some(folder))
            {
                notes.push(format!("this session's servers run in {}, where it began", folder.display()));
                origin.folder = Some(folder);
            }
            let config = self.read_config(&origin).await?;
            let (session, conflicts) = self.sessions.get(key, &config)?;
            let visit = Visit(session);
            if !conflicts.is_empty() {
                let names = text::excerpt(&conflicts.join(", "), NAMES_BYTES);
                notes.push(format!(
                    "this command gets servers of its own, because it has another {names}; the earlier servers keep \
                     running for commands with the earlier values"
                ));
            }
            let router =
                visit.0.router.get_or_try_init(|| self.new_router(&origin, config.clone(), Purpose::Shell));
            let router = router.await?.clone();
            anyhow::Ok((visit, router, config))
        };
        let (visit, router, mut config) = match opened.await {
            Ok(opened) => opened,
            Err(refusal) => return peer.refuse(refusal).await,
        };
        for server in router.servers.keep_running(&mut config) {
            let server = text::one_line(&server);
            notes.push(format!("server {server} starts afresh, because its entry or its folder has changed"));
        }
        if !router.servers.has_entries_of(&config) && visit.0.turn.try_write().is_err() {
            notes.push(
                "waiting for this session's other commands, which run with other variables or entries".into(),
            );
        }
        peer.answer(&notes).await;
        let config = Arc::new(config);

        while let Some(line) = peer.lines.next().await {
            let Line::Text(request) = line else {
                return peer.refuse(limits::message_too_large()).await;
            };
            let work = (self.hooks.answer_command)(router.clone(), request);
            // A command sends nothing while it waits, so a read ends only if the command has been interrupted.
            let reply = tokio::select! {
                reply = visit.0.run(&router, &config, work) => reply,
                _ = peer.lines.next() => return,
            };
            match reply {
                Ok(reply) => peer.write(&reply).await,
                Err(error) => peer.refuse(error).await,
            }
        }
    }
}
