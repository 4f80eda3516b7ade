//! Access control for the HTTP endpoints: allowed addresses, hosts and origins, access tokens, and rate
//! limits.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    body::{Body, Bytes},
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use futures::{
    StreamExt,
    stream::{self, TakeUntil},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::broadcast::error::RecvError;
use toolsift_config::{Http, IpRange, Rate, TimeSpan, TokenSettings};
use toolsift_protocol::{
    client::{Client, ClientKind},
    wire::headers::EVENT_STREAM,
};

use super::http::{HttpError, HttpServer, PendingRequest, header_text};

/// Who made a request: the access token that the request presented, with the token's profile and rate limit.
/// Every field is `None` if no tokens are configured.
#[derive(Clone, Default)]
pub struct Principal {
    /// The access token's name in the config.
    pub token: Option<String>,
    pub profile: Option<String>,
    rate: Option<Rate>,
}

const REVOKED: &str =
    "access was taken away while this request ran, so its reply is withheld; it may have taken effect";

/// Admits a request before its body is read, and checks access again while the response lasts. If an edit of
/// the config revokes access, the response is withheld, or its event stream ends.
pub async fn check(
    State(server): State<Arc<HttpServer>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let settings = server.router.servers.catalog().settings.clone();
    let headers = request.headers().clone();
    let principal = server.admit(peer, &headers)?;
    request.extensions_mut().insert(principal.clone());
    let response = next.run(request).await;

    let servers = server.router.servers.clone();
    let is_admitted = move || {
        let is_unchanged = Arc::ptr_eq(&settings, &server.router.servers.catalog().settings);
        let is_same = |now: Principal| now.token == principal.token && now.profile == principal.profile;
        is_unchanged || server.admit(peer, &headers).is_ok_and(is_same)
    };
    if !is_admitted() {
        return Err(HttpError::forbidden(REVOKED));
    }
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != EVENT_STREAM) {
        return Ok(response);
    }
    let refusal = response.extensions().get::<PendingRequest>().map(|request| request.refusal(REVOKED));
    let revoked = Box::pin(async move {
        let mut changes = servers.changes();
        while is_admitted() && !matches!(changes.recv().await, Err(RecvError::Closed)) {}
    });
    // A stream that is cut off ends with an error reply, because some clients would otherwise wait for their
    // whole timeout.
    let pass_on = async |(mut chunks, mut refusal): (TakeUntil<_, _>, Option<Bytes>)| {
        let chunk = match chunks.next().await {
            Some(chunk) => chunk,
            None => Ok(chunks.take_result().and(refusal.take())?),
        };
        Some((chunk, (chunks, refusal)))
    };
    let (head, body) = response.into_parts();
    let chunks = body.into_data_stream().take_until(revoked);
    Ok(Response::from_parts(head, Body::from_stream(stream::unfold((chunks, refusal), pass_on))))
}

fn describe(rate: Rate) -> String {
    format!("this token's limit is {} requests in {}", rate.requests, TimeSpan(rate.period))
}

impl HttpServer {
    /// Checks a request's address, site and access token against the current config, and returns who made the
    /// request.
    fn admit(&self, peer: SocketAddr, headers: &HeaderMap) -> Result<Principal, HttpError> {
        if let Some(token) = &self.private_token {
            let is_owner = bearer_token(headers).is_some_and(|given| is_same_token(given, token));
            let refusal = || HttpError::new(StatusCode::UNAUTHORIZED, "this server is private");
            return is_owner.then(Principal::default).ok_or_else(refusal);
        }
        let catalog = self.router.servers.catalog();
        let settings = &catalog.settings.http;
        // Only the socket's address is checked, because a client can forge `X-Forwarded-For`.
        let has_peer = |network: &IpRange| network.0.contains(&peer.ip().to_canonical());
        if settings.allowed_ips.as_ref().is_some_and(|networks| !networks.iter().any(has_peer)) {
            return Err(HttpError::forbidden("this address is not in toolsift.http.allowedIps"));
        }
        self.check_host(settings, headers)?;
        check_origin(settings, headers)?;
        if let Some((name, TokenSettings { profile, rate_limit, .. })) = presented_token(settings, headers) {
            return Ok(Principal { token: Some(name.clone()), profile: profile.clone(), rate: *rate_limit });
        }
        if self.is_open(settings) {
            return Ok(Principal::default());
        }
        Err(HttpError::new(StatusCode::UNAUTHORIZED, "send a bearer token from toolsift.http.tokens"))
    }

