//! The loopback web page to which an OAuth provider redirects the browser after a login.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use axum::{extract::Query, routing::get};
use tokio::{net::TcpListener, sync::mpsc};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

type Params = HashMap<String, String>;

/// A running HTTP listener that collects the query parameters of OAuth redirects.
pub struct Callback {
    pub port: u16,
    visits: mpsc::Receiver<Params>,
}

impl Callback {
    /// Starts to listen on `port` of the loopback addresses. Port 0 chooses any free port.
    pub async fn listen(port: u16) -> Result<Self> {
        let listener =
            TcpListener::bind(("127.0.0.1", port)).await.context("cannot listen for the redirect")?;
        let port = listener.local_addr()?.port();
        let (sender, visits) = mpsc::channel(16);
        let receive = async move |Query(params): Query<Params>| {
            // A request without `state`, such as the browser's request for an icon, is not a redirect.
            if params.contains_key("state") {
                let _ = sender.try_send(params);
            }
            "You can close this page, and go back to the terminal."
        };
        let app = axum::Router::new().fallback(get(receive));
        // A browser may resolve "localhost" to either the IPv4 or the IPv6 address, so both are served.
        for listener in [listener].into_iter().chain(TcpListener::bind(("::1", port)).await) {
            tokio::spawn(axum::serve(listener, app.clone()).into_future());
        }
        Ok(Self { port, visits })
    }

    /// Waits for the first redirect that carries this login's `state`, and returns its authorization code and
    /// issuer.
    pub async fn wait(mut self, state: &str) -> Result<(String, Option<String>)> {
        let own = async {
            while let Some(params) = self.visits.recv().await {
                if params.get("state").is_some_and(|given| given == state) {
                    return Some(params);
                }
            }
            None
        };
        let params = tokio::time::timeout(TIMEOUT, own).await.ok().flatten();
        let mut params = params.context("nobody logged in within ten minutes")?;
        if let Some(error) = params.get("error") {
            let description = params.get("error_description").map_or("no reason given", String::as_str);
            bail!("its provider answered {error}: {description}");
        }
        Ok((params.remove("code").context("its provider sent no code")?, params.remove("iss")))
    }
}
