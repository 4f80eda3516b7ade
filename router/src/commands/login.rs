//! `toolsift login` and `toolsift logout`, which manage the OAuth login of a remote server.

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use clap::Args;
use toolsift_config::{Config, RemoteConfig, ServerConfig, Transport};
use toolsift_upstream::login::{self, CALLBACK_HOSTS, LoginOptions};
use toolsift_util::text;

use super::output::{finish, say};

#[derive(Args)]
pub struct LoginCommand {
    /// A server of the config that has a "url"
    server: String,
    /// An OAuth client that is already registered, for a server that does not register clients itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The registered client's secret, which may also be in TOOLSIFT_CLIENT_SECRET
    #[arg(long, value_name = "SECRET", requires = "client_id")]
    client_secret: Option<String>,
    /// The address of a client ID metadata document, for a provider that takes one
    #[arg(long, value_name = "URL", conflicts_with = "client_id")]
    client_metadata_url: Option<String>,
    /// The host of the redirect URI [default: the one that the provider accepts]
    #[arg(long, value_name = "HOST", value_parser = CALLBACK_HOSTS)]
    callback_host: Option<String>,
    /// A scope to add to those granted so far [default: those that the server names]. May be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// The port of the redirect URI, http://HOST:PORT/callback [default: any]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

/// Finds the remote server called `name` in the config. Any other kind of server is a usage error.
fn remote<'a>(config: &'a Config, name: &str) -> Result<(&'a ServerConfig, &'a RemoteConfig)> {
    let Some(server) = config.servers.iter().find(|server| server.name == name) else {
        let hint = text::did_you_mean(name, config.servers.iter().map(|server| server.name.as_str()));
        bail_usage!("there is no server called {name}{hint}");
    };
    match &server.transport {
        Ok(Transport::Remote(remote)) => Ok((server, remote)),
        Ok(Transport::Stdio(_)) => bail_usage!("{name} is a command, and takes its credentials from \"env\""),
        Err(reason) => bail_usage!("{name}: {reason}"),
    }
}

impl LoginCommand {
    pub async fn run(self, config: &Config) -> Result<ExitCode> {
        let name = &self.server;
        let (server, remote) = remote(config, name)?;
        if remote.has_authorization() {
            bail_usage!("{name} has an Authorization header in the config; remove that to log in instead");
        }
        let show = |url: &str| {
            say(format!("Visit this address to log in:\n{url}"))?;
            if !self.no_browser && std::io::stdout().is_terminal() {
                let _ = open::that_detached(url);
            }
            Ok(())
        };
        let login = LoginOptions {
            client_id: self.client_id,
            client_secret: self.client_secret,
            client_metadata_url: self.client_metadata_url,
            callback_host: self.callback_host,
            scope: self.scope,
            port: self.port,
            callback_path: None,
        };
        login.run(server, remote, show).await?;
        finish(format!("Logged in to {name}."))
    }
}

pub fn log_out(config: &Config, name: &str) -> Result<ExitCode> {
    let (_, remote) = remote(config, name)?;
    let was_logged_in = login::log_out(name, &remote.url)?;
    let message = if was_logged_in { "Logged out of" } else { "You were not logged in to" };
    finish(format!("{message} {name}."))
}
