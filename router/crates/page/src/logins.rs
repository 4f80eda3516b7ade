//! Logs in to a remote upstream with OAuth, and logs out, from the Servers screen.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::ServerConfig;
use toolsift_core::catalog::Server;
use toolsift_upstream::{Credentials, login, login::LoginOptions};

use super::Page;

/// For each server name, the state and the task of the latest login that was started from the page.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, (LoginState, AbortOnDropHandle<()>)>>);

#[derive(Clone, Hash, PartialEq)]
pub enum LoginState {
    /// The server runs as a local command, or its entry is unusable, so there is nothing to log in to.
    NotRemote,
    /// The server's entry sets an `Authorization` header, so no login is needed.
    InConfig,
    LoggedIn,
    LoggedOut,
    /// A login is in progress. Holds the provider's URL that the user must visit.
    InProgress(String),
    /// The latest login failed. Holds the error message.
    Failed(String),
}

impl Logins {
    /// Returns a server's login state. Blocks while it reads the stored credentials.
    pub fn state_of(&self, server: &Server) -> LoginState {
        let begun = self.0.lock().get(&server.name).map(|(state, _)| state.clone());
        match (server.entry.as_deref().and_then(ServerConfig::remote), begun) {
            (None, _) => LoginState::NotRemote,
            (Some(remote), _) if remote.has_authorization() => LoginState::InConfig,
            (_, Some(begun @ LoginState::InProgress(_))) => begun,
            (Some(remote), _) if Credentials::new(&server.name, &remote.url).stored().is_some() => {
                LoginState::LoggedIn
            }
            (_, begun) => begun.unwrap_or(LoginState::LoggedOut),
        }
    }

    fn set(&self, name: &str, state: LoginState) {
        if let Some((current, _)) = self.0.lock().get_mut(name) {
            *current = state;
        }
    }
}

impl Page {
    /// Starts a login in the background. Returns as soon as there is a URL for the user to visit, or the
    /// login has failed.
    pub(super) async fn begin_login(self: &Arc<Self>, server: Arc<Server>) -> Result<()> {
        let entry = server.entry.clone().context("it has no entry")?;
        let address = entry.remote().context("it is not a remote server")?.clone();
        let page = self.clone();
        let name = entry.name.clone();
        // Nothing is sent on this channel. Dropping the sender ends the wait at the end of this function.
        let (shown, is_shown) = oneshot::channel::<()>();
        let log_in = async move {
            let show = |url: &str| {
                page.logins.set(&entry.name, LoginState::InProgress(url.into()));
                drop(shown);
                Ok(())
            };
            let outcome = LoginOptions::default().run(&entry, &address, show).await;
            let failure = outcome.err().map(|error| LoginState::Failed(format!("{error:#}")));
            page.logins.set(&entry.name, failure.unwrap_or(LoginState::LoggedOut));
            let _ = page.check(&server).await;
        };
        let start = || AbortOnDropHandle::new(tokio::spawn(log_in));
        // The task is spawned while the map is locked, so the task cannot set its state before its entry
        // exists.
        self.logins.0.lock().insert(name, (LoginState::LoggedOut, start()));
        let _ = is_shown.await;
        Ok(())
    }

    pub(super) fn log_out(&self, server: &Server) -> Result<()> {
        let address =
            server.entry.as_deref().and_then(ServerConfig::remote).context("it is not a remote server")?;
        Ok(login::log_out(&server.name, &address.url).map(drop)?)
    }
}
