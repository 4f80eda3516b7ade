//! Finding the authorization server that guards an MCP server.

use std::sync::Arc;

use reqwest::Url;
use rmcp::transport::{
    AuthError, AuthorizationManager, OAuthAddressPolicy,
    auth::{AuthorizationMetadata, OAuthHttpRedirectPolicy},
};

use super::oauth_http::OAuthHttp;
use crate::transport::http;

pub struct Provider {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// False if nothing is published, so that the endpoints are only the customary ones.
    pub is_discovered: bool,
}

impl Provider {
    pub async fn of(server: &Url) -> Result<Self, AuthError> {
        http::choose_tls_provider();
        let is_on_intranet = is_on_intranet(server).await;
        let mut policy = OAuthAddressPolicy::new(server);
        if is_on_intranet {
            policy = policy.allowing_private_addresses();
        }
        let client = Arc::new(OAuthHttp(policy));
        let mut manager = AuthorizationManager::new_with_oauth_http_client(server.clone(), client).await?;
        let mut found = Self::discover(&manager, policy).await;
        if is_on_intranet && !matches!(found, Ok((_, true))) {
            // Only with its own client does rmcp look up a provider that is named by a private IP address.
            let lenient = AuthorizationManager::new_allowing_private_addresses(server.clone()).await?;
            found = Self::discover(&lenient, policy).await;
        }
        let (metadata, is_discovered) = found?;
        manager.set_metadata(metadata.clone());
        Ok(Self { manager, metadata, is_discovered })
    }

    /// The provider's metadata, and whether it is published.
    async fn discover(
        manager: &AuthorizationManager,
        policy: OAuthAddressPolicy,
    ) -> Result<(AuthorizationMetadata, bool), AuthError> {
        match manager.resolve_metadata().await {
            Ok(found) => Ok((found.metadata, found.source.is_discovered())),
            Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
                if is_of_any_tenant(&received_issuer, &expected_issuer) =>
            {
                let url =
                    format!("{}/.well-known/openid-configuration", expected_issuer.trim_end_matches('/'));
                let url = Url::parse(&url)?;
                let client = OAuthHttp(policy).client(&url, OAuthHttpRedirectPolicy::Stop)?;
                let response = client.get(url).send().await?.error_for_status()?;
                let body =
                    http::body(response).await.map_err(|error| AuthError::MetadataError(error.reason))?;
                let metadata = toolsift_protocol::wire::tree::<AuthorizationMetadata>(&body).ok();
                // This second answer must not claim another provider's name.
                let metadata = metadata.filter(|metadata| metadata.issuer.as_ref() == Some(&received_issuer));
                let changed = AuthError::MetadataError("its issuer has changed between two requests".into());
                Ok((metadata.ok_or(changed)?, true))
            }
            Err(error) => Err(error),
        }
    }
}

/// Only a server that is itself on a private network may name a provider there.
async fn is_on_intranet(server: &Url) -> bool {
    let place = (server.host_str().unwrap_or_default().trim_matches(['[', ']']), 0);
    // The server's own policy would let a private IP address in its URL pass for a public one.
    let policy = OAuthAddressPolicy::new(&Url::parse("https://public.example").expect("this URL is valid"));
    let is_private =
        |ip| !policy.allows_resolved_ip(ip) && policy.allowing_private_addresses().allows_resolved_ip(ip);
    let addresses: Vec<_> = tokio::net::lookup_host(place).await.into_iter().flatten().collect();
    !addresses.is_empty() && addresses.iter().all(|address| is_private(address.ip()))
}

/// Whether `issuer` is `template` with a tenant filled in. Entra's shared endpoints publish such a template.
pub fn is_of_any_tenant(template: &str, issuer: &str) -> bool {
    let tenant = template
        .split_once("/{tenantid}")
        .and_then(|(start, end)| issuer.strip_prefix(start)?.strip_prefix('/')?.strip_suffix(end));
    tenant.is_some_and(|tenant| !tenant.contains('/'))
}
