//! Who may use the HTTP endpoints.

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
use toolsift_config::{Http, Network, Rate, Span, Token};
use toolsift_protocol::{
    client::{Client, ClientKind},
    wire::headers::EVENT_STREAM,
};

use super::http::{HttpError, HttpServer, Unanswered};

/// The token that a request presented, if tokens are configured.
#[derive(Clone, Default)]
pub struct Principal {
    pub token: Option<String>,
    pub profile: Option<String>,
    rate: Option<Rate>,
}

const REVOKED: &str =
    "access was taken away while this request ran, so its reply is withheld; it may have taken effect";

/// Lets a request in before its body is read, and its response out for as long as the config still would.
pub async fn check(
    State(server): State<Arc<HttpServer>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let (settings, headers) = (server.router.servers.catalog().settings.clone(), request.headers().clone());
    let principal = server.admit(peer, &headers)?;
    request.extensions_mut().insert(principal.clone());
    let response = next.run(request).await;

    let servers = server.router.servers.clone();
    let is_admitted = move || {
        Arc::ptr_eq(&settings, &server.router.servers.catalog().settings)
            || server
                .admit(peer, &headers)
                .is_ok_and(|now| (&now.token, &now.profile) == (&principal.token, &principal.profile))
    };
    if !is_admitted() {
        return Err(HttpError::forbidden(REVOKED));
    }
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != EVENT_STREAM) {
        return Ok(response);
    }
    let last_word = response.extensions().get::<Unanswered>().map(|request| request.refusal(REVOKED));
    let revoked = Box::pin(async move {
        let mut changes = servers.changes();
        while is_admitted() && !matches!(changes.recv().await, Err(RecvError::Closed)) {}
    });
    // Without a reply, some clients wait out their whole timeout.
    let pass_on = async |(mut chunks, mut last_word): (TakeUntil<_, _>, Option<Bytes>)| {
        let chunk = match chunks.next().await {
            Some(chunk) => chunk,
            None => Ok(chunks.take_result().and(last_word.take())?),
        };
        Some((chunk, (chunks, last_word)))
    };
    Ok(response.map(|body| {
        Body::from_stream(stream::unfold((body.into_data_stream().take_until(revoked), last_word), pass_on))
    }))
}

fn describe(rate: Rate) -> String {
    format!("this token's limit is {} requests in {}", rate.requests, Span(rate.period))
}

impl HttpServer {
    /// Who is asking, by the config as it stands now.
    fn admit(&self, peer: SocketAddr, headers: &HeaderMap) -> Result<Principal, HttpError> {
        let catalog = self.router.servers.catalog();
        let settings = &catalog.settings.http;
        // The socket's address. X-Forwarded-For is whatever the client says.
        let has_peer =
            |networks: &Vec<Network>| networks.iter().any(|one| one.0.contains(&peer.ip().to_canonical()));
        if !settings.allowed_ips.as_ref().is_none_or(has_peer) {
            return Err(HttpError::forbidden("this address is not in toolsift.http.allowedIps"));
        }
        check_site(settings, headers, self.is_loopback)?;
        match presented_token(settings, headers) {
            Some(name) => Ok(Principal {
                profile: settings.tokens[&name].profile.clone(),
                rate: settings.tokens[&name].rate_limit,
                token: Some(name),
            }),
            None if self.is_open(settings) => Ok(Principal::default()),
            None => {
                Err(HttpError::new(StatusCode::UNAUTHORIZED, "send a bearer token from toolsift.http.tokens"))
            }
        }
    }

    /// An edit that removes the last token must not let everyone in.
    pub fn is_open(&self, settings: &Http) -> bool {
        let has_tokens = !settings.tokens.is_empty();
        !(self.has_had_tokens.fetch_or(has_tokens, Ordering::Relaxed) || has_tokens) && self.is_loopback
    }

    /// The refusal of a token that is over its rate. It does not count as a request.
    pub fn over_rate(&self, principal: &Principal) -> Option<HttpError> {
        let (token, rate) = principal.token.as_ref().zip(principal.rate)?;
        Some(HttpError::too_many(describe(rate), self.router.rates.wait(token, rate)?))
    }

    /// A client in the profile that it asks for, which its token and `--profile` must agree with.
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
        if profile
            .as_ref()
            .is_some_and(|name| !self.router.servers.catalog().settings.profiles.contains_key(name))
        {
            return Err(HttpError::new(StatusCode::NOT_FOUND, "there is no such profile"));
        }
        Ok(Client::new(kind, principal.token.clone(), profile))
    }

    /// Counts requests against the token's rate limit. Each call of a batch is one.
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

/// Keeps web pages out, whether they call directly or by rebinding a name of theirs to loopback.
fn check_site(settings: &Http, headers: &HeaderMap, is_loopback: bool) -> Result<(), HttpError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST)
        .and_then(|host| host.parse::<Authority>().ok())
        .ok_or_else(|| HttpError::forbidden("the Host header is missing or malformed"))?;
    let listed = settings.allowed_hosts.iter().any(|allowed| {
        allowed.eq_ignore_ascii_case(host.host()) || allowed.eq_ignore_ascii_case(host.as_str())
    });
    // On a public address any Host passes unless some are listed: its names are not known here, and a
    // rebinding page would lack the token that it requires.
    if !(listed || is_loopback_name(host.host()) || (!is_loopback && settings.allowed_hosts.is_empty())) {
        return Err(HttpError::forbidden("this Host is not allowed; add it to toolsift.http.allowedHosts"));
    }
    let Some(origin) = text(header::ORIGIN) else { return Ok(()) };
    let is_local = origin
        .parse::<Uri>()
        .is_ok_and(|origin| origin.scheme().is_some() && origin.host().is_some_and(is_loopback_name));
    let is_listed = |allowed: &String| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    if is_local || settings.allowed_origins.iter().any(is_listed) {
        return Ok(());
    }
    Err(HttpError::forbidden("this Origin is not allowed; add it to toolsift.http.allowedOrigins"))
}

fn presented_token(settings: &Http, headers: &HeaderMap) -> Option<String> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    // Digests have equal lengths and every token is compared, so the time taken reveals nothing.
    let given = Sha256::digest(given.trim());
    let is_given = |token: &Token| bool::from(Sha256::digest(&token.token.0)[..].ct_eq(&given));
    let matches: Vec<_> = settings.tokens.iter().filter(|(_, token)| is_given(token)).collect();
    matches.first().filter(|_| scheme.eq_ignore_ascii_case("bearer")).map(|(name, _)| (*name).clone())
}
