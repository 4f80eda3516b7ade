//! The few facts which prove that a request never reached its server. What an error message says is never
//! taken as proof.

use std::time::Duration;

use reqwest::{Response, StatusCode, header::WWW_AUTHENTICATE};
use rmcp::transport::auth::WWWAuthenticateParams;
use toolsift_protocol::wire::{EventReader, Frame, Payload};

use super::http;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Proof that a request never reached its server, so that resending it is safe. Only this file can construct
/// the proof.
pub struct NeverArrived(());

/// An HTTP response with an error or redirect status.
pub struct Refusal {
    pub status: StatusCode,
    /// The response's `WWW-Authenticate` headers, joined by commas.
    challenge: String,
    url: reqwest::Url,
    /// The response's body, or `None` if it could not be read. A response with an unread body proves nothing.
    body: Option<String>,
    /// The server's response to a follow-up ping with the same headers, if the server refused the ping too.
    pub ping_refusal: Option<Box<Refusal>>,
}

impl Refusal {
    pub async fn read(response: Response) -> Self {
        let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenge = challenges.filter_map(|text| text.to_str().ok()).collect::<Vec<_>>().join(", ");
        let status = response.status();
        let url = response.url().clone();
        let body = tokio::time::timeout(BODY_TIMEOUT, http::body(response)).await;
        Self { status, challenge, url, body: body.ok().and_then(Result::ok), ping_refusal: None }
    }

    /// Returns true if the status could come from the server's HTTP layer or from a tool that has already
    /// run. A follow-up ping tells the two apart.
    pub fn needs_ping(&self) -> bool {
        matches!(self.status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND)
    }

    /// Returns true if the ping was refused in the same way, so that the refusal was not specific to the
    /// request. For 400 and 404 the bodies must match too, because a session may end just after a tool has
    /// itself returned that status.
    fn is_for_any_request(&self) -> bool {
        let has_same_body = |ping: &Self| match self.status {
            StatusCode::BAD_REQUEST => ping.body == self.body,
            StatusCode::NOT_FOUND => ping.wording().eq(self.wording()),
            _ => true,
        };
        self.ping_refusal.as_ref().is_some_and(|ping| ping.status == self.status && has_same_body(ping))
    }

    /// Returns the words of the body that contain no digit, which leaves out the times and ids that a gateway
    /// may add.
    fn wording(&self) -> impl Iterator<Item = &str> {
        let words = self.body().split(|c: char| !c.is_alphanumeric() && c != '-');
        words.filter(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()))
    }

    /// Returns the scopes that an `insufficient_scope` challenge demands, or `None` for any other response.
    /// The scopes are shown in a shell command, so those with special characters are left out.
    pub fn missing_scopes(&self) -> Option<Vec<String>> {
        let challenge = WWWAuthenticateParams::parse(&self.challenge, &self.url);
        if self.status != StatusCode::FORBIDDEN || !challenge.is_insufficient_scope() {
            return None;
        }
        let is_plain = |scope: &&str| {
            !scope.starts_with('-') && scope.chars().all(|c| c.is_ascii_alphanumeric() || ":._/-".contains(c))
        };
        let scopes = challenge.scope.as_deref().unwrap_or_default().split_whitespace();
        Some(scopes.filter(is_plain).map(str::to_owned).collect())
    }

    pub fn body(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// Returns the JSON-RPC reply with this `id`, if the body contains one. Such a reply shows that the
    /// server read the call, whatever the HTTP status.
    pub fn answer_to(&self, id: Option<i64>) -> Option<String> {
        let id = id?;
        let body = self.body().trim_start_matches('\u{feff}');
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

    /// Returns true if the body was read and contains no reply to the request with this `id`.
    fn lacks_answer_to(&self, id: Option<i64>) -> bool {
        self.body.is_some() && self.answer_to(id).is_none()
    }
}

impl NeverArrived {
    /// Returns proof if a write failed with more than the final newline unwritten. A server might act on a
    /// line without waiting for the newline.
    pub(super) fn if_unwritten(bytes_left: usize) -> Option<Self> {
        (bytes_left > 1).then_some(Self(()))
    }

    /// Returns proof if the connection could not be opened, or no OAuth token could be obtained.
    pub(super) fn if_unconnected(error: &http::SendError) -> Option<Self> {
        error.is_before_sending().then_some(Self(()))
    }

    /// Returns proof if the server's authorization layer rejected the request. Some servers allow pings and
    /// protect only their tools. Those are recognised by `resource_metadata` in the challenge, which MCP's
    /// authorization layers send.
    pub(super) fn if_unauthorized(refusal: &Refusal, id: Option<i64>) -> Option<Self> {
        let is_guard = refusal.is_for_any_request() || refusal.challenge.contains("resource_metadata=");
        let needs_login = refusal.status == StatusCode::UNAUTHORIZED && (is_guard || id.is_none());
        let is_rejected = needs_login || refusal.missing_scopes().is_some();
        (is_rejected && refusal.lacks_answer_to(id)).then_some(Self(()))
    }

    /// Returns proof if the server rejects every request in the session. The specification requires 404 for
    /// an ended session, but the SDKs' examples return 400.
    pub(super) fn if_session_ended(refusal: &Refusal, id: Option<i64>) -> Option<Self> {
        let has_status = matches!(refusal.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND);
        (has_status && refusal.is_for_any_request() && refusal.lacks_answer_to(id)).then_some(Self(()))
    }
}
