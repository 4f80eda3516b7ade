//! Discovers the OAuth authorization server (the *provider*) that protects an MCP server.

use std::sync::Arc;

use reqwest::Url;
use rmcp::transport::{
    AuthError, AuthorizationManager, OAuthAddressPolicy,
    auth::{AuthorizationMetadata, OAuthHttpRedirectPolicy},
};

use super::oauth_http::OAuthHttp;
use crate::transport::http;

/// An OAuth provider's metadata, and rmcp's manager for the flows with that provider.
pub struct Provider {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// False if the server publishes no metadata, so that the endpoints are only the conventional defaults.
    pub is_discovered: bool,
}

impl Provider {
    /// Finds the provider of the MCP server at the URL `server`.
    pub async fn discover(server: &Url) -> Result<Self, AuthError> {
        toolsift_http::install_tls_provider();
        let is_on_intranet = is_on_intranet(server).await;
        let mut policy = OAuthAddressPolicy::new(server);
        if is_on_intranet {
            policy = policy.allowing_private_addresses();
        }
        let client = Arc::new(OAuthHttp(policy));
        let mut manager = AuthorizationManager::new_with_oauth_http_client(server.clone(), client).await?;
        let mut found = Self::fetch_metadata(&manager, policy).await;
        if is_on_intranet && !matches!(found, Ok((_, true))) {
            // rmcp looks up a provider at a private IP address only if rmcp uses its own HTTP client.
            let lenient = AuthorizationManager::new_allowing_private_addresses(server.clone()).await?;
            found = Self::fetch_metadata(&lenient, policy).await;
        }
        let (metadata, is_discovered) = found?;
        manager.set_metadata(metadata.clone());
        Ok(Self { manager, metadata, is_discovered })
    }

    /// Returns the provider's metadata, with `true` if the provider publishes it and `false` if it is a
    /// default.
    async fn fetch_metadata(
        manager: &AuthorizationManager,
        policy: OAuthAddressPolicy,
    ) -> Result<(AuthorizationMetadata, bool), AuthError> {
        match manager.resolve_metadata().await {
            Ok(found) => Ok((found.metadata, found.source.is_discovered())),
            Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
                if matches_tenant_template(&received_issuer, &expected_issuer) =>
            {
                let issuer = expected_issuer.trim_end_matches('/');
                let url = Url::parse(&format!("{issuer}/.well-known/openid-configuration"))?;
                let client = OAuthHttp(policy).client(&url, OAuthHttpRedirectPolicy::Stop)?;
                let response = client.get(url).send().await?.error_for_status()?;
                let body = http::body(response).await.map_err(AuthError::MetadataError)?;
                let metadata = toolsift_protocol::wire::parse_json::<AuthorizationMetadata>(&body).ok();
                // The second response must name the same issuer as the first, so that it cannot impersonate
                // another provider.
                let metadata = metadata.filter(|metadata| metadata.issuer.as_ref() == Some(&received_issuer));
                let changed = AuthError::MetadataError("its issuer has changed between two requests".into());
                Ok((metadata.ok_or(changed)?, true))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns true if all of the server's addresses are private. Only such a server may name a provider on a
/// private network.
async fn is_on_intranet(server: &Url) -> bool {
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    // The policy is built for a public URL, because a policy for `server` would allow the private IP address
    // in its own URL.
    let policy = OAuthAddressPolicy::new(&Url::parse("https://public.example").expect("this URL is valid"));
    let is_private =
        |ip| !policy.allows_resolved_ip(ip) && policy.allowing_private_addresses().allows_resolved_ip(ip);
    let addresses: Vec<_> = tokio::net::lookup_host((host, 0)).await.into_iter().flatten().collect();
    !addresses.is_empty() && addresses.iter().all(|address| is_private(address.ip()))
}

/// Returns true if `issuer` is `template` with `{tenantid}` filled in. Microsoft Entra's multi-tenant
/// endpoints publish such a template as their issuer.
pub fn matches_tenant_template(template: &str, issuer: &str) -> bool {
    let tenant = template
        .split_once("/{tenantid}")
        .and_then(|(start, end)| issuer.strip_prefix(start)?.strip_prefix('/')?.strip_suffix(end));
    tenant.is_some_and(|tenant| !tenant.contains('/'))
}
