//! OAuth credentials for a remote server, shared between processes. rmcp runs the protocol.

mod oauth_http;
mod provider;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

pub use provider::{Provider, is_of_any_tenant};
use reqwest::Url;
use rmcp::transport::{
    AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials, auth::OAuthClientConfig,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use toolsift_util::{files, fingerprint, text};

/// Seconds. A token is renewed this long before it expires, or after half of its life.
const RENEW_BEFORE: u64 = 30;

/// One server's credentials: a file for its owner alone, named by a hash of the server's name and URL.
#[derive(Clone)]
pub struct Credentials {
    path: PathBuf,
    /// Saved with each token, since rmcp's record has no place for it.
    pub client: OAuthClient,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OAuthClient {
    pub client_secret: Option<String>,
    /// Kept for a client that the user registered, which the next login uses again.
    pub redirect_uri: Option<String>,
}

fn failed(error: impl std::fmt::Display) -> AuthError {
    AuthError::InternalError(format!("{error:#}"))
}

fn file_for(owner: Value) -> PathBuf {
    toolsift_platform::data_folder().join("logins").join(format!("{}.json", fingerprint(owner)))
}

impl Credentials {
    pub fn of(server: &str, url: &Url) -> Self {
        Self { path: file_for(json!([server, url.as_str()])), client: OAuthClient::default() }
    }

    /// The file in which releases before store schema 8 kept one login for all servers with this URL.
    pub fn shared_file(url: &Url) -> PathBuf {
        file_for(url.as_str().into())
    }

    pub fn file(&self) -> &Path {
        &self.path
    }

    fn record(&self) -> Option<Value> {
        serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()
    }

    pub fn stored(&self) -> Option<(StoredCredentials, OAuthClient)> {
        let record = self.record()?;
        StoredCredentials::deserialize(&record).ok().zip(OAuthClient::deserialize(&record).ok())
    }

    /// The access token, and whether it has time left.
    fn access_token(&self) -> Option<(String, bool)> {
        let (record, now) = (self.record()?, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let life = record["token_response"]["expires_in"].as_u64().zip(record["token_received_at"].as_u64());
        let is_fresh = life.is_none_or(|(life, since)| {
            life.saturating_sub(now.saturating_sub(since)) >= RENEW_BEFORE.min(life / 2).max(1)
        });
        Some((record["token_response"]["access_token"].as_str()?.to_owned(), is_fresh))
    }

    /// Whether there was a login.
    pub fn forget(&self) -> std::io::Result<bool> {
        if self.path.exists() { std::fs::remove_file(&self.path).map(|()| true) } else { Ok(false) }
    }

    /// False if only a new login will do. An error says why the provider gave no verdict.
    async fn renew(&self, url: &Url) -> Result<bool, String> {
        let can_renew =
            self.record().is_some_and(|record| record["token_response"]["refresh_token"].is_string());
        let Some((stored, client)) = self.stored().filter(|_| can_renew) else { return Ok(false) };
        let Provider { mut manager, metadata, is_discovered } =
            Provider::of(url).await.map_err(|error| text::chain(&error))?;
        // A refresh token goes only to the provider that gave it.
        if stored.issuer.is_none()
            || ![metadata.issuer, Some(metadata.token_endpoint)].contains(&stored.issuer)
        {
            return if is_discovered { Ok(false) } else { Err("its metadata cannot be found".into()) };
        }
        let mut config = OAuthClientConfig::new(stored.client_id, url.as_str());
        config.client_secret.clone_from(&client.client_secret);
        manager.configure_client(config).map_err(|error| error.to_string())?;
        manager.set_credential_store(Self { path: self.path.clone(), client });
        match manager.refresh_token().await {
            Ok(_) => Ok(true),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(false),
            Err(error) if is_about_client(&error) => Ok(false),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Whether the provider refused the client itself. rmcp gives these codes only as text.
pub fn is_about_client(error: &AuthError) -> bool {
    ["invalid_client", "unauthorized_client"].iter().any(|code| error.to_string().contains(code))
}

#[async_trait::async_trait]
impl CredentialStore for Credentials {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.stored().map(|(stored, _)| stored))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let record: Value = [json!(credentials), json!(self.client)]
            .into_iter()
            .flat_map(toolsift_protocol::wire::object)
            .collect();
        files::replace(&self.path, record.to_string()).map_err(failed)
    }

    /// Only `logout` deletes a login.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    /// A refresh token may work only once, so processes take turns, each reading the last one's.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = toolsift_platform::open_private(&self.path.with_extension("lock")).map_err(failed)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await.map_err(failed)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(failed)?)))
    }
}

/// A source of access tokens. It reads the file each time, so a login made meanwhile counts at once.
#[derive(Clone)]
pub struct Login {
    url: Url,
    credentials: Credentials,
    renewing: Arc<Mutex<()>>,
}

impl Login {
    pub fn of(server: &str, url: &Url) -> Self {
        Self { url: url.clone(), credentials: Credentials::of(server, url), renewing: Arc::default() }
    }

    /// A token that has not expired, and is not the one that the server has just `rejected`. None if a login is needed.
    pub async fn token(&self, rejected: Option<String>) -> Result<Option<String>, String> {
        let Self { url, credentials, renewing } = self.clone();
        let is_usable =
            move |(token, is_fresh): &(String, bool)| *is_fresh && Some(token) != rejected.as_ref();
        let current = credentials.access_token();
        if current.as_ref().is_none_or(&is_usable) {
            return Ok(current.map(|(token, _)| token));
        }
        // Spawned: a refresh that is dropped halfway would spend the token and lose the new one.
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
