//! The HTTP client that rmcp's OAuth flows run on.
//!
//! rmcp's own client sends loopback requests through a proxy, and rmcp's parser rejects token replies that
//! deviate slightly from RFC 6749. This client fixes both, and still enforces rmcp's policy on addresses.

use std::{sync::Arc, time::Duration};

use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use rmcp::transport::{
    OAuthAddressPolicy,
    auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRedirectPolicy, OAuthHttpRequest},
};
use serde_json::Value;
use toolsift_protocol::wire;

use crate::transport::http;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

pub struct OAuthHttp(pub OAuthAddressPolicy);

impl OAuthHttp {
    pub fn client(&self, url: &Url, redirects: OAuthHttpRedirectPolicy) -> reqwest::Result<reqwest::Client> {
        let origin = url.origin();
        // The client's proxy and resolver are chosen for one host, so it follows no redirect to another
        // origin.
        let redirects = Policy::custom(move |attempt| {
            let is_allowed = matches!(redirects, OAuthHttpRedirectPolicy::Follow)
                && attempt.url().origin() == origin
                && attempt.previous().len() < MAX_REDIRECTS;
            if is_allowed { attempt.follow() } else { attempt.stop() }
        });
        let resolver = Resolver { policy: self.0, host: url.host_str().unwrap_or_default().to_owned() };
        let builder = toolsift_http::client_for(url).timeout(TIMEOUT).redirect(redirects);
        builder.dns_resolver(Arc::new(resolver)).build()
    }
}

impl OAuthHttpClient for OAuthHttp {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let redirects = request.redirect_policy;
            let request = reqwest::Request::try_from(request.request)?;
            if !self.0.allows_url(request.url()) {
                return Err("this server may not name a provider at that address".into());
            }
            let response = self.client(request.url(), redirects)?.execute(request).await?;
            let mut reply = axum::http::Response::new(Vec::new());
            *reply.status_mut() = response.status();
            *reply.headers_mut() = response.headers().clone();
            let body = http::body(response).await?;
            *reply.body_mut() = standard_token_reply(&body).unwrap_or(body).into_bytes();
            Ok(reply)
        })
    }
}

/// A DNS resolver that drops the provider's addresses which the policy forbids. Any other name belongs to a
/// proxy, and is not filtered.
struct Resolver {
    policy: OAuthAddressPolicy,
    host: String,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = (name.as_str() == self.host).then_some(self.policy);
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.retain(|address| policy.is_none_or(|policy| policy.allows_resolved_ip(address.ip())));
            if addresses.is_empty() {
                return Err("this server may not name a provider at that address".into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Rewrites a token reply so that its fields have the types that RFC 6749 requires. Returns `None` if `body`
/// is not a token reply.
fn standard_token_reply(body: &str) -> Option<String> {
    let mut reply = wire::object(wire::parse_json(body).ok()?);
    reply.get("access_token")?;
    reply.retain(|_, value| !value.is_null());
    reply.entry("token_type").or_insert("Bearer".into());
    if let Some(life) = reply.shift_remove("expires_in") {
        let seconds = life.as_f64().or_else(|| life.as_str()?.trim().parse().ok());
        if let Some(seconds) = seconds.filter(|seconds| *seconds >= 0.0) {
            reply.insert("expires_in".into(), (seconds as u64).into());
        }
    }
    if let Some(scopes @ Value::Array(_)) = reply.get_mut("scope") {
        *scopes = wire::items(scopes).filter_map(Value::as_str).collect::<Vec<_>>().join(" ").into();
    }
    Some(Value::from(reply).to_string())
}
