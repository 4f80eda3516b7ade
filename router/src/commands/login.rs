use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::Args;
use toolsift_config::{Config, RemoteConfig, ServerConfig, Transport};
use toolsift_upstream::login;
use toolsift_util::text;

use super::{output::say, usage};

#[derive(Args)]
pub struct Login {
    /// A server of the config that has a "url"
    server: String,
    #[command(flatten)]
    login: login::LoginOptions,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

fn remote<'a>(config: &'a Config, name: &str) -> Result<(&'a ServerConfig, &'a RemoteConfig)> {
    let Some(server) = config.servers.iter().find(|server| server.name == name) else {
        let hint = text::did_you_mean(name, config.servers.iter().map(|server| server.name.as_str()));
        bail_usage!("there is no server called {name}{hint}");
    };
    match &server.transport {
        Ok(Transport::Remote(remote)) => Ok((server, remote)),
        Ok(Transport::Stdio(_)) => bail_usage!("{name} is a command, and takes its credentials from \"env\""),
        Err(reason) => Err(usage(anyhow!("{name}: {reason}"))),
    }
}

impl Login {
    pub async fn run(self, config: &Config) -> Result<ExitCode> {
        let (name, (server, remote)) = (&self.server, remote(config, &self.server)?);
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
        self.login.run(server, remote, show).await?;
        say(format!("Logged in to {name}."))?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn log_out(config: &Config, name: &str) -> Result<ExitCode> {
    let was_logged_in = login::log_out(name, &remote(config, name)?.1.url)?;
    let message = if was_logged_in { "Logged out of" } else { "You were not logged in to" };
    say(format!("{message} {name}."))?;
    Ok(ExitCode::SUCCESS)
}
