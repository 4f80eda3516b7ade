//! What both HTTP transports share: the client, bounded bodies, and errors that hold no URL.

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
use toolsift_config::Remote;
use toolsift_protocol::wire::EventReader;
use toolsift_util::{limits, text};

use super::{NeverArrived, TransportError, arrival::Refusal, login::Login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Below the five seconds after which Node.js and uvicorn drop an idle connection. A call that
/// meets a closing connection could not be told from one that arrived, and so not be repeated.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const PING: &str = r#"{"jsonrpc":"2.0","id":"toolsift-ping","method":"ping"}"#;
const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn choose_tls_provider() {
    // ring needs no CMake to build. An error means that the program has chosen a provider already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The start of every HTTP client that toolsift makes for `url`.
pub fn client_for(url: &reqwest::Url) -> reqwest::ClientBuilder {
    choose_tls_provider();
    let builder = reqwest::Client::builder().user_agent(concat!("toolsift/", env!("CARGO_PKG_VERSION")));
    if toolsift_index::embed::is_loopback(url) { builder.no_proxy() } else { builder }
}

/// The way to one remote server.
#[derive(Clone)]
pub struct HttpClient {
    pub client: reqwest::Client,
    /// With the command that makes one. None if the config sets its own `Authorization`.
    login: Option<(Login, String)>,
}

impl HttpClient {
    pub fn new(name: &str, remote: &Remote) -> Result<Self, TransportError> {
        let quoted = if name.contains(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)) {
            format!("\"{name}\"")
        } else {
            name.to_owned()
        };
        let config =
            remote.config.iter().map(|path| format!(" --config \"{}\"", path.display())).collect::<String>();
        let login = (Login::of(name, &remote.url), format!("toolsift login {quoted}{config}"));
        Ok(Self { client: client(remote)?, login: Some(login).filter(|_| !remote.has_authorization()) })
    }

    /// Sends `request` with the login's token, and once more if a refreshed one may do better.
    /// `id` is that of the client's request in it, if there is one.
    pub async fn send(&self, request: reqwest::RequestBuilder, id: Option<i64>) -> Sent {
        let Some((login, _)) = &self.login else { return send_once(request).await };
        let Some(token) = login.token(None).await.map_err(SendError::NoToken)? else {
            return send_once(request).await;
        };
        let (again, sent) = (request.try_clone(), send_once(request.bearer_auth(&token)).await?);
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

    /// `body` is what to quote.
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

pub enum SendError {
    Http(reqwest::Error),
    /// The request was not sent, or only in a way that surely never arrived.
    NoToken(String),
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        Self::Http(error)
    }
}

impl SendError {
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

type Sent = Result<Result<Response, Refusal>, SendError>;

async fn send_once(request: reqwest::RequestBuilder) -> Sent {
    let (client, request) = request.build_split();
    let request = request?;
    let ping = request.try_clone().filter(|request| request.method() == reqwest::Method::POST);
    let response = client.execute(request).await?;
    if response.status().is_success() {
        return Ok(Ok(response));
    }
    let mut refusal = Refusal::read(response).await;
    if let Some(mut ping) = ping.filter(|_| refusal.needs_ping()) {
        (*ping.body_mut(), *ping.timeout_mut()) = (Some(PING.into()), Some(PING_TIMEOUT));
        if let Some(response) = client.execute(ping).await.ok().filter(|pong| !pong.status().is_success()) {
            refusal.of_ping = Some(Refusal::read(response).await.into());
        }
    }
    Ok(Err(refusal))
}

fn client(remote: &Remote) -> Result<reqwest::Client, TransportError> {
    // Headers hold credentials, so they follow no redirect to another origin.
    let redirects = Policy::custom(|attempt| {
        let keeps_method =
            matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let same_origin =
            attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        let is_new = attempt.previous().len() < 10 && !attempt.previous().contains(attempt.url());
        if keeps_method && same_origin && is_new { attempt.follow() } else { attempt.stop() }
    });
    let mut headers: HeaderMap = remote.headers.iter().cloned().collect();
    // Compression makes many servers hold back a stream's events. A reply that is compressed anyway is decoded.
    headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
    let builder = client_for(&remote.url)
        .default_headers(headers)
        // A load balancer may tie the session to a cookie.
        .cookie_store(true)
        .redirect(redirects)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(KEEP_IDLE);
    Ok(builder.build().map_err(describe)?)
}

pub fn describe(error: reqwest::Error) -> String {
    let host = error.url().map(|url| url.origin().ascii_serialization());
    let cause = text::chain(&error.without_url());
    host.map_or(cause.clone(), |host| {
        format!("cannot reach {host}: {}", cause.rsplit_once("): ").map_or(cause.as_str(), |(_, root)| root))
    })
}

pub fn describe_status(status: StatusCode, body: &str) -> String {
    let hint = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check its \"headers\"",
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => "; check its \"url\"",
        _ if status.is_redirection() => "; set \"url\" to where it redirects",
        _ => "",
    };
    // Cut by the caller, after masking: a secret that is cut in two would not be recognised.
    let said = text::excerpt(body, 64 << 10);
    let says_more = !said.is_empty() && Some(said.as_str()) != status.canonical_reason();
    let said = if says_more { format!(": {said}") } else { String::new() };
    format!("it answered HTTP {status}{hint}{said}")
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get("content-type").and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| {
        kind.to_ascii_lowercase().starts_with(toolsift_protocol::wire::headers::EVENT_STREAM)
    })
}

pub async fn body(mut response: Response) -> Result<String, TransportError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > limits::MESSAGE_BYTES {
            return Err(limits::message_too_large().into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(text::from_bytes(body))
}

/// The events of a response. One past the size limit calls `oversized` and ends the stream.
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
