//! `toolsift serve`, which runs the proxy over stdio or HTTP, or relays stdio to the daemon.

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use anyhow::{Context, Result, anyhow};
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use toolsift_config::{Config, Mode, Purpose};
use toolsift_core::router::Router;
use toolsift_platform::local_socket::Stream;
use toolsift_relay::{Address, Connection, Hello, Origin, WindowOptions};
use toolsift_server::{ListOptions, daemon, http, stdio};

use super::{GlobalOptions, output::say};

#[derive(Args)]
pub struct ServeCommand {
    /// What tools/list holds [default: the config's, or search]
    #[arg(long, value_parser = mode_parser())]
    mode: Option<Mode>,
    /// The task that a top-k list is for [default: list the most used tools]
    #[arg(long, value_name = "Q")]
    query: Option<String>,
    /// How many tools a top-k list holds [default: 5]
    #[arg(long, value_name = "K", value_parser = |text: &str| toolsift_server::read_top_k(&text.into()))]
    limit: Option<usize>,
    /// Write logs as lines of JSON
    #[arg(long)]
    pub log_json: bool,
    /// Serve Streamable HTTP at /mcp on this address or port, instead of stdio
    #[arg(long, value_name = "ADDR", value_parser = parse_address, default_value_if("private", "true", "0"))]
    pub http: Option<SocketAddr>,
    /// Serve HTTP to the calling program alone: print a URL and a token as JSON, and stop when stdin closes
    #[arg(long, conflicts_with = "http")]
    private: bool,
}

/// Parses `--mode` as the config parses its `mode`, and describes each value in `--help`.
fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    let values = [
        PossibleValue::new("search").help("The meta-tools and the pins"),
        PossibleValue::new("top-k").help("The meta-tools, the pins, and the tools that best fit a query"),
        PossibleValue::new("all").help("Every permitted tool, without the search meta-tools"),
    ];
    PossibleValuesParser::new(values).try_map(|name| serde_json::from_value(name.into()))
}

/// Parses a socket address. A port alone, `:PORT` and `localhost:PORT` all mean that port on 127.0.0.1.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = |port| SocketAddr::from(([127, 0, 0, 1], port));
    let address = port.parse().map(on_loopback).or_else(|_| text.parse());
    address.map_err(|_| "expected a port, or an address such as 127.0.0.1:8080")
}

impl ServeCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let window = self.window_options(options)?;
        let purpose = Purpose::Serve(self.mode);
        let config = match (&options.catalog, self.http) {
            (Some(_), _) => None,
            // The sidecar needs no server to rank its clients' own tools.
            (None, Some(_)) => Some(options.config_if_any()?),
            (None, None) => Some(options.config()?),
        };
        let router = match config {
            None => options.router(purpose)?,
            Some(config) => match options.daemon_address(&config).filter(|_| self.http.is_none()) {
                Some(address) => return relay(options, config, address, window).await,
                None => options.router_for_config(config, purpose)?,
            },
        };
        let list_options = ListOptions::for_window(options.profile.clone(), window);
        let served = with_opener(router.clone(), self.serve(router, list_options)).await;
        served.map(|()| ExitCode::SUCCESS)
    }

    fn window_options(&self, options: &GlobalOptions) -> Result<WindowOptions> {
        let asks_for_top_k = self.query.is_some() || self.limit.is_some();
        if asks_for_top_k && self.mode.is_some_and(|mode| mode != Mode::TopK) {
            bail_usage!("--query and --limit are for --mode top-k");
        }
        // `--mode` overrides a profile's mode only for `--profile`. A profile named in an HTTP URL keeps its mode.
        let forced_mode =
            asks_for_top_k.then_some(Mode::TopK).or(self.mode.filter(|_| options.profile.is_some()));
        let query = self.query.clone().filter(|query| !query.trim().is_empty());
        Ok(WindowOptions { mode: self.mode, forced_mode, query, limit: self.limit })
    }

    async fn serve(self, router: Arc<Router>, list_options: ListOptions) -> Result<()> {
        let Some(address) = self.http else {
            stdio::serve(router, list_options).await;
            return Ok(());
        };
        if !address.ip().is_loopback() && router.servers.catalog().settings.http.tokens.is_empty() {
            bail_usage!(
                "{address} is not a loopback address, so it needs authentication: add a token under toolsift.http.tokens"
            );
        }
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let owner = self.private.then(http::Owner::of_stdin);
        if let Some(owner) = &owner {
            say(json!({"url": format!("http://{}", listener.local_addr()?), "token": owner.token}))?;
        }
        Ok(http::serve(router, listener, list_options, owner).await?)
    }
}

/// Awaits `serving` while the page is opened for approvals that need it, and then stops the router's servers.
async fn with_opener<T>(router: Arc<Router>, serving: impl Future<Output = T>) -> T {
    let opener = AbortOnDropHandle::new(tokio::spawn(toolsift_page::open_when_needed(router.clone())));
    let outcome = serving.await;
    drop(opener);
    router.shut_down().await;
    outcome
}

/// Relays stdio to the daemon at `address`, or serves from this process if the daemon cannot be used.
async fn relay(
    options: &GlobalOptions,
    config: Config,
    address: Address,
    window: WindowOptions,
) -> Result<ExitCode> {
    let hello = Hello::Window(Origin::new(&config, options.store.clone()), window.clone());
    let connect = async || {
        let (connection, answer) =
            Connection::open::<()>(&address, &config, options.store.as_deref(), &hello).await?;
        answer.map_err(|refusal| anyhow!(refusal))?;
        tracing::info!("connected to the daemon, whose log is {}", address.log().display());
        Ok(connection)
    };
    let mut own_server = None;
    let go_alone = || {
        let router = options.router(Purpose::Serve(window.mode))?;
        let list_options = ListOptions::for_window(options.profile.clone(), window.clone());
        let (relay_end, server_end) = Stream::in_memory();
        let serving = daemon::serve_alone(router.clone(), list_options, server_end);
        own_server = Some(tokio::spawn(with_opener(router, serving)));
        Ok(relay_end)
    };
    let (input, output) = stdio::pipes();
    let outcome = tokio::select! {
        outcome = toolsift_relay::relay(input, output, connect, go_alone) => outcome,
        () = toolsift_platform::termination() => Ok(()),
    };
    if let Some(server) = own_server {
        server.await?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}