    /// Checks the `Host` header, to keep out a web page that has pointed its own domain at loopback (DNS
    /// rebinding).
    fn check_host(&self, settings: &Http, headers: &HeaderMap) -> Result<(), HttpError> {
        let host = header_text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
        let host = host.ok_or_else(|| HttpError::forbidden("the Host header is missing or malformed"))?;
        let is_listed = settings.allowed_hosts.iter().any(|allowed| {
            allowed.eq_ignore_ascii_case(host.host()) || allowed.eq_ignore_ascii_case(host.as_str())
        });
        // On a public address, any `Host` passes unless the config lists some. toolsift does not know its own
        // public names, and a rebinding page would lack the access token that a public address requires.
        let allows_any = !self.is_loopback && settings.allowed_hosts.is_empty();
        if is_listed || is_loopback_name(host.host()) || allows_any {
            return Ok(());
        }
        Err(HttpError::forbidden("this Host is not allowed; add it to toolsift.http.allowedHosts"))
    }

    /// Returns true if requests need no access token: the listener is on loopback, and the config has had no
    /// token since the process started. An edit that removes the last token must not let everyone in.
    pub fn is_open(&self, settings: &Http) -> bool {
        let has_tokens = !settings.tokens.is_empty();
        !(self.has_had_tokens.fetch_or(has_tokens, Ordering::Relaxed) || has_tokens) && self.is_loopback
    }

    /// Returns a 429 error if the access token has used up its rate limit. The check does not count as a
    /// request.
    pub fn over_rate(&self, principal: &Principal) -> Option<HttpError> {
        let (token, rate) = principal.token.as_ref().zip(principal.rate)?;
        Some(HttpError::too_many(describe(rate), self.router.rates.wait(token, rate)?))
    }

    /// Creates the client for a request. The command line, the access token and the request may each name a
    /// profile, and all names must agree.
    pub fn client(
        &self,
        kind: ClientKind,
        principal: &Principal,
        asked: Option<String>,
    ) -> Result<Arc<Client>, HttpError> {
        let mut named = [&self.list_options.profile, &principal.profile, &asked].into_iter().flatten();
        let profile = named.next().cloned();
        if named.any(|other| Some(other) != profile.as_ref()) {
            return Err(HttpError::forbidden("this token or server is bound to another profile"));
        }
        let catalog = self.router.servers.catalog();
        if profile.as_ref().is_some_and(|name| !catalog.settings.profiles.contains_key(name)) {
            return Err(HttpError::new(StatusCode::NOT_FOUND, "there is no such profile"));
        }
        Ok(Client::new(kind, principal.token.clone(), profile))
    }

    /// Counts `requests` against the access token's rate limit. Each call in a batch counts as one request.
    pub async fn charge(&self, principal: &Principal, requests: usize) -> Result<(), HttpError> {
        let (Some(token), Some(rate)) = (principal.token.clone(), principal.rate) else { return Ok(()) };
        if requests > rate.requests.get() as usize {
            return Err(HttpError::too_many(describe(rate) + ", so send smaller batches", rate.period));
        }
        let wait = self.router.rates.spend(token, rate, requests).await;
        wait.map_or(Ok(()), |wait| Err(HttpError::too_many(describe(rate), wait)))
    }
}

fn is_loopback_name(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Checks the `Origin` header, to keep out web pages of sites that are neither local nor listed in the
/// config.
fn check_origin(settings: &Http, headers: &HeaderMap) -> Result<(), HttpError> {
    let Some(origin) = header_text(headers, "origin") else { return Ok(()) };
    let is_local = origin
        .parse::<Uri>()
        .is_ok_and(|origin| origin.scheme().is_some() && origin.host().is_some_and(is_loopback_name));
    let is_listed = |allowed: &String| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    if is_local || settings.allowed_origins.iter().any(is_listed) {
        return Ok(());
    }
    Err(HttpError::forbidden("this Origin is not allowed; add it to toolsift.http.allowedOrigins"))
}

/// Returns the name and the settings of the access token in the `Authorization` header, if the config has
/// that token.
fn presented_token<'a>(settings: &'a Http, headers: &HeaderMap) -> Option<(&'a String, &'a TokenSettings)> {
    let given = bearer_token(headers)?;
    // Every token is compared, so the time taken does not reveal which token matched.
    let is_given = |(_, token): &(&String, &TokenSettings)| is_same_token(given, &token.token.0);
    let matches: Vec<_> = settings.tokens.iter().filter(is_given).collect();
    matches.first().copied()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Compares two tokens by their digests, which have equal lengths, so that the time taken reveals nothing about them.
fn is_same_token(given: &str, token: &str) -> bool {
    Sha256::digest(given)[..].ct_eq(&Sha256::digest(token)).into()
}
