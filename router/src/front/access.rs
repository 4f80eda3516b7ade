//! Who may use the HTTP endpoints.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::http::{Refusal, Server};
use crate::config::Http;

/// The name of the token that a request presented, if tokens are configured.
#[derive(Clone)]
pub struct Principal(pub Option<String>);

pub async fn check(
    State(server): State<Arc<Server>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let catalog = server.router.catalog();
    let (settings, headers) = (&catalog.settings.http, request.headers());
    check_site(settings, headers, server.is_loopback)
        .map_err(|reason| Refusal::new(StatusCode::FORBIDDEN, reason))?;
    let token = presented_token(settings, headers);
    // An edit that removes the last token must not open a public address to all.
    if token.is_none() && (!settings.tokens.is_empty() || !server.is_loopback) {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "send a bearer token from toolsift.http.tokens"));
    }
    request.extensions_mut().insert(Principal(token));
    Ok(next.run(request).await)
}

fn is_loopback_name(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Keeps web pages out, whether they call directly or by rebinding a name of theirs to loopback.
fn check_site(settings: &Http, headers: &HeaderMap, is_loopback: bool) -> Result<(), &'static str> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST)
        .and_then(|host| host.parse::<Authority>().ok())
        .ok_or("the Host header is missing or malformed")?;
    let listed = settings.allowed_hosts.iter().any(|allowed| {
        allowed.eq_ignore_ascii_case(host.host()) || allowed.eq_ignore_ascii_case(host.as_str())
    });
    // A public address has tokens, which a rebinding page lacks, and names that cannot be known here.
    if !(listed || is_loopback_name(host.host()) || (!is_loopback && settings.allowed_hosts.is_empty())) {
        return Err("this Host is not allowed; add it to toolsift.http.allowedHosts");
    }
    let Some(origin) = text(header::ORIGIN) else { return Ok(()) };
    let is_local = origin
        .parse::<Uri>()
        .is_ok_and(|origin| origin.scheme().is_some() && origin.host().is_some_and(is_loopback_name));
    if is_local
        || settings
            .allowed_origins
            .iter()
            .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    {
        return Ok(());
    }
    Err("this Origin is not allowed; add it to toolsift.http.allowedOrigins")
}

fn presented_token(settings: &Http, headers: &HeaderMap) -> Option<String> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    // Digests have one length, and every token is compared, so timing tells nothing.
    let given = Sha256::digest(given.trim());
    let matches: Vec<_> = settings
        .tokens
        .iter()
        .filter(|(_, token)| Sha256::digest(&token.token.0)[..].ct_eq(&given).into())
        .collect();
    matches.first().filter(|_| scheme.eq_ignore_ascii_case("bearer")).map(|(name, _)| (*name).clone())
}
