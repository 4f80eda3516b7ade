//! The HTTP code that both HTTP transports share: the client, size-limited bodies, and error messages that
//! omit the URL's path and query.

use std::{io, time::Duration};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{
    Response, StatusCode,
    header::{ACCEPT_ENCODING, HeaderMap, HeaderValue},
    redirect::Policy,
};
use sse_stream::Sse;
use toolsift_config::RemoteConfig;
use toolsift_protocol::wire::{EventReader, headers::EVENT_STREAM};
use toolsift_util::{limits, text};

use super::{NeverArrived, TransportError, arrival::Refusal, login::TokenSource};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an idle connection is kept for reuse. Node.js and uvicorn close idle connections after five
/// seconds. A call sent on a closing connection might have arrived, and so could not be retried.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(4);
const PING: &str = r#"{"jsonrpc":"2.0","id":"toolsift-ping","method":"ping"}"#;
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The HTTP client for one remote server, which adds the server's OAuth token to each request.
#[derive(Clone)]
pub struct HttpClient {
    pub client: reqwest::Client,
    /// The source of OAuth tokens, and the `toolsift login` command to suggest when a login is needed. It is
    /// `None` if the entry sets its own `Authorization` header.
    login: Option<(TokenSource, String)>,
}

impl HttpClient {
    pub fn new(name: &str, remote: &RemoteConfig) -> Result<Self, TransportError> {
        let needs_quotes = name.contains(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
        let quoted = if needs_quotes { format!("\"{name}\"") } else { name.to_owned() };
        let config =
            remote.config.iter().map(|path| format!(" --config \"{}\"", path.display())).collect::<String>();
        let login = (TokenSource::new(name, &remote.url), format!("toolsift login {quoted}{config}"));
        Ok(Self { client: client(remote)?, login: Some(login).filter(|_| !remote.has_authorization()) })
    }

    /// Sends `request` with the OAuth token. After a 401 which proves that the request did not run, sends it
    /// once more with a refreshed token. `id` is the JSON-RPC id, if the body is a client's request.
    pub async fn send(&self, request: reqwest::RequestBuilder, id: Option<i64>) -> Sent {
        let Some((login, _)) = &self.login else { return send_once(request).await };
        let Some(token) = login.token(None).await.map_err(SendError::NoToken)? else {
            return send_once(request).await;
        };
        let again = request.try_clone();
        let sent = send_once(request.bearer_auth(&token)).await?;
        if let Err(refusal @ Refusal { status: StatusCode::UNAUTHORIZED, .. }) = &sent {
            let fresh = login.token(Some(token)).await;
            if NeverArrived::if_unauthorized(refusal, id).is_some()
                && let Some((fresh, again)) = fresh.map_err(SendError::NoToken)?.zip(again)
            {
                return send_once(again.bearer_auth(fresh)).await;
            }
        }
        Ok(sent)
    }

    /// Describes an error response, and suggests the login command if a login would help. `body` is the text
    /// to quote otherwise.
    pub fn describe_refusal(&self, refusal: &Refusal, body: &str) -> String {
        match (&self.login, refusal.missing_scopes()) {
            (Some((_, command)), Some(scopes)) => {
                let flags: String = scopes.iter().map(|scope| format!(" --scope {scope}")).collect();
                format!("its login lacks a scope (HTTP 403). Run: {command}{flags}")
            }
            (Some((_, command)), None) if refusal.status == StatusCode::UNAUTHORIZED => {
                format!("it needs a login (HTTP 401). Run: {command}")
            }
            _ => describe_status(refusal.status, body),
        }
    }
}

/// The reason why an HTTP request got no response.
pub enum SendError {
    Http(reqwest::Error),
    /// No OAuth token could be obtained. The request was not sent, or was rejected before it could run.
    NoToken(String),
}

impl SendError {
    /// Returns true if the error happened before the server could have run the request.
    pub fn is_before_sending(&self) -> bool {
        !matches!(self, Self::Http(error) if !error.is_connect())
    }

