//! Logs in to a remote server with OAuth, through the user's browser.

mod callback;
mod migration;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use callback::Callback;
use indexmap::IndexSet;
pub use migration::{assign_shared_logins, log_out};
use reqwest::Url;
use rmcp::transport::auth::OAuthClientConfig;
use toolsift_config::{OAuthSettings, RemoteConfig, ServerConfig};
use toolsift_util::text;

use crate::{
    Credentials,
    transport::login::{OAuthClient, Provider, is_client_rejected, matches_tenant_template},
};

/// The hosts to try in the redirect URI. RFC 8252 recommends the IP address, but some providers accept only
/// `localhost`.
pub const CALLBACK_HOSTS: [&str; 2] = ["127.0.0.1", "localhost"];
const SECRET_VARIABLE: &str = "TOOLSIFT_CLIENT_SECRET";

/// The options of an OAuth login. An option that is not set comes from the server's entry, or has a default.
#[derive(Default)]
pub struct LoginOptions {
    /// The id of an OAuth client that is already registered with the provider.
    pub client_id: Option<String>,
    /// The secret of the registered OAuth client.
    pub client_secret: Option<String>,
    /// The URL of a client ID metadata document, which some providers accept in place of a registration.
    pub client_metadata_url: Option<String>,
    /// The host of the redirect URI, which is one of [`CALLBACK_HOSTS`].
    pub callback_host: Option<String>,
    /// The OAuth scopes to request in addition to the scopes granted so far.
    pub scope: Vec<String>,
    /// The port of the redirect URI. The default is any free port.
    pub port: Option<u16>,
    /// The path of the redirect URI, if the server's entry sets one.
    pub callback_path: Option<String>,
}

impl LoginOptions {
    /// Logs in to `server` and stores the credentials. `show` is called with the URL that the user must
    /// visit.
    pub async fn run(
        self,
        server: &ServerConfig,
        remote: &RemoteConfig,
        show: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        self.authorize(&server.name, remote, show).await.map_err(|error| {
            let reason = text::one_line(&server.secrets.mask(&format!("{error:#}")));
            anyhow!("cannot log in to {}: {reason}", server.name)
        })
    }

