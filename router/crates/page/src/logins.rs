//! Logging in to a remote server from the page.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::ServerConfig;
use toolsift_core::catalog::Server;
use toolsift_upstream::{Credentials, login, login::Login};

use super::Page;

/// The latest login that was begun for each server.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, (LoginState, AbortOnDropHandle<()>)>>);

#[derive(Clone, Hash, PartialEq)]
pub enum LoginState {
    /// It is a command, or its entry is unusable.
    NotRemote,
    /// Its entry has an `Authorization` header.
    InConfig,
    LoggedIn,
    LoggedOut,
    /// With the provider's address that the user must visit.
    Begun(String),
    Failed(String),
}

impl Logins {
    /// Blocks.
    pub fn state_of(&self, server: &Server) -> LoginState {
        let begun = self.0.lock().get(&server.name).map(|(state, _)| state.clone());
        match (server.entry.as_deref().and_then(ServerConfig::remote), begun) {
            (None, _) => LoginState::NotRemote,
            (Some(remote), _) if remote.has_authorization() => LoginState::InConfig,
            (_, Some(begun @ LoginState::Begun(_))) => begun,
            (Some(remote), _) if Credentials::of(&server.name, &remote.url).stored().is_some() => {
                LoginState::LoggedIn
            }
            (_, begun) => begun.unwrap_or(LoginState::LoggedOut),
        }
    }

    fn set(&self, name: &str, state: LoginState) {
        self.0.lock().get_mut(name).into_iter().for_each(|(own, _)| *own = state.clone());
    }
}

impl Page {
    /// Resolves once there is an address to visit, or the login has failed.
    pub(super) async fn begin_login(self: &Arc<Self>, server: Arc<Server>) -> Result<()> {
        let entry = server.entry.clone().context("it has no entry")?;
        let address = entry.remote().context("it is not a remote server")?.clone();
        let (page, name, (shown, is_shown)) = (self.clone(), entry.name.clone(), oneshot::channel::<()>());
        let log_in = async move {
            let show = |url: &str| {
                page.logins.set(&entry.name, LoginState::Begun(url.into()));
                drop(shown);
                Ok(())
            };
            let outcome = Login::default().run(&entry, &address, show).await;
            let failure = outcome.err().map(|error| LoginState::Failed(format!("{error:#}")));
            page.logins.set(&entry.name, failure.unwrap_or(LoginState::LoggedOut));
            let _ = page.check(&server).await;
        };
        self.logins
            .0
            .lock()
            .insert(name, (LoginState::LoggedOut, AbortOnDropHandle::new(tokio::spawn(log_in))));
        let _ = is_shown.await;
        Ok(())
    }

    pub(super) fn log_out(&self, server: &Server) -> Result<()> {
        let address =
            server.entry.as_deref().and_then(ServerConfig::remote).context("it is not a remote server")?;
        Ok(login::log_out(&server.name, &address.url).map(drop)?)
    }
}
