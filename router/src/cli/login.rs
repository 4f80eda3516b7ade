use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use axum::{http::Uri, routing::get};
use clap::Args;
use rmcp::transport::{AuthorizationRequest, AuthorizationSession, CredentialStore};

use super::{output::say, usage};
use crate::{
    base::text,
    config::{Config, Remote, Transport},
    upstream::Credentials,
};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Args)]
pub struct Login {
    /// A server of the config that has a "url"
    server: String,
    /// A client that is registered already, where the server registers none itself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// A scope to ask for [default: those that the server names]. May be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// The port of the redirect URI, http://127.0.0.1:PORT/callback [default: any]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

fn remote<'a>(config: &'a Config, name: &str) -> Result<&'a Remote> {
    let hint = || text::did_you_mean(name, config.servers.iter().map(|server| server.name.as_str()));
    match config.servers.iter().find(|server| server.name == name).map(|server| &server.transport) {
        Some(Ok(Transport::Remote(remote))) => Ok(remote),
        Some(Ok(Transport::Stdio(_))) => {
            Err(usage(anyhow!("{name} is a command, and takes its credentials from \"env\"")))
        }
        Some(Err(reason)) => Err(usage(anyhow!("{name}: {reason}"))),
        None => Err(usage(anyhow!("there is no server called {name}{}", hint()))),
    }
}

impl Login {
    pub async fn run(self, config: &Config) -> Result<ExitCode> {
        let (name, remote) = (self.server.clone(), remote(config, &self.server)?);
        if remote.has_authorization() {
            bail_usage!("{name} has an Authorization header in the config; remove that to log in instead");
        }
        self.authorize(remote).await.map_err(|error| {
            let secrets =
                config.servers.iter().filter(|server| server.name == name).map(|server| &server.secrets);
            let reason = secrets.fold(format!("{error:#}"), |text, secrets| secrets.mask(&text));
            anyhow!("cannot log in to {name}: {}", text::one_line(&reason))
        })?;
        say(format!("Logged in to {name}."))?;
        Ok(ExitCode::SUCCESS)
    }

    async fn authorize(self, remote: &Remote) -> Result<()> {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", self.port.unwrap_or(0)))
            .await
            .context("cannot listen for the redirect")?;
        let origin = format!("http://{}", listener.local_addr()?);
        let mut manager = Credentials::of(remote).manager(remote).await?;
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let request = AuthorizationRequest::new(format!("{origin}/callback"))
            .with_client_name("toolsift")
            .with_application_type("native")
            .with_scopes(self.scope);
        let request =
            self.client_id.into_iter().fold(request, AuthorizationRequest::with_preregistered_client);
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        // The server chose this address, and the system would open any kind.
        let url = reqwest::Url::parse(session.get_authorization_url())?;
        if !["http", "https"].contains(&url.scheme()) {
            bail!("its authorization endpoint is not a web address");
        }
        say(format!("Visit this address to log in:\n{url}"))?;
        if !self.no_browser && std::io::stdout().is_terminal() {
            let _ = open::that_detached(url.as_str());
        }

        let (redirects, mut redirect) = tokio::sync::mpsc::unbounded_channel();
        let receive = async move |uri: Uri| {
            let _ = redirects.send(uri);
            "You can close this page, and go back to the terminal."
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/callback", get(receive))).into_future(),
        );
        let uri = tokio::time::timeout(TIMEOUT, redirect.recv()).await.ok().flatten();
        let uri = uri.context("nobody logged in within ten minutes")?;
        session.handle_callback_url(&format!("{origin}{uri}")).await?;
        Ok(())
    }
}

pub async fn log_out(config: &Config, name: &str) -> Result<ExitCode> {
    let credentials = Credentials::of(remote(config, name)?);
    let message = if credentials.exist() { "Logged out of" } else { "You were not logged in to" };
    credentials.clear().await?;
    say(format!("{message} {name}."))?;
    Ok(ExitCode::SUCCESS)
}