    async fn authorize(
        mut self,
        name: &str,
        remote: &RemoteConfig,
        show: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        if let (Some(reason), None) = (&remote.oauth.missing, &self.client_id) {
            bail!("{reason}");
        }
        let mut provider = Provider::discover(&remote.url).await?;
        let mut credentials = Credentials::new(name, &remote.url);
        self.apply_settings(&remote.oauth);
        self.apply_defaults(&provider, &credentials);
        let callback = Callback::listen(self.port.unwrap_or(0)).await?;
        let (url, client) = self.begin(&mut provider, callback.port).await?;
        // The server chose this URL, and the operating system would open a URL of any scheme.
        if !["http", "https"].contains(&url.scheme()) {
            bail!("its authorization endpoint is not a web address");
        }
        show(url.as_str())?;
        let (_, state) =
            url.query_pairs().filter(|(name, _)| name == "state").last().context("it has no state")?;
        let (code, issuer) = callback.wait(&state).await?;
        let template = provider.metadata.issuer.as_deref().unwrap_or_default();
        let is_tenant = issuer.as_ref().is_some_and(|issuer| matches_tenant_template(template, issuer));
        let issuer = if is_tenant { Some(template) } else { issuer.as_deref() };
        let has_secret = client.client_secret.is_some();
        credentials.client = client;
        provider.manager.set_credential_store(credentials);
        match provider.manager.exchange_code_for_token_with_issuer(&code, &state, issuer).await {
            Err(error) if !has_secret && (self.client_id.is_some() || is_client_rejected(&error)) => {
                bail!("{error}. If the client has a secret, give it with --client-secret")
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// Fills the options that no flag has set from the OAuth `settings` in the server's entry.
    fn apply_settings(&mut self, settings: &OAuthSettings) {
        if self.client_id.is_none() || self.client_id == settings.client_id {
            self.client_id.clone_from(&settings.client_id);
            self.client_secret = self.client_secret.take().or(settings.client_secret.clone());
        }
        self.scope.splice(..0, settings.scopes.iter().cloned());
        if self.port.is_some() {
            return;
        }
        let uri = settings.redirect_uri.as_ref().and_then(|uri| Url::parse(uri).ok());
        if let Some(uri) = uri.filter(|uri| CALLBACK_HOSTS.contains(&uri.host_str().unwrap_or_default())) {
            self.port = uri.port_or_known_default();
            self.callback_path = Some(uri.path().to_owned());
            self.callback_host = self.callback_host.take().or(uri.host_str().map(str::to_owned));
        } else if settings.callback_port.is_some() {
            // The host apps that have a callback port setting register http://localhost:PORT/callback.
            self.port = settings.callback_port;
            self.callback_host.get_or_insert("localhost".into());
        }
    }

    /// Fills the remaining options from the environment, the provider's metadata and the previous login. A
    /// login that adds scopes keeps the previous login's scopes, and reuses a client that the user
    /// registered.
    fn apply_defaults(&mut self, provider: &Provider, credentials: &Credentials) {
        let from_variable = || std::env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty());
        if self.client_id.is_some() {
            self.client_secret = self.client_secret.take().or_else(from_variable);
        }
        let metadata = &provider.metadata;
        let supports = |field| metadata.additional_fields.get(field).is_some_and(|value| *value == true);
        if supports("client_id_metadata_document_supported") && self.client_id.is_none() {
            self.client_id = self.client_metadata_url.take();
        }
        let issuer = metadata.issuer.as_ref().unwrap_or(&metadata.token_endpoint);
        let previous = credentials.stored().filter(|(stored, _)| stored.issuer.as_ref() == Some(issuer));
        if let Some((stored, client)) = previous {
            if !self.scope.is_empty() {
                self.scope.splice(..0, stored.granted_scopes);
            }
            let is_same = self.client_id.as_ref().is_none_or(|id| *id == stored.client_id);
            if let Some(uri) = client.redirect_uri.and_then(|uri| Url::parse(&uri).ok()).filter(|_| is_same) {
                self.client_id = Some(stored.client_id);
                self.client_secret =
                    self.client_secret.take().or_else(from_variable).or(client.client_secret);
                self.port = self.port.or(uri.port());
                self.callback_host = self.callback_host.take().or(uri.host_str().map(str::to_owned));
            }
        }
        if self.scope.is_empty() {
            self.scope = provider.manager.select_scopes(None, &[]);
        }
        let offline = metadata.scopes_supported.iter().flatten().find(|scope| *scope == "offline_access");
        let offline = offline.filter(|_| !self.scope.is_empty()).cloned();
        let unique: IndexSet<_> = self.scope.drain(..).chain(offline).collect();
        self.scope = unique.into_iter().collect();
    }

    /// Returns the URL that the user must visit, and the OAuth client. Uses the first redirect URI that the
    /// provider accepts.
    async fn begin(&self, provider: &mut Provider, port: u16) -> Result<(Url, OAuthClient)> {
        let path = self.callback_path.as_deref().unwrap_or("/callback");
        let uri = |host| format!("http://{host}:{port}{path}");
        if let Some(host) = &self.callback_host {
            return self.begin_with(provider, &uri(host.as_str())).await;
        }
        for host in CALLBACK_HOSTS {
            if let Ok((url, client)) = self.begin_with(provider, &uri(host)).await
                // A client that toolsift has just registered is sure to have this redirect URI.
                && (self.client_id.is_none() || !is_refused(&url).await)
            {
                return Ok((url, client));
            }
        }
        // Every host failed, so the host is not the cause. The error or the browser will show the real cause.
        self.begin_with(provider, &uri(CALLBACK_HOSTS[0])).await
    }

    /// Configures or registers the OAuth client for the redirect `uri`, and returns it with the URL that the
    /// user must visit.
    async fn begin_with(&self, provider: &mut Provider, uri: &str) -> Result<(Url, OAuthClient)> {
        const ADVICE: &str = "Register a client there whose redirect URI is http://127.0.0.1:PORT/callback, \
                              and give --client-id, --port and, if it has one, --client-secret";
        let scopes: Vec<_> = self.scope.iter().map(String::as_str).collect();
        let client = match &self.client_id {
            Some(id) => {
                let mut config = OAuthClientConfig::new(id, uri);
                config.client_secret.clone_from(&self.client_secret);
                provider.manager.configure_client(config)?;
                OAuthClient { client_secret: self.client_secret.clone(), redirect_uri: Some(uri.to_owned()) }
            }
            None => {
                let registered = provider.manager.register_client("toolsift", uri, &scopes).await;
                let config = registered
                    .map_err(|error| anyhow!("its provider did not register toolsift ({error}). {ADVICE}"))?;
                OAuthClient { client_secret: config.client_secret, redirect_uri: None }
            }
        };
        Ok((Url::parse(&provider.manager.get_authorization_url(&scopes).await?)?, client))
    }
}

/// Returns true if the provider rejects the authorization `url`. A provider must answer an unknown redirect
/// URI with an error page and not with a redirect, so the status shows a rejection.
async fn is_refused(url: &Url) -> bool {
    let Ok(client) = toolsift_http::client_for(url).redirect(reqwest::redirect::Policy::none()).build()
    else {
        return false;
    };
    let response = client.get(url.clone()).timeout(Duration::from_secs(10)).send().await;
    response.is_ok_and(|response| response.status().is_client_error())
}