    pub fn describe(self) -> String {
        match self {
            Self::Http(error) => describe(error),
            Self::NoToken(reason) => reason,
        }
    }
}

/// The outcome of an HTTP request: a successful response, an error response, or no response.
type Sent = Result<Result<Response, Refusal>, SendError>;

/// Sends `request`. If the error status of a POST is ambiguous, also sends a ping with the same headers for
/// comparison.
async fn send_once(request: reqwest::RequestBuilder) -> Sent {
    let (client, request) = request.build_split();
    let request = request.map_err(SendError::Http)?;
    let ping = request.try_clone().filter(|request| request.method() == reqwest::Method::POST);
    let response = client.execute(request).await.map_err(SendError::Http)?;
    if response.status().is_success() {
        return Ok(Ok(response));
    }
    let mut refusal = Refusal::read(response).await;
    if let Some(mut ping) = ping.filter(|_| refusal.needs_ping()) {
        *ping.body_mut() = Some(PING.into());
        *ping.timeout_mut() = Some(PING_TIMEOUT);
        if let Some(response) = client.execute(ping).await.ok().filter(|pong| !pong.status().is_success()) {
            refusal.ping_refusal = Some(Refusal::read(response).await.into());
        }
    }
    Ok(Err(refusal))
}

fn client(remote: &RemoteConfig) -> Result<reqwest::Client, TransportError> {
    // The headers contain credentials, so a redirect to another origin is never followed.
    let redirects = Policy::custom(|attempt| {
        let keeps_method =
            matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let same_origin =
            attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        let is_new = attempt.previous().len() < 10 && !attempt.previous().contains(attempt.url());
        if keeps_method && same_origin && is_new { attempt.follow() } else { attempt.stop() }
    });
    let mut headers: HeaderMap = remote.headers.iter().cloned().collect();
    // Compression makes many servers buffer a stream's events. A reply that is compressed anyway is still
    // decoded.
    headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
    let builder = toolsift_http::client_for(&remote.url)
        .default_headers(headers)
        // A load balancer may tie the session to a cookie.
        .cookie_store(true)
        .redirect(redirects)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT);
    Ok(builder.build().map_err(describe)?)
}

/// Describes an HTTP error with only the origin of its URL, because the rest of the URL may contain a key.
pub fn describe(error: reqwest::Error) -> String {
    let origin = error.url().map(|url| url.origin().ascii_serialization());
    let causes = text::error_chain(&error.without_url());
    let Some(origin) = origin else { return causes };
    let root_cause = causes.rsplit_once("): ").map_or(causes.as_str(), |(_, root)| root);
    format!("cannot reach {origin}: {root_cause}")
}

/// Describes an HTTP error status, with a hint about which setting to check and a quote of `body`.
pub fn describe_status(status: StatusCode, body: &str) -> String {
    let hint = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check its \"headers\"",
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => "; check its \"url\"",
        _ if status.is_redirection() => "; set \"url\" to where it redirects",
        _ => "",
    };
    // The quote stays long until the caller has masked it, because a secret that is cut in two would not be
    // recognised.
    let quote = text::excerpt(body, 64 << 10);
    let adds_detail = !quote.is_empty() && Some(quote.as_str()) != status.canonical_reason();
    let detail = if adds_detail { format!(": {quote}") } else { String::new() };
    format!("it answered HTTP {status}{hint}{detail}")
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get("content-type").and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// Reads the body of `response` as text. Returns `None` as soon as the body exceeds `max_bytes`.
pub async fn read_body(mut response: Response, max_bytes: usize) -> reqwest::Result<Option<String>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(text::from_bytes(body)))
}

/// Reads the body of `response` as text, and fails if the body exceeds the size limit of one message.
pub async fn body(response: Response) -> Result<String, String> {
    let body = read_body(response, limits::MESSAGE_BYTES).await.map_err(describe)?;
    body.ok_or_else(limits::message_too_large)
}

/// Parses `response` as server-sent events. If an event exceeds the size limit, calls `oversized` and ends
/// the stream with an error.
pub fn events(
    response: Response,
    oversized: impl Fn() + Send + 'static,
) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
    let mut reader = EventReader::default();
    let failed = |reason| sse_stream::Error::Body(io::Error::other(reason).into());
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| failed(describe(error)))?;
        if reader.pending_bytes() > limits::MESSAGE_BYTES {
            oversized();
            return Err(failed(limits::message_too_large()));
        }
        Ok(stream::iter(reader.read(&chunk)).map(Ok))
    });
    chunks.try_flatten().boxed()
}
