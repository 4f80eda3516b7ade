//! The page on loopback that a provider sends the browser back to.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use axum::{extract::Query, routing::get};
use tokio::{net::TcpListener, sync::mpsc};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

type Params = HashMap<String, String>;

pub struct Callback {
    pub port: u16,
    visits: mpsc::Receiver<Params>,
}

impl Callback {
    pub async fn listen(port: u16) -> Result<Self> {
        let listener =
            TcpListener::bind(("127.0.0.1", port)).await.context("cannot listen for the redirect")?;
        let (port, (sender, visits)) = (listener.local_addr()?.port(), mpsc::channel(16));
        let receive = async move |Query(params): Query<Params>| {
            // A browser also asks for an icon.
            if params.contains_key("state") {
                let _ = sender.try_send(params);
            }
            "You can close this page, and go back to the terminal."
        };
        let app = axum::Router::new().fallback(get(receive));
        // A browser may take "localhost" for either address.
        for listener in [listener].into_iter().chain(TcpListener::bind(("::1", port)).await) {
            tokio::spawn(axum::serve(listener, app.clone()).into_future());
        }
        Ok(Self { port, visits })
    }

    /// The code and the issuer, from the first visit that has this login's `state`.
    pub async fn wait(mut self, state: &str) -> Result<(String, Option<String>)> {
        let own = async {
            loop {
                let params = self.visits.recv().await?;
                if params.get("state").is_some_and(|given| given == state) {
                    return Some(params);
                }
            }
        };
        let params = tokio::time::timeout(TIMEOUT, own).await.ok().flatten();
        let mut params = params.context("nobody logged in within ten minutes")?;
        if let Some(error) = params.get("error") {
            bail!(
                "its provider answered {error}: {}",
                params.get("error_description").map_or("no reason given", |text| text)
            );
        }
        Ok((params.remove("code").context("its provider sent no code")?, params.remove("iss")))
    }
}
