//! Stores and refreshes a remote server's OAuth credentials, which all toolsift processes share. rmcp runs
//! the protocol.

mod oauth_http;
mod provider;

use std::{path::PathBuf, sync::Arc, time::SystemTime};

pub use provider::{Provider, matches_tenant_template};
use reqwest::Url;
use rmcp::transport::{
    AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials, auth::OAuthClientConfig,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use toolsift_protocol::wire;
use toolsift_util::{files, fingerprint, text};

/// How many seconds before its expiry an OAuth token is refreshed. A short-lived token is refreshed after
/// half of its lifetime instead.
const RENEW_BEFORE_SECONDS: u64 = 30;

/// One server's OAuth credentials. They are in a file that only the user can read, named by a hash of the
/// server's name and URL.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) path: PathBuf,
    /// The OAuth client's details, which are saved with each token because rmcp's record has no field for
    /// them.
    pub(crate) client: OAuthClient,
}

/// The details of the OAuth client that a login was made with.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OAuthClient {
    pub client_secret: Option<String>,
    /// The redirect URI, if the user registered the client. The next login reuses the client with this URI.
    pub redirect_uri: Option<String>,
}

fn failed(error: impl std::fmt::Display) -> AuthError {
    AuthError::InternalError(format!("{error:#}"))
}

fn file_for(owner: Value) -> PathBuf {
    toolsift_platform::data_folder().join("logins").join(format!("{}.json", fingerprint(owner)))
}

impl Credentials {
    pub fn new(server: &str, url: &Url) -> Self {
        Self { path: file_for(json!([server, url.as_str()])), client: OAuthClient::default() }
    }

    /// Returns the file in which releases before store schema 8 kept one login for all servers with this URL.
    pub(crate) fn shared_file(url: &Url) -> PathBuf {
        file_for(url.as_str().into())
    }

    fn record(&self) -> Option<Value> {
        serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()
    }

    /// Reads the stored login. Returns `None` if there is no login or its file is unreadable.
    pub fn stored(&self) -> Option<(StoredCredentials, OAuthClient)> {
        let record = self.record()?;
        StoredCredentials::deserialize(&record).ok().zip(OAuthClient::deserialize(&record).ok())
    }

    /// Returns the stored OAuth access token, with `true` if the token is not yet due for a refresh.
    fn access_token(&self) -> Option<(String, bool)> {
        let record = self.record()?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let life = record["token_response"]["expires_in"].as_u64().zip(record["token_received_at"].as_u64());
        let is_fresh = life.is_none_or(|(life, since)| {
            life.saturating_sub(now.saturating_sub(since)) >= RENEW_BEFORE_SECONDS.min(life / 2).max(1)
        });
        Some((record["token_response"]["access_token"].as_str()?.to_owned(), is_fresh))
    }

    /// Deletes the stored login. Returns true if there was a login.
    pub(crate) fn forget(&self) -> std::io::Result<bool> {
        if self.path.exists() { std::fs::remove_file(&self.path).map(|()| true) } else { Ok(false) }
    }

    /// Refreshes the OAuth token. Returns false if the user must log in again, and an error if the provider
    /// could not be asked or gave no clear answer.
    async fn renew(&self, url: &Url) -> Result<bool, String> {
        let can_renew =
            self.record().is_some_and(|record| record["token_response"]["refresh_token"].is_string());
        let Some((stored, client)) = self.stored().filter(|_| can_renew) else { return Ok(false) };
        let Provider { mut manager, metadata, is_discovered } =
            Provider::discover(url).await.map_err(|error| text::error_chain(&error))?;
        // A refresh token must go only to the provider that issued it.
        let provider_names = [metadata.issuer, Some(metadata.token_endpoint)];
        if stored.issuer.is_none() || !provider_names.contains(&stored.issuer) {
            return if is_discovered { Ok(false) } else { Err("its metadata cannot be found".into()) };
        }
        let mut config = OAuthClientConfig::new(stored.client_id, url.as_str());
        config.client_secret.clone_from(&client.client_secret);
        manager.configure_client(config).map_err(|error| error.to_string())?;
        manager.set_credential_store(Self { path: self.path.clone(), client });
        match manager.refresh_token().await {
            Ok(_) => Ok(true),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(false),
            Err(error) if is_client_rejected(&error) => Ok(false),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Returns true if the provider rejected the OAuth client itself. rmcp exposes these error codes only as
/// text.
pub fn is_client_rejected(error: &AuthError) -> bool {
    ["invalid_client", "unauthorized_client"].iter().any(|code| error.to_string().contains(code))
}

#[async_trait::async_trait]
impl CredentialStore for Credentials {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.stored().map(|(stored, _)| stored))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let mut record = wire::object(json!(credentials));
        record.extend(wire::object(json!(self.client)));
        files::replace(&self.path, Value::from(record).to_string()).map_err(failed)
    }

    /// Does nothing, because only logging out may delete a login.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// Takes a file lock for a refresh. A refresh token may work only once, so processes take turns, and each
    /// reads the token that the previous one stored.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = toolsift_platform::open_private(&self.path.with_extension("lock")).map_err(failed)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await.map_err(failed)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(failed)?)))
    }
}

/// Supplies OAuth access tokens for one server. It reads the credentials file each time, so a new login takes
/// effect at once.
#[derive(Clone)]
pub struct TokenSource {
    url: Url,
    credentials: Credentials,
    renewing: Arc<Mutex<()>>,
}

impl TokenSource {
    pub fn new(server: &str, url: &Url) -> Self {
        Self { url: url.clone(), credentials: Credentials::new(server, url), renewing: Arc::default() }
    }

    /// Returns an unexpired token other than the one that the server just `rejected`, refreshing the token if
    /// needed. Returns `None` if the user must log in.
    pub async fn token(&self, rejected: Option<String>) -> Result<Option<String>, String> {
        let Self { url, credentials, renewing } = self.clone();
        let is_usable =
            move |(token, is_fresh): &(String, bool)| *is_fresh && Some(token) != rejected.as_ref();
        let current = credentials.access_token();
        if current.as_ref().is_none_or(&is_usable) {
            return Ok(current.map(|(token, _)| token));
        }
        // The refresh runs in its own task, because cancelling it halfway would spend the refresh token and
        // lose the new one.
        let work = tokio::spawn(async move {
            let _turn = renewing.lock().await;
            let is_ready =
                credentials.access_token().as_ref().is_some_and(is_usable) || credentials.renew(&url).await?;
            Ok(credentials.access_token().filter(|_| is_ready).map(|(token, _)| token))
        });
        let outcome: Result<_, String> = work.await.map_err(|error| error.to_string())?;
        outcome.map_err(|cause| {
            format!("its login provider is down, so try again later; the login is kept ({cause})")
        })
    }
}
