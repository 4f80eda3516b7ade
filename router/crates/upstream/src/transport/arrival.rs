//! The few facts that prove that a request never reached its server. No message's words are among them.

use std::time::Duration;

use reqwest::{Response, StatusCode, header::WWW_AUTHENTICATE};
use rmcp::transport::auth::WWWAuthenticateParams;
use toolsift_protocol::wire::{EventReader, Frame, Payload};

use super::http;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Only this file can make one.
pub struct NeverArrived(());

/// An HTTP response whose status is no success.
pub struct Refusal {
    pub status: StatusCode,
    /// Its `WWW-Authenticate` headers.
    challenge: String,
    url: reqwest::Url,
    /// None if it could not be read, in which case it proves nothing.
    body: Option<String>,
    /// How the server then refused a ping with the same headers, if it did.
    pub of_ping: Option<Box<Refusal>>,
}

impl Refusal {
    pub async fn read(response: Response) -> Self {
        let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenge = challenges.filter_map(|text| text.to_str().ok()).collect::<Vec<_>>().join(", ");
        let (status, url) = (response.status(), response.url().clone());
        let body = tokio::time::timeout(BODY_TIMEOUT, http::body(response)).await;
        Self { status, challenge, url, body: body.ok().and_then(Result::ok), of_ping: None }
    }

    /// A tool's own code can answer with these statuses too, after it has run. A ping tells the two apart.
    pub fn needs_ping(&self) -> bool {
        matches!(self.status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND)
    }

    /// A session may end just after a tool has itself answered 400 or 404, so the bodies must agree too.
    fn is_for_any_request(&self) -> bool {
        let says_the_same = |ping: &Self| match self.status {
            StatusCode::BAD_REQUEST => ping.body == self.body,
            StatusCode::NOT_FOUND => ping.wording().eq(self.wording()),
            _ => true,
        };
        self.of_ping.as_ref().is_some_and(|ping| ping.status == self.status && says_the_same(ping))
    }

    /// The words of its body, without the times and ids that a gateway may add.
    fn wording(&self) -> impl Iterator<Item = &str> {
        let words = self.body().split(|c: char| !c.is_alphanumeric() && c != '-');
        words.filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()))
    }

    /// What an `insufficient_scope` challenge asks for. They go into a command, so only plain ones are given.
    pub fn missing_scopes(&self) -> Option<Vec<String>> {
        let challenge = WWWAuthenticateParams::parse(&self.challenge, &self.url);
        (self.status == StatusCode::FORBIDDEN && challenge.is_insufficient_scope()).then_some(())?;
        let is_plain = |scope: &&str| {
            !scope.starts_with('-') && scope.chars().all(|c| c.is_ascii_alphanumeric() || ":._/-".contains(c))
        };
        Some(
            challenge
                .scope
                .iter()
                .flat_map(|scopes| scopes.split_whitespace())
                .filter(is_plain)
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn body(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// The reply in the body that has the call's `id`, as a frame. Whatever the status, the server read that call.
    pub fn answer_to(&self, id: Option<i64>) -> Option<String> {
        let (id, body) = (id?, self.body().trim_start_matches('\u{feff}'));
        let mut reader = EventReader::default();
        let events = [body, "\n\n"].map(|chunk| reader.read(chunk.as_bytes())).concat();
        let texts = std::iter::once(body).chain(events.iter().filter_map(|event| event.data.as_deref()));
        let items =
            texts.flat_map(|text| Frame::split_batch(text).ok().flatten().unwrap_or_else(|| vec![text]));
        let mut replies = items.filter_map(|text| Payload::parse(text).ok());
        let mut reply = replies.find(|reply| {
            reply.raw("id").is_some_and(|own| own.trim_matches('"').parse() == Ok(id as f64))
        })?;
        reply.set("id", &id);
        reply.set("jsonrpc", &"2.0");
        reply.remove("method");
        serde_json::to_string(&reply).ok()
    }

    fn proves(&self, id: Option<i64>, if_unanswered: bool) -> Option<NeverArrived> {
        (if_unanswered && self.body.is_some() && self.answer_to(id).is_none()).then_some(NeverArrived(()))
    }
}

impl NeverArrived {
    /// A write failed with this many bytes of the line left. A server may not wait for the last, the newline.
    pub(super) fn if_unwritten(bytes_left: usize) -> Option<Self> {
        (bytes_left > 1).then_some(Self(()))
    }

    pub(super) fn if_unconnected(error: &http::SendError) -> Option<Self> {
        error.is_before_sending().then_some(Self(()))
    }

    /// Some servers let pings through and guard their tools. They name their metadata, as MCP's own guards do.
    pub(super) fn if_unauthorized(refusal: &Refusal, id: Option<i64>) -> Option<Self> {
        let is_guard = refusal.is_for_any_request() || refusal.challenge.contains("resource_metadata=");
        let needs_login = refusal.status == StatusCode::UNAUTHORIZED && (is_guard || id.is_none());
        refusal.proves(id, needs_login || refusal.missing_scopes().is_some())
    }

    /// The specification gives 404 for a session that has ended, but the SDKs' examples give 400.
    pub(super) fn if_session_ended(refusal: &Refusal, id: Option<i64>) -> Option<Self> {
        let has_status = matches!(refusal.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND);
        refusal.proves(id, has_status && refusal.is_for_any_request())
    }
}
